import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "pooling.py"


def test_the_pooling_table_runs_and_agrees_with_pytorch():
    run = subprocess.run(
        [sys.executable, SCRIPT, "table", "--odd", "--megabytes", "0.1", "--filter", "2-D bf16"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count("| backward |") == 6
