"""Exact sums: the real result, rounded once to nearest. Integer sums are int64, and wrap."""

import math
from collections.abc import Sequence
from typing import Any

from .._core.arguments import FLOAT_DTYPES, Integers, dtype_name, integers
from .._core.framework import Recorded
from .._core.primitive import Array, Primitive, Spec
from .._dispatch import admit, traceable
from . import gradients
from .elementwise import broadcast_shapes


def _reduced_shape(shape: Sequence[int], axes: Sequence[int], keepdims: bool) -> list[int]:
    summed = {item % len(shape) for item in axes}
    if keepdims:
        return [1 if i in summed else size for i, size in enumerate(shape)]
    return [size for i, size in enumerate(shape) if i not in summed]


def _reduced(x: Array, axes: Sequence[int], keepdims: bool, dtype: str) -> list[Spec]:
    return [Spec(_reduced_shape(x.shape, axes, keepdims), dtype)]


def _dotted(a: Array, b: Array, along: int, dtype: str) -> list[Spec]:
    others = (_reduced_shape(x.shape, (along,), keepdims=False) for x in (a, b))
    return [Spec(broadcast_shapes(*others), dtype)]


def _with_summed_axes(call: Recorded, array: Array) -> Array:
    return array.reshape(_reduced_shape(call.inputs[0].shape, call.attributes[0], keepdims=True))


def _sum_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    shape, dtype = call.inputs[0]
    gradient = call.framework.convert(_with_summed_axes(call, gradient), dtype)
    return (gradients.broadcast(call.framework, gradient, shape),)


def _mean_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    terms = math.prod(call.inputs[0].shape[i] for i in call.attributes[0])
    count = call.framework.constant(gradient, terms, (), "int64")
    return _sum_gradient(call, gradients.of_mean(call.framework, gradient, count))


def _norm_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    x, norm = call.saved
    wide = gradients.wider(norm, x)
    if dtype_name(norm.dtype) != wide:  # it may have lost all its digits
        norm = call.framework.call("norm", x, call.attributes[0], False, wide)
    gradient, norm = _with_summed_axes(call, gradient), _with_summed_axes(call, norm)
    return (gradients.of_norm(call.framework, gradient, x, norm),)


def _products_gradient(call: Recorded, gradient: Array, along: int) -> list[Array]:
    """Each operand's gradient is computed with the summed axis last."""
    framework, gradient = call.framework, gradient.reshape((*gradient.shape, 1))

    def of_operand(shape: list[int], other: Array) -> Array:
        shape.append(shape.pop(along))
        other = framework.move_axis(other, along, -1)
        result = gradients.of_factor(framework, gradient, other, shape)
        return framework.move_axis(result, -1, along)

    factors = zip(call.inputs, call.saved, strict=True)
    return [None if other is None else of_operand(list(x.shape), other) for x, other in factors]


SUM = Primitive("sum", shapes=_reduced, gradient=_sum_gradient)
MEAN = Primitive("mean", shapes=_reduced, gradient=_mean_gradient)
NORM = Primitive(
    "norm",
    shapes=_reduced,
    saves=lambda needs, inputs, output: (inputs[0], output),
    gradient=_norm_gradient,
)
DOT = Primitive(
    "dot",
    shapes=lambda a, b, dtype: [Spec((), dtype)],
    saves=gradients.save_other_factors,
    gradient=lambda call, gradient: _products_gradient(call, gradient, 0),
)
VECDOT = Primitive(
    "vecdot",
    shapes=_dotted,
    saves=gradients.save_other_factors,
    gradient=lambda call, gradient: _products_gradient(call, gradient, call.attributes[0]),
)


def result_dtype(terms: Array, dtype: Any) -> str:
    """By default a sum of floats has their type, and one of integers is int64."""
    if dtype is not None:
        return dtype_name(dtype)
    own = dtype_name(terms.dtype)
    return own if own in FLOAT_DTYPES else "int64"


def _reduce(
    primitive: Primitive, x: Array, axes: Integers | None, keepdims: bool, dtype: Any
) -> Array:
    framework, (x,) = admit(primitive.name, primitive.inputs, (x,))
    axes = tuple(range(x.ndim)) if axes is None else integers(primitive.name, "axis", axes)
    return framework.apply(primitive, (x,), (axes, bool(keepdims), result_dtype(x, dtype)))


def _sum_products(primitive: Primitive, a: Array, b: Array, dtype: Any, *along: int) -> Array:
    framework, factors = admit(primitive.name, primitive.inputs, (a, b))
    attributes = primitive.convert((*along, result_dtype(factors[0], dtype)))
    return framework.apply(primitive, factors, attributes)


@traceable
def dot(a: Array, b: Array, *, dtype: Any = None) -> Array:
    """Return the exact dot product of two vectors, rounded once, as an array of no axes.

    The result has the inputs' type, unless `dtype` names another float type.

    >>> gs.dot([1e200, 1e200, 1.0], [1e200, -1e200, 5.0])
    array(5.)
    """
    return _sum_products(DOT, a, b, dtype)


@traceable
def vecdot(a: Array, b: Array, *, axis: int = -1, dtype: Any = None) -> Array:
    """Return exact dot products along `axis` of each operand. The other axes broadcast.

    The result has the inputs' type, unless `dtype` names another float type.

    >>> gs.vecdot([[1e100, 1.0, -1e100], [1.0, 2.0, 3.0]], [1.0, 5.0, 1.0])
    array([ 5., 14.])
    """
    return _sum_products(VECDOT, a, b, dtype, axis)


@traceable
def sum(
    x: Array, axis: Integers | None = None, *, keepdims: bool = False, dtype: Any = None
) -> Array:
    """Return the exact sum along one axis, several, or by default all, rounded once.

    The result has the input's type, unless `dtype` names another float type.

    >>> gs.sum(np.array([3e38, 3e38, -3e38], np.float32))
    array(3.e+38, dtype=float32)
    >>> gs.sum([[1, 2], [3, 4]], 0, keepdims=True)
    array([[4, 6]])
    """
    return _reduce(SUM, x, axis, keepdims, dtype)


@traceable
def mean(
    x: Array, axis: Integers | None = None, *, keepdims: bool = False, dtype: Any = None
) -> Array:
    """As `sum`, for floats, but divided by the number of terms before the one rounding.

    >>> gs.mean(np.full((2, 1000), 6e4, np.float16), axis=1).tolist()
    [60000.0, 60000.0]
    """
    return _reduce(MEAN, x, axis, keepdims, dtype)


@traceable
def norm(
    x: Array, axis: Integers | None = None, *, keepdims: bool = False, dtype: Any = None
) -> Array:
    """As `sum`, for floats, but the square root of the sum of squares, rounded after the root.

    >>> float(gs.norm([3 * 2.0**1000, 4 * 2.0**1000])) / 2.0**1000
    5.0
    """
    return _reduce(NORM, x, axis, keepdims, dtype)
