from pathlib import Path
from xml.etree import ElementTree

from dropin import run_python

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "pooling.py"


def test_the_pooling_table_runs_and_agrees_with_pytorch():
    table = run_python(SCRIPT, "table", "--odd", "--megabytes", "0.1", "--filter", "2-D bf16")
    assert table.count("| backward |") == 6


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
