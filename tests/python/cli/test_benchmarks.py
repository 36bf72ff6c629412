from pathlib import Path
from xml.etree import ElementTree

import pytest

from dropin import run_python, start_python

SCRIPT = Path(__file__).parents[3] / "benchmarks" / "pooling.py"


def test_the_pooling_table_runs_and_agrees_with_pytorch():
    table = run_python(SCRIPT, "table", "--odd", "--megabytes", "0.1", "--filter", "2-D bf16")
    assert table.count("| backward |") == 6


@pytest.mark.parametrize(
    ("script", "spoil", "options"),
    [
        ("pooling.py", "", ["table", "--megabytes", "0.1", "--filter", "average 2-D bf16"]),
        (
            "pooling.py",
            "from pool import checks; checks.reference = None",
            ["table", "--megabytes", "0.1", "--filter", "average 2-D bf16"],
        ),
        ("sweep.py", "", ["--largest", "5", "--filter", "adaptive average to 1, bf16"]),
    ],
    ids=["the table", "the table without its reference", "the sweep"],
)
def test_an_average_of_all_zeros_fails(script, spoil, options):
    program = f"""if True:
        import runpy, sys, gridstride as gs
        sys.path.insert(0, {str(SCRIPT.parent)!r})
        for name in "avg_pool2d", "adaptive_avg_pool2d":
            setattr(gs, name, lambda *a, pool=getattr(gs, name), **k: pool(*a, **k) * 0)
        {spoil}
        runpy.run_path({str(SCRIPT.with_name(script))!r}, run_name="__main__")
    """
    run = start_python("-c", program, *options)
    assert run.returncode == 1
    assert ("failed" if spoil else "DIFFERS") in run.stdout, run.stderr


def test_the_sums_table_runs_and_its_results_are_right():
    options = ["--size", "16", "--threads", "1", "--filter", "f32"]
    table = run_python(SCRIPT.with_name("sums.py"), *options)
    assert table.count("| f32 |") == 13


def test_the_sweep_agrees_with_pytorch_and_draws_its_chart(tmp_path):
    chart = tmp_path / "chart.svg"
    options = ["--largest", "3", "--threads", "1", "--filter", "bf16", "--chart", chart]
    table = run_python(SCRIPT.with_name("sweep.py"), *options)
    assert table.count("| bf16 |") == 22
    labels = [element.text for element in ElementTree.parse(chart).iter()]
    assert {"dot", "gridstride", "PyTorch"} <= set(labels)
