"""The exchange: bounds first, which come at the speed of memory, and exact sums only if needed."""

import numpy as np

from .. import _native
from .._arguments import DTYPES
from .._frameworks import Array
from ._groups import Group
from ._partial import STATISTICS, Shards, round_partial

_FUNCTIONS = (*STATISTICS, "dot")


def _new_outputs(shards: Shards, dtype: str) -> tuple[Array, Array]:
    """The result, and the flag that says whether bounds left it open."""
    empty = shards.framework.empty
    return empty(shards.first, (), dtype), empty(shards.first, (), "int32")


def _on_the_stream(shards: Shards, dtype: str, group: Group) -> tuple[Array, Array]:
    """The host cannot see the flag, so both rounds are queued. A needless one reads no term."""
    outputs, statistic = _new_outputs(shards, dtype), STATISTICS.index(shards.statistic)

    def exchange(partial: Array) -> Array:
        group.add(partial)
        shards.framework.run(_native.try_round_sum, (partial,), outputs, statistic)
        return partial

    bounds = exchange(shards.partial(bounds_for=dtype))
    exchange(shards.partial(only_if=outputs[1]))
    return outputs[0], bounds


def _through_the_host(shards: Shards, dtype: str, group: Group) -> tuple[Array, Array]:
    framework, statistic = shards.framework, STATISTICS.index(shards.statistic)

    def merged(partial: Array) -> Array:
        # Ranks that differ in these could disagree on a second round, and hang. They all have one
        # code just if the sums of it and of its square are what that would make them.
        code = _FUNCTIONS.index(shards.where) * len(DTYPES) + DTYPES.index(dtype)
        own = np.array([1, code, code**2], np.int64)
        words = np.concatenate([framework.to_numpy(partial), own])
        group.add(words)
        if not np.array_equal(words[-3:], words[-3] * own):
            raise ValueError(
                f"{shards.where}: expected every rank to ask for a {dtype} {shards.where}, as "
                "this one did; give empty shards the others' type, or pass dtype"
            )
        return framework.from_numpy(partial, words[:-3])

    bounds = merged(shards.partial(bounds_for=dtype))
    outputs = _new_outputs(shards, dtype)
    out, is_open = framework.run(_native.try_round_sum, (bounds,), outputs, statistic)
    if framework.to_numpy(is_open):
        out = round_partial(framework, merged(shards.partial()), dtype, shards.statistic)
    return out, bounds


def reduce(shards: Shards, dtype: str, group: Group) -> tuple[Array, Array]:
    """The result, and the merged bounds."""
    route = _on_the_stream if group.queues(shards.first) else _through_the_host
    return route(shards, dtype, group)
