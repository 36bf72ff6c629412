"""The partial inverse of max pooling."""

import math
from typing import Any

from ..._core.arguments import Integers, is_sequence
from ..._core.primitive import Array
from ..._dispatch import traceable
from .arguments import PoolInput
from .primitives import MAX_UNPOOL


def _plane(
    call: PoolInput,
    kernel_size: Integers,
    stride: Integers | None,
    padding: Integers,
    output_size: Any,
) -> tuple[int, ...]:
    """The result's spatial sizes."""
    kernel = call.sizes("kernel_size", kernel_size)
    steps = call.stride(stride, kernel)
    pads = call.sizes("padding", padding)
    for name, values, least in (
        ("kernel_size", kernel, 1),
        ("stride", steps, 1),
        ("padding", pads, 0),
    ):
        if min(values) < least:
            raise ValueError(f"{call.where}: expected {name} to be at least {least}, got {values}")
    default = tuple(
        (size - 1) * step + width - 2 * pad
        for size, step, width, pad in zip(call.plane, steps, kernel, pads, strict=True)
    )
    if output_size is None:
        return default
    if is_sequence(output_size) and len(output_size) in (call.rank + 2, call.input.ndim):
        output_size = output_size[-call.rank :]
    plane = call.sizes("output_size", output_size)
    if any(abs(a - b) >= step for a, b, step in zip(plane, default, steps, strict=True)):
        raise ValueError(
            f"{call.where}: expected output_size to differ from {default} by less than the "
            f"stride, {steps}, got {plane}"
        )
    return plane


def _unpool(call: PoolInput, indices: Array, plane: tuple[int, ...]) -> Array:
    indices = call.framework.admit_indices(call.companion(MAX_UNPOOL.inputs[1], indices))
    shape = (*call.input.shape[: -call.rank], *plane)
    if min(plane) < 1 or math.prod(size or 1 for size in shape) > 2**57:
        raise ValueError(
            f"{call.where}: expected an output with no empty spatial axis and at most 2^57 "
            f"elements, but these arguments give shape {shape}"
        )
    return call.framework.apply(MAX_UNPOOL, (call.input, indices), (call.rank, shape, call.order))


@traceable
def max_unpool1d(
    input: Array,
    indices: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    output_size: Integers | None = None,
) -> Array:
    """Like `max_unpool2d`, for an `input` of shape (N, C, W) or (C, W).

    >>> gs.max_unpool1d([[5.0, 7.0]], [[1, 2]], 2, output_size=5)
    array([[0., 5., 7., 0., 0.]])
    """
    call = PoolInput("max_unpool1d", 1, input)
    return _unpool(call, indices, _plane(call, kernel_size, stride, padding, output_size))


@traceable
def max_unpool2d(
    input: Array,
    indices: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    output_size: Integers | None = None,
) -> Array:
    """Put pooled values back at their indices, among zeros, as PyTorch's `max_unpool2d` does.

    - `input`: the pooled values, (N, C, H, W) or (C, H, W).
    - `indices`: the int64 positions that `max_pool2d` returned, with the shape of `input`.
    - `kernel_size`, `stride`, `padding`: the arguments that the pooling took. They give a spatial
      axis of size I the size `(I - 1) * stride + kernel_size - 2 * padding`.
    - `output_size`: the result's spatial sizes or its whole shape, to override those sizes. Each
      may differ from the default by less than the stride.

    Of values with the same index, the last wins.

    >>> values, indices = gs.max_pool2d([[[1, 4], [3, 2]]], 2, return_indices=True)
    >>> gs.max_unpool2d(values, indices, 2)
    array([[[0, 4],
            [0, 0]]])
    """
    call = PoolInput("max_unpool2d", 2, input)
    return _unpool(call, indices, _plane(call, kernel_size, stride, padding, output_size))


@traceable
def max_unpool3d(
    input: Array,
    indices: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    output_size: Integers | None = None,
) -> Array:
    """Like `max_unpool2d`, for an `input` of shape (N, C, D, H, W) or (C, D, H, W).

    >>> gs.max_unpool3d([[[[9]]]], [[[[2]]]], (1, 1, 3))
    array([[[[0, 0, 9]]]])
    """
    call = PoolInput("max_unpool3d", 3, input)
    return _unpool(call, indices, _plane(call, kernel_size, stride, padding, output_size))
