"""Scattered sums as PyTorch operators, and the gather that is their gradient."""

from functools import partial
from typing import Any

import torch

from . import _elementwise, _native, _scatter
from ._frameworks import Array
from ._frameworks.torch import TORCH, stored
from ._registry import register


def _launch_gather(out: Array, x: Array, index: Array, dim: int) -> None:
    # The scatter has reported any bad index. PyTorch would meet it with a fatal device assertion.
    given = stored(index)
    safe = given.long().clamp(0, x.shape[dim] - 1)
    torch.gather(x.detach(), dim, safe.expand(index.shape), out=out)
    if out.is_cuda:  # the scatter went on without that term, so the term has no gradient
        out.masked_fill_(safe != given, 0)


def _save_gather(context: Any, out: Array, x: Array, index: Array, dim: int) -> None:
    context.shape, context.dim = x.shape, dim
    context.save_for_backward(index)


def _gather_backward(context: Any, gradient: Array) -> tuple[Array, ...]:
    zeros = gradient.new_zeros(()).expand(context.shape)
    (index,) = context.saved_tensors
    return _scatter.scatter_add(zeros, context.dim, index, gradient), None, None


# Unlike PyTorch's own, it has an exact gradient.
_gather = register(
    "gather(Tensor x, Tensor index, int dim) -> Tensor",
    allocate=lambda x, index, dim: x.new_empty(index.shape),
    launch=_launch_gather,
    save=_save_gather,
    backward=_gather_backward,
)


def _launch(name: str, out: Array, input: Array, index: Array, source: Array, *rest: Any) -> None:
    TORCH.run(getattr(_native, name), (input, index, source), (out,), *rest)


def _launch_into(name: str, no_results: None, *arguments: Any) -> None:
    _launch(name, *arguments)


def _save(
    context: Any, out: Array, input: Array, index: Array, source: Array, dim: int, alpha: float = 1
) -> None:
    context.shape, context.dim, context.alpha = source.shape, dim, alpha
    context.save_for_backward(index if context.needs_input_grad[2] else None)


def _of_source(name: str, context: Any, gradient: Array) -> Array:
    (index,), dim, shape = context.saved_tensors, context.dim, context.shape or (1,)
    if index.numel() == 0:
        return gradient.new_zeros(context.shape)
    gradient, index = torch.atleast_1d(gradient, index)
    if name == "index_add":
        index = index[(..., *[None] * (len(shape) - 1))].movedim(0, dim).expand(shape)
    result = _gather(gradient, index, dim)
    if result.shape != shape:  # the rest of the source was not used
        unused = [size - used for size, used in zip(shape, index.shape, strict=True)]
        result = torch.constant_pad_nd(result, [n for size in unused[::-1] for n in (0, size)])
    if context.alpha != 1:
        result = _elementwise.multiply(result, context.alpha)
    return result.reshape(context.shape)


def _backward(name: str, context: Any, gradient: Array) -> tuple[Array, ...]:
    needs = context.needs_input_grad
    of_source = _of_source(name, context, gradient) if needs[2] else None
    return gradient if needs[0] else None, None, of_source, *[None] * (len(needs) - 3)


_OPERANDS = "Tensor input, Tensor index, Tensor source, int dim"
_ARGUMENTS = {"index_add": f"{_OPERANDS}, Scalar alpha", "scatter_add": _OPERANDS}

RETURNING = {
    name: register(
        f"{name}({arguments}) -> Tensor",
        allocate=lambda input, *_: TORCH.empty_like(input),
        launch=partial(_launch, name),
        save=_save,
        backward=partial(_backward, name),
    )
    for name, arguments in _ARGUMENTS.items()
}
WRITING = {
    name: register(
        f"{name}_out(Tensor(a!) out, {arguments}) -> ()",
        allocate=lambda *_: None,
        launch=partial(_launch_into, name),
    )
    for name, arguments in _ARGUMENTS.items()
}
