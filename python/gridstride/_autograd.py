"""PyTorch gradients. They use gridstride's own operators, so they have gradients too."""

from typing import Any

import torch

from . import _elementwise, _reduce
from ._frameworks import Array


def _shape_of(value: Any) -> Any:
    return getattr(value, "shape", None)


def _unbroadcast(gradient: Array, shape: Any) -> Array:
    if gradient.shape == shape:
        return gradient
    if shape.numel() == 1:
        return _reduce.sum(gradient).reshape(shape)
    return gradient.sum_to_size(shape)


class Linear(torch.autograd.Function):
    """An operator whose result is a sum of its operands times constant `slopes`."""

    @staticmethod
    def forward(context: Any, function: Any, slopes: tuple[float, ...], *operands: Any) -> Array:
        context.slopes = slopes
        context.shapes = [_shape_of(operand) for operand in operands]
        return function(*operands)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        results: list[Array] = [None, None]
        for needed, slope, shape in zip(
            context.needs_input_grad[2:], context.slopes, context.shapes, strict=True
        ):
            result = _unbroadcast(gradient, shape) if needed else None
            results.append(
                _elementwise.multiply(result, slope) if needed and slope != 1 else result
            )
        return tuple(results)


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Array, b: Array) -> Array:
        needs_a, needs_b = context.needs_input_grad
        context.save_for_backward(b if needs_a else None, a if needs_b else None)
        context.shapes = (a.shape, b.shape)
        return _elementwise.multiply(a, b)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        return tuple(
            None if other is None else _unbroadcast(_elementwise.multiply(gradient, other), shape)
            for other, shape in zip(context.saved_tensors, context.shapes, strict=True)
        )


def elementwise(name: str, *operands: Any) -> Array:
    function = getattr(_elementwise, name)
    if name == "axpy":
        x, y, alpha = operands
        return Linear.apply(lambda x, y: function(alpha, x, y), (alpha, 1), x, y)
    if name != "multiply":
        slopes = {"copy": (1,), "add": (1, 1), "subtract": (1, -1)}[name]
        return Linear.apply(function, slopes, *operands)
    if all(isinstance(operand, torch.Tensor) for operand in operands):
        return Multiply.apply(*operands)
    scalar = next(operand for operand in operands if not isinstance(operand, torch.Tensor))
    return Linear.apply(function, (scalar, scalar), *operands)


class Dot(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Array, b: Array, dtype: str) -> Array:
        needs_a, needs_b, _ = context.needs_input_grad
        context.save_for_backward(b if needs_a else None, a if needs_b else None)
        return _reduce.dot(a, b, dtype=dtype)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        def scaled(other: Array) -> Array:
            # A wider gradient may not fit the inputs' type, though its products do.
            dtype = torch.promote_types(gradient.dtype, other.dtype)
            return _elementwise.multiply(other.to(dtype), gradient.to(dtype)).to(other.dtype)

        return *(None if other is None else scaled(other) for other in context.saved_tensors), None


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Array, keepdims: bool, dtype: str) -> Array:
        context.shape, context.dtype = x.shape, x.dtype
        return _reduce.sum(x, keepdims=keepdims, dtype=dtype)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        return gradient.to(context.dtype).expand(context.shape), None, None
