"""Exact sums of data that is split among processes, with the bits that one device would give.

Every process (rank) of the group calls the same function, for the same result type, with its own
part of the data (shard). Every rank gets the result, as an array with no axes. This example has a
group of one rank:

>>> import torch, torch.distributed as dist
>>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
>>> shard = torch.tensor([3.0, 4.0])
>>> gs.distributed.sum(shard), gs.distributed.mean(shard)
(tensor(7.), tensor(3.5000))
>>> gs.distributed.dot(shard, shard), gs.distributed.norm(shard)
(tensor(25.), tensor(5.))
>>> dist.destroy_process_group()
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
    """Return the exact sum of the products of `a` and `b` on all ranks, rounded once.

    On each rank, `a` and `b` are shards of one shape and type. `dtype` and `group` are as for
    `sum`.
    """
    return _reduce("dot", {"a": a, "b": b}, dtype, group)


def sum(x: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the exact sum of the elements on all ranks, rounded once.

    - `x`: this rank's shard, as an array of any shape or a list of arrays on one device. A rank
      with no data passes an empty array.
    - `dtype`: the result's type. For floats it may be any float type, and the default is the
      shard's. It must be given if a list mixes float types. For integers it is int64.
    - `group`: a `torch.distributed` process group, by default the world, or an mpi4py communicator.
    """
    return _reduce("sum", {"x": x}, dtype, group)


def mean(x: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the exact mean of the floats on all ranks, however many each holds, rounded once.

    The arguments are those of `sum`.
    """
    return _reduce("mean", {"x": x}, dtype, group)


def norm(x: Array, *, dtype: Any = None, group: Any = None) -> Array:
    """Return the exact Euclidean norm of the floats on all ranks, rounded once.

    The arguments are those of `sum`.
    """
    return _reduce("norm", {"x": x}, dtype, group)


def partial_sum(a: Array, b: Array = None) -> Array:
    """Return the exact sum of `a`, not yet rounded, as a vector of 280 int64 words.

    - `a`: an array of any shape, or a list of arrays on one device. It must not require a gradient.
    - `b`: if given, it has the shape and type of `a`, and the terms are the products of the two.

    The vector is an array of the same kind as `a`, on the same device. Up to 2^28 such vectors
    merge by plain addition, in any order, so any all-reduce can combine them. `round_sum` gives the
    value. The words are for exchange within one version of gridstride, not for storage.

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
    """Round a partial sum once, and return it as an array with no axes.

    - `partial`: a result of `partial_sum`, or the sum of several.
    - `dtype`: the result's type: a float type if the terms were floats, and int64 if they were
      integers. The words do not record which they were, so a wrong choice is not detected.
    - `statistic`: "sum"; "mean", which first divides by the number of terms; or "norm", which first
      takes the square root. For a norm, make the partial sums with `partial_sum(x, x)`.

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
