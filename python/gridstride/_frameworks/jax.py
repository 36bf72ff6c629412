"""JAX arrays, outside any transformation.

JAX has no current stream, so GPU work goes on the default stream, and DLPack orders it after the
inputs and before the result's users. A result is made in a new JAX buffer, as yet unshared.
"""

import concurrent.futures
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .. import _native
from .base import Array, Framework, Operator
from .numpy import check_dtype

_DEFAULT_STREAM = 1  # as DLPack names it

_keeper = concurrent.futures.ThreadPoolExecutor(1, "gridstride")


def _keep_until(event: _native.Event, capsules: object) -> None:
    """Holds the buffers: JAX would reuse a dropped one without knowing that our kernel runs."""
    event.wait()


@contextlib.contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:  # which one depends on the path through JAX
        if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            raise MemoryError(*error.args) from None
        raise


class _Pending:
    """A buffer that is ready once `event` has passed."""

    def __init__(self, buffer: Array, event: _native.Event) -> None:
        self._buffer = buffer
        self._event = event

    def __dlpack_device__(self) -> Any:
        return self._buffer.__dlpack_device__()

    def __dlpack__(self, stream: int | None = None, **_: Any) -> Any:
        if stream is None:
            self._event.wait()
        else:
            self._event.hold_back(stream)
        return self._buffer.__dlpack__(stream=stream or _DEFAULT_STREAM)


class Jax(Framework):
    name = "JAX"

    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                f"{where}: expected {name} to be a concrete array; "
                "call gridstride outside jit, grad and vmap"
            )
        if written:
            raise ValueError(
                f"{where}: expected {name} to be writable, but JAX arrays are "
                "immutable; use the returned array"
            )
        if len(array.devices()) > 1:
            raise ValueError(
                f"{where}: expected {name} on one device, got a sharded array; "
                "use jax.device_put first"
            )
        check_dtype(where, name, array.dtype)
        return array

    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        (device,) = like.devices()
        # Without x64, int64 would become int32.
        with jax.enable_x64(True), jax.default_device(device), _memory_errors():
            # JAX may share a constant scalar; an array that an operation made is never shared.
            return jnp.empty(shape, dtype) if shape else jnp.zeros(1, dtype).reshape(())

    def strides(self, array: Array) -> None:
        return None

    def from_numpy(self, like: Array, values: Array) -> Array:
        with jax.enable_x64(True):
            return jax.device_put(values, like.device)

    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        (device,) = outputs[0].devices()

        def export(array: Array) -> Any:
            if array.device.platform == "cpu":
                return array.block_until_ready().__dlpack__()
            return array.__dlpack__(stream=_DEFAULT_STREAM)

        with _memory_errors():  # a GPU's allocation can fail after `empty` has returned
            values = [
                export(value) if isinstance(value, jax.Array) else value
                for value in (*inputs, *outputs)
            ]
        operator(0, None, *values, *options)
        if device.platform == "cpu":
            return outputs
        event = _native.Event(device.local_hardware_id)
        _keeper.submit(_keep_until, event, values)
        with jax.enable_x64(True):
            return [
                jax.dlpack.from_dlpack(_Pending(output, event)) if output.size else output
                for output in outputs
            ]


JAX = Jax()
