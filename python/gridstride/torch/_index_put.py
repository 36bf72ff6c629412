"""Accumulating `index_put` and `put`, as one scatter. As in PyTorch, only a mask waits."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._core.arguments import MAX_RANK
from .._core.primitive import Array
from .._frameworks.torch import private
from .._frameworks.torch.memory import launch, stored
from ._results import layout, result
from ._table import Refusal, replaces

# For each indexed axis: its number, its size, and its step along the axis that is scattered to.
Axes = Sequence[tuple[int, int, int]]


def _by_axis(input: Array, indices: Sequence[Array]) -> dict[int, Array]:
    """An integer index for each axis that has one. A mask gives one for each of its axes."""
    found: dict[int, Array] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
            continue
        if not index.is_cpu and index.device != input.device:
            raise Refusal("expected indices on the CPU or beside input")
        parts = [index]
        if index.dtype in (torch.bool, torch.uint8):
            if index.ndim == 0 or index.shape != input.shape[axis : axis + index.ndim]:
                raise Refusal("expected a mask to have the shape of its axes")
            parts = index.nonzero().unbind(1)
        elif index.dtype not in (torch.int32, torch.int64):
            raise Refusal("expected integer or boolean indices")
        found.update(enumerate(parts, axis))
        axis += len(parts)
    if not found or axis > input.ndim:
        raise Refusal("expected from one index to one for each axis")
    return found


def _expanded(values: Array, shape: Sequence[int]) -> Array:
    try:
        return values if values.shape == shape else values.expand(shape)
    except RuntimeError:
        raise Refusal("expected values to broadcast to what is indexed") from None


def _may_overlap_itself(tensor: Array) -> bool:
    """As windows from `unfold` do. Axes that interleave without overlapping count too."""
    if tensor.is_contiguous():
        return False
    extent = 1
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step < extent:
            return True
        extent += (size - 1) * step
    return False


def _put(
    target: Array,
    axis: int,
    indices: Sequence[Array],
    axes: Axes,
    common: tuple[int, ...],
    values: Array,
) -> None:
    """If there are more `axes` than indices, the last index is flat and counts through the rest."""
    if len(common) > MAX_RANK:
        indices, common = (
            [index.expand(common).flatten() for index in indices],
            (math.prod(common),),
        )
    indices = [x if x.device == target.device else stored(x).to(target.device) for x in indices]
    positions = result(target, common, layout(common, False), torch.int64, None)
    attributes = axis, *zip(*axes, strict=True)
    launch(_native.operators["index_put"], (values, *indices), (positions, target), attributes)


def _add_slices(input: Array, axis: int, index: Array, values: Array) -> None:
    """One vector of indices needs no new views, which would cost a small call most of its time."""
    shape = (*input.shape[:axis], *index.shape, *input.shape[axis + 1 :])
    axes = [(axis, input.shape[axis], 1)]
    _put(input, axis, [index], axes, tuple(index.shape), _expanded(values, shape))


def _span(input: Array, indexed: Sequence[int], others: Sequence[int]) -> tuple[Array, Axes]:
    """The indexed axes become one axis through the memory that they span, and the others a row."""
    steps = {axis: input.stride(axis) * (input.shape[axis] > 1) for axis in indexed}
    unit = math.gcd(*steps.values()) or 1
    axes = [(axis, input.shape[axis], step // unit) for axis, step in steps.items()]
    span = 1 + sum((size - 1) * step for _, size, step in axes)
    row = [input.shape[axis] for axis in others]
    return input.as_strided((span, *row), (unit, *map(input.stride, others))), axes


def _clear_of_gaps(values: Array, input: Array) -> Array:
    """Values may lie in the gaps of a view that is not dense, and its `_span` has those too."""
    may_be_in_gaps = private.is_alias_of(values, input) and private.internal_overlap(input)
    return values.clone() if may_be_in_gaps else values


def _add_rows(input: Array, by_axis: dict[int, Array], values: Array, by_element: bool) -> None:
    """For several indices, or one with several axes."""
    others = [axis for axis in range(input.ndim) if axis not in by_axis]
    row = [input.shape[axis] for axis in others]
    try:
        common = tuple(torch.broadcast_tensors(*by_axis.values())[0].shape)
    except RuntimeError:
        raise Refusal("expected indices that broadcast") from None
    # The indices' common shape stands where their axes were, or first if those lie apart.
    first = min(by_axis) if max(by_axis) - min(by_axis) < len(by_axis) else 0
    values = _expanded(values, (*row[:first], *common, *row[first:]))
    if first:
        values = values.movedim(tuple(range(first, first + len(common))), tuple(range(len(common))))
    values = _clear_of_gaps(values, input)

    if by_element:  # the axes of a row get indices too
        for axis in others:
            by_axis = {own: index[..., None] for own, index in by_axis.items()}
            by_axis[axis] = torch.arange(input.shape[axis], device=input.device)
        common, others, row = (*common, *row), [], []
    rows, axes = _span(input, list(by_axis), others)
    _put(rows, 0, list(by_axis.values()), axes, common, values.reshape(math.prod(common), *row))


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
    by_element = input.ndim > MAX_RANK or _may_overlap_itself(input)
    if more or index.ndim != 1 or by_element:
        _add_rows(input, by_axis, values, by_element)
    else:
        _add_slices(input, axis, index, values)
    return input


@replaces("put_")
def _put_flat(input: Array, index: Array, source: Array, accumulate: bool = False) -> Any:
    """`index` counts elements in row-major order. The gradient of `take` ends here."""
    if not accumulate:
        return NotImplemented
    if index.dtype != torch.int64 or index.device != input.device:
        raise Refusal("expected an int64 index beside input")
    if index.numel() != source.numel() or (index.numel() and not input.numel()):
        raise Refusal("expected a value for each index, and an input that is not empty")
    if _may_overlap_itself(input):
        raise Refusal("expected an input that does not overlap itself")
    if input.ndim > MAX_RANK and not input.is_contiguous():
        return input.copy_(_put_flat(input.contiguous(), index, source, accumulate))
    index, source = index.reshape(-1), source.reshape(-1)
    if input.is_contiguous():
        _add_slices(input.view(-1), 0, index, source)
    else:
        rows, axes = _span(input, range(input.ndim), [])
        axes = [(0, size, step) for _, size, step in axes]  # messages name the flat index's axis
        _put(rows, 0, [index], axes, (len(index),), _clear_of_gaps(source, input))
    return input
