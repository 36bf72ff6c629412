"""A primitive's derivatives in both modes, for every framework that has them."""

import functools
from collections.abc import Sequence
from typing import Any

from .framework import Differentiable, Recorded
from .primitive import Array, Primitive, describe


def record(
    framework: Differentiable,
    primitive: Primitive,
    inputs: Sequence[Any],
    attributes: tuple[Any, ...],
    outputs: Any,
    needs: Sequence[bool],
) -> Recorded:
    """What the rules need, for the derivatives by the inputs that `needs` marks."""
    saved = primitive.saves(needs, inputs, outputs)
    return Recorded(framework, describe(inputs), attributes, needs, saved)


def tangent_of(
    framework: Differentiable,
    primitive: Primitive,
    inputs: Sequence[Any],
    attributes: tuple[Any, ...],
    outputs: Any,
    tangents: Sequence[Array],
) -> Array:
    """The first output's tangent, from those of the inputs. None stands for zeros in both."""
    terms = []
    for group in primitive.linear:
        # In these arguments the primitive is its own derivative.
        moving = [tangents[k] for k in group if k < len(inputs) and tangents[k] is not None]
        if not moving:
            continue
        arguments = [*inputs, *attributes]
        for k in group:
            if not hasattr(arguments[k], "shape"):
                arguments[k] = 0
            elif tangents[k] is None:
                arguments[k] = framework.constant(moving[0], 0, arguments[k].shape)
            else:
                arguments[k] = tangents[k]
        terms.append(framework.call(primitive.name, *arguments))
    for position in primitive.tangents:
        if tangents[position] is not None:
            needs = [k == position for k in range(len(inputs))]
            call = record(framework, primitive, inputs, attributes, outputs, needs)
            terms.append(framework.push_forward(primitive, call, position, tangents[position]))
    return functools.reduce(functools.partial(framework.call, "add"), terms) if terms else None
