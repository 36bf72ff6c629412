"""ATen's scattered sums, on the native `index_add` and `scatter_add`. None waits for a GPU."""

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
def index_add(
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


_add_in_place_form("index_add_", index_add)
_add_in_place_form("scatter_add_", _scatter_add)
_add_in_place_form("scatter_reduce_.two", _scatter_reduce)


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
    index_add(total, 0, indices, terms, out=(total,))
    if scale_by_frequency:
        uses = indices.new_zeros(count, dtype=torch.int64)
        index_add(uses, 0, indices, _ones(indices), out=(uses,))
        total = total.div_(uses.clamp_(min=1)[:, None]).to(gradient.dtype)
    if 0 <= padding < count:
        total[padding].zero_()
    return total
