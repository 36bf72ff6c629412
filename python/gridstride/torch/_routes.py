"""The composite operators by which PyTorch would go round the replaced kernels."""

import functools
import math
from typing import Any, NamedTuple

import torch

from .._core.primitive import Array, Primitive
from .._core.windows import ADAPTIVE, STRIDED, Windows
from .._frameworks.torch.framework import TORCH
from .._frameworks.torch.memory import empty_strided, launch
from .._frameworks.torch.private import (
    hide_from_dynamo,
    in_forward_mode,
    max_pool_with_indices,
    plain_apply,
)
from .._ops.pool.primitives import AVG_POOL, AVG_POOL_BACKWARD
from ._pooling import STRIDED_MAX
from ._results import Sizes, layout, suggests_channels_last
from ._table import FLOAT_TYPES, is_plain, reroutes

# A larger gradient of a global average is a broadcast view, which saves a pass over its memory. For
# a smaller one, making the view would take longer than that pass.
MAX_WRITTEN_GRADIENT = 2**18


class Pass(NamedTuple):
    """A native operator, with the shape and strides of its result."""

    primitive: Primitive
    attributes: tuple[Any, ...]
    shape: Sizes
    strides: Sizes

    def run(self, source: Array) -> Array:
        out = empty_strided(source, self.shape, self.strides, source.dtype)
        launch(self.primitive.operator, (source,), (out,), self.attributes)
        return out


def _is_ours(gradient: Array) -> bool:
    """If not, a transform or a tracer must see operators of PyTorch's."""
    return is_plain(gradient) and not torch.compiler.is_compiling() and not in_forward_mode()


class Averaging(NamedTuple):
    """A global average, without its tensors, so that autograd can keep it."""

    rank: int
    plane_size: int
    source_shape: Sizes
    forward: Pass
    backward: Pass

    def mean(self, input: Array) -> Array:
        return self.forward.run(input)

    def spread(self, gradient: Array) -> Array:
        shares = self.backward.run(gradient)
        is_whole = self.backward.shape == self.source_shape
        return shares if is_whole else shares.expand(self.source_shape)


@functools.lru_cache(maxsize=1024)
def _averaging(rank: int, shape: Sizes, strides: Sizes) -> Averaging:
    is_last = len(shape) == rank + 2 and suggests_channels_last(shape, strides)
    ones, plane_size = (1,) * rank, math.prod(shape[-rank:])
    shape, pooled, windows = tuple(shape), (*shape[:-rank], *ones), Windows(ADAPTIVE, (), ones)
    forward = Pass(AVG_POOL, (windows,), pooled, layout(pooled, is_last))
    written = shape
    if math.prod(shape) > MAX_WRITTEN_GRADIENT:  # one value for each plane
        written = pooled
        windows = Windows(STRIDED, ones, (), ones, (0,) * rank, ones, False, True, plane_size)
    backward = Pass(AVG_POOL_BACKWARD, (windows, written), written, layout(written, is_last))
    return Averaging(rank, plane_size, shape, forward, backward)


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
_record_mean = plain_apply(GlobalMean)


def _global_mean(rank: int, input: Array, output_size: list[int]) -> Array:
    """PyTorch turns an adaptive average to size 1 into `mean`."""
    if output_size != [1] * rank or input.ndim - rank not in (1, 2) or in_forward_mode():
        return NotImplemented
    averaging = _averaging(rank, input.shape, input.stride())
    return _record_mean(input, averaging) if input.requires_grad else averaging.mean(input)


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
