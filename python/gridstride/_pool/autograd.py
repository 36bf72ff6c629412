"""PyTorch gradients of any order. Only the winners are saved, never the input or the output."""

from typing import Any

import torch

from .. import _native
from .._frameworks import Array
from .._frameworks.torch import TORCH
from .arguments import Call
from .passes import LinearPass, run_maximum, selecting


def _source_gradient(context: Any, gradient: Array) -> Array:
    if gradient is None:
        return None
    (winners,) = context.saved_tensors
    return context.linear.transposed()(context.where, TORCH, gradient.resolve_neg(), winners)


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, source: Array, winners: Array, where: str, linear: LinearPass
    ) -> Array:
        context.where, context.linear = where, linear
        context.save_for_backward(winners)
        return linear(where, TORCH, source, winners)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        return _source_gradient(context, gradient), None, None, None


class Maximum(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        input: Array,
        samples: Array,
        call: Call,
        windows: _native.Windows,
        return_indices: bool,
    ) -> Array:
        compact = not return_indices and windows.allows_offsets(input.shape)
        output, winners = run_maximum(call, windows, samples, "uint8" if compact else "int64")
        context.where, context.linear = call.where, selecting(call, windows, output.shape)
        context.save_for_backward(winners)
        context.set_materialize_grads(False)  # or backward would be handed zeros for the indices
        return (output, winners) if return_indices else output

    @staticmethod
    def backward(context: Any, gradient: Array, *_: Array) -> tuple[Array, ...]:
        return _source_gradient(context, gradient), None, None, None, None
