"""The decompositions that `torch.nn.functional` calls in deterministic mode, in place of a kernel.

It looks each one up in its module at every call, so a stand-in there can call the kernel after all.
The tables of `torch.compile` hold the original functions, and do not change.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core.primitive import Array
from .._frameworks.torch import private
from ._table import FLOAT_TYPES, INSTALLERS, is_eager


def _linear(input: Array, *arguments: Any, **options: Any) -> Array:
    resize = private.upsample_linear.get(input.ndim - 2, private.upsample_linear[2])
    return resize(input, *arguments, **options)


# For each decomposition, the same call through the dispatcher. A version of PyTorch may lack some.
KERNELS: dict[str, Callable[..., Any]] = {
    "max_pool3d_with_indices": private.max_pool_with_indices[3],
    "_upsample_linear_vec": _linear,
    "upsample_bicubic2d_vec": private.upsample_bicubic2d,
    "_replication_pad": lambda input, amounts: private.pad(input, amounts, "replicate"),
}


def _stand_in(
    original: Callable[..., Any], kernel: Callable[..., Any], devices: Sequence[str]
) -> Callable[..., Any]:
    def call(input: Array, *arguments: Any, **options: Any) -> Any:
        is_ours = (
            is_eager(input)
            and input.dtype in FLOAT_TYPES
            and input.device.type in devices
            and input.layout is torch.strided
        )
        return (kernel if is_ours else original)(input, *arguments, **options)

    return call


def _install(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    module = private.decompositions()
    for name, kernel in KERNELS.items():
        if original := getattr(module, name, None):
            undo.callback(setattr, module, name, original)
            setattr(module, name, _stand_in(original, kernel, devices))


INSTALLERS.append(_install)
