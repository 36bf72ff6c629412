"""Runs jobs one after another in a second process, so that none can end the whole run."""

import faulthandler
import multiprocessing
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def _watched(function: Callable[[Job], Result], patience_seconds: float, job: Job) -> Result:
    faulthandler.dump_traceback_later(patience_seconds, exit=True)
    try:
        return function(job)
    finally:
        faulthandler.cancel_dump_traceback_later()


def outcomes(
    function: Callable[[Job], Result], jobs: Iterable[Job], patience_seconds: float
) -> Generator[tuple[Job, Result | Exception], None, None]:
    """Yield each job with its result. If one raises, crashes or hangs, a new process takes over."""
    waiting, watched = deque(jobs), partial(_watched, function, patience_seconds)
    while waiting:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            for result in pool.map(watched, list(waiting)):
                yield waiting.popleft(), result
        except Exception as error:
            yield waiting.popleft(), error
        finally:
            pool.shutdown(cancel_futures=True)
