"""torch.compile, in a process for each case, since compiling them in turn would take minutes."""

import multiprocessing
import time
from collections.abc import Iterable
from multiprocessing.pool import ApplyResult

import torch

from runner import CLOCKS, DTYPES, Timing

from . import checks
from .cases import Case

PATIENCE_SECONDS = 100


def _measure(case: Case, dtype: str, device: str, threads: int) -> Timing:
    from torch._inductor import config

    config.compile_threads = 1
    config.autotune_local_cache = False  # the first round tunes on a crowded GPU: forget that
    torch.set_num_threads(threads)
    torch.compiler.reset()
    data = case.draw(DTYPES[dtype], device)
    # It reads a plane's samples in another order than eager PyTorch, so make them equal.
    data.samples.copy_(data.samples[..., :1].clone())
    step = checks.autograd_step(torch.compile(case.pytorch, dynamic=False, fullgraph=True), data)
    try:
        agrees = checks.peer_agrees(case, step().output, checks.reference(case, data))
        return Timing(CLOCKS[device](step), agrees)
    except Exception as error:  # the compiler's own errors cannot all be pickled
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


class Compilers:
    """Compiles all cases side by side. Each is then timed alone, from its process's cache."""

    def __init__(self, rows: dict[Case, list[str]], device: str) -> None:
        self._settings = device, torch.get_num_threads()
        self._workers = {case: multiprocessing.get_context("spawn").Pool(1) for case in rows}
        rounds = {case: self._start(case, dtypes) for case, dtypes in rows.items()}
        deadline = time.monotonic() + PATIENCE_SECONDS
        for case, first_round in rounds.items():
            first_round.wait(max(deadline - time.monotonic(), 0))
            if not first_round.ready():
                self.release(case)

    def _start(self, case: Case, dtypes: Iterable[str]) -> ApplyResult[list[Timing]]:
        jobs = [(case, dtype, *self._settings) for dtype in dtypes]
        return self._workers[case].starmap_async(_measure, jobs)

    def measure(self, case: Case, dtype: str) -> Timing:
        if case not in self._workers:
            raise TimeoutError(f"not compiled within {PATIENCE_SECONDS} s")
        return self._start(case, [dtype]).get(PATIENCE_SECONDS)[0]

    def release(self, case: Case) -> None:
        if worker := self._workers.pop(case, None):
            worker.terminate()
