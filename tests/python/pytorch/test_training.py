"""The example and the model benchmark, as a user runs them."""

import re
from pathlib import Path

import pytest

from dropin import run_python

ROOT = Path(__file__).parents[3]


def test_the_digits_train_twice_to_the_same_useful_weights():
    first, second = re.findall(
        r"weights (\w+), accuracy ([\d.]+)%", run_python(ROOT / "examples" / "digits.py")
    )
    assert first == second
    assert float(first[1]) > 95


@pytest.mark.parametrize(
    ("words", "settings"),
    [("3-D float32", 2), ("Graph", 2), ("trilinear channels-last", 1), ("SegFormer", 1)],
)
def test_the_model_benchmark_trains_to_identical_weights(words, settings):
    if words == "SegFormer":
        pytest.importorskip("transformers")
    options = [*words.split(), "--tiny", "--rounds", "1", "--steps", "1"]
    table = run_python(ROOT / "benchmarks" / "models.py", *options)
    rows = re.findall(r"\| deterministic.*, identical, identical \|", table)
    assert len(rows) == 2 * settings  # with and without the fill
