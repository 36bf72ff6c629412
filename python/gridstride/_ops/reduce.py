"""Exact sums: the real result, rounded once to nearest. Integer sums wrap at 64 bits."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._core.arguments import (
    FLOAT_DTYPES,
    UNSIGNED_DTYPES,
    Integers,
    dtype_name,
    integers,
    synonyms,
)
from .._core.batching import Batched
from .._core.framework import Recorded
from .._core.primitive import Array, Primitive, Spec
from .._dispatch import admit, traceable
from . import gradients
from .elementwise import broadcast_shapes, lined_up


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
    return (call.framework.broadcast(gradient, shape),)


def _mean_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    terms = math.prod(call.inputs[0].shape[i] for i in call.attributes[0])
    count = call.framework.constant(gradient, terms, (), "int64")
    return _sum_gradient(call, gradients.of_mean(call.framework, gradient, count))


def _saved_norm(call: Recorded) -> tuple[Array, Array]:
    """The input, and its norm with the summed axes kept."""
    x, norm = call.saved
    wide = gradients.wider(norm, x)
    if dtype_name(norm.dtype) != wide:  # it may have lost all its digits
        norm = call.framework.call("norm", x, call.attributes[0], False, wide)
    return x, _with_summed_axes(call, norm)


def _norm_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    gradient = _with_summed_axes(call, gradient)
    return (gradients.of_norm(call.framework, gradient, *_saved_norm(call)),)


def _norm_tangent(call: Recorded, tangent: Array) -> Array:
    framework = call.framework
    direction = gradients.direction_of(framework, *_saved_norm(call))
    tangent = framework.convert(tangent, dtype_name(direction.dtype))
    return framework.call("sum", framework.call("multiply", direction, tangent), *call.attributes)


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


def _batch_along_axes(call: Batched) -> Array:
    axes, *others = call.attributes
    return call.apply(call.inputs, (tuple(i % call.example[0].ndim + 1 for i in axes), *others))


def _batch_products(call: Batched) -> Array:
    """A batch of dot products is a `vecdot`. Each operand first gets its summed axis last."""
    along, dtype = (-1, *call.attributes)[-2:]
    inputs, example = [], []
    for x, own, is_batched in zip(call.inputs, call.example, call.is_batched, strict=True):
        inputs.append(call.framework.move_axis(x, along % own.ndim + is_batched, -1))
        example.append(Spec(inputs[-1].shape[is_batched:], own.dtype))
    factors = lined_up(call._replace(inputs=inputs, example=example))
    return call.framework.call("vecdot", *factors, -1, dtype)


_along_axes = partial(Primitive, shapes=_reduced, batched=_batch_along_axes, takes_out=True)
_products = partial(
    Primitive,
    saves=gradients.save_other_factors,
    linear=[["a"], ["b"]],
    batched=_batch_products,
    takes_out=True,
)

SUM = _along_axes("sum", gradient=_sum_gradient, linear=[["x"]])
MEAN = _along_axes("mean", gradient=_mean_gradient, linear=[["x"]])
NORM = _along_axes(
    "norm",
    saves=lambda needs, inputs, output: (inputs[0], output),
    gradient=_norm_gradient,
    tangents={"x": _norm_tangent},
)
DOT = _products(
    "dot",
    shapes=lambda a, b, dtype: [Spec((), dtype)],
    gradient=lambda call, gradient: _products_gradient(call, gradient, 0),
)
VECDOT = _products(
    "vecdot",
    shapes=_dotted,
    gradient=lambda call, gradient: _products_gradient(call, gradient, call.attributes[0]),
)


def result_dtype(terms: Array, dtype: Any, out: Array = None, *, is_mean: bool = False) -> str:
    """It is `dtype`, or else the type of `out`, or else the one that NumPy would choose."""
    if dtype is not None or out is not None:
        return dtype_name(out.dtype if dtype is None else dtype)
    own = dtype_name(terms.dtype)
    if own in FLOAT_DTYPES:
        return own
    return "float64" if is_mean else "uint64" if own in UNSIGNED_DTYPES else "int64"


def _reduce(
    primitive: Primitive, x: Array, axes: Integers | None, keepdims: bool, dtype: Any, out: Array
) -> Array:
    framework, (x,) = admit(primitive.name, primitive.inputs, (x,), out)
    axes = tuple(range(x.ndim)) if axes is None else integers(primitive.name, "axis", axes)
    dtype = result_dtype(x, dtype, out, is_mean=primitive is MEAN)
    return framework.apply(primitive, (x,), (axes, bool(keepdims), dtype), out)


def _sum_products(
    primitive: Primitive, a: Array, b: Array, dtype: Any, out: Array, *along: int
) -> Array:
    framework, factors = admit(primitive.name, primitive.inputs, (a, b), out)
    attributes = primitive.convert((*along, result_dtype(factors[0], dtype, out)))
    return framework.apply(primitive, factors, attributes, out)


_pytorch_names = synonyms(dim="axis", keepdim="keepdims")


@traceable
def dot(a: Array, b: Array, *, dtype: Any = None, out: Array = None) -> Array:
    """Return the exact dot product of two vectors, rounded once, as an array with no axes.

    - `a`, `b`: vectors of one length and one type.
    - `dtype`: the result's type. For floats it may be any float type, and the default is the type
      of `out`, or else of the inputs. For integers it is int64.
    - `out`: an array to write the result to.

    >>> gs.dot([1e200, 1e200, 1.0], [1e200, -1e200, 5.0])
    array(5.)
    """
    return _sum_products(DOT, a, b, dtype, out)


@traceable
@synonyms(dim="axis")
def vecdot(a: Array, b: Array, *, axis: int = -1, dtype: Any = None, out: Array = None) -> Array:
    """Return exact dot products along one axis, each rounded once.

    - `a`, `b`: arrays of one type. Their other axes broadcast, and give the result's shape.
    - `axis` (or `dim`): the axis to sum along, counted in each array. It has one length in both.
    - `dtype`, `out`: as for `dot`.

    >>> gs.vecdot([[1e100, 1.0, -1e100], [1.0, 2.0, 3.0]], [1.0, 5.0, 1.0])
    array([ 5., 14.])
    """
    return _sum_products(VECDOT, a, b, dtype, out, axis)


@traceable
@_pytorch_names
def sum(
    x: Array,
    axis: Integers | None = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    out: Array = None,
) -> Array:
    """Return the exact sum of the elements of `x`, rounded once.

    - `x`: an array of floats, integers of any size, or bool.
    - `axis` (or `dim`): the axis to sum along, a sequence of axes, or None for all axes.
    - `keepdims` (or `keepdim`): whether the summed axes stay in the result, with size 1.
    - `dtype`: the result's type. For floats it may be any float type, and the default is the type
      of `out`, or else of `x`. As in NumPy, bool and signed integers give int64. Unsigned integers
      give uint64, or int64 if you ask for it.
    - `out`: an array to write the result to.

    >>> gs.sum(np.array([3e38, 3e38, -3e38], np.float32))
    array(3.e+38, dtype=float32)
    >>> gs.sum([[1, 2], [3, 4]], 0, keepdims=True)
    array([[4, 6]])
    """
    return _reduce(SUM, x, axis, keepdims, dtype, out)


@traceable
@_pytorch_names
def mean(
    x: Array,
    axis: Integers | None = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    out: Array = None,
) -> Array:
    """Return the exact mean of the elements of `x`, rounded once, after the division.

    The arguments are those of `sum`, but the result always has a float type. For bool and integers
    it is float64 by default, and their sum never wraps. The mean of no elements is NaN.

    >>> gs.mean(np.full((2, 1000), 6e4, np.float16), axis=1).tolist()
    [60000.0, 60000.0]
    """
    return _reduce(MEAN, x, axis, keepdims, dtype, out)


@traceable
@_pytorch_names
def norm(
    x: Array,
    axis: Integers | None = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    out: Array = None,
) -> Array:
    """Return the exact Euclidean norm of the floats in `x`, rounded once, after the square root.

    The arguments are those of `sum`. The squares cannot overflow or underflow.

    >>> float(gs.norm([3 * 2.0**1000, 4 * 2.0**1000])) / 2.0**1000
    5.0
    """
    return _reduce(NORM, x, axis, keepdims, dtype, out)
