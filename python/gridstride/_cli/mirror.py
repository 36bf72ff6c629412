"""Runs gridstride's functions on a GPU with no framework but NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._frameworks import Array, Framework, register
from .._frameworks.base import Operator
from .._frameworks.numpy import NUMPY, describe, numpy_dtype


class Mirror:
    """A GPU's copy of a NumPy view, with the same strides and offset."""

    def __init__(self, host: Array, gpu: int) -> None:
        whole = host
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        self.offset = host.ctypes.data - whole.ctypes.data
        self.buffer = _native.Buffer(whole.ravel("K").tobytes() + bytes(3), gpu)
        self.gpu = gpu
        self.shape, self.strides = host.shape, host.strides
        self.dtype, self.ndim = host.dtype, host.ndim

    def read(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.buffer.read(), self.offset, self.strides)


class Mirrors(Framework):
    name = "self-check"

    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        return array

    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        return Mirror(np.full(shape, 77, numpy_dtype(dtype)), like.gpu)

    def empty_in_order(
        self, like: Array, shape: Sequence[int], dtype: str, order: Sequence[int]
    ) -> Array:
        host = NUMPY.empty_in_order(like, shape, dtype, order)
        host[...] = 77
        return Mirror(host, like.gpu)

    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        values = [
            describe(value, value.buffer.address + value.offset, value.gpu)
            if isinstance(value, Mirror)
            else value
            for value in (*inputs, *outputs)
        ]
        operator(0, None, *values, *options)
        return outputs


def result_bytes(
    function: Callable[..., Any], arrays: Sequence[Array], gpu: int | None, gradients: bool
) -> list[bytes]:
    """Return the bytes of each result of `function(*arrays)`, on that GPU or else on the CPU.

    A GPU works on copies of the NumPy arrays. Only the forward pass runs, whatever `gradients` is.
    """
    register(Mirror, Mirrors())
    result = function(*(x if gpu is None else Mirror(x, gpu) for x in arrays))
    results = result if isinstance(result, tuple) else [result]
    return [(array if gpu is None else array.read()).tobytes() for array in results]
