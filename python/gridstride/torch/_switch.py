"""Puts the table of replacements into PyTorch, and takes it out again."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from ._table import INSTALLERS

_undo = contextlib.ExitStack()
_devices: list[str] = []


def enable(devices: str | Iterable[str] = ("cuda",)) -> None:
    """Run PyTorch's pooling, scattered sums and per-pixel loss sums on gridstride's kernels.

    `devices` holds "cuda", "cpu" or both, and takes the place of any earlier choice. It holds for
    the whole process, so do not switch while another thread is inside PyTorch.

    >>> import torch, gridstride.torch
    >>> gridstride.torch.enable(devices=("cpu",))
    >>> torch.nn.MaxPool1d(2)(torch.tensor([[1.0, 3.0, 2.0, 0.0]]))
    tensor([[3., 2.]])
    >>> gridstride.torch.disable()
    """
    is_one = isinstance(devices, str) or not isinstance(devices, Iterable)
    chosen: list[Any] = list(dict.fromkeys([devices] if is_one else devices))
    if not all(device in ("cuda", "cpu") for device in chosen):
        raise ValueError(f"enable: expected devices among 'cuda' and 'cpu', got {chosen}")
    disable()
    with contextlib.ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for install in INSTALLERS if chosen else ():
            install(chosen, undo)
        _undo.push(undo.pop_all())
    _devices.extend(chosen)


def disable() -> None:
    """Restore PyTorch's own kernels. It does nothing if they are in place.

    >>> import gridstride.torch
    >>> gridstride.torch.disable()
    """
    _undo.close()
    _devices.clear()


@contextlib.contextmanager
def enabled(devices: str | Iterable[str] = ("cuda",)) -> Iterator[None]:
    """`enable` for a block, and then restore the earlier choice. Put the backward pass in it too.

    >>> import torch, gridstride.torch
    >>> x = torch.ones(1, 4, requires_grad=True)
    >>> with gridstride.torch.enabled(devices=("cuda", "cpu")):
    ...     torch.nn.AdaptiveAvgPool1d(2)(x).sum().backward()
    >>> x.grad
    tensor([[0.5000, 0.5000, 0.5000, 0.5000]])
    """
    earlier = tuple(_devices)
    enable(devices)
    try:
        yield
    finally:
        enable(earlier)
