"""ATen's scattered sums, on the native `index_add` and `scatter_add`. None waits for a GPU."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._core.arguments import MAX_RANK
from .._core.primitive import Array
from .._frameworks.torch.memory import launch, stored
from .._ops.scatter import INDEX_ADD, SCATTER_ADD
from ._results import layout, result
from ._table import FLOAT_TYPES, Refusal, replaces

Out = Sequence[Array]
NEW: Out = (None,)


def _target(input: Array, dim: int, out: Out) -> Array:
    rank = max(input.ndim, 1)
    if not -rank <= dim < rank:
        raise Refusal(f"expected dim within {rank} axes")
    if out[0] is input:
        return input
    return result(input, tuple(input.shape), layout(input.shape, False), input.dtype, out[0])


def _in_three_axes(tensor: Array, dim: int) -> Array:
    """For a tensor with more axes than the native operators take. It may be a copy."""
    shape = tensor.shape
    return tensor.reshape(math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))


def _other_sizes(tensor: Array, dim: int) -> Sequence[int]:
    return [size for axis, size in enumerate(tensor.shape) if axis != dim]


@replaces("index_add", "index_add.out")
def index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1, out: Out = NEW
) -> Array:
    if input.ndim != source.ndim:
        raise Refusal("expected source to have the axes of input")
    is_scaled = alpha != 1 and input.is_floating_point() and (input.is_cuda or source.numel())
    if is_scaled and torch.finfo(input.dtype).max < abs(alpha) < math.inf:
        raise Refusal(f"expected alpha to fit in {input.dtype}")
    target = _target(input, dim, out)
    if input.ndim <= MAX_RANK:
        launch(INDEX_ADD.operator, (input, index, source), (target,), (dim, alpha))
        return target
    dim %= input.ndim
    if _other_sizes(source, dim) != _other_sizes(input, dim):
        raise Refusal("expected source to have the shape of input, but along dim")
    total = index_add(
        _in_three_axes(input, dim), 1, index, _in_three_axes(source, dim), alpha=alpha
    )
    return target.copy_(total.view(input.shape))


@replaces("scatter_add", "scatter_add.out")
def _scatter_add(input: Array, dim: int, index: Array, source: Array, *, out: Out = NEW) -> Array:
    target = _target(input, dim, out)
    if max(input.ndim, index.ndim, source.ndim) <= MAX_RANK:
        launch(SCATTER_ADD.operator, (input, index, source), (target,), (dim,))
        return target
    if index.numel() == 0:
        return NotImplemented
    if not input.ndim == index.ndim == source.ndim:
        raise Refusal("expected index and src to have the axes of input")
    dim %= input.ndim
    region = [slice(size) for size in index.shape]
    terms = source[tuple(region)]
    region[dim] = slice(None)
    part = input[tuple(region)]
    if terms.shape != index.shape or _other_sizes(part, dim) != _other_sizes(index, dim):
        raise Refusal("expected index to be no larger than src, nor than input off dim")
    flat_part, flat_index, flat_terms = (_in_three_axes(x, dim) for x in (part, index, terms))
    total = _scatter_add(flat_part, 1, flat_index, flat_terms)
    target.copy_(input)[tuple(region)].copy_(total.view(part.shape))
    return target


def _ones(index: Array) -> Array:
    return index.new_ones((), dtype=torch.int64).expand(index.shape)


def _without_reached(input: Array, dim: int, index: Array) -> Array:
    """A copy of `input` with zeros wherever `index` sends a term."""
    whole, index = torch.atleast_1d(input, index)
    dim %= whole.ndim
    if index.ndim != whole.ndim:
        raise Refusal("expected index to have the axes of input")
    index, region = stored(index), [slice(size) for size in index.shape]
    shape = *index.shape[:dim], whole.shape[dim], *index.shape[dim + 1 :]
    counts = index.new_zeros(shape, dtype=torch.int64)
    _scatter_add(counts, dim, index, _ones(index), out=(counts,))
    region[dim] = slice(None)
    cleared = whole.clone(memory_format=torch.contiguous_format)
    part = cleared[tuple(region)]
    if any(size > limit for size, limit in zip(counts.shape, part.shape, strict=True)):
        raise Refusal("expected index to be no larger than input")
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


@replaces("embedding_dense_backward", dtypes=FLOAT_TYPES)
def _embedding_backward(
    gradient: Array, indices: Array, count: int, padding: int, scale_by_frequency: bool
) -> Any:
    if gradient.ndim == 0 or math.prod(gradient.shape[:-1]) != indices.numel():
        raise Refusal("expected a row of the gradient for each index")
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
