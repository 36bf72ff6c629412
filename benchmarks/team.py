"""The long-lived processes in which `models.py` trains a model."""

import multiprocessing
import os
import time
import traceback
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from gridstride._bench.report import OURS
from pytorch_tables import DETERMINISTIC, STOCK
from trainer import Trainer

# The baseline has a process of its own, so that no switch and no cache of the one line reaches it.
TIMED = STOCK, OURS
SECOND = f"{OURS}, again"
TRAINED = *TIMED, SECOND
EVERYONE = *TRAINED, DETERMINISTIC
# Inductor's helpers in each process. More would only compete with those of the other processes.
COMPILE_THREADS = 4
# A process that is still busy this long after it was told to end is killed.
EXIT_SECONDS = 3


class TeamError(Exception):
    """A process raised an error, died or hung."""


def _serve(connection: Connection, role: str, cache: Path) -> None:
    from torch._inductor import config

    # With one cache for all, a process could repeat just by running the code of another.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    os.environ["TRITON_CACHE_DIR"] = str(cache / "triton")
    config.compile_threads = COMPILE_THREADS
    warnings.filterwarnings(
        "ignore", "Sparse (CSR tensor support|invariant checks)|.*clears events"
    )
    trainer = Trainer(OURS if role == SECOND else role)
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(trainer, method)(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


class Team:
    """Processes with PyTorch's defaults, its deterministic mode, and twice with the one line.

    Each starts on first use.
    """

    def __init__(self, caches: Path, patience_seconds: float) -> None:
        self._caches, self._patience = caches, patience_seconds
        self._members: dict[str, tuple[BaseProcess, Connection]] = {}

    def _connection(self, role: str) -> Connection:
        if role not in self._members:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            cache = self._caches / str(EVERYONE.index(role))
            process = context.Process(target=_serve, args=(theirs, role, cache), daemon=True)
            process.start()
            theirs.close()
            self._members[role] = process, ours
        return self._members[role][1]

    def start(self) -> None:
        """Lets all processes import PyTorch side by side."""
        for role in EVERYONE:
            self._connection(role)

    def _answer(self, role: str, deadline: float) -> tuple[Any, str | None]:
        connection = self._connection(role)
        try:
            if not connection.poll(max(deadline - time.monotonic(), 0)):
                return None, f"no answer within {self._patience:g} s"
            result, error = connection.recv()
        except (EOFError, OSError):
            return None, "the process died"
        return result, error

    def call(self, roles: Sequence[str], method: str, *arguments: Any) -> dict[str, Any]:
        """Run a method of `Trainer` in these processes side by side, and return their results."""
        for role in roles:
            self._connection(role).send((method, arguments))
        results, deadline = {}, time.monotonic() + self._patience
        for role in roles:
            results[role], error = self._answer(role, deadline)
            if error:
                raise TeamError(f"`{method}` failed in the process '{role}': {error}")
        return results

    def close(self) -> None:
        for _, connection in self._members.values():
            connection.close()
        deadline = time.monotonic() + EXIT_SECONDS
        for process, _ in self._members.values():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
        self._members.clear()
