"""Puts the table of replacements into PyTorch, and takes it out again."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .. import _native
from . import _gpus
from ._table import INSTALLERS, POLICY, install_all


class Choice(NamedTuple):
    devices: tuple[str, ...] = ()
    is_strict: bool = False


_undo = contextlib.ExitStack()
_installed = Choice()


def _choose_devices(devices: str | Iterable[str], stack_level: int) -> list[str]:
    """The device types to replace kernels on. A warning goes to the caller at `stack_level`."""
    is_one = isinstance(devices, str) or not isinstance(devices, Iterable)
    chosen: list[Any] = list(dict.fromkeys([devices] if is_one else devices))
    if not all(device in ("cuda", "cpu") for device in chosen):
        raise ValueError(f"enable: expected devices among 'cuda' and 'cpu', got {chosen}")
    if "cuda" not in chosen:
        return chosen
    if _gpus.pytorch_has_gpu():
        if cause := _gpus.why_unusable():
            raise RuntimeError(f"enable: PyTorch can use a GPU, but {cause}")
        return chosen
    is_built = torch.backends.cuda.is_built()
    cause = "PyTorch finds no GPU" if is_built else "this build of PyTorch is CPU-only"
    hint = "" if "cpu" in chosen else "; pass devices=('cpu',) to replace its CPU kernels"
    message = f"gridstride.torch.enable: 'cuda' has no effect, since {cause}{hint}"
    warnings.warn(message, RuntimeWarning, stacklevel=stack_level)
    return [device for device in chosen if is_built or device != "cuda"]


def choose(devices: str | Iterable[str], strict: bool, stack_level: int) -> Choice:
    """Checks the arguments of `enable`, and changes nothing."""
    if not isinstance(strict, bool):
        raise TypeError(f"enable: expected True or False as strict, got {strict!r}")
    return Choice(tuple(_choose_devices(devices, stack_level + 1)), strict)


def install(choice: Choice) -> None:
    """In the place of whatever is installed."""
    global _installed
    _undo.close()
    _installed, devices = Choice(), choice.devices
    with contextlib.ExitStack() as undo:
        install_all(INSTALLERS if devices else (), devices, undo)
        _undo.push(undo.pop_all())
    _installed, POLICY.is_strict = choice, choice.is_strict
    _native.print_faults(bool(devices))


def _raise_recorded_fault() -> None:
    if _native.has_recorded_fault() and not (
        torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    ):
        _native.raise_any_fault()


def enable(devices: str | Iterable[str] = ("cuda",), *, strict: bool = False) -> None:
    """Run PyTorch's operators that may not repeat on gridstride's kernels, forward and backward.

    They include pooling, resizing, reflection and replication padding, `grid_sample`, torchvision's
    `roi_align`, sparse products, scattered sums and means, and the sums of per-pixel losses.

    - `devices`: "cuda", "cpu", or a sequence of both. It replaces any earlier choice. For "cuda",
      the call warns if PyTorch has no GPU, and raises `RuntimeError` if PyTorch has a GPU that
      gridstride cannot use.
    - `strict`: a call that gridstride does not support goes to PyTorch's own kernel. With `strict`,
      it raises `RuntimeError` instead if that kernel may not repeat.

    The choice holds for the whole process, so do not change it while another thread is inside
    PyTorch. While it is on, bad data that a GPU kernel meets, such as an index out of range, is
    soon printed to stderr, and raised by a later call.

    >>> import torch, gridstride.torch
    >>> gridstride.torch.enable(devices=("cpu",))
    >>> torch.nn.MaxPool1d(2)(torch.tensor([[1.0, 3.0, 2.0, 0.0]]))
    tensor([[3., 2.]])
    >>> gridstride.torch.disable()
    """
    install(choose(devices, strict, stack_level=3))


def is_enabled(device: str | torch.device = "cuda") -> bool:
    """Return whether PyTorch's kernels are replaced on `device`, such as "cpu" or "cuda:0".

    >>> import gridstride.torch
    >>> with gridstride.torch.enabled("cpu"):
    ...     gridstride.torch.is_enabled("cpu"), gridstride.torch.is_enabled("cuda")
    (True, False)
    """
    if not isinstance(device, str | torch.device):
        raise TypeError(f"is_enabled: expected a device or its name, got {device!r}")
    try:
        return torch.device(device).type in _installed.devices
    except RuntimeError:
        raise ValueError(f"is_enabled: expected the name of a device, got {device!r}") from None


def disable() -> None:
    """Undo `enable`, and restore PyTorch's own kernels. It does nothing if they are in place.

    It leaves PyTorch's deterministic mode as it is. If a GPU kernel has met bad data, it then
    raises that error. It does not wait for kernels that are still queued; `gs.synchronize()` does.

    >>> import gridstride.torch
    >>> gridstride.torch.disable()
    """
    install(Choice())
    _raise_recorded_fault()


@contextlib.contextmanager
def enabled(devices: str | Iterable[str] = ("cuda",), *, strict: bool = False) -> Iterator[None]:
    """A context manager that calls `enable` for a block, and then restores the earlier choice.

    `devices` and `strict` are as for `enable`. Put the backward pass inside the block too. Like
    `disable`, the end of the block raises the error if a GPU kernel has met bad data.

    >>> import torch, gridstride.torch
    >>> x = torch.ones(1, 4, requires_grad=True)
    >>> with gridstride.torch.enabled(devices=("cuda", "cpu")):
    ...     torch.nn.AdaptiveAvgPool1d(2)(x).sum().backward()
    >>> x.grad
    tensor([[0.5000, 0.5000, 0.5000, 0.5000]])
    """
    earlier = _installed
    install(choose(devices, strict, stack_level=4))
    try:
        yield
    finally:
        install(earlier)
    _raise_recorded_fault()  # not over an error of the block's own: the fault then stays recorded
