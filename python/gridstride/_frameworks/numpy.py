"""NumPy arrays. They go by address, since DLPack cannot carry NumPy's bfloat16."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._core.arguments import DTYPES, SUMMED_DTYPES, dtype_name, unsupported_dtype
from .._core.framework import Framework, Order
from .._core.primitive import Array


def describe(array: Array, address: int, gpu: int) -> tuple[Any, ...]:
    """The native module's form of an array that has NumPy's attributes."""
    return address, dtype_name(array.dtype), array.shape, array.strides, gpu


def _check_byte_order(where: str, name: str, dtype: np.dtype[Any]) -> None:
    if not dtype.isnative:
        raise ValueError(
            f"{where}: expected {name} in this machine's byte order, got {dtype.str}; "
            f"convert it with .astype('{dtype.name}')"
        )


def numpy_dtype(name: str) -> Any:
    if name != "bfloat16":
        return name
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("NumPy's bfloat16 needs ml_dtypes: pip install ml_dtypes") from None
    return ml_dtypes.bfloat16


def empty_array(module: Any, shape: Sequence[int], dtype: str, order: Order) -> Array:
    """`module` is NumPy, or has its functions."""
    if order is None:
        return module.empty(shape, numpy_dtype(dtype))
    dense = module.empty([shape[axis] for axis in order], numpy_dtype(dtype))
    return dense.transpose([order.index(axis) for axis in range(len(shape))])


def _as_array(where: str, name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{where}: expected {name} to be rectangular: {error}") from None
    _check_byte_order(where, name, array.dtype)
    return array


def indices_from_python(where: str, name: str, value: Any) -> Array:
    array = _as_array(where, name, value)
    is_guessed = isinstance(value, list | tuple | range) and not array.size  # as float64
    return array.astype(np.int64) if is_guessed else array


def from_python(where: str, values: dict[str, Any], model: Array) -> list[Array]:
    """Lists and numbers as arrays: of the type of `model`, or without one of their common type."""
    arrays = {name: _as_array(where, name, value) for name, value in values.items()}
    is_alone = model is None and len(arrays) == 1  # so its operator checks its type
    for name, array in arrays.items():
        if array.dtype.name not in (SUMMED_DTYPES if is_alone else DTYPES):
            raise unsupported_dtype(where, name, array.dtype)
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

    def check_input(self, where: str, name: str, array: Array) -> None:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{where}: expected {name} to have no mask; use .filled() first")
        _check_byte_order(where, name, array.dtype)

    def check_out(self, where: str, array: Array) -> None:
        self.check_input(where, "out", array)
        if not array.flags.writeable:
            raise ValueError(
                f"{where}: expected out to be writable, got a read-only array; pass a copy of it"
            )

    def empty(self, like: Array, shape: Sequence[int], dtype: str, order: Order = None) -> Array:
        return empty_array(np, shape, dtype, order)

    def empty_like(self, like: Array) -> Array:
        return np.empty_like(like, subok=False)

    def run(
        self,
        operator: _native.Operator,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        attributes: tuple[Any, ...],
    ) -> Sequence[Array]:
        values = [
            describe(value, value.ctypes.data, -1) if isinstance(value, np.ndarray) else value
            for value in (*inputs, *outputs)
        ]
        operator.run(0, None, values[: len(inputs)], values[len(inputs) :], attributes)
        return outputs


FRAMEWORK = NUMPY = NumPy()
