"""The spellings and the element types that people bring from NumPy and from PyTorch."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import torch

import gridstride as gs
from dropin import run_python
from kinds import FLOATS, assert_same, every_kind, make, random, read
from rationals import rounded

INTEGERS = ["bool", *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
X, INDEX = random((3, 4), np.float32), np.array([[2, 0, 0, 1]])


def whole_range(shape, dtype):
    if dtype == "bool":
        return np.random.default_rng(0).random(shape) < 0.7
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("function", [gs.sum, gs.mean, gs.norm])
def test_reductions_take_both_spellings(function):
    wanted = function(X, axis=1, keepdims=True)
    assert wanted.shape == (3, 1)
    for options in {"dim": 1, "keepdim": True}, {"dim": [-1], "keepdims": 1}:
        assert_same(function(X, **options), wanted)
    compiled = torch.compile(
        lambda x: function(x, dim=1, keepdim=True), backend="eager", fullgraph=True
    )
    assert_same(compiled(torch.tensor(X)), wanted)


def test_the_other_functions_take_both_spellings():
    assert_same(gs.vecdot(X, X, dim=0), gs.vecdot(X, X, axis=0))
    assert_same(gs.gather(X, axis=0, index=INDEX), gs.gather(X, 0, INDEX))
    assert_same(gs.index_select(X, axis=1, index=INDEX[0]), X[:, INDEX[0]])
    assert_same(gs.scatter_add(X, axis=0, index=INDEX, src=X), gs.scatter_add(X, 0, INDEX, X))
    assert_same(gs.index_add(X, axis=1, index=INDEX[0], source=X), gs.index_add(X, 1, INDEX[0], X))


@pytest.mark.parametrize(
    "call",
    [
        lambda: gs.sum(X, 0, dim=0),
        lambda: gs.mean(X, axis=None, dim=0),
        lambda: gs.norm(X, keepdims=False, keepdim=False),
        lambda: gs.vecdot(X, X, axis=-1, dim=-1),
        lambda: gs.gather(X, 0, INDEX, axis=0),
        lambda: gs.scatter_add(X, dim=0, axis=0, index=INDEX, src=X),
        lambda: gs.index_add(X, 1, INDEX[0], X, axis=1),
    ],
)
def test_both_spellings_at_once_are_an_error(call):
    with pytest.raises(
        TypeError, match=r"^\w+: expected \w+ or \w+, which mean the same, got both"
    ):
        call()


@pytest.mark.parametrize("kind", ["numpy", "torch-cpu", "torch-cuda", "cupy-cuda"])
def test_reductions_write_to_out_in_its_type(kind):
    x = make(kind, X)
    for call in (
        lambda **options: gs.sum(x, 1, **options),
        lambda **options: gs.mean(x, dim=1, **options),
        lambda **options: gs.norm(x, -1, **options),
        lambda **options: gs.vecdot(x, x, **options),
    ):
        memory = make(kind, np.zeros((3, 2)))
        out = memory[:, 1]
        assert call(out=out) is out
        assert_same(memory, np.stack([np.zeros(3), read(call(dtype="float64"))], 1))
        with pytest.raises(TypeError, match="expected out to be float32, got float64"):
            call(out=out, dtype="float32")
        with pytest.raises(ValueError, match=r"expected out to have shape \(3,\)"):
            call(out=memory)
        with pytest.raises(ValueError, match="overlap"):
            call(out=x[:, 0])
    assert_same(x, X)
    assert_same(gs.dot(x[0], x[1], out=make(kind, np.float32(0))), gs.dot(X[0], X[1]))


# Each is a shape, a view of it, and the axes to sum. They reach every way to load the terms.
GEOMETRIES = [
    ((300_001,), np.s_[1:], None),
    ((999,), np.s_[::3], None),
    ((5,), np.s_[:], None),
    ((40, 256), np.s_[:], 1),
    ((40, 256), np.s_[:], 0),
    ((3, 70_001), np.s_[:], 1),
    ((20_000, 16), np.s_[:], 0),
    ((257, 7), np.s_[:], 1),
    ((33, 41), np.s_[:, ::2], 0),
    ((6, 5, 64), np.s_[:], (0, 2)),
]


@every_kind
@pytest.mark.parametrize("dtype", INTEGERS)
def test_sums_and_means_of_integers_are_exact(kind, dtype):
    is_jax = kind.startswith("jax")  # which has no views, and compiles each call
    for number, (shape, view, axis) in enumerate(GEOMETRIES[3:5] if is_jax else GEOMETRIES):
        values = whole_range(shape, dtype)
        x, values = make(kind, values) if is_jax else make(kind, values)[view], values[view]
        assert_same(gs.sum(x, axis), np.asarray(values.sum(axis)))
        totals = np.asarray(values.astype(object).sum(axis), object)
        count = values.size // totals.size
        for result in None, FLOATS[number % 3]:
            wanted = rounded(totals, result or np.float64, lambda t, n=count: Fraction(t, n))
            assert_same(gs.mean(x, axis, dtype=result), wanted)


@pytest.mark.parametrize("kind", ["numpy", "torch-cuda"])
@pytest.mark.parametrize("dtype", INTEGERS[1:])
def test_the_extremes_of_each_type_do_not_wrap_in_a_mean(kind, dtype):
    for extreme in np.iinfo(dtype).min, np.iinfo(dtype).max:
        x = make(kind, np.full((2, 1 << 17), extreme, dtype))
        assert gs.mean(x).item() == float(extreme)
        assert gs.mean(x, 1).tolist() == [float(extreme)] * 2
        assert set(gs.mean(x, 0).tolist()) == {float(extreme)}


@pytest.mark.parametrize("kind", ["numpy", "torch-cuda"])
def test_any_byte_but_zero_is_true(kind):
    x = make(kind, np.arange(4096).astype(np.uint8).view(bool).reshape(16, 256))
    assert gs.sum(x) == 16 * 255
    assert gs.sum(x, 1).tolist() == [255] * 16
    assert gs.sum(x, 0).tolist() == [0] + [16] * 255


def test_the_corners_of_integer_reductions():
    assert_same(gs.sum([True, False, True]), np.array(2))
    assert_same(gs.mean([1, 2]), np.array(1.5))
    assert_same(gs.sum(np.uint8(200), dtype=np.int64), np.array(200))
    assert_same(gs.sum(np.ones((2, 0), np.uint8), 1), np.zeros(2, np.uint64))
    assert_same(gs.mean(np.ones((2, 0), bool), 1), np.full(2, np.nan))
    assert_same(gs.mean(np.ones(0, np.int64)), np.array(np.nan))
    assert_same(gs.mean([-3, 3]), np.array(0.0))
    assert_same(gs.mean([2**53 + 1, 2**53 + 1, 2**53 + 2]), np.array(2.0**53 + 2))
    with pytest.raises(ValueError, match=r"mean: expected at most 2\^47 terms"):
        gs.mean(np.broadcast_to(np.uint16(1), 2**48))
    for call in (
        lambda: gs.sum(np.ones(2, np.int8), dtype=np.int8),
        lambda: gs.sum(np.ones(2, np.int8), dtype=np.uint64),
        lambda: gs.mean([1], dtype=np.int64),
        lambda: gs.norm(np.ones(2, np.int8)),
        lambda: gs.dot([True], [True]),
        lambda: gs.sum(np.ones(2, complex)),
        lambda: gs.distributed.mean([1], dtype=float),  # its partial sums would wrap
        lambda: gs.distributed.round_sum(gs.distributed.partial_sum([1]), np.uint64),
    ):
        with pytest.raises(TypeError, match="expected"):
            call()


def test_the_input_is_not_converted():
    x = np.ones(1 << 22, np.int8)
    tracemalloc.start()
    results = gs.sum(x), gs.mean(x), gs.sum(x.view(bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results == (1 << 22, 1, 1 << 22)
    assert peak < x.nbytes / 16
    assert gs.mean(np.broadcast_to(x[:1024], (1 << 18, 1024))) == 1


def test_subpackages_load_on_first_use():
    script = """if True:
        import sys, gridstride as gs
        assert not {"gridstride.torch", "gridstride.distributed"} & set(sys.modules)
        assert gs.distributed.round_sum(gs.distributed.partial_sum([2.0]), float) == 2
        assert "torch" not in sys.modules and not hasattr(gs, "jax")
        assert not gs.torch.is_enabled()
    """
    run_python("-c", script)
