"""Exact sums: the real result, rounded once to nearest. Integer sums are int64, and wrap."""

from typing import Any

from . import _native
from ._arguments import DTYPES, FLOAT_DTYPES, Integers, axes, dtype_name, unsupported_dtype
from ._frameworks import Array, admit
from ._tracing import traceable


def _result_dtype(where: str, name: str, array: Array, dtype: Any) -> str:
    own = dtype_name(array.dtype)
    if own not in DTYPES:
        raise unsupported_dtype(where, name, own)
    allowed = FLOAT_DTYPES if own in FLOAT_DTYPES else ("int64",)
    if dtype is None:
        return own if own in FLOAT_DTYPES else "int64"
    if (chosen := dtype_name(dtype)) not in allowed:
        raise TypeError(
            f"{where}: expected dtype to be {' or '.join(allowed)} for {own} input, got {chosen}"
        )
    return chosen


@traceable
def dot(a: Array, b: Array, *, dtype: Any = None) -> Array:
    """Return the exact dot product of two vectors, rounded once, as an array of no axes.

    The result has the inputs' type, unless `dtype` names another float type.

    >>> gs.dot([1e200, 1e200, 1.0], [1e200, -1e200, 5.0])
    array(5.)
    """
    framework, operands = admit("dot", {"a": a, "b": b})
    result_dtype = _result_dtype("dot", "a", operands[0], dtype)
    if framework.records("dot", operands):
        from . import _autograd

        return _autograd.dot(*operands, result_dtype)
    out = framework.empty(operands[0], (), result_dtype)
    return framework.run(_native.dot, operands, (out,))[0]


@traceable
def sum(
    x: Array, axis: Integers | None = None, *, keepdims: bool = False, dtype: Any = None
) -> Array:
    """Return the exact sum of all elements, rounded once. `axis`, if given, must name every axis.

    The result has the input's type, unless `dtype` names another float type.

    >>> gs.sum(np.array([3e38, 3e38, -3e38], np.float32))
    array(3.e+38, dtype=float32)
    """
    framework, (x,) = admit("sum", {"x": x})
    result_dtype = _result_dtype("sum", "x", x, dtype)
    if len(axes("sum", axis, x.ndim)) < x.ndim:
        raise NotImplementedError(f"sum: expected axis to name all {x.ndim} axes, got {axis}")
    if framework.records("sum", (x,)):
        from . import _autograd

        return _autograd.sum(x, bool(keepdims), result_dtype)
    out = framework.empty(x, (1,) * x.ndim if keepdims else (), result_dtype)
    return framework.run(_native.sum, (x,), (out,))[0]
