"""Each rank gets its own shards' part of the gradient that one device would compute."""

from typing import Any

import torch

from .. import _native
from .._core.primitive import Array
from .._frameworks.torch.framework import TORCH
from .._ops import gradients
from ._groups import Group
from ._partial import Shards
from ._protocol import reduce


class ShardedSum(torch.autograd.Function):
    """It adds no communication, so the ranks need not agree on who wants a gradient."""

    @staticmethod
    def forward(context: Any, shards: Shards, dtype: str, group: Group, *factors: Array) -> Array:
        out, bounds = reduce(shards, dtype, group)
        context.where = shards.where
        context.forms = [None if x is None else (x.shape, x.dtype) for x in factors]
        if shards.where == "mean":
            context.count = bounds[_native.count_word]
        elif shards.where != "sum":
            context.save_for_backward(out, *factors)
        return out

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        where, saved = context.where, context.saved_tensors
        if torch.is_grad_enabled():
            raise RuntimeError(f"{where}: a sum over ranks has no second derivative")
        if where == "mean":
            gradient = gradients.of_mean(TORCH, gradient, context.count)

        def of_factor(k: int) -> Array:
            shape, dtype = context.forms[k]
            if where == "dot":
                return gradients.of_factor(TORCH, gradient, saved[1 + (k ^ 1)], shape)
            if where == "norm":  # each array is both factors
                return None if k % 2 else gradients.of_norm(TORCH, gradient, saved[1 + k], saved[0])
            return gradient.to(dtype).expand(shape)

        needs = context.needs_input_grad[3:]
        return None, None, None, *(of_factor(k) if need else None for k, need in enumerate(needs))
