"""What the gradient rules share. Every sum in them, at any order, is exact."""

from collections.abc import Sequence
from typing import Any

from .._core.arguments import dtype_name
from .._core.framework import Differentiable
from .._core.primitive import Array


def save_other_factors(needs: Sequence[bool], inputs: Sequence[Any], _: Any) -> tuple[Array, Array]:
    """For each factor of a product that needs a gradient, the other one if it is an array."""
    a, b = (value if hasattr(value, "shape") else None for value in inputs)
    return b if needs[0] else None, a if needs[1] else None


def save_index(needs: Sequence[bool], inputs: Sequence[Array], _: Any) -> tuple[Array]:
    """For a primitive whose second input holds indices."""
    return (inputs[1],)


def wider(a: Array, b: Array) -> str:
    """The narrowest float type that holds the values of both."""
    names = {dtype_name(a.dtype), dtype_name(b.dtype)}
    return "float64" if "float64" in names else "float32" if len(names) > 1 else names.pop()


def of_factor(
    framework: Differentiable, gradient: Array, other: Array, shape: Sequence[int]
) -> Array:
    """For a factor of that shape, in a sum of its products with `other`."""
    # A wider gradient may not fit the inputs' type, though its products do.
    wide = wider(gradient, other)
    factors = framework.convert(other, wide), framework.convert(gradient, wide)
    total = framework.unbroadcast(framework.call("multiply", *factors), shape)
    return framework.convert(total, dtype_name(other.dtype))


def of_mean(framework: Differentiable, gradient: Array, count: Array) -> Array:
    """In float64. `count` is an array, since on a GPU PyTorch multiplies by a number's inverse."""
    return framework.divide(framework.convert(gradient, "float64"), count)


def direction_of(framework: Differentiable, x: Array, norm: Array) -> Array:
    """x / norm, in the wider of their types. Where the norm is 0, it is x."""
    wide = wider(norm, x)
    divisor = framework.masked_fill(framework.convert(norm, wide), norm == 0, 1)
    return framework.divide(framework.convert(x, wide), framework.broadcast(divisor, x.shape))


def of_norm(framework: Differentiable, gradient: Array, x: Array, norm: Array) -> Array:
    """It is 0 where the norm is, as in PyTorch."""
    direction = direction_of(framework, x, norm)
    scale = framework.masked_fill(framework.convert(gradient, wider(norm, x)), norm == 0, 0)
    return framework.convert(framework.call("multiply", direction, scale), dtype_name(x.dtype))
