"""Compares results with PyTorch's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from runner import Work

from .cases import Case, Data


class Results(NamedTuple):
    output: torch.Tensor
    indices: torch.Tensor | None
    gradient: torch.Tensor | None


def with_gradient(result: Any, input: torch.Tensor, gradient: torch.Tensor) -> Results:
    """A forward pass's result, and that of its backward pass, which can be run again."""
    output, indices = result if isinstance(result, tuple) else (result, None)
    (grad_input,) = torch.autograd.grad(output, input, gradient, retain_graph=True)
    return Results(output, indices, grad_input)


def reference(case: Case, data: Data) -> Results:
    """In float32, since PyTorch's 16-bit gradients are rounded after each addition."""
    input = data.input.detach().float().requires_grad_()
    result = case.pytorch(input, data.samples.float(), indices=True)
    output, indices, gradient = with_gradient(result, input, data.gradient.float())
    return Results(output.detach(), indices, gradient)


def _is_close(actual: torch.Tensor, wanted: torch.Tensor, roundings: int) -> bool:
    # The reference adds thousands of float32 terms in plain sequence.
    tolerance = max(roundings * torch.finfo(actual.dtype).eps / 2, 2e-5)
    if actual.shape != wanted.shape:
        return False
    return bool((actual.detach() - wanted).abs_().max() <= tolerance * wanted.abs().max())


def forward_agrees(case: Case, actual: Results, wanted: Results, roundings: int = 1) -> bool:
    if not case.is_max:
        return _is_close(actual.output, wanted.output, roundings)
    same_indices = actual.indices is None or torch.equal(actual.indices, wanted.indices)
    return bool(same_indices and torch.equal(actual.output.float(), wanted.output))


def peer_agrees(case: Case, output: torch.Tensor, wanted: Results) -> bool:
    """Enough to show that it is the same pooling: peers break ties and round in their own ways."""
    return forward_agrees(case, Results(output, None, None), wanted, roundings=16)


def backward_agrees(actual: Results, wanted: Results, roundings: int = 1) -> bool:
    return _is_close(actual.gradient, wanted.gradient, roundings)


def autograd_step(function: Callable[..., Any], data: Data) -> Work:
    def step() -> Results:
        output = function(data.input, data.samples)
        return Results(output, None, *torch.autograd.grad(output, data.input, data.gradient))

    return step
