"""The composite operators by which PyTorch would go round the replaced kernels."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._core.primitive import Array
from .._core.windows import ADAPTIVE, STRIDED, Windows
from .._frameworks.torch.framework import TORCH
from .._frameworks.torch.private import (
    adaptive_avg_pool,
    hide_from_dynamo,
    in_forward_mode,
    max_pool_with_indices,
    view_with_own_version,
)
from .._ops.pool.primitives import AVG_POOL, AVG_POOL_BACKWARD
from ._pooling import STRIDED_MAX
from ._results import Sizes, layout, suggests_channels_last
from ._table import FLOAT_TYPES, is_plain, reroutes

# Up to this size, a global average takes PyTorch's node for any adaptive average, whose backward
# pass needs no Python. That node keeps the input's memory, and writes the whole gradient.
MAX_SMALL_AVERAGE = 2**18


def _is_ours(gradient: Array) -> bool:
    """If not, a transform or a tracer must see operators of PyTorch's."""
    return is_plain(gradient) and not torch.compiler.is_compiling() and not in_forward_mode()


class Averaging(NamedTuple):
    """A global average, without its tensors, so that autograd can keep it."""

    rank: int
    source_shape: Sequence[int]
    order: Sequence[int] | None

    @property
    def plane_size(self) -> int:
        return math.prod(self.source_shape[-self.rank :])

    def mean(self, input: Array) -> Array:
        return TORCH.apply(
            AVG_POOL, (input,), (Windows(ADAPTIVE, (), (1,) * self.rank), self.order)
        )

    def spread(self, gradient: Array) -> Array:
        """The gradient. One value for each plane, broadcast, saves a pass over the input's size."""
        ones = (1,) * self.rank
        dividing = Windows(
            STRIDED, ones, (), ones, (0,) * self.rank, ones, False, True, self.plane_size
        )
        shares = TORCH.apply(AVG_POOL_BACKWARD, (gradient,), (dividing, gradient.shape, self.order))
        return shares.expand(self.source_shape)


class GlobalMean(torch.autograd.Function):
    """Like the `mean` that it stands for, it leaves the input free to change, and takes vmap."""

    @staticmethod
    def forward(context: Any, input: Array, averaging: Averaging) -> Array:
        context.averaging = averaging
        context.set_materialize_grads(False)
        return averaging.mean(input)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None]:
        averaging = context.averaging
        if gradient is None:
            return None, None
        if _is_ours(gradient):
            if torch.is_grad_enabled():
                return GlobalMeanGradient.apply(gradient, averaging), None
            return averaging.spread(gradient), None
        # By a tensor, since on a GPU PyTorch would multiply by a number's inverse.
        wide = torch.promote_types(gradient.dtype, torch.float32)
        count = torch.full((), averaging.plane_size, dtype=wide, device=gradient.device)
        share = (gradient.to(wide) / count).to(gradient.dtype)
        return share.expand(averaging.source_shape), None


class GlobalMeanGradient(torch.autograd.Function):
    """Its own gradient is the mean again, so that every order has the same bits on each device."""

    @staticmethod
    def forward(context: Any, gradient: Array, averaging: Averaging) -> Array:
        context.averaging = averaging
        context.set_materialize_grads(False)
        return averaging.spread(gradient).detach()  # not a view, which autograd would restrict

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None]:
        if gradient is None:
            return None, None
        if _is_ours(gradient):
            return GlobalMean.apply(gradient, context.averaging), None
        return gradient.mean(tuple(range(-context.averaging.rank, 0)), keepdim=True), None


hide_from_dynamo(GlobalMean.backward)
hide_from_dynamo(GlobalMeanGradient.backward)


@functools.lru_cache(maxsize=1024)
def _is_small(rank: int, shape: Sizes, strides: Sizes) -> bool:
    """It must also have a layout for which the general kernel gives the strides of `mean`."""
    if len(shape) != rank + 2 or not 0 < math.prod(shape) <= MAX_SMALL_AVERAGE:
        return False
    if suggests_channels_last(shape, strides):
        return rank == 2 and min(shape) > 1  # a view changes the stride of an axis of size 1
    return strides == layout(shape, False)


def _global_mean(rank: int, input: Array, output_size: list[int]) -> Array:
    """PyTorch turns an adaptive average to size 1 into `mean`."""
    if output_size != [1] * rank or input.ndim - rank not in (1, 2) or in_forward_mode():
        return NotImplemented
    shape, strides = input.shape, input.stride()
    if _is_small(rank, shape, strides):
        # The node reads only the shape of what it saves, so the input is free to change.
        alias = view_with_own_version(input, shape) if input.requires_grad else input
        return adaptive_avg_pool[rank](alias, output_size)
    is_last = input.ndim == rank + 2 and suggests_channels_last(shape, strides)
    averaging = Averaging(rank, shape, (0, *range(2, input.ndim), 1) if is_last else None)
    if input.requires_grad:
        return GlobalMean.apply(input, averaging)
    return averaging.mean(input)


def _max_without_gradient(rank: int, input: Array, *arguments: Any) -> Array:
    """PyTorch would write indices only to drop them or, in 1-D on the CPU, use another kernel."""
    if TORCH.differentiates((input,)) or (rank == 1 and not input.is_cpu):
        return NotImplemented
    return STRIDED_MAX[rank].values(input, *arguments)


def _max_with_gradient(with_indices: Any, kernel: Any, keys: Any, input: Array, *rest: Any) -> Any:
    """What PyTorch's composite does. It saves a training step the time of handing the call back."""
    is_ordinary = type(input) is torch.Tensor and not input.is_mkldnn
    if is_ordinary and input.requires_grad and torch.is_grad_enabled():
        return with_indices(input, *rest)[0]
    return kernel(keys, input, *rest)


hide_from_dynamo(_max_with_gradient)

reroutes("max_pool1d")(functools.partial(_max_without_gradient, 1))
for _rank, _with_indices in max_pool_with_indices.items():
    _ahead = functools.partial(_max_with_gradient, _with_indices)
    reroutes(f"max_pool{_rank}d", ahead=_ahead)(functools.partial(_max_without_gradient, _rank))
for _rank in (2, 3):  # the 1-D operator calls the 2-D one
    _mean = functools.partial(_global_mean, _rank)
    reroutes(f"adaptive_avg_pool{_rank}d", dtypes=FLOAT_TYPES)(_mean)
