"""Runs a primitive's gradient rule under PyTorch's autograd."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..._core.framework import Differentiable, Recorded
from ..._core.primitive import Array, Primitive, Spec


def record(
    context: Any,
    primitive: Primitive,
    inputs: Sequence[Any],
    attributes: tuple[Any, ...],
    outputs: Any,
) -> None:
    """Keeps what `backward` needs. Only `save_for_backward` may hold a tensor."""
    specs = [Spec.of(value) if isinstance(value, torch.Tensor) else value for value in inputs]
    context.call = primitive, specs, attributes
    context.save_for_backward(*primitive.saves(context.needs_input_grad, inputs, outputs))
    if not primitive.has_one_output:
        context.set_materialize_grads(False)  # or autograd would make zeros for the others


def backward(
    framework: Differentiable, context: Any, gradient: Array, *_: Array
) -> tuple[Array, ...]:
    """A gradient or None for each argument. Every caller puts the primitive's inputs first."""
    primitive, specs, attributes = context.call
    needs = context.needs_input_grad
    if gradient is None:
        return (None,) * len(needs)
    call = Recorded(framework, specs, attributes, needs, context.saved_tensors)
    gradients = primitive.gradient(call, gradient)
    return *gradients, *[None] * (len(needs) - len(gradients))


@functools.cache
def function_of(framework: Differentiable, primitive: Primitive) -> Any:
    """An autograd function for eager calls, to which the dispatcher would add some 20 µs each."""
    count = len(primitive.inputs)

    def forward(context: Any, *arguments: Any) -> Any:
        inputs, attributes = arguments[:count], arguments[count:]
        outputs = framework.evaluate(primitive, inputs, attributes)
        record(context, primitive, inputs, attributes, outputs)
        return outputs

    methods = {
        "forward": staticmethod(forward),
        "backward": staticmethod(functools.partial(backward, framework)),
    }
    return type(primitive.name.title().replace("_", ""), (torch.autograd.Function,), methods)
