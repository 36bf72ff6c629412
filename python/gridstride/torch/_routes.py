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
from ._table import INSTALLERS, is_plain, reroutes


class GlobalMean(torch.autograd.Function):
    """Like the `mean` that it stands for, it leaves the input free to change, and takes vmap."""

    @staticmethod
    def forward(context: Any, input: Array, averaging: passes.LinearPass) -> Array:
        context.averaging = averaging
        return averaging("adaptive_avg_pool", TORCH, input, None)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None]:
        averaging = context.averaging
        ones = averaging.windows.numbers
        count = math.prod(averaging.source_shape[-len(ones) :])
        watched = torch.is_grad_enabled() or torch.compiler.is_compiling() or _has_tangents()
        if watched or not is_plain(gradient):
            return (gradient / count).expand(averaging.source_shape), None
        # One value for each plane, broadcast, saves a pass over the whole input's size.
        windows = Windows.strided(ones, ones, (0,) * len(ones), ones, False, True, count)
        dividing = averaging._replace(windows=windows, source_shape=averaging.shape).transposed()
        share = dividing("adaptive_avg_pool", TORCH, gradient.resolve_neg(), None)
        return share.expand(averaging.source_shape), None


hide_from_dynamo(GlobalMean.backward)


def _has_tangents() -> bool:
    return bool(forward_ad._current_level >= 0)


def _global_mean(rank: int, input: Array, output_size: list[int]) -> Array:
    """PyTorch turns an adaptive average to size 1 into `mean`."""
    if output_size != [1] * rank or _has_tangents():
        return NotImplemented
    call = Call("adaptive_avg_pool", rank, input)
    if call.input.ndim < rank + 2:
        call.order = None
    shape = (*input.shape[:-rank], *output_size)
    averaging = passes.linear("avg_pool", call, Windows.adaptive((1,) * rank), shape)
    if input.requires_grad:
        return GlobalMean.apply(call.input, averaging)
    return averaging(call.where, TORCH, call.input, None)


def _max_without_gradient(rank: int, input: Array, *arguments: Any) -> Array:
    """PyTorch would write indices only to drop them or, in 1-D on the CPU, use another kernel."""
    if TORCH.differentiates((input,)) or input.is_neg() or (rank == 1 and not input.is_cpu):
        return NotImplemented
    return STRIDED_MAX[rank].values(input, *arguments)


for _rank in (1, 2, 3):
    reroutes(f"max_pool{_rank}d")(functools.partial(_max_without_gradient, _rank))
for _rank in (2, 3):  # the 1-D operator calls the 2-D one
    reroutes(f"adaptive_avg_pool{_rank}d")(functools.partial(_global_mean, _rank))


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
