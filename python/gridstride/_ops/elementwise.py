"""Elementwise operators. Arrays share a type and a device, and broadcast as in NumPy.

The 16-bit floats are computed in float32, and integers wrap. `out` may be one of the operands, and
must not otherwise overlap them.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._core.arguments import dtype_name
from .._core.batching import Batched
from .._core.framework import Recorded
from .._core.primitive import Array, Layout, Primitive, Spec
from .._dispatch import bind, traceable
from .gradients import save_other_factors


def broadcast_shapes(first: Sequence[int], last: Sequence[int]) -> tuple[int, ...]:
    """Unlike NumPy's, it leaves symbolic sizes symbolic, and checks nothing."""
    if len(first) == len(last) and first == last:  # a size that depends on data may or may not be 1
        return tuple(first)
    pairs = list(itertools.zip_longest(first[::-1], last[::-1], fillvalue=1))[::-1]
    return tuple(b if a == 1 else a for a, b in pairs)


def _broadcast(*arguments: Any) -> list[Spec]:
    arrays = [value for value in arguments if hasattr(value, "shape")]
    return [Spec(broadcast_shapes(arrays[0].shape, arrays[-1].shape), dtype_name(arrays[0].dtype))]


def _linear_gradient(call: Recorded, gradient: Array, slopes: Sequence[float]) -> list[Array]:
    """For a result that is the sum of each operand times its slope."""

    def of_operand(shape: Sequence[int], slope: float) -> Array:
        total = call.framework.unbroadcast(gradient, shape)
        return total if slope == 1 else call.framework.call("multiply", total, slope)

    operands = zip(call.inputs, slopes, call.needs, strict=False)
    return [of_operand(x.shape, slope) if need else None for x, slope, need in operands]


def _multiply_gradient(call: Recorded, gradient: Array) -> list[Array]:
    if not all(isinstance(x, Spec) for x in call.inputs):  # the scalar is the other's slope
        return _linear_gradient(call, gradient, call.inputs[::-1])

    def of_factor(shape: Sequence[int], other: Array) -> Array:
        return call.framework.unbroadcast(call.framework.call("multiply", gradient, other), shape)

    factors = zip(call.inputs, call.saved, strict=True)
    return [None if other is None else of_factor(x.shape, other) for x, other in factors]


def lined_up(call: Batched) -> list[Any]:
    """The inputs, so that the batch broadcasts ahead of the axes of every example."""
    rank = max(own.ndim for own in call.example if isinstance(own, Spec))
    return [
        x.reshape(call.size, *[1] * (rank - own.ndim), *own.shape) if is_batched else x
        for x, own, is_batched in zip(call.inputs, call.example, call.is_batched, strict=True)
    ]


def batch_elementwise(call: Batched) -> Any:
    return call.apply(lined_up(call))


_elementwise = partial(
    Primitive,
    shapes=_broadcast,
    batched=batch_elementwise,
    layout=Layout.LIKE_INPUT,
    takes_out=True,
)

FILL = Primitive("fill", shapes=None, takes_out=True)
COPY = _elementwise("copy", gradient=partial(_linear_gradient, slopes=(1,)), linear=[["x"]])
ADD = _elementwise("add", gradient=partial(_linear_gradient, slopes=(1, 1)), linear=[["a", "b"]])
SUBTRACT = _elementwise(
    "subtract", gradient=partial(_linear_gradient, slopes=(1, -1)), linear=[["a", "b"]]
)
MULTIPLY = _elementwise(
    "multiply", saves=save_other_factors, gradient=_multiply_gradient, linear=[["a"], ["b"]]
)
AXPY = _elementwise(
    "axpy",
    gradient=lambda call, gradient: _linear_gradient(call, gradient, (*call.attributes, 1)),
    linear=[["x", "y"]],
)


@traceable
def fill(out: Array, value: float) -> Array:
    """Set every element of the array `out` to the number `value`, and return `out`.

    For an integer array, `value` must be an integer that the type holds.

    >>> gs.fill(np.empty(3), 7)
    array([7., 7., 7.])
    """
    return bind(FILL, (), (value,), out)


@traceable
def copy(x: Array, *, out: Array = None) -> Array:
    """Return a copy of `x`, bit for bit.

    If `out` is given, `x` is broadcast to its shape and written there. The two have one type but
    may have different strides, so this converts between any two memory layouts.

    >>> gs.copy(np.arange(4).reshape(2, 2).T, out=np.empty((2, 2), int))
    array([[0, 2],
           [1, 3]])
    """
    return bind(COPY, (x,), (), out)


@traceable
def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a + b`, element by element.

    - `a`, `b`: arrays of one type, which broadcast as in NumPy. One of them may be a number.
    - `out`: an array to write the result to. It may be `a` or `b`.

    The result has the arrays' type. Integers wrap on overflow.

    >>> gs.add([[10], [20]], [1, 2])
    array([[11, 12],
           [21, 22]])
    """
    return bind(ADD, (a, b), (), out)


@traceable
def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a - b`, element by element. The arguments are those of `add`.

    >>> gs.subtract(1, np.array([0.25, 4]))
    array([ 0.75, -3.  ])
    """
    return bind(SUBTRACT, (a, b), (), out)


@traceable
def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a * b`, element by element. The arguments are those of `add`.

    >>> x = np.array([1, 2], np.float16)
    >>> gs.multiply(x, 3, out=x)
    array([3., 6.], dtype=float16)
    """
    return bind(MULTIPLY, (a, b), (), out)


@traceable
def axpy(alpha: float, x: Array, y: Array, *, out: Array = None) -> Array:
    """Return `alpha * x + y`, with one fused multiply-add for each element.

    - `alpha`: a number.
    - `x`, `y`: arrays of one float type, which broadcast as in NumPy.
    - `out`: an array to write the result to. It may be `x` or `y`.

    >>> gs.axpy(0.1, [10.0], [-1.0])  # the product is not rounded
    array([5.55111512e-17])
    """
    return bind(AXPY, (x, y), (alpha,), out)
