"""torch.compile, in a process for each shape, since compiling them in turn would take minutes."""

import multiprocessing
import time
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.pool import ApplyResult
from typing import Any

import torch

from gridstride._bench.clock import time_calls
from gridstride._catalogue import CATALOGUE
from gridstride._catalogue.case import Case, Trial
from gridstride._catalogue.entry import Size

from .checks import resembles

PATIENCE_SECONDS = 100


def _compile_and_run(case: Case, is_timed: bool) -> dict[str, Any]:
    trial = Trial(case)
    # It reads a plane's samples in another order than eager PyTorch does, so make them equal.
    for samples in trial.arrays[1:]:
        samples.copy_(samples[..., :1].clone())
    call = case.entry.bind(torch.nn.functional, case.size, case.entry.baselines["PyTorch"])
    step = trial.work(torch.compile(lambda *x: call(*x), dynamic=False, fullgraph=True))
    if not is_timed:
        trial.library.wait(step())
        return {}
    return {**time_calls(step, trial.library), "agrees": resembles(trial, step()[0])}


def _measure(
    name: str, size: Size, dtype: str, device: str, threads: int, is_timed: bool
) -> dict[str, Any]:
    from torch._inductor import config

    config.compile_threads = 1
    config.autotune_local_cache = False  # The first round tunes on a crowded GPU, so forget that.
    torch.set_num_threads(threads)
    torch.compiler.reset()
    try:
        case = Case(CATALOGUE[name], size, dtype, passes="step", device=device)
        return _compile_and_run(case, is_timed)
    except Exception as error:  # The compiler's own errors cannot all be pickled.
        raise RuntimeError(f"{type(error).__name__}: {error}") from None
    finally:
        torch.cuda.empty_cache()  # The other processes need the room.


def _key(case: Case) -> tuple[str, str]:
    return case.entry.name, case.size.name


class Compilers:
    """Compiles all cases side by side. Each is then timed alone, from its process's cache."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._waiting: dict[tuple[str, str], list[Case]] = defaultdict(list)
        for case in cases:
            self._waiting[_key(case)].append(case)
        self._workers = {key: multiprocessing.get_context("spawn").Pool(1) for key in self._waiting}
        rounds = {key: self._start(group, False) for key, group in self._waiting.items()}
        deadline = time.monotonic() + PATIENCE_SECONDS
        for key, first_round in rounds.items():
            first_round.wait(max(deadline - time.monotonic(), 0))
            if not first_round.ready():
                self._workers.pop(key).terminate()

    def _start(self, cases: Sequence[Case], is_timed: bool) -> ApplyResult[list[dict[str, Any]]]:
        threads = torch.get_num_threads()
        jobs = [(c.entry.name, c.size, c.dtype, c.device, threads, is_timed) for c in cases]
        return self._workers[_key(cases[0])].starmap_async(_measure, jobs)

    def step(self, trial: Trial) -> dict[str, Any]:
        key = _key(trial.case)
        if key not in self._workers:
            raise TimeoutError(f"not compiled within {PATIENCE_SECONDS} s")
        try:
            return self._start([trial.case], True).get(PATIENCE_SECONDS)[0]
        finally:
            if trial.case is self._waiting[key][-1]:  # Give the process's memory back.
                self._workers.pop(key).terminate()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.terminate()
