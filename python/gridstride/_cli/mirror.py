"""Runs gridstride's functions and their gradients on a GPU, with no framework but NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._core.derivatives import record
from .._core.framework import Differentiable, Order
from .._core.primitive import Array, Primitive
from .._frameworks import BY_TYPE
from .._frameworks.numpy import NumPy, describe, numpy_dtype


class Mirrored(np.ndarray):
    """A host array whose operators run on the device of its `Mirror`."""


def _memory_of(array: Array) -> tuple[Array, int]:
    """All the bytes that a view is part of, and its offset among them."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return whole.ravel("K").view(np.uint8), array.ctypes.data - whole.ctypes.data


def _view_like(array: Array, memory: Any, offset: int) -> Array:
    return Mirrored(array.shape, array.dtype, memory, offset, array.strides)


def _copy(array: Array) -> Array:
    """It has the same strides, and the same offset in its memory."""
    memory, offset = _memory_of(array)
    return _view_like(array, memory.copy(), offset)


class Mirror(NumPy, Differentiable):
    """Copies each operator's arrays to a GPU and its results back, and remembers the last call."""

    name = "self-check"

    def __init__(self, gpu: int | None, gradients: bool) -> None:
        self._gpu, self._gradients = gpu, gradients
        self.last: tuple[Primitive, Sequence[Any], tuple[Any, ...], Any]

    def empty(self, like: Array, shape: Sequence[int], dtype: str, order: Order = None) -> Array:
        array = super().empty(like, shape, dtype, order)
        array[...] = 77
        return array.view(Mirrored)

    def empty_like(self, like: Array) -> Array:
        return np.full_like(like, 77, subok=False).view(Mirrored)

    def run(
        self,
        operator: _native.Operator,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        attributes: tuple[Any, ...],
    ) -> Sequence[Array]:
        gpu = self._gpu
        if gpu is None:
            return super().run(operator, inputs, outputs, attributes)
        buffers: dict[int, _native.Buffer] = {}  # by identity, so that a call in place stays so

        def upload(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            memory, offset = _memory_of(value)
            if id(value) not in buffers:  # a buffer holds whole 32-bit words
                buffers[id(value)] = _native.Buffer(memory.tobytes() + bytes(3), gpu)
            return describe(value, buffers[id(value)].address + offset, gpu)

        operator.run(0, None, [*map(upload, inputs)], [*map(upload, outputs)], attributes)
        for output in outputs:
            output[...] = _view_like(output, buffers[id(output)].read(), _memory_of(output)[1])
        return outputs

    def apply(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        attributes: tuple[Any, ...],
        out: Array = None,
    ) -> Any:
        own = primitive
        if self._gradients:
            own, attributes = primitive.as_recorded(inputs, attributes)
        outputs = self.evaluate(own, inputs, attributes, out)
        self.last = own, inputs, attributes, outputs
        return outputs if own is primitive else outputs[0]

    def gradients_of_last(self, gradient: Array) -> list[Array]:
        primitive, inputs, attributes, outputs = self.last
        if primitive.gradient is None:
            return []
        needs = [isinstance(x, np.ndarray) and x.dtype.kind != "i" for x in inputs]
        call = record(self, primitive, inputs, attributes, outputs, needs)
        return [x for x in primitive.gradient(call, gradient) if x is not None]

    def constant(
        self, like: Array, value: int, shape: Sequence[int], dtype: str | None = None
    ) -> Array:
        return np.broadcast_to(np.array(value, dtype or like.dtype), shape)

    def convert(self, array: Array, dtype: str) -> Array:
        return np.asarray(array, numpy_dtype(dtype))

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return np.broadcast_to(array, shape)

    def divide(self, dividend: Array, divisor: Array) -> Array:
        return dividend / divisor

    def move_axis(self, array: Array, source: int, destination: int) -> Array:
        return np.moveaxis(array, source, destination)

    def masked_fill(self, array: Array, mask: Array, value: int) -> Array:
        return np.where(mask, np.array(value, array.dtype), array)

    def pad_to(self, array: Array, shape: Sequence[int]) -> Array:
        return np.pad(array, [(0, n - own) for n, own in zip(shape, array.shape, strict=True)])


def result_bytes(
    function: Callable[..., Any], arrays: Sequence[Array], gpu: int | None, gradients: bool
) -> list[bytes]:
    """Return the bytes of each result of `function(*arrays)`, on that GPU or else on the CPU.

    With `gradients`, those of its last operator follow, for half the sum of the first result's
    squares. It works on copies of the arrays.
    """
    BY_TYPE[Mirrored] = mirror = Mirror(gpu, gradients)
    result = function(*map(_copy, arrays))
    results = list(result) if isinstance(result, tuple) else [result]
    if gradients:
        results += mirror.gradients_of_last(results[0])
    return [array.tobytes() for array in results]
