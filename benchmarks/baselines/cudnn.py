"""cuDNN's deterministic pooling, from the library that PyTorch has loaded."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch

from gridstride._bench.clock import time_calls
from gridstride._catalogue.case import Trial

from .checks import resembles

# From cuDNN's enumerations.
_DATA_TYPES = {torch.float32: 0, torch.bfloat16: 9}
_AVERAGE_COUNT_INCLUDE_PADDING = 1
_MAX_DETERMINISTIC = 3
_PROPAGATE_NAN = 1


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(f"libcudnn.so.{torch.backends.cudnn.version() // 10000}")
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name}: {_library().cudnnGetErrorString(status).decode()}")


def _create(name: str) -> ctypes.c_void_p:
    created = ctypes.c_void_p()
    _call(name, ctypes.byref(created))
    return created


@functools.cache
def _handle() -> ctypes.c_void_p:
    """It works on the default stream, as PyTorch does here."""
    return _create("cudnnCreate")


def _ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


def _operand(tensor: torch.Tensor) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
    """A descriptor and an address, as cuDNN takes each tensor."""
    descriptor = _create("cudnnCreateTensorDescriptor")
    layout = tensor.ndim, _ints(tensor.shape), _ints(tensor.stride())
    _call("cudnnSetTensorNdDescriptor", descriptor, _DATA_TYPES[tensor.dtype], *layout)
    return descriptor, ctypes.c_void_p(tensor.data_ptr())


def step(trial: Trial) -> dict[str, Any] | None:
    options, input, gradient = trial.entry.options, trial.arrays[0], trial.gradient
    if "stride" not in options or not input.is_cuda:
        return None
    pooling, rank = _create("cudnnCreatePoolingDescriptor"), input.ndim - 2
    mode = _MAX_DETERMINISTIC if "max" in trial.entry.operator else _AVERAGE_COUNT_INCLUDE_PADDING
    windows = [_ints([options[name]] * rank) for name in ("kernel_size", "padding", "stride")]
    _call("cudnnSetPoolingNdDescriptor", pooling, mode, _PROPAGATE_NAN, rank, *windows)
    output, grad_input = torch.zeros_like(gradient), torch.zeros_like(input)
    x, y, dy, dx = map(_operand, (input, output, gradient, grad_input))
    one, zero = ctypes.pointer(ctypes.c_float(1)), ctypes.pointer(ctypes.c_float(0))

    def both_passes() -> None:
        _call("cudnnPoolingForward", _handle(), pooling, one, *x, zero, *y)
        _call("cudnnPoolingBackward", _handle(), pooling, one, *y, *dy, *x, zero, *dx)

    return {**time_calls(both_passes, trial.library), "agrees": resembles(trial, output)}
