"""Exact sums: the real result, rounded once to nearest. Integer sums are int64, and wrap."""

from collections.abc import Sequence
from typing import Any

from . import _native
from ._arguments import (
    DTYPES,
    FLOAT_DTYPES,
    Integers,
    axes,
    dtype_name,
    one_axis,
    unsupported_dtype,
)
from ._elementwise import broadcast_shapes
from ._frameworks import Array, admit
from ._tracing import traceable


def result_dtype(where: str, name: str, array: Array, dtype: Any, integers: bool = True) -> str:
    own = dtype_name(array.dtype)
    if own not in DTYPES:
        raise unsupported_dtype(where, name, own)
    if not integers and own not in FLOAT_DTYPES:
        raise TypeError(f"{where}: expected {name} to have a float type, got {own}; convert it")
    allowed = FLOAT_DTYPES if own in FLOAT_DTYPES else ("int64",)
    if dtype is None:
        return own if own in FLOAT_DTYPES else "int64"
    if (chosen := dtype_name(dtype)) not in allowed:
        raise TypeError(
            f"{where}: expected dtype to be {' or '.join(allowed)} for {own} input, got {chosen}"
        )
    return chosen


def reduced_shape(shape: Sequence[int], summed: Sequence[int], keepdims: bool) -> list[int]:
    if keepdims:
        return [1 if axis in summed else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in summed]


def vecdot_shape(a: Array, b: Array, axis: int) -> Sequence[int]:
    others = [reduced_shape(x.shape, (axis % x.ndim,), False) for x in (a, b)]
    try:
        if a.shape[axis] == b.shape[axis]:
            return broadcast_shapes("vecdot", *others)
    except ValueError:
        pass
    raise ValueError(
        f"vecdot: expected a and b to have one length along axis {axis} and to broadcast along "
        f"the others, got {tuple(a.shape)} and {tuple(b.shape)}"
    )


def _reduce(where: str, x: Array, axis: Integers | None, keepdims: bool, dtype: Any) -> Array:
    framework, (x,) = admit(where, {"x": x})
    dtype = result_dtype(where, "x", x, dtype, integers=where == "sum")
    summed = axes(where, axis, x.ndim)
    if framework.records(where, (x,)):
        from . import _reduce_operators

        return _reduce_operators.ALONG_AXES[where](x, summed, bool(keepdims), dtype)
    out = framework.empty(x, reduced_shape(x.shape, summed, keepdims), dtype)
    return framework.run(getattr(_native, where), (x,), (out,), summed)[0]


@traceable
def dot(a: Array, b: Array, *, dtype: Any = None) -> Array:
    """Return the exact dot product of two vectors, rounded once, as an array of no axes.

    The result has the inputs' type, unless `dtype` names another float type.

    >>> gs.dot([1e200, 1e200, 1.0], [1e200, -1e200, 5.0])
    array(5.)
    """
    framework, operands = admit("dot", {"a": a, "b": b})
    dtype = result_dtype("dot", "a", operands[0], dtype)
    if framework.records("dot", operands):
        from . import _reduce_operators

        return _reduce_operators.dot(*operands, dtype)
    out = framework.empty(operands[0], (), dtype)
    return framework.run(_native.dot, operands, (out,))[0]


@traceable
def vecdot(a: Array, b: Array, *, axis: int = -1, dtype: Any = None) -> Array:
    """Return exact dot products along `axis` of each operand. The other axes broadcast.

    The result has the inputs' type, unless `dtype` names another float type.

    >>> gs.vecdot([[1e100, 1.0, -1e100], [1.0, 2.0, 3.0]], [1.0, 5.0, 1.0])
    array([ 5., 14.])
    """
    framework, (a, b) = admit("vecdot", {"a": a, "b": b})
    dtype = result_dtype("vecdot", "a", a, dtype)
    axis = one_axis("vecdot", "axis", axis, min(a.ndim, b.ndim))
    if framework.records("vecdot", (a, b)):
        from . import _reduce_operators

        return _reduce_operators.vecdot(a, b, axis, dtype)
    out = framework.empty(a, vecdot_shape(a, b, axis), dtype)
    return framework.run(_native.vecdot, (a, b), (out,), axis)[0]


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
    return _reduce("sum", x, axis, keepdims, dtype)


@traceable
def mean(
    x: Array, axis: Integers | None = None, *, keepdims: bool = False, dtype: Any = None
) -> Array:
    """As `sum`, for floats, but divided by the number of terms before the one rounding.

    >>> gs.mean(np.full((2, 1000), 6e4, np.float16), axis=1).tolist()
    [60000.0, 60000.0]
    """
    return _reduce("mean", x, axis, keepdims, dtype)


@traceable
def norm(
    x: Array, axis: Integers | None = None, *, keepdims: bool = False, dtype: Any = None
) -> Array:
    """As `sum`, for floats, but the square root of the sum of squares, rounded after the root.

    >>> float(gs.norm([3 * 2.0**1000, 4 * 2.0**1000])) / 2.0**1000
    5.0
    """
    return _reduce("norm", x, axis, keepdims, dtype)
