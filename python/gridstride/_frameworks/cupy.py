"""CuPy arrays."""

from collections.abc import Sequence
from typing import Any

import cupy

from .base import Array, Framework, Operator
from .numpy import check_dtype, describe, numpy_dtype


def _allocate(size: int, gpu: int) -> tuple[object, int]:
    memory = cupy.cuda.alloc(size)  # the operator has made `gpu` current
    return memory, memory.ptr


class CuPy(Framework):
    name = "CuPy"

    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        check_dtype(where, name, array.dtype)
        return array

    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        with like.device:
            return cupy.empty(shape, numpy_dtype(dtype))

    def empty_like(self, like: Array) -> Array:
        with like.device:
            return cupy.empty_like(like)

    def to_numpy(self, array: Array) -> Array:
        with array.device:
            return array.get()

    def from_numpy(self, like: Array, values: Array) -> Array:
        with like.device:
            return cupy.array(values)

    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        values = [
            describe(value, value.data.ptr, value.device.id)
            if isinstance(value, cupy.ndarray)
            else value
            for value in (*inputs, *outputs)
        ]
        stream = cupy.cuda.get_current_stream(outputs[0].device.id)
        # CuPy's pool would hand a graph's scratch to others; ours leaves it with the graph.
        operator(stream.ptr, None if stream.is_capturing() else _allocate, *values, *options)
        return outputs


CUPY = CuPy()
