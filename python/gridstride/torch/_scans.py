"""Long scans of floats, from short ones of PyTorch's.

On a GPU, PyTorch scans a lone row in one pass. Each block of threads takes its start from whichever
earlier blocks have finished (a decoupled look-back), so the rounding depends on their timing. Its
kernels for several rows have a fixed order. We therefore cut the row into blocks, scan those as
rows, scan their totals, and combine each block with the total of those before it.

Eager `cumsum` stays PyTorch's, which has a kernel of its own for deterministic mode.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from .._core.primitive import Array
from ._results import layout, result
from ._table import FLOAT_TYPES, replaces

# A longer block leaves fewer totals. But a row of this length must repeat in PyTorch's hands, which
# it does while it spans at most three of CUB's tiles.
BLOCK = 1024


class Scan(NamedTuple):
    run: Callable[[Array, int], Array]
    combine: Callable[[Array, Array], Array]
    identity: float


SCANS = {
    "cumsum": Scan(torch.cumsum, torch.add, 0.0),
    "cumprod": Scan(torch.cumprod, torch.mul, 1.0),
    "logcumsumexp": Scan(torch.logcumsumexp, torch.logaddexp, -math.inf),
}


def in_blocks(scan: Scan, input: Array, dim: int) -> Array:
    """A view of the result, in float32 or wider. `dim` is not negative. Sizes may be symbols."""

    def pad(tensor: Array, before: int, after: int) -> Array:
        widths = [0, 0] * (tensor.ndim - 1 - dim) + [before, after]
        return torch.constant_pad_nd(tensor, widths, scan.identity)

    length = input.shape[dim]
    count = length // BLOCK + 1  # some padding at every length, so that one graph serves them all
    padded = pad(
        input.to(torch.promote_types(input.dtype, torch.float32)), 0, count * BLOCK - length
    )
    blocks = scan.run(padded.unflatten(dim, (count, BLOCK)), dim + 1)
    # This scan comes back here if there are many blocks.
    totals = scan.run(blocks.select(dim + 1, -1), dim)
    starts = pad(totals, 1, -1).unsqueeze(dim + 1)
    return scan.combine(starts, blocks).flatten(dim, dim + 1).narrow(dim, 0, length)


def scan_long_row(
    name: str, input: Array, dim: int, *, dtype: Any = None, out: Sequence[Array] = (None,)
) -> Any:
    dtype = dtype or (input if out[0] is None else out[0]).dtype
    if dtype not in FLOAT_TYPES or not -input.ndim <= dim < input.ndim:
        return NotImplemented
    if not input.numel() == input.shape[dim] > BLOCK:
        return NotImplemented
    row = in_blocks(SCANS[name], input.reshape(-1).to(dtype), 0)
    target = result(input, tuple(input.shape), layout(input.shape, False), dtype, out[0])
    return target.copy_(row.view(input.shape))


@replaces("cumprod_", keys=("CUDA",))
def _cumprod_in_place(input: Array, dim: int, *, dtype: Any = None) -> Any:
    return scan_long_row("cumprod", input, dim, dtype=dtype, out=(input,))


replaces("cumprod", "cumprod.out", keys=("CUDA",))(partial(scan_long_row, "cumprod"))
replaces("_logcumsumexp", "_logcumsumexp.out", dtypes=FLOAT_TYPES, keys=("CUDA",))(
    partial(scan_long_row, "logcumsumexp")
)
