"""ATen's scattered sums, on the native `index_add` and `scatter_add`.

None waits for a GPU, but for `bincount`, whose size depends on its data.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._core.arguments import MAX_RANK
from .._core.primitive import Array
from .._frameworks.torch.memory import launch
from .._ops.scatter import INDEX_ADD, SCATTER_ADD
from ._results import layout, result
from ._table import FLOAT_TYPES, Refusal, replaces

Out = Sequence[Array]
NEW: Out = (None,)


def target_of(input: Array, dim: int, out: Out) -> Array:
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
    target = target_of(input, dim, out)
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
def scatter_add(input: Array, dim: int, index: Array, source: Array, *, out: Out = NEW) -> Array:
    target = target_of(input, dim, out)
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
    total = scatter_add(flat_part, 1, flat_index, flat_terms)
    target.copy_(input)[tuple(region)].copy_(total.view(part.shape))
    return target


def add_in_place_form(name: str, function: Any) -> None:
    replaces(name)(lambda input, *rest, **options: function(input, *rest, **options, out=(input,)))


add_in_place_form("index_add_", index_add)
add_in_place_form("scatter_add_", scatter_add)


@replaces("embedding_dense_backward", dtypes=FLOAT_TYPES)
def _embedding_backward(
    gradient: Array, indices: Array, count: int, padding: int, scale_by_frequency: bool
) -> Any:
    if gradient.ndim == 0 or math.prod(gradient.shape[:-1]) != indices.numel():
        raise Refusal("expected a row of the gradient for each index")
    width, operator = gradient.shape[-1], _native.operators["embedding_backward"]
    if indices.ndim != 1 or gradient.ndim != 2:
        indices, gradient = indices.reshape(-1), gradient.reshape(indices.numel(), width)
    if count < 0:
        raise Refusal("expected a number of rows that is not negative")
    total = result(gradient, (count, width), layout((count, width), False), gradient.dtype, None)
    launch(operator, (gradient, indices), (total,), (count, padding, scale_by_frequency))
    return total


@replaces("bincount", dtypes=(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64))
def _bincount(bins: Array, weights: Array = None, least_size: int = 0) -> Any:
    """Like PyTorch's, it waits for the largest bin, and adds in float64 unless given float32."""
    if weights is None or weights.is_complex():
        return NotImplemented
    if bins.ndim != 1 or weights.shape != bins.shape or least_size < 0:
        raise Refusal("expected a weight for each element of a vector, and no negative minlength")
    if bins.numel() == 0:  # PyTorch then gives integers, but on a GPU it first raises its alert
        return torch.bincount(bins, None, least_size)
    lowest, highest = torch.stack(bins.aminmax()).tolist()
    if lowest < 0 or highest == torch.iinfo(torch.int64).max:
        raise Refusal("expected bins that are not negative, and can be counted")
    terms = weights if weights.dtype == torch.float32 else weights.double()
    total = terms.new_zeros(max(highest + 1, least_size))
    return index_add(total, 0, bins if bins.itemsize >= 4 else bins.int(), terms, out=(total,))
