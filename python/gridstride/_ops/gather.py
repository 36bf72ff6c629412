"""Reading elements at given indices. The gradients are exact scattered sums."""

from .._core.arguments import synonyms
from .._core.batching import Batched
from .._core.framework import Recorded
from .._core.primitive import Array, Primitive, Spec
from .._dispatch import bind, traceable
from .gradients import save_index


def _selected(input: Array, index: Array, dim: int) -> list[Spec]:
    shape, dtype = Spec.of(input)
    count = index.shape[0] if index.ndim else 1
    return [Spec([count if i == dim % len(shape) else n for i, n in enumerate(shape)], dtype)]


def _index_select_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    (index,), (dim,) = call.saved, call.attributes
    zeros = call.framework.constant(gradient, 0, call.inputs[0].shape)
    return (call.framework.call("index_add", zeros, index, gradient, dim, 1),)


def _gather_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    (index,), (dim,) = call.saved, call.attributes
    zeros = call.framework.constant(gradient, 0, call.inputs[0].shape)
    return (call.framework.call("scatter_add", zeros, index, gradient, dim),)


def batch_along_dim(call: Batched) -> Array:
    """For `gather` and `scatter_add`, the batch is one more axis that the index does not move."""
    rank = call.example[0].ndim
    if rank == 0 or any(own.ndim != rank for own in call.example):
        return None
    stacks = [call.stacked(k) for k in range(len(call.inputs))]
    return call.apply(stacks, (call.attributes[0] % rank + 1,))


def merged_slices(call: Batched, position: int, dim: int) -> Array:
    """An input's slices along `dim`, of one example after another, along the first axis."""
    slices = call.framework.move_axis(call.stacked(position), dim + 1, 1)
    return slices.reshape(-1, *slices.shape[2:])


def _batch_index_select(call: Batched) -> Array:
    (input, index), shape = call.inputs, call.example[0].shape
    if not shape:
        return None
    dim = call.attributes[0] % len(shape)
    if not call.is_batched[1]:
        return call.apply((input, index), (dim + 1,))
    if not call.is_batched[0]:
        return call.split(call.apply((input, call.merged(1))), dim)
    slices = call.apply((merged_slices(call, 0, dim), call.merged_index(1, shape[dim])), (0,))
    return call.framework.move_axis(call.split(slices, 0), 1, dim + 1)


def _batch_gather(call: Batched) -> Array:
    rank = call.example[1].ndim
    if call.is_batched[0] or rank == 0 or call.example[0].ndim != rank:
        return batch_along_dim(call)
    dim = call.attributes[0] % rank
    return call.split(call.apply((call.inputs[0], call.merged(1, dim))), dim)


INDEX_SELECT = Primitive(
    "index_select",
    shapes=_selected,
    saves=save_index,
    gradient=_index_select_gradient,
    linear=[["input"]],
    batched=_batch_index_select,
)
GATHER = Primitive(
    "gather",
    shapes=lambda input, index, dim: [Spec(index.shape, Spec.of(input).dtype)],
    saves=save_index,
    gradient=_gather_gradient,
    linear=[["input"]],
    batched=_batch_gather,
)


@traceable
@synonyms(axis="dim")
def index_select(input: Array, dim: int, index: Array) -> Array:
    """Return the slices of `input` along `dim` that `index` names, as `torch.index_select` does.

    - `dim` (or `axis`): the axis that `index` points into.
    - `index`: an int32 or int64 vector of positions along that axis. None may be negative.

    The result has the shape of `input`, with the length of `index` along `dim`. Its gradient is an
    exact `index_add`.

    >>> gs.index_select([[1, 2], [3, 4], [5, 6]], 0, [2, 0, 2])
    array([[5, 6],
           [1, 2],
           [5, 6]])
    """
    return bind(INDEX_SELECT, (input, index), (dim,))


@traceable
@synonyms(axis="dim")
def gather(input: Array, dim: int, index: Array) -> Array:
    """Pick an element of `input` for each element of `index`, as `torch.gather` does.

    For a matrix and `dim=1`, the result is `out[i, j] = input[i, index[i, j]]`.

    - `dim` (or `axis`): the axis that `index` points into.
    - `index`: an int32 or int64 array with no negative value. It has as many axes as `input`, and
      is no larger except along `dim`. If it was expanded with a stride of 0, pass it as it is,
      since a dense copy only costs more.

    The result has the shape of `index`. Its gradient is an exact `scatter_add`.

    >>> gs.gather([[1, 2], [3, 4]], 1, [[1, 1], [1, 0]])
    array([[2, 2],
           [4, 3]])
    """
    return bind(GATHER, (input, index), (dim,))
