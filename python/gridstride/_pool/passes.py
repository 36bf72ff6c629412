"""Runs the native passes, and makes their results in the input's layout."""

from collections.abc import Sequence
from typing import NamedTuple

from .. import _native
from .._frameworks import Array, Framework
from .arguments import Call
from .windows import Windows, native

# The gradient of a linear map is its transpose. A max is linear once its winners are known.
TRANSPOSES = {
    "avg_pool": "avg_pool_backward",
    "max_pool_select": "max_pool_backward",
    "max_unpool": "max_unpool_backward",
}
TRANSPOSES |= {transpose: name for name, transpose in TRANSPOSES.items()}


def empty(
    framework: Framework,
    like: Array,
    shape: Sequence[int],
    dtype: str,
    order: Sequence[int] | None,
) -> Array:
    if order is None:
        return framework.empty(like, shape, dtype)
    return framework.empty_in_order(like, shape, dtype, order)


class LinearPass(NamedTuple):
    """A linear map between arrays of two shapes. It holds no array, so autograd can keep it."""

    name: str
    windows: Windows
    source_shape: Sequence[int]
    shape: Sequence[int]
    dtype: str
    order: Sequence[int] | None

    def transposed(self) -> "LinearPass":
        name, windows, source_shape, shape, dtype, order = self
        return LinearPass(TRANSPOSES[name], windows, shape, source_shape, dtype, order)

    def __call__(self, where: str, framework: Framework, source: Array, winners: Array) -> Array:
        name, windows, _, shape, dtype, order = self
        if framework.records(where, (source,)):
            from .autograd import LINEAR

            return LINEAR[name](source, winners, *windows, shape, dtype, order)
        target = empty(framework, source, shape, dtype, order)
        operator = getattr(_native, name)
        return framework.run(operator, (source, winners), (target,), native(windows))[0]


def linear(name: str, call: Call, windows: Windows, shape: Sequence[int]) -> LinearPass:
    return LinearPass(name, windows, call.input.shape, shape, call.dtype, call.order)


def mean(call: Call, windows: Windows) -> Array:
    shape = windows.pooled_shape(call.input.shape, is_mean=True)
    return linear("avg_pool", call, windows, shape)(call.where, call.framework, call.input, None)


def maximum(call: Call, windows: Windows, return_indices: bool, samples: Array = None) -> Array:
    framework, input = call.framework, call.input
    shape = windows.pooled_shape(input.shape, is_mean=False)
    if framework.records(call.where, (input, samples)):
        from . import autograd

        return autograd.maximum(call, windows, shape, return_indices, samples)
    output = empty(framework, input, shape, call.dtype, call.order)
    if not return_indices:
        return framework.run(_native.max_pool, (input, samples), (output,), native(windows))[0]
    results = output, empty(framework, input, shape, "int64", call.order)
    operator = _native.max_pool_with_winners
    return tuple(framework.run(operator, (input, samples), results, native(windows)))
