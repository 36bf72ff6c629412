"""What the gradients of PyTorch tensors share. Every sum in them, at any order, is exact."""

from collections.abc import Sequence
from typing import Any

import torch

from . import _elementwise, _reduce
from ._frameworks import Array
from ._frameworks.torch import TORCH


def save_factors(context: Any, a: Array, b: Array) -> None:
    """For each of the first two arguments that needs a gradient, the other one."""
    needs_a, needs_b = context.needs_input_grad[:2]
    context.save_for_backward(b if needs_a else None, a if needs_b else None)


def broadcast(tensor: Array, shape: Sequence[int]) -> Array:
    if TORCH.differentiates((tensor,)):  # the gradient of `expand` is PyTorch's sum
        return _elementwise.multiply(tensor, tensor.new_ones(()).expand(shape))
    return tensor.expand(shape)


def unbroadcast(gradient: Array, shape: Sequence[int]) -> Array:
    added = gradient.ndim - len(shape)
    stretched = [i for i, size in enumerate(shape, added) if size == 1 and gradient.shape[i] != 1]
    if not added and not stretched:
        return gradient
    return _reduce.sum(gradient, (*range(added), *stretched)).reshape(shape)


def of_factor(gradient: Array, other: Array, shape: Sequence[int]) -> Array:
    """For a factor of that shape, in a sum of its products with `other`."""
    # A wider gradient may not fit the inputs' type, though its products do.
    wide = torch.promote_types(gradient.dtype, other.dtype)
    products = _elementwise.multiply(other.to(wide), gradient.to(wide))
    return unbroadcast(products, shape).to(other.dtype)


def of_mean(gradient: Array, count: Array) -> Array:
    """In float64. `count` is a tensor, since on a GPU PyTorch multiplies by a number's inverse."""
    return gradient.double() / count


def of_norm(gradient: Array, x: Array, norm: Array) -> Array:
    """It is 0 where the norm is, as in PyTorch."""
    wide = torch.promote_types(norm.dtype, x.dtype)
    is_zero = norm == 0
    direction = x.to(wide) / broadcast(norm.to(wide).masked_fill(is_zero, 1), x.shape)
    return _elementwise.multiply(direction, gradient.to(wide).masked_fill(is_zero, 0)).to(x.dtype)
