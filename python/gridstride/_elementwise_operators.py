"""Elementwise operators as PyTorch operators. Their gradients have gradients too."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from . import _elementwise, _native
from ._frameworks import Array
from ._frameworks.torch import TORCH
from ._gradients import save_factors, unbroadcast
from ._registry import register

# Each elementwise operator takes (a, b, number). The number is the scalar operand, in the place of
# the tensor that is None, or else axpy's alpha or fill's value.
_OPERANDS = "Tensor? a, Tensor? b, Scalar? number"


def _new_elementwise(name: str, a: Array, b: Array, number: Any) -> Array:
    operands = [operand for operand in (a, b) if operand is not None]
    return _elementwise.new_result(name, TORCH, operands)


def _launch_elementwise(name: str, out: Array, a: Array, b: Array, number: Any) -> None:
    if name == "fill":
        TORCH.run(_native.fill, (), (out,), number)
    elif name == "copy":
        TORCH.run(_native.copy, (a,), (out,))
    elif name == "axpy":
        TORCH.run(_native.axpy, (a, b), (out,), number)
    else:
        operands = [number if operand is None else operand for operand in (a, b)]
        TORCH.run(getattr(_native, name), operands, (out,))


def _save_slopes(name: str, context: Any, out: Array, a: Array, b: Array, number: Any) -> None:
    context.shapes = [None if operand is None else operand.shape for operand in (a, b)]
    context.slopes = {"subtract": (1, -1), "multiply": (number, number), "axpy": (number, 1)}.get(
        name, (1, 1)
    )
    if name == "multiply" and number is None:
        save_factors(context, a, b)


def _elementwise_backward(context: Any, gradient: Array) -> tuple[Array, ...]:
    def of_operand(index: int) -> Array:
        slope, shape = context.slopes[index], context.shapes[index]
        if slope is None:
            factor = context.saved_tensors[index]
            return unbroadcast(_elementwise.multiply(gradient, factor), shape)
        total = unbroadcast(gradient, shape)
        return total if slope == 1 else _elementwise.multiply(total, slope)

    return *(of_operand(i) if context.needs_input_grad[i] else None for i in (0, 1)), None


def _register_writing(name: str) -> Callable[..., Any]:
    return register(
        f"{name}_out(Tensor(a!) out, {_OPERANDS}) -> ()",
        allocate=lambda *_: None,
        launch=lambda _, *arguments: _launch_elementwise(name, *arguments),
    )


_RETURNING = {
    name: register(
        f"{name}({_OPERANDS}) -> Tensor",
        allocate=partial(_new_elementwise, name),
        launch=partial(_launch_elementwise, name),
        save=partial(_save_slopes, name),
        backward=_elementwise_backward,
    )
    for name in ("copy", "add", "subtract", "multiply", "axpy")
}
_WRITING = {name: _register_writing(name) for name in (*_RETURNING, "fill")}


def elementwise(name: str, operands: Sequence[Any], out: Array, number: Any = None) -> Array:
    tensors = [None, None]
    for index, operand in enumerate(operands):
        if isinstance(operand, torch.Tensor):
            tensors[index] = operand
        else:
            number = operand
    if out is None:
        return _RETURNING[name](*tensors, number)
    _WRITING[name](out, *tensors, number)
    return out
