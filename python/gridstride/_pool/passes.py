"""Runs the native passes, and makes their results in the input's layout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _native
from .._frameworks import Array, Framework
from .._frameworks.base import Operator
from .arguments import Call


class Form(NamedTuple):
    """All that it takes to make an array, so that autograd need not hold on to one."""

    shape: Sequence[int]
    dtype: str
    order: Sequence[int] | None

    def empty(self, framework: Framework, like: Array) -> Array:
        if self.order is None:
            return framework.empty(like, self.shape, self.dtype)
        return framework.empty_in_order(like, self.shape, self.dtype, self.order)


class LinearPass(NamedTuple):
    """A linear map from arrays of one form to another. Its gradient is its transpose."""

    operator: Operator
    transposed_operator: Operator
    source: Form
    target: Form
    option: _native.Windows | int  # unpooling has only a rank

    def transposed(self) -> "LinearPass":
        return LinearPass(
            self.transposed_operator, self.operator, self.target, self.source, self.option
        )

    def __call__(self, where: str, framework: Framework, source: Array, winners: Array) -> Array:
        if framework.records(where, (source,)):
            from .autograd import Linear

            return Linear.apply(source, winners, where, self)
        target = self.target.empty(framework, source)
        return framework.run(self.operator, (source, winners), (target,), self.option)[0]


def _from_input(
    call: Call, operator: Operator, transposed: Operator, shape: Sequence[int], option: Any
) -> LinearPass:
    source = Form(call.input.shape, call.dtype, call.order)
    return LinearPass(operator, transposed, source, Form(shape, call.dtype, call.order), option)


def averaging(call: Call, windows: _native.Windows) -> LinearPass:
    shape = windows.mean_shape(call.input.shape)
    return _from_input(call, _native.avg_pool, _native.avg_pool_backward, shape, windows)


def selecting(call: Call, windows: _native.Windows, shape: Sequence[int]) -> LinearPass:
    """What a max is once its winners are known."""
    return _from_input(call, _native.max_pool_select, _native.max_pool_backward, shape, windows)


def unpooling(call: Call, shape: Sequence[int]) -> LinearPass:
    return _from_input(call, _native.max_unpool, _native.max_unpool_backward, shape, call.rank)


def mean(call: Call, windows: _native.Windows) -> Array:
    return averaging(call, windows)(call.where, call.framework, call.input, None)


def maximum(
    call: Call, windows: _native.Windows, return_indices: bool, samples: Array = None
) -> Array:
    if call.framework.records(call.where, (call.input, samples)):
        from .autograd import Maximum

        return Maximum.apply(call.input, samples, call, windows, return_indices)
    if return_indices:
        return tuple(run_maximum(call, windows, samples, "int64"))
    return run_maximum(call, windows, samples, None)[0]


def run_maximum(
    call: Call, windows: _native.Windows, samples: Array, winners_dtype: str | None
) -> Sequence[Array]:
    """The values and, if they have a type, the winners: int64 indices or uint8 offsets."""
    framework, input = call.framework, call.input
    shape = windows.max_shape(input.shape)
    output = Form(shape, call.dtype, call.order).empty(framework, input)
    if winners_dtype is None:
        return framework.run(_native.max_pool, (input, samples), (output,), windows)
    winners = Form(shape, winners_dtype, call.order).empty(framework, input)
    return framework.run(
        _native.max_pool_with_winners, (input, samples), (output, winners), windows
    )
