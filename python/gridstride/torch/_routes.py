"""The routes on which PyTorch would go round the replaced kernels."""

import contextlib
import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from .._frameworks import Array
from .._frameworks.torch import TORCH
from .._pool import passes
from .._pool.arguments import Call
from .._pool.windows import Windows
from .._registry import hide_from_dynamo
from ._pooling import STRIDED_MAX
from ._results import suggests_channels_last
from ._table import FLOAT_TYPES, INSTALLERS, is_plain, reroutes


def _has_tangents() -> bool:
    return bool(forward_ad._current_level >= 0)


def _is_ours(gradient: Array) -> bool:
    """If not, a transform or a tracer must see operators of PyTorch's."""
    return is_plain(gradient) and not torch.compiler.is_compiling() and not _has_tangents()


def _spatial_axes(averaging: passes.LinearPass) -> range:
    return range(-len(averaging.windows.numbers), 0)


class GlobalMean(torch.autograd.Function):
    """Like the `mean` that it stands for, it leaves the input free to change, and takes vmap."""

    @staticmethod
    def forward(context: Any, input: Array, averaging: passes.LinearPass) -> Array:
        context.averaging = averaging
        context.set_materialize_grads(False)
        return averaging("adaptive_avg_pool", TORCH, input, None)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None]:
        averaging = context.averaging
        if gradient is None:
            return None, None
        if _is_ours(gradient):
            spread = GlobalMeanGradient.apply if torch.is_grad_enabled() else _spread
            return spread(gradient, averaging), None
        # By a tensor, since on a GPU PyTorch would multiply by a number's inverse.
        wide = torch.promote_types(gradient.dtype, torch.float32)
        count = torch.full((), _plane_size(averaging), dtype=wide, device=gradient.device)
        share = (gradient.to(wide) / count).to(gradient.dtype)
        return share.expand(averaging.source_shape), None


def _plane_size(averaging: passes.LinearPass) -> int:
    return math.prod(averaging.source_shape[axis] for axis in _spatial_axes(averaging))


def _spread(gradient: Array, averaging: passes.LinearPass) -> Array:
    """One value for each plane, broadcast, saves a pass over the whole input's size."""
    ones, count = averaging.windows.numbers, _plane_size(averaging)
    windows = Windows.strided(ones, ones, (0,) * len(ones), ones, False, True, count)
    dividing = averaging._replace(windows=windows, source_shape=averaging.shape).transposed()
    return dividing("adaptive_avg_pool", TORCH, gradient, None).expand(averaging.source_shape)


class GlobalMeanGradient(torch.autograd.Function):
    """Its own gradient is the mean again, so that every order has the same bits on each device."""

    @staticmethod
    def forward(context: Any, gradient: Array, averaging: passes.LinearPass) -> Array:
        context.averaging = averaging
        context.set_materialize_grads(False)
        return _spread(gradient, averaging).detach()  # not a view, which autograd would restrict

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None]:
        if gradient is None:
            return None, None
        if _is_ours(gradient):
            return GlobalMean.apply(gradient, context.averaging), None
        return gradient.mean(tuple(_spatial_axes(context.averaging)), keepdim=True), None


hide_from_dynamo(GlobalMean.backward)
hide_from_dynamo(GlobalMeanGradient.backward)


def _global_mean(rank: int, input: Array, output_size: list[int]) -> Array:
    """PyTorch turns an adaptive average to size 1 into `mean`."""
    if output_size != [1] * rank or input.ndim - rank not in (1, 2) or _has_tangents():
        return NotImplemented
    call = Call("adaptive_avg_pool", rank, input)
    is_last = input.ndim == rank + 2 and suggests_channels_last(input.shape, input.stride())
    call.order = (0, *range(2, input.ndim), 1) if is_last else None
    shape = (*input.shape[:-rank], *output_size)
    averaging = passes.linear("avg_pool", call, Windows.adaptive((1,) * rank), shape)
    if input.requires_grad:
        return GlobalMean.apply(input, averaging)
    return averaging(call.where, TORCH, input, None)


def _max_without_gradient(rank: int, input: Array, *arguments: Any) -> Array:
    """PyTorch would write indices only to drop them or, in 1-D on the CPU, use another kernel."""
    if TORCH.differentiates((input,)) or (rank == 1 and not input.is_cpu):
        return NotImplemented
    return STRIDED_MAX[rank].values(input, *arguments)


for _rank in (1, 2, 3):
    reroutes(f"max_pool{_rank}d")(functools.partial(_max_without_gradient, _rank))
for _rank in (2, 3):  # the 1-D operator calls the 2-D one
    _mean = functools.partial(_global_mean, _rank)
    reroutes(f"adaptive_avg_pool{_rank}d", dtypes=FLOAT_TYPES)(_mean)


def _skip_decomposition(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    """In deterministic mode, later versions of `max_pool3d` look this up and call it directly."""
    module: Any = importlib.import_module("torch._decomp.decompositions")
    original = getattr(module, "max_pool3d_with_indices", None)
    if original is None:
        return

    def max_pool3d_with_indices(input: Array, *arguments: Any, **options: Any) -> Any:
        ours = not torch.compiler.is_compiling() and input.device.type in devices
        if ours and is_plain(input) and input.is_floating_point():
            return torch._C._nn.max_pool3d_with_indices(input, *arguments, **options)
        return original(input, *arguments, **options)

    undo.callback(setattr, module, "max_pool3d_with_indices", original)
    module.max_pool3d_with_indices = max_pool3d_with_indices


INSTALLERS.append(_skip_decomposition)
