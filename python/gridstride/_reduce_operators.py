"""Sums along axes as PyTorch operators. Their gradients have gradients too."""

import math
from functools import partial
from typing import Any

import torch

from . import _gradients, _native, _reduce
from ._frameworks import Array
from ._frameworks.torch import TORCH
from ._registry import register


def _save_products(context: Any, a: Array, b: Array, axis: int) -> None:
    context.axis, context.shapes = axis, (a.shape, b.shape)
    _gradients.save_factors(context, a, b)


def _products_backward(context: Any, gradient: Array) -> tuple[Array, ...]:
    axis = context.axis

    def of_operand(other: Array, shape: Any) -> Array:
        lined_up = list(shape)
        lined_up.append(lined_up.pop(axis))
        result = _gradients.of_factor(gradient.unsqueeze(-1), other.movedim(axis, -1), lined_up)
        return result.movedim(-1, axis)

    pairs = zip(context.saved_tensors, context.shapes, strict=True)
    gradients = [None if other is None else of_operand(other, shape) for other, shape in pairs]
    return *gradients, *[None] * (len(context.needs_input_grad) - 2)


dot = register(
    "dot(Tensor a, Tensor b, str dtype) -> Tensor",
    allocate=lambda a, b, dtype: TORCH.empty(a, (), dtype),
    launch=lambda out, a, b, dtype: TORCH.run(_native.dot, (a, b), (out,)),
    save=lambda context, out, a, b, dtype: _save_products(context, a, b, 0),
    backward=_products_backward,
)

vecdot = register(
    "vecdot(Tensor a, Tensor b, int axis, str dtype) -> Tensor",
    allocate=lambda a, b, axis, dtype: TORCH.empty(a, _reduce.vecdot_shape(a, b, axis), dtype),
    launch=lambda out, a, b, axis, dtype: TORCH.run(_native.vecdot, (a, b), (out,), axis),
    save=lambda context, out, a, b, axis, dtype: _save_products(context, a, b, axis),
    backward=_products_backward,
)


def _new_result(x: Array, axes: Any, keepdims: bool, dtype: str) -> Array:
    return TORCH.empty(x, _reduce.reduced_shape(x.shape, axes, keepdims), dtype)


def _launch(name: str, out: Array, x: Array, axes: Any, *_: Any) -> None:
    TORCH.run(getattr(_native, name), (x,), (out,), tuple(axes))


def _save(name: str, context: Any, out: Array, x: Array, axes: Any, *_: Any) -> None:
    context.shape, context.dtype, context.axes = x.shape, x.dtype, tuple(axes)
    if name == "norm":
        context.save_for_backward(x, out)


def _backward(name: str, context: Any, gradient: Array) -> tuple[Array, ...]:
    shape, axes = context.shape, context.axes
    gradient = gradient.reshape(_reduce.reduced_shape(shape, axes, keepdims=True))
    if name == "norm":
        x, norm = context.saved_tensors
        wide = torch.promote_types(norm.dtype, x.dtype)
        if norm.dtype != wide:  # it may have lost all its digits
            norm = _reduce.norm(x, axes, dtype=wide)
        return _gradients.of_norm(gradient, x, norm.reshape(gradient.shape)), None, None, None
    if name == "mean":
        count = gradient.new_full((), math.prod(shape[axis] for axis in axes), dtype=torch.int64)
        gradient = _gradients.of_mean(gradient, count)
    return _gradients.broadcast(gradient.to(context.dtype), shape), None, None, None


ALONG_AXES = {
    name: register(
        f"{name}(Tensor x, int[] axes, bool keepdims, str dtype) -> Tensor",
        allocate=_new_result,
        launch=partial(_launch, name),
        save=partial(_save, name),
        backward=partial(_backward, name),
    )
    for name in ("sum", "mean", "norm")
}
