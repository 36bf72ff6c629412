"""Seeded properties against NumPy, PyTorch and exact rationals."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import gridstride as gs
from kinds import DTYPES, FLOATS, assert_same, every_kind, every_torch_device, make, need, random
from rationals import nearest

names = st.sampled_from(["add", "subtract", "multiply"])


def any_bits(dtype, shape):
    return arrays.arrays(f"i{dtype.itemsize}", shape).map(lambda bits: bits.view(dtype))


def finite_vectors(dtype, count):
    def mend(values):
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(values), values, dtype.type(1))

    return any_bits(dtype, count).map(mend)


@every_kind
@given(data=st.data(), dtype=st.sampled_from(DTYPES), name=names)
def test_elementwise_equals_numpy(kind, data, dtype, name):
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=5))
    a, b = (data.draw(any_bits(dtype, shape)) for shape in shapes.input_shapes)
    x = make(kind, a)
    result = getattr(gs, name)(x, make(kind, b))
    assert type(result) is type(x)
    assert str(result.device) == str(x.device)
    with np.errstate(all="ignore"):
        assert_same(result, getattr(np, name)(a, b))


@every_torch_device
@given(dtype=st.sampled_from(FLOATS), scalar=st.floats(-1e4, 1e4), name=names)
def test_a_scalar_is_held_in_float32_or_float64(device, dtype, scalar, name):
    x = make(f"torch-{device}", random(50, dtype))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    held = torch.full_like(wide, scalar)
    assert_same(getattr(gs, name)(x, scalar), getattr(torch, name)(wide, held).to(x.dtype))
    assert_same(getattr(gs, name)(scalar, x), getattr(torch, name)(held, wide).to(x.dtype))


@every_kind
@given(data=st.data(), dtype=st.sampled_from(FLOATS), result=st.sampled_from(FLOATS))
def test_sums_are_the_nearest_to_the_rational_result(kind, data, dtype, result):
    count = data.draw(st.integers(0, 12))
    a, b = (data.draw(finite_vectors(dtype, count)) for _ in range(2))
    if data.draw(st.booleans()):  # all but the first cancel
        a, b = np.concatenate([a, -a[1:]]), np.concatenate([b, b[1:]])
    x, y = ([Fraction(float(value)) for value in vector] for vector in (a, b))
    products = sum(p * q for p, q in zip(x, y, strict=True))
    assert_same(gs.dot(make(kind, a), make(kind, b), dtype=result), nearest(products, result))
    assert_same(gs.sum(make(kind, a), dtype=result), nearest(sum(x), result))


@every_kind
@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_axpy_rounds_once(kind, dtype):
    alpha, x, y = dtype.type(0.3), random(200, dtype, 1), random(200, dtype, 2)
    exact = [
        Fraction(float(alpha)) * Fraction(float(p)) + Fraction(float(q))
        for p, q in zip(x, y, strict=True)
    ]
    wanted = np.array([nearest(value, dtype) for value in exact])
    assert_same(gs.axpy(alpha, make(kind, x), make(kind, y)), wanted)


@every_kind
def test_integer_sums_are_int64(kind):
    values = np.full(5, 2**31 - 1, np.int32)
    assert_same(gs.sum(make(kind, values)), np.array(5 * (2**31 - 1)))
    assert_same(gs.dot(*[make(kind, values)] * 2), np.array(5 * (2**31 - 1) ** 2 - 2**64))


@every_kind
@pytest.mark.parametrize("dtype", DTYPES)
def test_large_arrays_give_the_same_bits_everywhere(kind, dtype):
    need(kind)
    a, b = random(1_000_003, dtype, 1), random(1_000_003, dtype, 2)
    x, y = make(kind, a), make(kind, b)
    assert_same(gs.dot(gs.add(x, y), gs.copy(y)), gs.dot(a + b, b))
