"""`make_deterministic`: the replacement, and every switch of PyTorch's that repeatability needs.

Two things that older advice asks for are absent on purpose:

- `CUBLAS_WORKSPACE_CONFIG`. cuBLAS repeats if streams do not share a workspace. Every PyTorch that
  gridstride supports gives each stream its own, and no longer checks the variable.
- Inductor's `deterministic`, which stops it from choosing among reductions by timing them.
  `torch.use_deterministic_algorithms` sets that itself.
"""

import numbers
import random
from collections.abc import Iterable

import numpy as np
import torch
import torch.utils.deterministic

from . import _gpus
from ._switch import choose, install


def _checked_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise TypeError(f"make_deterministic: expected an integer or None as seed, got {seed!r}")
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"make_deterministic: expected a seed from 0 to 2**64 - 1, got {seed}")
    return int(seed)


def make_deterministic(
    seed: int | None = None,
    *,
    devices: str | Iterable[str] | None = None,
    strict: bool = False,
    warn_only: bool = False,
    fill_uninitialized_memory: bool = False,
) -> None:
    """Make training repeat bit for bit, eagerly and under `torch.compile`. Call it first.

    It calls `enable`, turns on the deterministic algorithms of PyTorch, cuDNN and Inductor, and
    turns off cuDNN's benchmark mode. All of this holds for the whole process.

    - `seed`: an integer from 0 to 2^64 - 1 that seeds Python, NumPy and PyTorch on every device.
      None leaves the generators alone.
    - `devices`: as for `enable`. The default is "cuda" if PyTorch has a GPU, and "cpu" if not.
    - `strict`: as for `enable`.
    - `warn_only`: whether an operator that has no repeatable kernel warns, instead of raising.
    - `fill_uninitialized_memory`: whether PyTorch fills each new tensor with NaN, as its
      deterministic mode does by default. That takes time, and matters only to code that reads
      memory before writing it.

    >>> import torch, gridstride.torch
    >>> gridstride.torch.make_deterministic(seed=0)
    >>> torch.are_deterministic_algorithms_enabled()
    True
    """
    # All that can fail comes first, so that an error leaves every switch as it was.
    seed = None if seed is None else _checked_seed(seed)
    flags = {"warn_only": warn_only, "fill_uninitialized_memory": fill_uninitialized_memory}
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"make_deterministic: expected True or False as {name}, got {flag!r}")
    if devices is None:
        devices = "cuda" if _gpus.pytorch_has_gpu() else "cpu"
    install(choose(devices, strict, stack_level=3))

    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    torch.utils.deterministic.fill_uninitialized_memory = fill_uninitialized_memory
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002 (the global generator is the one to seed)
        torch.manual_seed(seed)
