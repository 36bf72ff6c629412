"""Index arithmetic on int32 and int64 arrays, as in NumPy."""

from functools import partial
from typing import SupportsIndex

from .._core.arguments import MAX_RANK, Integers, integers
from .._core.primitive import Array, Layout, Primitive, Spec
from .._dispatch import bind, traceable
from .elementwise import batch_elementwise

_elementwise = partial(Primitive, batched=batch_elementwise, layout=Layout.LIKE_INPUT)

DIVMOD = _elementwise("divmod", shapes=lambda x, divisor: [Spec.of(x)] * 2)
UNRAVEL_INDEX = _elementwise(
    "unravel_index", shapes=lambda indices, shape: [Spec(indices.shape, "int64")] * len(shape)
)


@traceable
def divmod(x: Array, divisor: SupportsIndex) -> tuple[Array, Array]:
    """Return the pair `x // divisor` and `x % divisor`.

    - `x`: an int32 or int64 array. Both results have its shape and type.
    - `divisor`: one integer other than 0, which the type of `x` can hold.

    The quotient is rounded down, so the remainder has the divisor's sign.

    >>> gs.divmod([41, -7], 41)
    (array([ 1, -1]), array([ 0, 34]))
    """
    if getattr(divisor, "ndim", 0) or hasattr(divisor, "is_cuda"):  # reading a tensor would wait
        raise TypeError("divmod: expected divisor to be one integer, got an array")
    quotient, remainder = bind(DIVMOD, (x,), (divisor,))
    return quotient, remainder


@traceable
def unravel_index(indices: Array, shape: Integers) -> tuple[Array, ...]:
    """Convert flat row-major positions to coordinates, as `np.unravel_index` does.

    - `indices`: an int32 or int64 array of positions. One outside `shape` raises `ValueError`.
    - `shape`: the sizes of 1 to 8 axes.

    The result is a tuple with an int64 array for each axis, shaped like `indices`.

    >>> gs.unravel_index([22, 41, 37], (7, 6))
    (array([3, 6, 6]), array([4, 5, 1]))
    """
    sizes = integers("unravel_index", "shape", shape)
    if not 1 <= len(sizes) <= MAX_RANK:
        raise ValueError(f"unravel_index: expected shape to have from 1 to 8 axes, got {sizes}")
    return tuple(bind(UNRAVEL_INDEX, (indices,), (sizes,)))
