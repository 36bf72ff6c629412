"""Pooling to a given size."""

from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from ..._core.primitive import Array
from ..._core.windows import ADAPTIVE, Windows
from ..._dispatch import traceable
from .arguments import PoolInput
from .primitives import maximum, mean

OutputSize: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None] | None


def _windows(call: PoolInput, output_size: OutputSize) -> Windows:
    if type(output_size) is not int:
        wanted = zip(call.per_axis("output_size", output_size), call.plane, strict=True)
        output_size = [own if size is None else size for size, own in wanted]
    return Windows(ADAPTIVE, (), call.sizes("output_size", output_size))


@traceable
def adaptive_max_pool1d(
    input: Array, output_size: OutputSize, return_indices: bool = False
) -> Array:
    """Like `adaptive_max_pool2d`, for an `input` of shape (N, C, W) or (C, W).

    >>> gs.adaptive_max_pool1d([[1, 2, 9, 4, 5]], 2, return_indices=True)
    (array([[9, 9]]), array([[2, 2]]))
    """
    call = PoolInput("adaptive_max_pool1d", 1, input)
    return maximum(call, _windows(call, output_size), return_indices)


@traceable
def adaptive_max_pool2d(
    input: Array, output_size: OutputSize, return_indices: bool = False
) -> Array:
    """Max-pool to a given size, as `torch.nn.functional.adaptive_max_pool2d` does.

    - `input`: an array (N, C, H, W) or (C, H, W).
    - `output_size`: the result's spatial sizes, as one integer or one for each spatial axis. None
      keeps an axis's size.
    - `return_indices`: whether to return the pair (values, indices), as for `max_pool2d`.

    Along an axis with I inputs and O outputs, window o starts at `floor(o * I / O)` and ends before
    `ceil((o + 1) * I / O)`. Ties and NaN are treated as in `max_pool2d`.

    >>> gs.adaptive_max_pool2d(np.arange(6).reshape(1, 2, 3), (1, None))
    array([[[3, 4, 5]]])
    """
    call = PoolInput("adaptive_max_pool2d", 2, input)
    return maximum(call, _windows(call, output_size), return_indices)


@traceable
def adaptive_max_pool3d(
    input: Array, output_size: OutputSize, return_indices: bool = False
) -> Array:
    """Like `adaptive_max_pool2d`, for an `input` of shape (N, C, D, H, W) or (C, D, H, W).

    >>> gs.adaptive_max_pool3d(np.arange(27).reshape(1, 3, 3, 3), 1)
    array([[[[26]]]])
    """
    call = PoolInput("adaptive_max_pool3d", 3, input)
    return maximum(call, _windows(call, output_size), return_indices)


@traceable
def adaptive_avg_pool1d(input: Array, output_size: OutputSize) -> Array:
    """Like `adaptive_avg_pool2d`, for an `input` of shape (N, C, W) or (C, W).

    >>> gs.adaptive_avg_pool1d([[1.0, 2.0]], 3)
    array([[1. , 1.5, 2. ]])
    """
    call = PoolInput("adaptive_avg_pool1d", 1, input)
    return mean(call, _windows(call, output_size))


@traceable
def adaptive_avg_pool2d(input: Array, output_size: OutputSize) -> Array:
    """Average-pool to a given size, as `torch.nn.functional.adaptive_avg_pool2d` does.

    `input` holds floats. Its shape, `output_size` and the windows are as for `adaptive_max_pool2d`.
    Each window is summed in float32 (float64 for float64), in a fixed order that keeps the error
    small, and divided once.

    >>> gs.adaptive_avg_pool2d(np.ones((1, 96, 96), np.float16), 1)
    array([[[1.]]], dtype=float16)
    """
    call = PoolInput("adaptive_avg_pool2d", 2, input)
    return mean(call, _windows(call, output_size))


@traceable
def adaptive_avg_pool3d(input: Array, output_size: OutputSize) -> Array:
    """Like `adaptive_avg_pool2d`, for an `input` of shape (N, C, D, H, W) or (C, D, H, W).

    >>> gs.adaptive_avg_pool3d(np.arange(8.0).reshape(1, 2, 2, 2), (1, 1, None))
    array([[[[3., 4.]]]])
    """
    call = PoolInput("adaptive_avg_pool3d", 3, input)
    return mean(call, _windows(call, output_size))
