"""Times a call on its device, and separately on the host.

On a GPU, a kernel that only spins goes first, and the calls are queued behind it. When it ends, the
GPU runs them back to back without ever waiting for Python. So the events between the calls measure
the GPU's time alone, and the time that it took to queue a call is the host's alone.
"""

import functools
import math
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NotRequired, TypedDict

import numpy as np

from .._catalogue.case import Work
from .._catalogue.libraries import Draw, Library

# A figure is the median over several batches of calls, each of which lasts about this long.
BATCHES = 5
BATCH_SECONDS = {"cpu": 0.01, "cuda": 0.002}
# CUDA makes the host wait once about a thousand launches are queued, so a GPU's batches are short.
MOST_QUEUED_CALLS = 8
# On a GPU, a call that takes longer than this is timed only once, and by the wall clock.
SLOW_SECONDS = 0.05
CYCLES_PER_SECOND = 2e9


class Timing(TypedDict):
    """Microseconds for one call. On the CPU, the device is the host."""

    device: float
    host: float
    # It is set if `device` was read from the wall clock, which also counts waits for the host.
    wall: NotRequired[bool]


class TorchStream:
    def __init__(self, torch: Any) -> None:
        from .._frameworks.torch.private import spin_gpu

        self._cuda, self._spin = torch.cuda, spin_gpu

    def spin(self, cycles: int) -> None:
        self._spin(cycles)

    def record(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record()
        return event

    def has_reached(self, event: Any) -> bool:
        return bool(event.query())

    def milliseconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))


class CuPyStream:
    SPIN = """
    extern "C" __global__ void spin(long long cycles) {
      const long long start = clock64();
      while (clock64() - start < cycles) {}
    }"""

    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        self._kernel = cupy.RawKernel(self.SPIN, "spin")

    def spin(self, cycles: int) -> None:
        self._kernel((1,), (1,), (np.int64(cycles),))

    def record(self) -> Any:
        event = self._cuda.Event()
        event.record()
        return event

    def has_reached(self, event: Any) -> bool:
        return bool(event.done)

    def milliseconds(self, start: Any, end: Any) -> float:
        return float(self._cuda.get_elapsed_time(start, end))


@functools.cache
def _stream(library: Library) -> TorchStream | CuPyStream | None:
    """JAX has none, because XLA works on a stream of its own that our events cannot reach."""
    if library.device == "cpu" or library.name == "JAX":
        return None
    return TorchStream(library.xp) if library.name == "PyTorch" else CuPyStream(library.xp)


def median(timings: list[Timing]) -> Timing:
    """Return the medians of several readings of the wall clock."""
    device = statistics.median(timing["device"] for timing in timings)
    return Timing(device=device, host=statistics.median(t["host"] for t in timings), wall=True)


def wall_time(work: Work, wait: Callable[[Any], None], calls: int = 1) -> Timing:
    """Time one batch by the wall clock, until the last call returns and until its work ends."""
    start = time.perf_counter()
    for _ in range(calls - 1):
        work()
    result = work()
    returned = time.perf_counter()
    wait(result)
    scale = 1e6 / calls
    device, host = (time.perf_counter() - start) * scale, (returned - start) * scale
    return Timing(device=device, host=host, wall=True)


def _queued_time(
    work: Work, library: Library, stream: TorchStream | CuPyStream, calls: int, seconds: float
) -> Timing | None:
    """Return None if the spinning kernel, of `seconds`, ended before all calls were queued."""
    host = []
    stream.spin(int(seconds * CYCLES_PER_SECOND))
    events = [stream.record()]
    for _ in range(BATCHES):
        for _ in range(calls):
            start = time.perf_counter()
            work()
            host.append(time.perf_counter() - start)
        events.append(stream.record())
    is_late = stream.has_reached(events[0])
    library.wait(None)
    if is_late:
        return None
    milliseconds = statistics.median(stream.milliseconds(*pair) for pair in pairwise(events))
    return Timing(device=milliseconds * 1e3 / calls, host=statistics.median(host) * 1e6)


def time_calls(work: Work, library: Library) -> Timing:
    """Time `work`, which calls into `library` or works on its arrays and its stream."""
    library.wait(work())  # The first call loads kernels and fills the allocator's cache.
    first = wall_time(work, library.wait)
    seconds = first["device"] / 1e6
    if library.device == "cuda" and seconds > SLOW_SECONDS:
        return first
    if stream := _stream(library):
        batch = min(math.ceil(BATCH_SECONDS["cuda"] / seconds), MOST_QUEUED_CALLS)
        for calls, margin in (batch, 1.5), (1, 10):
            spin = 1e-3 + margin * BATCHES * calls * first["host"] / 1e6
            if timing := _queued_time(work, library, stream, calls, min(spin, SLOW_SECONDS)):
                return timing
    # This is also the way for a call that waits for the GPU, and so cannot be queued.
    calls = math.ceil(BATCH_SECONDS["cpu"] / seconds)
    return median([wall_time(work, library.wait, calls) for _ in range(BATCHES)])


def copy_bandwidth(library: Library, count: int) -> float:
    """Return the GB/s, read plus written, of the library's copy of `count` float32 values."""
    with library.scope():
        draw = Draw(library, "float32")
        work = functools.partial(library.copy, draw(count), draw(count))
        return 2 * 4 * count / time_calls(work, library)["device"] / 1e3
