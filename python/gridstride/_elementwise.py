"""Elementwise operators. Arrays share a type and a device, and broadcast as in NumPy.

The 16-bit floats are computed in float32, and integers wrap. `out` may be one of the operands, and
must not otherwise overlap them.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from . import _native
from ._arguments import dtype_name, number
from ._frameworks import Array, Framework, admit
from ._tracing import traceable


def broadcast_shapes(where: str, first: Sequence[int], last: Sequence[int]) -> tuple[int, ...]:
    """Unlike NumPy's, it leaves symbolic sizes symbolic."""
    pairs = list(itertools.zip_longest(first[::-1], last[::-1], fillvalue=1))[::-1]
    if not all(a == 1 or b == 1 or a == b for a, b in pairs):
        raise ValueError(
            f"{where}: expected shapes that broadcast, got {tuple(first)} and {tuple(last)}"
        )
    return tuple(b if a == 1 else a for a, b in pairs)


def new_result(where: str, framework: Framework, operands: Sequence[Any]) -> Array:
    arrays = [value for value in operands if not isinstance(value, int | float)]
    first, last = arrays[0].shape, arrays[-1].shape
    if len(first) == len(last) and first == last:
        return framework.empty_like(arrays[0])
    shape = broadcast_shapes(where, first, last)
    for array in arrays:
        if array.ndim == len(shape) and array.shape == shape:
            return framework.empty_like(array)
    return framework.empty(arrays[0], shape, dtype_name(arrays[0].dtype))


def _run(where: str, arguments: dict[str, Any], out: Array, *options: float) -> Array:
    framework, operands = admit(where, arguments, out, "a" in arguments)
    if framework.records(where, operands, out):
        from . import _elementwise_operators

        return _elementwise_operators.elementwise(where, operands, out, *options)
    if out is None:
        out = new_result(where, framework, operands)
    return framework.run(getattr(_native, where), operands, (out,), *options)[0]


@traceable
def fill(out: Array, value: float) -> Array:
    """Set every element of `out` to `value`, and return `out`.

    >>> gs.fill(np.empty(3), 7)
    array([7., 7., 7.])
    """
    framework, _ = admit("fill", {"out": out})
    value = number("fill", "value", value)
    if framework.records("fill", (), out):
        from . import _elementwise_operators

        return _elementwise_operators.elementwise("fill", (), out, value)
    return framework.run(_native.fill, (), (out,), value)[0]


@traceable
def copy(x: Array, *, out: Array = None) -> Array:
    """Copy `x` bit for bit. With `out`, this converts between any two memory layouts.

    >>> gs.copy(np.arange(4).reshape(2, 2).T, out=np.empty((2, 2), int))
    array([[0, 2],
           [1, 3]])
    """
    return _run("copy", {"x": x}, out)


@traceable
def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a + b`. Either may be a scalar.

    >>> gs.add([[10], [20]], [1, 2])
    array([[11, 12],
           [21, 22]])
    """
    return _run("add", {"a": a, "b": b}, out)


@traceable
def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a - b`. Either may be a scalar.

    >>> gs.subtract(1, np.array([0.25, 4]))
    array([ 0.75, -3.  ])
    """
    return _run("subtract", {"a": a, "b": b}, out)


@traceable
def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a * b`. Either may be a scalar.

    >>> x = np.array([1, 2], np.float16)
    >>> gs.multiply(x, 3, out=x)
    array([3., 6.], dtype=float16)
    """
    return _run("multiply", {"a": a, "b": b}, out)


@traceable
def axpy(alpha: float, x: Array, y: Array, *, out: Array = None) -> Array:
    """Return `alpha * x + y` as one fused multiply-add, for the float types.

    >>> gs.axpy(0.1, [10.0], [-1.0])  # the product is not rounded
    array([5.55111512e-17])
    """
    return _run("axpy", {"x": x, "y": y}, out, number("axpy", "alpha", alpha))
