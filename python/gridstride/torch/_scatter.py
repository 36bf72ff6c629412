"""ATen's scattered sums, on the native `index_add` and `scatter_add`.

Nothing here reads a device's data on the host, except to count a mask, as PyTorch does too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._frameworks import Array
from .._frameworks.torch import allocate_scratch, stored
from ._results import layout, result
from ._table import replaces

Out = Sequence[Array]
NEW: Out = (None,)


def _target(input: Array, dim: int, out: Out) -> Array:
    rank = max(input.ndim, 1)
    if not -rank <= dim < rank:
        raise ValueError(f"expected dim within {rank} axes")
    if out[0] is input:
        return input
    return result(input, tuple(input.shape), layout(input.shape, False), input.dtype, out[0])


@replaces("index_add", "index_add.out")
def _index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1, out: Out = NEW
) -> Array:
    target = _target(input, dim, out)
    _native.index_add(None, allocate_scratch, input, index, source, target, dim, alpha)
    return target


@replaces("scatter_add", "scatter_add.out")
def _scatter_add(input: Array, dim: int, index: Array, source: Array, *, out: Out = NEW) -> Array:
    target = _target(input, dim, out)
    _native.scatter_add(None, allocate_scratch, input, index, source, target, dim)
    return target


def _ones(index: Array) -> Array:
    return index.new_ones((), dtype=torch.int64).expand(index.shape)


def _without_reached(input: Array, dim: int, index: Array) -> Array:
    """A copy of `input` with zeros wherever `index` sends a term."""
    whole, index = torch.atleast_1d(input, index)
    dim %= whole.ndim
    if index.ndim != whole.ndim:
        raise ValueError("expected index to have the axes of input")
    index, region = stored(index), [slice(size) for size in index.shape]
    shape = *index.shape[:dim], whole.shape[dim], *index.shape[dim + 1 :]
    counts = index.new_zeros(shape, dtype=torch.int64)
    _scatter_add(counts, dim, index, _ones(index), out=(counts,))
    region[dim] = slice(None)
    cleared = whole.clone(memory_format=torch.contiguous_format)
    part = cleared[tuple(region)]
    if any(size > limit for size, limit in zip(counts.shape, part.shape, strict=True)):
        raise ValueError("expected index to be no larger than input")
    part.masked_fill_(counts != 0, 0)
    return cleared.view(input.shape)


@replaces("scatter_reduce.two", "scatter_reduce.two_out")
def _scatter_reduce(
    input: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: str,
    *,
    include_self: bool = True,
    out: Out = NEW,
) -> Any:
    if reduce != "sum" or index.device != input.device:
        return NotImplemented
    target = _target(input, dim, out)
    if not include_self and index.numel():
        input = _without_reached(input, dim, index)
    return _scatter_add(input, dim, index, source, out=(target,))


def _add_in_place_form(name: str, function: Any) -> None:
    replaces(name)(lambda input, *rest, **options: function(input, *rest, **options, out=(input,)))


_add_in_place_form("index_add_", _index_add)
_add_in_place_form("scatter_add_", _scatter_add)
_add_in_place_form("scatter_reduce_.two", _scatter_reduce)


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


@replaces("_index_put_impl_")
def _index_put(
    input: Array, indices: Sequence[Array], values: Array, accumulate: bool = False, *_: bool
) -> Any:
    """Every accumulating `index_put` ends here, and so does the gradient of `x[index]`."""
    if not accumulate or input.numel() == 0 or stored(input).shape != input.shape:
        return NotImplemented
    by_axis = _by_axis(input, indices)
    others = [axis for axis in range(input.ndim) if axis not in by_axis]
    row = [input.shape[axis] for axis in others]
    # The indices' common shape stands where their axes were, or first if those lie apart.
    first = min(by_axis) if max(by_axis) - min(by_axis) < len(by_axis) else 0
    if values.ndim == 0 and values.is_cpu:
        values = values.to(input.device)
    try:
        common = torch.broadcast_tensors(*by_axis.values())[0].shape
        values = values.expand((*row[:first], *common, *row[first:]))
    except RuntimeError:
        return NotImplemented
    values = values.movedim(tuple(range(first, first + len(common))), tuple(range(len(common))))

    # In memory order, the indexed axes can most often merge into one without a copy.
    by_axis = dict(sorted(by_axis.items(), key=lambda item: -input.stride(item[0])))
    moved = input.permute(*by_axis, *others)
    rows = moved.reshape(-1, *row)
    positions = _linear(input, by_axis).expand(common).reshape(-1)
    _index_add(rows, 0, positions, values.reshape(math.prod(common), *row), out=(rows,))
    if rows.data_ptr() != moved.data_ptr():
        moved.copy_(rows.view(moved.shape))
    return input


@replaces("embedding_dense_backward")
def _embedding_backward(
    gradient: Array, indices: Array, count: int, padding: int, scale_by_frequency: bool
) -> Any:
    if not gradient.is_floating_point() or gradient.shape[:-1] != indices.shape:
        return NotImplemented
    indices = indices.reshape(-1)
    terms = gradient.reshape(len(indices), gradient.shape[-1])
    if scale_by_frequency:  # a 16-bit sum may overflow where the mean does not
        terms = terms.to(torch.promote_types(terms.dtype, torch.float32))
    total = terms.new_zeros(count, terms.shape[1])
    _index_add(total, 0, indices, terms, out=(total,))
    if scale_by_frequency:
        uses = indices.new_zeros(count, dtype=torch.int64)
        _index_add(uses, 0, indices, _ones(indices), out=(uses,))
        total = total.div_(uses.clamp_(min=1)[:, None]).to(gradient.dtype)
    if 0 <= padding < count:
        total[padding].zero_()
    return total
