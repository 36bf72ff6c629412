"""`scatter_reduce` and `index_reduce`, where they add: an exact sum, and for a mean a division."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .._core.primitive import Array
from .._frameworks.torch.memory import stored
from ._scatter import NEW, Out, add_in_place_form, index_add, scatter_add, target_of
from ._table import Refusal, differentiates, replaces

# Their counts are soon rounded, and float16's sums soon overflow, so a mean uses float32.
_NARROW_TYPES = torch.float16, torch.bfloat16


def _new_counts(index: Array, shape: Sequence[int], first: int) -> Array:
    dtype = torch.int32 if index.numel() < torch.iinfo(torch.int32).max else torch.int64
    return index.new_full(shape, first, dtype=dtype)


def _ones(counts: Array, shape: Sequence[int]) -> Array:
    return counts.new_ones(()).expand(shape)


def _scatter_counts(input: Array, dim: int, index: Array, first: int) -> Array:
    """`first` plus the terms that each element gets. It has size 1 where `index` is expanded."""
    index = torch.atleast_1d(index)
    if index.ndim != input.ndim:
        raise Refusal("expected index to have the axes of input")
    shape, read = list(input.shape), list(index.shape)
    for axis, size in enumerate(stored(index).shape):
        if axis != dim and index.shape[axis] == shape[axis]:
            shape[axis] = read[axis] = size
    index = index.as_strided(read, index.stride())
    counts = _new_counts(index, shape, first)
    return scatter_add(counts, dim, index, _ones(counts, read), out=(counts,))


def _slice_counts(input: Array, dim: int, index: Array, first: int) -> Array:
    """The same for each slice, in a shape that broadcasts to that of `input`."""
    counts = _new_counts(index, (input.shape[dim],), first)
    index_add(counts, 0, index, _ones(counts, (index.numel(),)), out=(counts,))
    return counts.view(-1, *[1] * (input.ndim - dim - 1))


def _reduce(
    add: Callable[..., Any],
    count: Callable[[Array, int, Array, int], Array],
    input: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: str,
    *,
    include_self: bool = True,
    out: Out = NEW,
) -> Any:
    """`add` is the operator that adds the same terms, and `count` says how many each place gets."""
    is_known = reduce == "mean" or (reduce == "sum" and add is scatter_add)
    if not is_known or index.device != input.device:
        return NotImplemented
    target = target_of(input, dim, out)
    if index.numel() == 0 or (reduce == "sum" and include_self):
        return add(input, dim, index, source, out=(target,))
    if source.dtype != input.dtype:
        raise Refusal("expected the terms to have the type of input")

    # 1. Count the terms, and drop the old values that they replace.
    whole = torch.atleast_1d(input)
    counts = count(whole, dim % whole.ndim, index, int(include_self))
    if input.ndim == 0:
        counts = counts.view(())
    if not include_self:
        input = input.masked_fill(counts != 0, 0)

    # 2. Add them.
    total = target
    if reduce == "mean" and input.dtype in _NARROW_TYPES:
        total = input = input.float()
        source = stored(source).float().expand(source.shape)
    add(input, dim, index, source, out=(total,))
    if reduce == "sum":
        return target

    # 3. Divide, by 1 where there were none.
    if not include_self:
        counts.clamp_(min=1)
    rounding = None if total.is_floating_point() else "floor"
    return torch.div(total, counts, rounding_mode=rounding, out=target)


def _mean_in_float32(
    name: str, input: Array, dim: int, index: Array, source: Array, reduce: str, **options: Any
) -> Any:
    """PyTorch's gradient counts the terms in their own type, and is zero once that overflows."""
    if reduce != "mean" or source.dtype != input.dtype:
        return NotImplemented
    return getattr(input.float(), name)(dim, index, source.float(), reduce, **options).to(
        input.dtype
    )


def _mean_in_float32_in_place(name: str, input: Array, *arguments: Any, **options: Any) -> Any:
    mean = _mean_in_float32(name, input, *arguments, **options)
    return mean if mean is NotImplemented else input.copy_(mean)


def _add_to_table(name: str, plain: str, with_out: str, in_place: str, function: Any) -> None:
    replaces(plain, with_out)(function)
    add_in_place_form(in_place, function)
    differentiates(plain, dtypes=_NARROW_TYPES)(partial(_mean_in_float32, name))
    differentiates(in_place, dtypes=_NARROW_TYPES)(partial(_mean_in_float32_in_place, name))


_add_to_table(
    "scatter_reduce",
    "scatter_reduce.two",
    "scatter_reduce.two_out",
    "scatter_reduce_.two",
    partial(_reduce, scatter_add, _scatter_counts),
)
_add_to_table(
    "index_reduce",
    "index_reduce",
    "index_reduce.out",
    "index_reduce_",
    partial(_reduce, index_add, _slice_counts),
)
