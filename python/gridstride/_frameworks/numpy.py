"""NumPy arrays. They go by address, since DLPack cannot carry NumPy's bfloat16."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arguments import DTYPES, unsupported_dtype
from .base import Array, Framework, Operator

_codes: dict[Any, int] = {}


def check_dtype(where: str, name: str, dtype: np.dtype[Any]) -> None:
    if dtype in _codes:
        return
    if dtype.name not in DTYPES:
        raise unsupported_dtype(where, name, dtype)
    if not dtype.isnative:
        raise ValueError(
            f"{where}: expected {name} in this machine's byte order, got {dtype.str}; "
            f"convert it with .astype('{dtype.name}')"
        )
    _codes[dtype] = DTYPES.index(dtype.name)


def describe(array: Array, address: int, gpu: int) -> tuple[Any, ...]:
    """The native module's form of an array that has NumPy's attributes."""
    dtype = array.dtype
    code = _codes[dtype] if dtype in _codes else DTYPES.index(dtype.name)
    return (address, code, array.shape, array.strides, gpu)


def numpy_dtype(name: str) -> Any:
    if name != "bfloat16":
        return name
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("NumPy's bfloat16 needs ml_dtypes: pip install ml_dtypes") from None
    return ml_dtypes.bfloat16


def from_python(where: str, values: dict[str, Any], model: Array) -> list[Array]:
    """Lists and numbers as arrays: of the type of `model`, or without one of their common type."""
    arrays = {}
    for name, value in values.items():
        try:
            arrays[name] = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{where}: expected {name} to be rectangular: {error}") from None
        check_dtype(where, name, arrays[name].dtype)
    dtype = np.result_type(*arrays.values()) if model is None else model.dtype
    result = []
    for name, array in arrays.items():
        if not isinstance(values[name], list | tuple | range | int | float):
            result.append(array)  # it has a type of its own
            continue
        result.append(array.astype(dtype, copy=False))
        if (
            dtype.kind == "i"
            and array.size
            and not (array.dtype.kind == "i" and np.array_equal(array, result[-1]))
        ):
            raise TypeError(
                f"{where}: expected {name} to hold only {dtype} values, like the others"
            )
    return result


class NumPy(Framework):
    name = "NumPy"

    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{where}: expected {name} to have no mask; use .filled() first")
        check_dtype(where, name, array.dtype)
        if written and not array.flags.writeable:
            raise ValueError(
                f"{where}: expected {name} to be writable, got a read-only array; pass a copy of it"
            )
        return array

    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        return np.empty(shape, numpy_dtype(dtype))

    def empty_like(self, like: Array) -> Array:
        return np.empty_like(like, subok=False)

    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        values = [
            describe(value, value.ctypes.data, -1) if isinstance(value, np.ndarray) else value
            for value in (*inputs, *outputs)
        ]
        operator(0, None, *values, *options)
        return outputs


NUMPY = NumPy()
