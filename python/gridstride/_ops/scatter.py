"""Scattered sums. An element that gets terms becomes its old value plus all of them, rounded once.

Any other keeps its bits. `out` may be `input`, and must not otherwise overlap an argument.
"""

from functools import partial

from .._core.arguments import synonyms
from .._core.batching import Batched
from .._core.framework import Recorded
from .._core.primitive import Array, Layout, Primitive, Spec
from .._dispatch import bind, traceable
from .gather import batch_along_dim, merged_slices


def _index_add_gradient(call: Recorded, gradient: Array) -> tuple[Array, None, Array]:
    (index,), (dim, alpha), of_source = call.saved, call.attributes, None
    if call.needs[2]:
        whole = gradient.reshape(gradient.shape or (1,))
        of_source = call.framework.call("index_select", whole, index, dim)
        if alpha != 1:
            of_source = call.framework.call("multiply", of_source, alpha)
        of_source = of_source.reshape(call.inputs[2].shape)
    return gradient if call.needs[0] else None, None, of_source


def _scatter_add_gradient(call: Recorded, gradient: Array) -> tuple[Array, None, Array]:
    (index,), (dim,), shape, of_src = call.saved, call.attributes, call.inputs[2].shape, None
    if call.needs[2] and 0 in index.shape:  # such an index may have any number of axes
        of_src = call.framework.call("copy", call.framework.constant(gradient, 0, shape))
    elif call.needs[2]:
        of_src = call.framework.call("gather", gradient, index, dim).reshape(index.shape or (1,))
        if of_src.shape != (shape or (1,)):  # the rest of src was not used
            of_src = call.framework.pad_to(of_src, shape)
        of_src = of_src.reshape(shape)
    return gradient if call.needs[0] else None, None, of_src


def _batch_index_add(call: Batched) -> Array:
    shape, (dim, alpha) = call.example[0].shape, call.attributes
    if not shape or call.example[2].ndim != len(shape):
        return None
    dim %= len(shape)
    if not call.is_batched[1]:
        return call.apply((call.stacked(0), call.inputs[1], call.stacked(2)), (dim + 1, alpha))
    input, source = merged_slices(call, 0, dim), merged_slices(call, 2, dim)
    slices = call.apply((input, call.merged_index(1, shape[dim]), source), (0, alpha))
    return call.framework.move_axis(call.split(slices, 0), 1, dim + 1)


_scatter = partial(
    Primitive,
    shapes=lambda input, *_: [Spec.of(input)],
    saves=lambda needs, inputs, output: (inputs[1] if needs[2] else None,),
    layout=Layout.LIKE_INPUT,
    takes_out=True,
)

INDEX_ADD = _scatter(
    "index_add",
    gradient=_index_add_gradient,
    linear=[["input", "source"]],
    batched=_batch_index_add,
)
SCATTER_ADD = _scatter(
    "scatter_add",
    gradient=_scatter_add_gradient,
    linear=[["input", "src"]],
    batched=batch_along_dim,
)


@traceable
@synonyms(axis="dim")
def index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1, out: Array = None
) -> Array:
    """Return `input` with the slices of `source` added at `index`, as `torch.index_add` does.

    For `dim=0`, it computes `out[index[i]] += alpha * source[i]` for every `i`.

    - `dim` (or `axis`): the axis that `index` points into.
    - `index`: an int32 or int64 vector of positions along that axis. They may repeat, and none may
      be negative.
    - `source`: an array with the type and shape of `input`, but the length of `index` along `dim`.
    - `alpha`: a number that multiplies `source`. The products are not rounded.
    - `out`: an array to write the result to. Pass `out=input` to work in place.

    The result has the shape and type of `input`. Each element is an exact sum, rounded once.

    >>> gs.index_add([1.0, 2.0], 0, [0, 1, 0], [1e100, 5.0, -1e100])
    array([1., 7.])
    """
    return bind(INDEX_ADD, (input, index, source), (dim, alpha), out)


@traceable
@synonyms(axis="dim")
def scatter_add(input: Array, dim: int, index: Array, src: Array, *, out: Array = None) -> Array:
    """Return `input` with the elements of `src` added at `index`, as `torch.scatter_add` does.

    For a matrix and `dim=1`, it computes `out[i, index[i, j]] += src[i, j]` for every `i` and `j`.

    - `dim` (or `axis`): the axis that `index` points into.
    - `index`: an int32 or int64 array with no negative value. It has as many axes as `input`, and
      is no larger except along `dim`. If it was expanded with a stride of 0, pass it as it is,
      since a dense copy only costs more.
    - `src`: an array of the type of `input`, at least as large as `index` along every axis.
    - `out`: an array to write the result to. Pass `out=input` to work in place.

    The result has the shape and type of `input`. Each element is an exact sum, rounded once.

    >>> gs.scatter_add([[0, 0], [0, 0]], 1, [[1, 1], [1, 0]], [[1, 2], [3, 4]])
    array([[0, 3],
           [4, 3]])
    """
    return bind(SCATTER_ADD, (input, index, src), (dim,), out)
