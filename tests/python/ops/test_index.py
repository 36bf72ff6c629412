"""divmod and unravel_index, against NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import gridstride as gs
from kinds import assert_same, every_kind, every_torch_device, make, need, random


@given(st.data(), st.sampled_from([np.int32, np.int64]))
def test_divmod_is_numpys(data, dtype):
    x = data.draw(arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0)))
    divisor = data.draw(arrays.from_dtype(np.dtype(dtype)).filter(bool))
    with np.errstate(over="ignore"):
        expected = np.divmod(x.T, divisor)
    for got, wanted in zip(gs.divmod(x.T, divisor), expected, strict=True):
        assert_same(got, wanted)


@every_kind
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_every_kind_of_array(kind, dtype):
    x = random((33, 70), dtype)
    for got, wanted in zip(gs.divmod(make(kind, x), -41), np.divmod(x, -41), strict=True):
        assert_same(got, wanted)
    for shape in (4199, [13, 17, 19], np.array([2, 1, 2**40])):
        indices = x % 4199
        expected = np.unravel_index(indices, shape)
        for got, wanted in zip(gs.unravel_index(make(kind, indices), shape), expected, strict=True):
            assert_same(got, wanted)


@every_kind
def test_an_index_outside_the_shape_raises(kind):
    indices = make(kind, [3, 42])

    def call():
        gs.unravel_index(indices, (7, 6))
        gs.synchronize()

    with pytest.raises(ValueError, match="unravel_index: expected each of indices to lie in"):
        call()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "other than 0", lambda: gs.divmod([1], 0)),
        (ValueError, "fit in int32", lambda: gs.divmod(np.ones(1, np.int32), 2**31)),
        (TypeError, "int32 or int64, got float64", lambda: gs.divmod([1.0], 2)),
        (TypeError, "be int32 or int64, got uint32", lambda: gs.divmod(np.ones(1, np.uint32), 2)),
        (TypeError, "to be an integer", lambda: gs.divmod([1], 2.0)),
        (TypeError, "one integer, got an array", lambda: gs.divmod([1], np.array([2]))),
        (ValueError, "from 1 to 8 axes", lambda: gs.unravel_index([0], (1,) * 9)),
        (ValueError, r"fewer than 2\^63", lambda: gs.unravel_index([0], (2**32, 2**31))),
    ],
)
def test_errors_name_the_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()


@every_torch_device
def test_they_compile_to_one_graph(device):
    need(device)

    def split(x):
        return *gs.divmod(x, 7), *gs.unravel_index(x, (5, 20))

    x = torch.arange(100, device=device)
    compiled = torch.compile(split, fullgraph=True, backend="aot_eager")
    for got, wanted in zip(compiled(x), (x // 7, x % 7, x // 20, x % 20), strict=True):
        assert_same(got, wanted)
