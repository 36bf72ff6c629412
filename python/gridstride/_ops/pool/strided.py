"""Pooling over windows of one size at even steps."""

from typing import SupportsIndex

from ..._core.arguments import Integers, integer
from ..._core.primitive import Array
from ..._core.windows import STRIDED, Windows
from ..._dispatch import traceable
from .arguments import PoolInput
from .primitives import maximum, mean


def _windows(
    call: PoolInput,
    kernel_size: Integers,
    stride: Integers | None,
    padding: Integers,
    dilation: Integers,
    ceil_mode: bool,
    count_include_pad: bool = True,
    divisor: SupportsIndex | None = None,
) -> Windows:
    kernel = call.sizes("kernel_size", kernel_size)
    return Windows(
        STRIDED,
        kernel,
        (),
        call.stride(stride, kernel),
        call.sizes("padding", padding),
        call.sizes("dilation", dilation),
        bool(ceil_mode),
        bool(count_include_pad),
        None if divisor is None else integer(call.where, "divisor_override", divisor),
    )


@traceable
def max_pool1d(
    input: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """Like `max_pool2d`, for an `input` of shape (N, C, W) or (C, W).

    >>> gs.max_pool1d([[2, 5, 5, 1, 7]], 2, ceil_mode=True, return_indices=True)
    (array([[5, 5, 7]]), array([[1, 2, 4]]))
    """
    call = PoolInput("max_pool1d", 1, input)
    windows = _windows(call, kernel_size, stride, padding, dilation, ceil_mode)
    return maximum(call, windows, return_indices)


@traceable
def max_pool2d(
    input: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """Return the maximum of each window, as `torch.nn.functional.max_pool2d` does.

    - `input`: an array (N, C, H, W) or (C, H, W).
    - `kernel_size`: the window's size. Like the next three arguments, it is one integer, or one for
      each spatial axis.
    - `stride`: the step between windows, by default `kernel_size`.
    - `padding`: how far windows may reach past each edge, at most half of `kernel_size`.
    - `dilation`: the step between the elements of a window.
    - `ceil_mode`: whether to round the result's size up, which keeps a last, incomplete window.
    - `return_indices`: whether to return the pair (values, indices). An index is the int64 position
      `h * W + w` of a maximum in the input.

    A spatial axis of size I gets the size `(I + 2 * padding - span) // stride + 1`, where `span` is
    `dilation * (kernel_size - 1) + 1`. Of equal values the first wins. A NaN beats every number,
    and of several NaNs the last wins.

    >>> gs.max_pool2d(np.arange(16.0).reshape(1, 4, 4), 3, stride=2, padding=1)
    array([[[ 5.,  7.],
            [13., 15.]]])
    """
    call = PoolInput("max_pool2d", 2, input)
    windows = _windows(call, kernel_size, stride, padding, dilation, ceil_mode)
    return maximum(call, windows, return_indices)


@traceable
def max_pool3d(
    input: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """Like `max_pool2d`, for an `input` of shape (N, C, D, H, W) or (C, D, H, W).

    >>> gs.max_pool3d(np.arange(16).reshape(1, 2, 2, 4), 2)
    array([[[[13, 15]]]])
    """
    call = PoolInput("max_pool3d", 3, input)
    windows = _windows(call, kernel_size, stride, padding, dilation, ceil_mode)
    return maximum(call, windows, return_indices)


@traceable
def avg_pool1d(
    input: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """Like `avg_pool2d`, for an `input` of shape (N, C, W) or (C, W).

    >>> gs.avg_pool1d([[2.0, 4.0, 6.0]], 2, padding=1, count_include_pad=False)
    array([[2., 5.]])
    """
    call = PoolInput("avg_pool1d", 1, input)
    windows = _windows(call, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    return mean(call, windows)


@traceable
def avg_pool2d(
    input: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
) -> Array:
    """Return the mean of each window, as `torch.nn.functional.avg_pool2d` does.

    - `input`: an array of floats, (N, C, H, W) or (C, H, W).
    - `kernel_size`, `stride`, `padding`, `ceil_mode`: these place the windows and give the result's
      shape, as for `max_pool2d`.
    - `count_include_pad`: whether padding counts in the window's size, which is the divisor.
    - `divisor_override`: an integer to divide by in place of the window's size.

    Each window is summed in a fixed order, in float32 (float64 for float64), and divided once.

    >>> gs.avg_pool2d(np.arange(8.0).reshape(1, 2, 4), 2)
    array([[[2.5, 4.5]]])
    """
    call = PoolInput("avg_pool2d", 2, input)
    windows = _windows(
        call, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, divisor_override
    )
    return mean(call, windows)


@traceable
def avg_pool3d(
    input: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
) -> Array:
    """Like `avg_pool2d`, for an `input` of shape (N, C, D, H, W) or (C, D, H, W).

    >>> gs.avg_pool3d(np.ones((1, 2, 2, 4)), 2, divisor_override=1)
    array([[[[8., 8.]]]])
    """
    call = PoolInput("avg_pool3d", 3, input)
    windows = _windows(
        call, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, divisor_override
    )
    return mean(call, windows)
