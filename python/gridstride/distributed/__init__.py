"""Exact sums of data that is split among processes, with the bits that one device would give.

Every rank of the group calls the same function, for the same result type, with its own shard: an
array of any shape, an empty one too, or a list of them. Every rank gets the result. `group` is a
`torch.distributed` process group, by default the world, or an mpi4py communicator.
"""

from typing import Any

from .._core.arguments import dtype_name
from .._core.primitive import Array, Parameter
from .._dispatch import admit
from ._groups import join
from ._partial import STATISTICS, Shards, refuse_tracers, round_partial
from ._protocol import announce_failure, reduce

__all__ = ["dot", "mean", "norm", "partial_sum", "round_sum", "sum"]


def _reduce(where: str, factors: dict[str, Any], dtype: Any, group: Any) -> Array:
    try:
        shards = Shards(where, factors)
        dtype = shards.result_dtype(dtype)
    except Exception:
        announce_failure(where, group, factors)
        raise
    ranks = join(where, group)
    if shards.need_gradient():
        from ._autograd import ShardedSum

        return ShardedSum.apply(shards, dtype, ranks, *shards.factors)
    return reduce(shards, dtype, ranks)[0]


def dot(a: Array, b: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the sum of all ranks' products of `a` and `b`, which have one shape on each rank."""
    return _reduce("dot", {"a": a, "b": b}, dtype, group)


def sum(x: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the sum of all ranks' elements."""
    return _reduce("sum", {"x": x}, dtype, group)


def mean(x: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the mean of all ranks' elements, however many each holds."""
    return _reduce("mean", {"x": x}, dtype, group)


def norm(x: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the Euclidean norm of all ranks' elements."""
    return _reduce("norm", {"x": x}, dtype, group)


def partial_sum(a: Array, b: Array = None) -> Array:
    """Return the exact sum of `a`, or of its products with `b`, as an int64 vector on their device.

    Such vectors merge by plain addition, in any order, so any all-reduce serves.

    >>> from gridstride.distributed import partial_sum, round_sum
    >>> round_sum(partial_sum([1e100, 1.0]) + partial_sum([-1e100]), np.float64)
    array(1.)
    """
    shards = Shards("partial_sum", {"a": a} if b is None else {"a": a, "b": b})
    if shards.need_gradient():
        raise RuntimeError(
            "partial_sum: its integers cannot carry a gradient; "
            "detach the tensors, or call it under torch.no_grad()"
        )
    return shards.partial()


def round_sum(partial: Array, dtype: Any, statistic: str = "sum") -> Array:
    """Round a partial sum once, to a float type for float terms and to int64 for integers.

    A `statistic` of "mean" first divides by the number of terms, and "norm" takes the square root.

    >>> from gridstride.distributed import partial_sum, round_sum
    >>> round_sum(partial_sum([3.0, 4.0], [3.0, 4.0]), np.float32, "norm")
    array(5., dtype=float32)
    """
    framework, (partial,) = admit("round_sum", [Parameter("partial")], [partial])
    refuse_tracers("round_sum", framework)
    if statistic not in STATISTICS:
        raise ValueError(f"round_sum: expected statistic among {STATISTICS}, got {statistic!r}")
    if dtype is None:
        raise TypeError("round_sum: expected dtype to be a float type or int64, got None")
    return round_partial(framework, partial, dtype_name(dtype), statistic)
