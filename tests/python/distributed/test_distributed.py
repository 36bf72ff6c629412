"""Sums over ranks, under real MPI, Gloo and NCCL, and the partial sums that they exchange."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from dropin import run_python
from gridstride import distributed
from gridstride.distributed import _groups, _partial, _protocol, partial_sum, round_sum
from kinds import assert_same, every_kind, make, need, read
from rationals import exact, root, rounded, spread

RANKS = Path(__file__).with_name("ranks.py")
# Shared memory between the ranks, and loopback to the launcher.
MPIRUN = (
    *("mpirun", "-n", "4", "--timeout", "180", "--oversubscribe", "--allow-run-as-root"),
    *("--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
)


def sizes_checked(output):
    return [int(size) for size in re.findall(r"checked (\d) ranks", output)]


@pytest.mark.parametrize("kind", ["numpy", "cupy-cuda"])
def test_mpi(kind, tmp_path):
    need(kind)
    # With -m mpi4py, a rank that fails aborts the others.
    output = run_python("-m", "mpi4py", RANKS, "mpi", tmp_path, kind, launcher=MPIRUN)
    assert sizes_checked(output) == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["torch-cpu", "torch-cuda"])
def test_gloo(kind, tmp_path):
    need(kind)
    assert sizes_checked(run_python(RANKS, "gloo", tmp_path, kind)) == [1, 2, 3, 4]


def test_nccl(tmp_path):
    need("cuda")
    assert sizes_checked(run_python(RANKS, "nccl", tmp_path, "torch-cuda")) == [1]


def test_the_example_clips_alike_for_every_world_size():
    output = run_python(RANKS.parents[3] / "examples" / "clip_gradients.py")
    answers = re.findall(r"world size \d: (norm \S+, clipped gradients \w+)", output)
    assert answers == answers[:1] * 4 != []


class Twins(_groups.Group):
    """Two ranks that hold the same shard."""

    def __init__(self, queues):
        self.queues, self.rounds = lambda _: queues, 0

    def add(self, words):
        words *= 2
        self.rounds += 1


@pytest.mark.parametrize(
    ("kind", "queues"),
    [(kind, False) for kind in every_kind.args[1]] + [("torch-cpu", True), ("torch-cuda", True)],
)
def test_the_second_round_is_skipped_where_the_host_can_tell(kind, queues):
    for values, rounds in ([0.1, 0.2, 0.4], 1), ([1e30, 1e-30, -1e30], 2):
        values, group = np.float32(values * 1000), Twins(queues)
        shards = _partial.Shards("sum", {"x": make(kind, values)})
        wanted = rounded(2 * exact(values).sum(), np.float32)
        assert_same(_protocol.reduce(shards, "float32", group)[0], wanted)
        assert group.rounds == (2 if queues else rounds)


@pytest.mark.parametrize(("shard", "rounds"), [([], 0), (np.ones(2, np.complex64), 1)])
def test_a_failing_rank_joins_only_an_exchange_that_the_others_are_in(monkeypatch, shard, rounds):
    group = Twins(queues=False)
    group.has_stream_route = lambda: True
    monkeypatch.setattr(_protocol, "join", lambda *_: group)
    with pytest.raises((TypeError, ValueError), match="expected x"):
        distributed.sum(shard, group=group)
    assert group.rounds == rounds


@every_kind
def test_partial_sums_merge_as_plain_integers(kind):
    def merged(*parts):
        partials = [partial_sum(*part) for part in parts]
        assert type(partials[0]) is type(make(kind, a))
        return make(kind, np.sum([read(partial) for partial in partials], 0, np.int64))

    a, b = spread(30, np.float32, 1), spread(5, np.float16, 2)
    x, y, terms = make(kind, a), make(kind, b), exact(np.concatenate([a, b]))
    assert_same(round_sum(merged([x], [y]), np.float64), rounded(terms.sum(), np.float64))
    assert_same(round_sum(merged([[x, y]]), "float16", "mean"), rounded(terms.mean(), np.float16))
    squares = merged([x, x], [y, y])
    assert_same(round_sum(squares, "float32", "norm"), rounded(terms @ terms, np.float32, root))
    integers = make(kind, np.int32([-7, 2]))
    assert_same(round_sum(merged([integers], [integers]), np.int64), np.array(-10))


ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "sum: expected a group", lambda: distributed.sum(ONES)),
        (TypeError, "sum: expected group to be", lambda: distributed.sum(ONES, group="world")),
        (ValueError, "norm: expected x to hold an array", lambda: distributed.norm([])),
        (TypeError, "mean: expected x to have a float type", lambda: distributed.mean([1, 2])),
        (TypeError, "sum: expected a dtype", lambda: distributed.sum([ONES, np.ones(1)])),
        (TypeError, "floats or integers", lambda: distributed.sum([ONES, np.arange(2)])),
        (TypeError, "of one kind", lambda: distributed.sum([ONES, torch.ones(1)])),
        (ValueError, "dot: expected as many", lambda: distributed.dot([ONES, ONES], ONES)),
        (ValueError, "dot: expected b to have a's shape", lambda: distributed.dot(ONES, ONES[1:])),
        (TypeError, "dot: expected b to be float32", lambda: distributed.dot(ONES, np.ones(3))),
        (
            ValueError,
            "sum: expected all arrays on one device",
            lambda: distributed.sum([torch.ones(1), torch.ones(1, device="meta")]),
        ),
        (RuntimeError, "gradient", lambda: partial_sum(torch.ones(1, requires_grad=True))),
        (ValueError, "round_sum: expected partial", lambda: round_sum(np.arange(3), float)),
        (ValueError, "expected statistic", lambda: round_sum(partial_sum(ONES), float, "max")),
        (TypeError, "expected dtype", lambda: round_sum(partial_sum(ONES), np.int64, "mean")),
    ],
)
def test_errors_name_the_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()
