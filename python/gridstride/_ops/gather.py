"""Reading elements at given indices. The gradients are exact scattered sums."""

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


INDEX_SELECT = Primitive(
    "index_select", shapes=_selected, saves=save_index, gradient=_index_select_gradient
)
GATHER = Primitive(
    "gather",
    shapes=lambda input, index, dim: [Spec(index.shape, Spec.of(input).dtype)],
    saves=save_index,
    gradient=_gather_gradient,
)


@traceable
def index_select(input: Array, dim: int, index: Array) -> Array:
    """Return the slices of `input` along `dim` that `index` names, in a new row-major array.

    `index` is an int32 or int64 vector with no negative value.

    >>> gs.index_select([[1, 2], [3, 4], [5, 6]], 0, [2, 0, 2])
    array([[5, 6],
           [1, 2],
           [5, 6]])
    """
    return bind(INDEX_SELECT, (input, index), (dim,))


@traceable
def gather(input: Array, dim: int, index: Array) -> Array:
    """Return, for each element of `index`, the element of `input` at that position along `dim`.

    `index` is int32 or int64 and has no negative value. It has the axes of `input`, and is no
    larger except perhaps along `dim`. Pass an expanded one as it is: it costs only what it stores.

    >>> gs.gather([[1, 2], [3, 4]], 1, [[1, 1], [1, 0]])
    array([[2, 2],
           [4, 3]])
    """
    return bind(GATHER, (input, index), (dim,))
