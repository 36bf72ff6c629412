"""Scattered sums. An element that gets terms becomes its old value plus all of them, rounded once.

Any other keeps its bits. `out` may be `input`, and must not otherwise overlap an argument.
"""

from typing import Any

from . import _native
from ._arguments import number, one_axis
from ._frameworks import Array, admit, other_kind
from ._index import admit_integers
from ._tracing import traceable


def _scatter(
    where: str, arrays: dict[str, Any], dim: int, index: Array, out: Array, *alpha: float
) -> Array:
    framework, (input, source) = admit(where, arrays, out)
    own, positions = admit_integers(where, "index", index)
    if own is not framework:
        raise other_kind(where, "index", index, framework)
    dim = one_axis(where, "dim", dim, max(input.ndim, 1))
    operands = input, positions, source
    if framework.records(where, operands, out):
        from . import _scatter_operators

        if out is None:
            return _scatter_operators.RETURNING[where](*operands, dim, *alpha)
        _scatter_operators.WRITING[where](out, *operands, dim, *alpha)
        return out
    if out is None:
        out = framework.empty_like(input)
    return framework.run(getattr(_native, where), operands, (out,), dim, *alpha)[0]


@traceable
def index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1, out: Array = None
) -> Array:
    """Return `input`, with `alpha` times slice i of `source` added to slice `index[i]` along `dim`.

    The products are exact too. `index` is an int32 or int64 vector with no negative value.

    >>> gs.index_add([1.0, 2.0], 0, [0, 1, 0], [1e100, 5.0, -1e100])
    array([1., 7.])
    """
    alpha = number("index_add", "alpha", alpha)
    return _scatter("index_add", {"input": input, "source": source}, dim, index, out, alpha)


@traceable
def scatter_add(input: Array, dim: int, index: Array, src: Array, *, out: Array = None) -> Array:
    """Return `input`, with each element of `src` added at the position along `dim` in `index`.

    `index` is int32 or int64, has no negative value, and is nowhere larger than `src`. Pass an
    expanded one as it is: it costs only what it stores.

    >>> gs.scatter_add([[0, 0], [0, 0]], 1, [[1, 1], [1, 0]], [[1, 2], [3, 4]])
    array([[0, 3],
           [4, 3]])
    """
    return _scatter("scatter_add", {"input": input, "src": src}, dim, index, out)
