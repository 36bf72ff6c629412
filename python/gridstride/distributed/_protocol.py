"""The exchange: bounds first, which come at the speed of memory, and exact sums only if needed."""

from typing import Any

import numpy as np

from .. import _native
from .._core.arguments import DTYPES
from .._core.primitive import Array
from .._frameworks.numpy import NUMPY
from ._groups import Group, join
from ._partial import STATISTICS, Shards, round_partial

_TRY_ROUND_SUM = _native.operators["try_round_sum"]
_FUNCTIONS = (*STATISTICS, "dot")

# After its partial sum, each rank sends a 1, the code of its call, that code's square, and whether
# it has failed.
_EXTRA_WORDS = 4


def _on_the_stream(shards: Shards, dtype: str, group: Group) -> tuple[Array, Array]:
    """The host cannot see the flag, so both rounds are queued. A needless one reads no term."""
    # The result, and the flag that says whether the bounds left it undecided.
    outputs = [shards.framework.empty(shards.first, (), own) for own in (dtype, "int32")]
    attributes = STATISTICS.index(shards.statistic), dtype

    def exchange(partial: Array) -> Array:
        group.add(partial)
        shards.framework.run(_TRY_ROUND_SUM, (partial,), outputs, attributes)
        return partial

    bounds = exchange(shards.partial(bounds_for=dtype))
    exchange(shards.partial(only_if=outputs[1]))
    return outputs[0], bounds


def _send_failure(group: Group) -> None:
    """Takes part in an exchange through the host, or the other ranks would wait for ever."""
    words = np.zeros(_native.partial_sum_words + _EXTRA_WORDS, np.int64)
    words[-1] = 1
    group.add(words)


def announce_failure(where: str, group: Any, factors: dict[str, Any]) -> None:
    """For a rank with bad arguments. Over NCCL the others could not act on it without waiting."""
    try:
        ranks = join(where, group)
    except (TypeError, ValueError):  # there is nobody to tell
        return
    values = [x for v in factors.values() for x in (v if isinstance(v, list | tuple) else [v])]
    # Without an array to go by, a group with both routes may be waiting on either.
    is_on_host = any(hasattr(x, "shape") for x in values) or not ranks.has_stream_route()
    if ranks.has_host_route() and is_on_host and not any(map(ranks.queues, values)):
        _send_failure(ranks)


def _is_undecided(bounds: Array, dtype: str, statistic: str) -> bool:
    """On the host, where nothing can fail on one rank alone."""
    result, is_undecided = np.empty((), np.int64), np.empty((), np.int32)
    out = result.ctypes.data, dtype, (), (), -1  # NumPy may lack bfloat16
    NUMPY.run(_TRY_ROUND_SUM, (bounds,), (out, is_undecided), (STATISTICS.index(statistic), dtype))
    return bool(is_undecided)


def _through_the_host(shards: Shards, dtype: str, group: Group) -> tuple[Array, Array]:
    framework = shards.framework
    # Ranks that differ in these could disagree on a second round, and hang. They all have one code
    # just if the sums of it and of its square are what that would make them.
    code = _FUNCTIONS.index(shards.where) * len(DTYPES) + DTYPES.index(dtype)
    own = np.array([1, code, code**2, 0], np.int64)

    def merged(bounds_for: str | None) -> Array:
        try:
            words = np.concatenate([framework.to_numpy(shards.partial(bounds_for=bounds_for)), own])
        except Exception:
            _send_failure(group)
            raise
        group.add(words)
        partial, extra = np.split(words, [-_EXTRA_WORDS])
        if extra[-1]:
            raise ValueError(f"{shards.where}: the call failed on another rank")
        if not np.array_equal(extra, extra[0] * own):
            raise ValueError(
                f"{shards.where}: expected every rank to ask for a {dtype} {shards.where}, as "
                "this one did; give empty shards the others' type, or pass dtype"
            )
        return partial

    words = merged(bounds_for=dtype)
    if _is_undecided(words, dtype, shards.statistic):
        words = merged(bounds_for=None)
    total = framework.from_numpy(shards.first, words)
    return round_partial(framework, total, dtype, shards.statistic), total


def reduce(shards: Shards, dtype: str, group: Group) -> tuple[Array, Array]:
    """The result, and a merged partial sum that holds the number of terms."""
    route = _on_the_stream if group.queues(shards.first) else _through_the_host
    return route(shards, dtype, group)
