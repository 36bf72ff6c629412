"""Runs a primitive's rules under `torch.func`'s transforms, and in forward mode."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._core.batching import apply_to_batch
from ..._core.derivatives import tangent_of
from ..._core.framework import Transformable
from ..._core.primitive import Array, Primitive
from . import autograd, private


@dataclasses.dataclass(frozen=True)
class _Call:
    """All of a call but its inputs. The transforms would take a tuple apart."""

    framework: Transformable
    primitive: Primitive
    attributes: tuple[Any, ...]
    # A transform switches gradients on for the levels below it, even under `no_grad`.
    is_grad_enabled: bool


def _as_tuple(outputs: Any) -> tuple[Array, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


class Gridstride(torch.autograd.Function):
    """It takes the inputs, and then a `_Call`. This form is too slow for plain calls."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        *inputs, call = arguments
        return call.framework.apply(call.primitive, inputs, call.attributes)

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Any, ...], outputs: Any) -> None:
        *inputs, call = arguments
        context.framework, results = call.framework, _as_tuple(outputs)
        context.is_grad_enabled = call.is_grad_enabled
        autograd.record(context, call.primitive, inputs, call.attributes, outputs)
        tensors = [x if isinstance(x, torch.Tensor) else None for x in inputs]
        context.save_for_forward(*tensors, *results)
        context.mark_non_differentiable(*(y for y in results if not y.is_floating_point()))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *gradients: Array) -> tuple[Array, ...]:
        return autograd.backward(
            context.framework, context, gradients[0] if context.is_grad_enabled else None
        )

    @staticmethod
    def jvp(context: Any, *tangents: Array) -> Any:
        primitive, described, attributes = context.call
        count, framework = len(described), context.framework
        # PyTorch has switched forward mode off, so an outer `jvp` would silently get zeros.
        with private.forward_mode_enabled(True):
            saved: list[Array] = [
                x if x is None else forward_ad.unpack_dual(x, level=0).primal
                for x in context.saved_tensors
            ]
            inputs = [own if x is None else x for x, own in zip(saved, described, strict=False)]
            first, *others = saved[count:]
            outputs, tangent = (first, *others) if others else first, None
            if first.is_floating_point():
                tangent = tangent_of(framework, primitive, inputs, attributes, outputs, tangents)
                tangent = torch.zeros_like(first) if tangent is None else tangent
        return tangent if primitive.has_one_output else (tangent, *[None] * len(others))

    @staticmethod
    def vmap(_: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Any, int]:
        *inputs, call = arguments
        outputs = apply_to_batch(call.framework, call.primitive, inputs, axes[:-1], call.attributes)
        return outputs[0] if call.primitive.has_one_output else outputs, 0


def apply(
    framework: Transformable,
    primitive: Primitive,
    inputs: Sequence[Any],
    attributes: tuple[Any, ...],
) -> Any:
    return Gridstride.apply(
        *inputs, _Call(framework, primitive, attributes, torch.is_grad_enabled())
    )
