"""Keeps Inductor from splitting a scan of floats among blocks that look back, in no fixed order.

Without the split, one block of threads walks a whole row. So a few long rows are first taken apart
as in `_scans`, and Inductor fuses the parts.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ..._core.primitive import Array
from ..._frameworks.torch import private
from .._scans import SCANS, Scan, in_blocks
from .._table import FLOAT_TYPES
from .graphs import holds
from .patches import add_entry, wrap

# Taking a scan apart costs a second pass over memory. That pays where a row is too long for one
# block of threads to walk quickly, and the rows are too few to fill a GPU.
MAX_WHOLE_LENGTH = 8192
MIN_WHOLE_ROWS = 1024


def decompose(
    devices: Sequence[str], scan: Scan, input: Array, dim: int, *, dtype: Any = None
) -> Any:
    dtype = dtype or input.dtype
    is_ours = input.device.type in devices and dtype in FLOAT_TYPES
    if not is_ours or not -input.ndim <= dim < input.ndim:
        return NotImplemented
    length = input.shape[dim]
    if not (holds(length > MAX_WHOLE_LENGTH) and holds(input.numel() < MIN_WHOLE_ROWS * length)):
        return NotImplemented
    result = in_blocks(scan, input.to(dtype), dim % input.ndim)
    return result.to(dtype).clone(memory_format=torch.contiguous_format)


def _count_splits(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    hint, count = original(*arguments, **options)
    return hint, 1 if options.get("dtype", torch.float32).is_floating_point else count


def install(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    if "cuda" not in devices:  # on the CPU a scan is PyTorch's loop
        return
    private.compiler_name("holds")
    wrap("split_scan", _count_splits, undo)
    table = private.compiler_name("decompositions")
    forget_table = private.compiler_name("forget_decompositions")
    undo.callback(forget_table)
    for name, scan in SCANS.items():
        overload = getattr(torch.ops.aten, name).default
        add_entry(table, overload, partial(decompose, ("cuda",), scan), undo)
    forget_table()
