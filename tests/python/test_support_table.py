"""Each cell of the table in docs/guarantees.md is true: what it lists works, and the rest fails."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import gridstride as gs
from gridstride._catalogue import CATALOGUE
from gridstride._core.arguments import FLOAT_DTYPES, SUMMED_DTYPES
from kinds import need
from transforms import Example, transforms_of

PAGE = (Path(__file__).parents[2] / "docs/guarantees.md").read_text()
HEADER, _, *LINES = re.search(r"^\| Functions .*?\n\n", PAGE, re.S | re.M)[0].strip().splitlines()


def cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


ROWS = {
    name: dict(zip(cells(HEADER), cells(line), strict=True))
    for line in LINES
    for name in re.findall(r"`(\w+)`", cells(line)[0])
}
COLUMNS = {"numpy": "NumPy", "cupy": "CuPy", "torch": "PyTorch", "jax": "JAX"}
every_function = pytest.mark.parametrize("name", ROWS)


def examples_of(name):
    """The first takes floats and returns its result, if any does."""
    entries = [entry for entry in CATALOGUE.values() if entry.operator == name]
    entries.sort(key=lambda entry: (entry.writes, "float32" not in entry.dtypes))
    return [Example(entry) for entry in entries]


def answer(refusal, call, *arguments):
    try:
        call(*arguments)
    except refusal:
        return "no"
    return "yes"


def test_it_has_every_operator():
    assert set(ROWS) == {entry.operator for entry in CATALOGUE.values()}


@every_function
def test_types(name):
    text, examples = ROWS[name]["Types"], examples_of(name)
    listed = set(re.findall(r"\b(?:bool|int\d+)", text)) | set(FLOAT_DTYPES * ("floats" in text))
    listed |= {dtype for dtype in SUMMED_DTYPES if "int" in dtype and "all integers" in text}

    def takes(example, dtype):
        with np.errstate(all="ignore"):
            operands = [x.astype(dtype) for x in example.operands]
        return answer(TypeError, example.call, *operands, *example.arrays[example.count :])

    tried = (*SUMMED_DTYPES, "complex64")
    assert {t for t in tried if any(takes(own, t) == "yes" for own in examples)} == listed


@every_function
def test_out(name):
    assert ("out" in inspect.signature(getattr(gs, name)).parameters) == (
        ROWS[name]["`out`"] == "yes"
    )


@every_function
@pytest.mark.parametrize("kind", ["numpy", "torch-cpu", "jax-cpu", "cupy-cuda"])
def test_frameworks(name, kind):
    need(kind)
    example = examples_of(name)[0]
    assert (
        answer(ValueError, example.call, *example.on(kind))
        == ROWS[name][COLUMNS[kind.split("-")[0]]]
    )


@every_function
@pytest.mark.parametrize("kind", ["torch-cpu", "jax-cpu"])
def test_transforms(name, kind):
    example, lift = examples_of(name)[0], transforms_of(kind)
    arrays, stacks = example.on(kind), example.on(kind, [x[None] for x in example.arrays])
    function, operands = example.of_operands(arrays)

    def is_float(result):
        if "float" not in str(result.dtype).replace("float0", ""):
            raise TypeError("it has no derivative")

    calls = {
        "Compile": lambda: lift.jit(example.call)(*arrays),
        "vmap": lambda: lift.eager_or_jit(lift.vmap(example.call))(*stacks),
        "grad": lambda: is_float(lift.grad(lambda *own: function(*own).sum())(*operands)),
        "jvp": lambda: is_float(lift.jvp(function, operands, operands)[0]),
    }
    takes_arrays = ROWS[name][COLUMNS[kind.split("-")[0]]] == "yes"
    for column, call in calls.items():
        found = answer((TypeError, ValueError, RuntimeError), call)
        assert found == (ROWS[name][column] if takes_arrays else "no"), column
