"""`index_select` and `gather` on a GPU, for the calls where gridstride's kernels are faster.

Both libraries copy bits, so the choice changes no result. A *row* below is a run of the result that
one index gives: everything after the indexed axis. On the CPU neither library is always ahead.
"""

import math
from collections.abc import Sequence
from typing import Any

from .._core.arguments import MAX_RANK
from .._core.primitive import Array, Primitive
from .._ops.gather import GATHER, INDEX_SELECT
from ._results import row_major_result
from ._table import replaces

# PyTorch gives each row of whole 16-byte packs a block of threads, which costs an H100 0.6 ns
# however short the row is. That is about the time to copy 1 KB, so long rows have nothing to gain.
PACK_BYTES = 16
MAX_PACKED_ROW_BYTES = 512
# Each of these sizes saves 15 µs or more there, which pays for the host time of a call in Python.
MIN_PACKED_ROWS = 2**16
MIN_ELEMENTS = 2**24
# Up to this size either kernel takes less time than its launch, and serving a call takes the host
# less time than handing it back.
MAX_SMALL_ELEMENTS = 2**18


def is_faster(input: Array, dim: int, shape: Sequence[int]) -> bool:
    """For a result of this shape. `dim` is not negative."""
    if input.ndim != len(shape) or input.ndim > MAX_RANK:
        return False
    if 0 < math.prod(shape) <= MAX_SMALL_ELEMENTS:
        return True
    if not input.is_contiguous():
        return False
    row_bytes = math.prod(shape[dim + 1 :]) * input.itemsize
    if row_bytes % PACK_BYTES:
        return math.prod(shape) >= MIN_ELEMENTS
    return 0 < row_bytes <= MAX_PACKED_ROW_BYTES and math.prod(shape[: dim + 1]) >= MIN_PACKED_ROWS


def _read(
    primitive: Primitive, input: Array, dim: int, index: Array, shape: tuple[int, ...]
) -> Any:
    if not is_faster(input, dim, shape):
        return NotImplemented
    return row_major_result(primitive, (input, index), (dim,), input, shape)


@replaces("index_select", keys=("CUDA",))
def index_select(input: Array, dim: int, index: Array) -> Any:
    if index.ndim != 1 or not -input.ndim <= dim < input.ndim:
        return NotImplemented
    dim %= input.ndim
    shape = *input.shape[:dim], len(index), *input.shape[dim + 1 :]
    return _read(INDEX_SELECT, input, dim, index, shape)


@replaces("gather", keys=("CUDA",))
def gather(input: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Any:
    if not -index.ndim <= dim < index.ndim:
        return NotImplemented
    dim %= index.ndim
    reads_rows = not any(index.stride()[dim + 1 :])
    if not reads_rows and index.numel() > MAX_SMALL_ELEMENTS:
        return NotImplemented
    return _read(GATHER, input, dim, index, tuple(index.shape))
