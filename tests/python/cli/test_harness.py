"""The benchmark's clock, and the measurement of one case."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gridstride._bench import clock
from gridstride._bench.measure import measure
from gridstride._catalogue import CATALOGUE
from gridstride._catalogue.case import Case
from gridstride._catalogue.entry import Size
from gridstride._catalogue.libraries import library
from kinds import need


class PretendGpu:
    """A stream with a clock of its own, which moves only when work is queued."""

    def __init__(self, is_late):
        self.now, self.is_late = 0, is_late

    def kernel(self):
        time.sleep(0.001)
        self.now += 0.005

    def spin(self, cycles):
        self.now += 1000

    def record(self):
        return self.now

    def has_reached(self, event):
        return self.is_late

    def milliseconds(self, start, end):
        return end - start


@pytest.mark.parametrize("is_late", [False, True])
def test_the_clock_uses_events_only_if_every_call_was_queued_in_time(monkeypatch, is_late):
    gpu = PretendGpu(is_late)
    monkeypatch.setattr(clock, "_stream", lambda _: gpu)
    monkeypatch.setattr(clock, "SLOW_SECONDS", 60)
    timing = clock.time_calls(gpu.kernel, SimpleNamespace(device="cuda", wait=lambda _: None))
    assert timing["host"] >= 1000
    assert timing.get("wall", False) == is_late
    assert timing["device"] >= 1000 if is_late else timing["device"] == pytest.approx(5)


@pytest.mark.parametrize("name", ["PyTorch", "CuPy"])
def test_a_slow_host_does_not_count_as_gpu_time(name):
    need("cuda")
    own = library(name, "cuda")
    x = own.xp.ones(100) if name == "CuPy" else own.xp.ones(100, device="cuda")

    def work():
        time.sleep(0.001)
        return x + x

    timing = clock.time_calls(work, own)
    assert timing["device"] < 100
    assert timing["host"] >= 1000


@pytest.mark.parametrize(
    ("name", "passes", "wanted"),
    [
        ("add, bias", "forward", 4 * (2 * 128 + 2)),
        ("copy, to channels-last", "forward", 4 * 2 * 128),
        ("max_pool2d, k3 s2 p1, with indices", "backward", 4 * 128 + (4 + 8) * 32),
        ("max_pool2d, k3 s2 p1", "step", 2 * 4 * (128 + 32)),
    ],
)
def test_a_row_counts_the_bytes_that_must_move(name, passes, wanted):
    row = measure(Case(CATALOGUE[name], Size("small", (1, 2, 8, 8)), "float32", passes=passes))
    assert (row["agrees"], row["bytes"]) == (True, wanted)


def test_an_entry_may_count_its_own_bytes_and_be_timed_beside_a_copy():
    entry = replace(CATALOGUE["add"], beside_copy=True, forward_bytes=lambda _, out: out[0].nbytes)
    row = measure(Case(entry, entry.scaled(2, 10), "float32"), {"broken": lambda trial: 1 / 0})
    assert (row["agrees"], row["bytes"]) == (True, 4096)
    assert all(row["times"][who]["device"] > 0 for who in ("gridstride", "PyTorch", "copy"))
    assert "ZeroDivisionError" in row["times"]["broken"]["error"]
