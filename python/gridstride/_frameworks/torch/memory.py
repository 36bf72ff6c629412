"""A tensor's memory. The native module reads it, and its stream, by DLPack's C exchange API.

That memory may not hold the tensor's values, so `launch` is the one way into the native module.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ... import _native
from ..._core.arguments import DTYPES
from ..._core.primitive import Array
from . import counts, private
from .private import TensorBase, data_address, is_lazy_clone, is_zero_tensor

# The supported types, with their names.
TYPES = {getattr(torch, name): name for name in DTYPES}


class OutOfMemoryError(MemoryError, torch.OutOfMemoryError):
    """Caught by handlers that were written for either library."""


class Launch(NamedTuple):
    operator: _native.Operator
    inputs: Sequence[Any]
    outputs: Sequence[Array]
    attributes: tuple[Any, ...]


class Log(NamedTuple):
    """The results of `empty_strided`, and the arguments of `launch`."""

    allocated: list[Array]
    launches: list[Launch]


class _Thread(threading.local):
    log: Log | None = None


_thread = _Thread()


@contextlib.contextmanager
def logged() -> Iterator[Log]:
    """Logs this thread's calls."""
    outer, _thread.log = _thread.log, Log([], [])
    try:
        yield _thread.log
    finally:
        _thread.log = outer


def _allocate_scratch(size: int, gpu: int) -> tuple[object, int]:
    try:
        storage = torch.UntypedStorage(size, device=gpu)
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(*error.args) from None
    return storage, storage.data_ptr()


def _stand_in(where: str, tensor: Array, is_written: bool) -> Any:
    """The tensor itself if its memory holds its values, or else something that does."""
    tensor = private.outlived_transform(tensor)  # as what `torch.func.vjp` has saved does
    try:
        if is_written:
            tensor.data_ptr()
        address = data_address(tensor)
    except RuntimeError:  # the native module explains that it needs storage
        return tensor
    if address == 0 and tensor.numel():
        if is_written or not is_zero_tensor(tensor):
            raise ValueError(
                f"{where}: expected tensors with memory of their own, got one on {tensor.device} "
                "whose storage is empty or has been freed"
            )
        # Autograd makes these, for a gradient that it knows to be zero.
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    if tensor.is_neg():
        return tensor.resolve_neg()
    if is_lazy_clone(tensor) and tensor.dtype in TYPES:
        # DLPack would copy it, so it goes by address.
        start = address + tensor.storage_offset() * tensor.itemsize
        strides = tuple(step * tensor.itemsize for step in tensor.stride())
        return start, TYPES[tensor.dtype], tuple(tensor.shape), strides, tensor.get_device()
    return tensor


def launch(
    operator: _native.Operator,
    inputs: Sequence[Any],
    outputs: Sequence[Array],
    attributes: tuple[Any, ...],
) -> None:
    """Queue a native operator on PyTorch's stream, with scratch from PyTorch's allocator."""
    # Nearly every call has only tensors that DLPack describes as they are. The native module sees
    # for itself whether one may lack memory, and DLPack copies an output that is a lazy clone.
    is_ordinary = True
    try:
        for value in inputs:
            if isinstance(value, TensorBase) and (is_lazy_clone(value) or value.is_neg()):
                is_ordinary = False
    except RuntimeError:  # it has no storage at all
        is_ordinary = False
    if not (is_ordinary and operator.try_run(None, _allocate_scratch, inputs, outputs, attributes)):
        where = operator.name
        with private.without_torch_function():  # no mode or subclass needs to see these questions
            for output in outputs:  # first, since copying a lazy clone moves its views too
                _stand_in(where, output, is_written=True)
            inputs = [
                _stand_in(where, x, False) if isinstance(x, TensorBase) else x for x in inputs
            ]
        operator.run(None, _allocate_scratch, inputs, outputs, attributes)
    if counts.ACTIVE:
        counts.count_launched(operator.name)
    if _thread.log:
        _thread.log.launches.append(Launch(operator, inputs, outputs, attributes))


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """For the axes to lie in memory in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * (shape[axis] or 1)
    return tuple(strides)


def empty_strided(like: Array, shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Array:
    """For a real tensor. Inductor's allocators skip the dispatcher, which saves most of the time.

    They also skip the fill that deterministic mode adds, so the caller must write every element.
    """
    if like.is_cpu:
        tensor = private.empty_strided_cpu(shape, strides, dtype)
    elif like.is_cuda and like.get_device() == private.current_gpu():
        tensor = private.empty_strided_cuda(shape, strides, dtype)
    else:
        tensor = like.new_empty_strided(shape, strides, dtype=dtype)
    if _thread.log:
        _thread.log.allocated.append(tensor)
    return tensor


def stored(tensor: Array) -> Array:
    """The view with one position along each axis that is expanded."""
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    sizes = zip(tensor.shape, strides, strict=True)
    return tensor.as_strided([n if step else min(n, 1) for n, step in sizes], strides)
