"""Index arithmetic on int32 and int64 arrays, as in NumPy."""

import contextlib
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np

from . import _native
from ._arguments import MAX_RANK, Integers, dtype_name, integer, integers
from ._frameworks import Array, Framework, admit
from ._tracing import traceable


def _check_integers(where: str, name: str, array: Array) -> None:
    if (dtype := dtype_name(array.dtype)) not in ("int32", "int64"):
        raise TypeError(f"{where}: expected {name} to be int32 or int64, got {dtype}; convert it")


def admit_integers(where: str, name: str, value: Array) -> tuple[Framework, Array]:
    if isinstance(value, list | tuple | range):
        with contextlib.suppress(ValueError):  # `admit` explains a ragged one
            value = np.asarray(value)
            value = value if value.size else value.astype(np.int64)  # NumPy guesses float64
    if hasattr(value, "dtype"):  # or `admit` would suggest the float types too
        _check_integers(where, name, value)
    framework, (array,) = admit(where, {name: value})
    _check_integers(where, name, array)
    return framework, array


def new_coordinates(framework: Framework, indices: Array, rank: int) -> Sequence[Array]:
    if dtype_name(indices.dtype) == "int64":
        return [framework.empty_like(indices) for _ in range(rank)]
    return [framework.empty(indices, indices.shape, "int64") for _ in range(rank)]


@traceable
def divmod(x: Array, divisor: SupportsIndex) -> tuple[Array, Array]:
    """Return `x // divisor` and `x % divisor`, for one integer divisor that the type of `x` holds.

    The quotient is rounded down, so the remainder has the divisor's sign.

    >>> gs.divmod([41, -7], 41)
    (array([ 1, -1]), array([ 0, 34]))
    """
    framework, x = admit_integers("divmod", "x", x)
    if getattr(divisor, "ndim", 0) or hasattr(divisor, "is_cuda"):  # reading a tensor would wait
        raise TypeError("divmod: expected divisor to be one integer, got an array")
    divisor = integer("divmod", "divisor", divisor)
    if framework.records("divmod", (x,)):
        from . import _index_operators

        quotient, remainder = _index_operators.divmod(x, divisor)
    else:
        outputs = framework.empty_like(x), framework.empty_like(x)
        quotient, remainder = framework.run(_native.divmod, (x,), outputs, divisor)
    return quotient, remainder


@traceable
def unravel_index(indices: Array, shape: Integers) -> tuple[Array, ...]:
    """Return the int64 coordinates of row-major positions in `shape`, an array for each axis.

    `shape` has from 1 to 8 axes. A position outside it raises `ValueError`.

    >>> gs.unravel_index([22, 41, 37], (7, 6))
    (array([3, 6, 6]), array([4, 5, 1]))
    """
    framework, indices = admit_integers("unravel_index", "indices", indices)
    sizes = integers("unravel_index", "shape", shape)
    if not 1 <= len(sizes) <= MAX_RANK:
        raise ValueError(f"unravel_index: expected shape to have from 1 to 8 axes, got {sizes}")
    if framework.records("unravel_index", (indices,)):
        from . import _index_operators

        return tuple(_index_operators.unravel_index(indices, sizes))
    outputs = new_coordinates(framework, indices, len(sizes))
    return tuple(framework.run(_native.unravel_index, (indices,), outputs, sizes))
