"""Accumulating `index_put`, as one `index_add`. Only a mask waits for a GPU, as in PyTorch."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._frameworks import Array
from .._frameworks.torch import stored
from ._scatter import index_add
from ._table import replaces


def _by_axis(input: Array, indices: Sequence[Array]) -> dict[int, Array]:
    """An integer index for each axis that has one. A mask gives one for each of its axes."""
    found: dict[int, Array] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
            continue
        if not index.is_cpu and index.device != input.device:
            raise ValueError("expected indices on the CPU or beside input")
        parts = [index]
        if index.dtype in (torch.bool, torch.uint8):
            if index.ndim == 0 or index.shape != input.shape[axis : axis + index.ndim]:
                raise ValueError("expected a mask to have the shape of its axes")
            parts = index.nonzero().unbind(1)
        elif index.dtype not in (torch.int32, torch.int64):
            raise TypeError("expected integer or boolean indices")
        found.update(enumerate(parts, axis))
        axis += len(parts)
    if not found or axis > input.ndim:
        raise ValueError("expected from one index to one for each axis")
    return found


def _linear(input: Array, indices: dict[int, Array]) -> Array:
    """Row-major positions among these axes. One out of range on any axis stays out of range."""
    positions = None
    for axis, index in indices.items():
        size = input.shape[axis]
        index = stored(index).to(input.device, torch.int64)
        index = torch.add(index, index < 0, alpha=size)
        if positions is not None:
            # Clamped, so that the product cannot wrap round into the range.
            earlier = positions.clamp(-1, input.numel())
            index = torch.add(index, earlier, alpha=size).masked_fill_(
                (index < 0) | (index >= size), -1
            )
        positions = index
    return positions


def _expanded(values: Array, shape: Sequence[int]) -> Array:
    try:
        return values if values.shape == shape else values.expand(shape)
    except RuntimeError:
        raise ValueError("expected values to broadcast to what is indexed") from None


def _add_slices(input: Array, axis: int, index: Array, values: Array) -> None:
    """One vector of indices needs no new views, which would cost a small call most of its time."""
    shape = (*input.shape[:axis], *index.shape, *input.shape[axis + 1 :])
    positions = _expanded(_linear(input, {axis: index}), index.shape)
    index_add(input, axis, positions, _expanded(values, shape), out=(input,))


def _add_rows(input: Array, by_axis: dict[int, Array], values: Array) -> None:
    """The indexed axes become one, and the others a row."""
    others = [axis for axis in range(input.ndim) if axis not in by_axis]
    row = [input.shape[axis] for axis in others]
    try:
        common = torch.broadcast_tensors(*by_axis.values())[0].shape
    except RuntimeError:
        raise ValueError("expected indices that broadcast") from None
    # The indices' common shape stands where their axes were, or first if those lie apart.
    first = min(by_axis) if max(by_axis) - min(by_axis) < len(by_axis) else 0
    values = _expanded(values, (*row[:first], *common, *row[first:]))
    if first:
        values = values.movedim(tuple(range(first, first + len(common))), tuple(range(len(common))))

    # In memory order, the indexed axes can most often merge into one without a copy.
    by_axis = dict(sorted(by_axis.items(), key=lambda item: -input.stride(item[0])))
    moved = input.permute(*by_axis, *others)
    rows = moved.reshape(-1, *row)
    positions = _expanded(_linear(input, by_axis), common).reshape(-1)
    index_add(rows, 0, positions, values.reshape(math.prod(common), *row), out=(rows,))
    if rows.data_ptr() != moved.data_ptr():
        moved.copy_(rows.view(moved.shape))


@replaces("_index_put_impl_")
def _index_put(
    input: Array, indices: Sequence[Array], values: Array, accumulate: bool = False, *_: bool
) -> Any:
    """Every accumulating `index_put` ends here, and so does the gradient of `x[index]`."""
    if not accumulate or input.numel() == 0 or stored(input).shape != input.shape:
        return NotImplemented
    by_axis = _by_axis(input, indices)
    if values.ndim == 0 and values.is_cpu:
        values = values.to(input.device)
    (axis, index), *more = by_axis.items()
    if more or index.ndim != 1:
        _add_rows(input, by_axis, values)
    else:
        _add_slices(input, axis, index, values)
    return input
