"""Sums along axes and scattered sums, against exact rationals."""

from fractions import Fraction

import numpy as np
import pytest
import torch

import gridstride as gs
from kinds import DTYPES, FLOATS, assert_same, every_kind, every_torch_device, make
from rationals import exact, root, rounded, spread

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def sum_dtype(dtype):
    return dtype if dtype in FLOATS else np.int64


@every_kind
@every_dtype
def test_sums_along_axes(kind, dtype):
    values = spread((3, 4, 5), dtype)
    x, terms = make(kind, values), exact(values)
    for axis, keepdims in (None, False), (1, False), ((-1, 0), True), ((), False):
        total = terms.sum(axis, keepdims=keepdims)
        result = gs.sum(x, axis, keepdims=keepdims)
        assert type(result) is type(x)
        assert_same(result, rounded(total, sum_dtype(dtype)))
        if dtype in FLOATS:
            mean = total * Fraction(np.size(total), terms.size)
            squares = (terms * terms).sum(axis, keepdims=keepdims)
            assert_same(gs.mean(x, axis, keepdims=keepdims), rounded(mean, dtype))
            assert_same(gs.norm(x, axis, keepdims=keepdims), rounded(squares, dtype, root))


@every_kind
def test_another_result_type_and_no_terms(kind):
    values = spread((2, 9), np.float16)
    x, wanted = make(kind, values), rounded(exact(values).sum(1) / 9, np.float32)
    assert_same(gs.mean(x, 1, dtype="float32"), wanted)
    empty = make(kind, np.ones((0, 2), np.float32))
    for function, value in (gs.sum, 0), (gs.norm, 0), (gs.mean, np.nan):
        assert_same(function(empty, 0), np.float32([value, value]))
        assert_same(function(empty, 1), np.float32([]))


@every_kind
@every_dtype
def test_vecdot_broadcasts_all_but_its_axis(kind, dtype):
    a, b = spread((7, 2, 1), dtype, 1), spread((7, 3), dtype, 2)
    products = np.moveaxis(exact(a), 0, -1) * exact(b).T
    wanted = rounded(products.sum(-1), sum_dtype(dtype))
    assert_same(gs.vecdot(make(kind, a), make(kind, b), axis=0), wanted)
    assert_same(gs.vecdot(make(kind, np.moveaxis(a, 0, -1)), make(kind, b.T)), wanted)


@every_kind
@every_dtype
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_scattered_sums(kind, dtype, index_dtype):
    input, source = spread((3, 4), dtype, 1), spread((3, 11), dtype, 2)
    index = np.random.default_rng(3).integers(0, 3, (2, 11)).astype(index_dtype)
    slices, elements = exact(input), exact(input)
    for (row, column), value in np.ndenumerate(exact(source)):
        slices[row, index[0, column]] += -3 * value
        if row < 2:
            elements[row, index[row, column]] += value
    x, terms = make(kind, input), make(kind, source)
    result = gs.index_add(x, -1, make(kind, index[0]), terms, alpha=-3)
    assert type(result) is type(x)
    assert_same(result, rounded(slices, dtype))
    assert_same(gs.scatter_add(x, 1, make(kind, index), terms), rounded(elements, dtype))
    assert_same(x, input)
    if not kind.startswith("jax"):
        assert gs.scatter_add(x, 1, make(kind, index), terms, out=x) is x
        assert_same(x, rounded(elements, dtype))


def test_an_index_lends_no_type_to_a_list():
    assert_same(gs.index_add([0.5, 1], 0, np.int32([1]), [0.25]), np.array([0.5, 1.25]))
    assert_same(gs.index_add(np.ones(1, np.float32), 0, [], []), np.float32([1]))
    assert_same(gs.index_add([1.0], 0, range(0), []), np.ones(1))
    assert_same(gs.scatter_add([[1.0]], 1, [[]], [[2.0]]), np.ones((1, 1)))


ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "norm: expected x to have a float type", lambda: gs.norm([1, 2])),
        (TypeError, "norm: expected dtype", lambda: gs.norm(ONES, dtype=np.int64)),
        (ValueError, "norm: expected axis to name each axis once", lambda: gs.norm(ONES, (0, -2))),
        (IndexError, "vecdot: expected axis", lambda: gs.vecdot(ONES, ONES[0], axis=1)),
        (ValueError, r"vecdot: .*one length.*\(2, 1\)", lambda: gs.vecdot(ONES, ONES[:, :1])),
        (ValueError, r"vecdot: .*\(2, 3\) and \(3, 3\)", lambda: gs.vecdot(ONES, ONES[[0, 0, 0]])),
        (TypeError, "vecdot: expected b to be float32", lambda: gs.vecdot(ONES, np.ones(3))),
        (IndexError, "index_add: expected dim", lambda: gs.index_add(ONES, 2**40, [0, 0], ONES)),
        (
            TypeError,
            "index_add: expected index to be int32",
            lambda: gs.index_add(ONES, 0, [0.0], 1),
        ),
        (TypeError, "be int32 or int64, got bool", lambda: gs.index_add(ONES, 0, [True], ONES)),
        (ValueError, "index to be rectangular", lambda: gs.scatter_add(ONES, 0, [[0], []], ONES)),
        (
            TypeError,
            "index_add: expected index to be a PyTorch array.*got list",
            lambda: gs.index_add(torch.ones(1), 0, [0], torch.ones(1)),
        ),
        (ValueError, "index_add: expected source", lambda: gs.index_add(ONES, 0, [0], ONES)),
        (
            TypeError,
            "index_add: expected index to be a NumPy array",
            lambda: gs.index_add(ONES, 0, torch.tensor([0, 0]), ONES),
        ),
        (
            IndexError,
            "index_add: .*index",
            lambda: gs.index_add(ONES, 0, [0, 2], ONES.copy(), out=ONES),
        ),
        (
            ValueError,
            "scatter_add: .*overlap",
            lambda: gs.scatter_add(ONES, 0, [[0]], ONES, out=ONES),
        ),
    ],
)
def test_errors_name_the_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()
    assert (ONES == 1).all()


@every_torch_device
def test_a_bad_index_leaves_the_device_usable_even_in_a_backward_pass(device):
    source = make(f"torch-{device}", np.ones(2)).requires_grad_()
    index = torch.tensor([0, 9], device=device)

    def run():
        total = gs.index_add(torch.ones_like(source), 0, index, source).sum()
        total.item()  # Waits, so that the fault is recorded before the backward pass starts.
        total.backward()
        gs.synchronize()

    with pytest.raises(IndexError, match="index_add"):
        run()
    assert gs.sum(source).item() == 2
