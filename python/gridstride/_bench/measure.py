"""Checks and times one case beside its baselines."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import gridstride as gs

from .._catalogue.case import Case, Trial, as_tuple
from .._catalogue.libraries import library
from .clock import time_calls
from .report import OURS, Row

# It returns a `Timing`, perhaps with "agrees" added, or None if it has no such operator.
Baseline: TypeAlias = Callable[[Trial], Mapping[str, Any] | None]


def _own_library(trial: Trial) -> Mapping[str, Any]:
    return time_calls(trial.work(trial.baseline), trial.library)


def _plain_copy(trial: Trial) -> Mapping[str, Any] | None:
    if not trial.entry.beside_copy or trial.case.passes != "forward":
        return None
    source, target = (as_tuple(trial.ours(*trial.arrays))[0] for _ in range(2))
    return time_calls(partial(trial.library.copy, source, target), trial.library)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def measure(case: Case, more_baselines: Mapping[str, Baseline] | None = None) -> Row:
    """Return the case's row. An error is recorded in the row, and is not raised."""
    times: dict[str, Any] = {}
    row: Row = {
        "case": case.entry.name,
        "size": case.size.name,
        **({"layout": case.layout} if len(case.entry.layouts) > 1 else {}),
        "pass": case.passes,
        "dtype": case.dtype,
        "device": case.device,
        "library": case.library,
        "agrees": False,
        "times": times,
    }
    baselines = {case.library: _own_library, "copy": _plain_copy, **(more_baselines or {})}
    try:
        with library(case.library, case.device).scope():
            trial = Trial(case)
            work = trial.work(trial.ours)
            is_right = trial.is_right(work())
            row["bytes"] = trial.bytes_moved()
            times[OURS] = time_calls(work, trial.library)
            gs.synchronize()  # It raises the error of a kernel that met bad data.
            row["agrees"] = is_right
            for name, baseline in baselines.items():
                try:
                    if timing := baseline(trial):
                        times[name] = timing
                except Exception as error:  # A baseline's failure is not a failure of ours.
                    times[name] = {"error": _describe(error)}
    except Exception as error:
        row["error"] = _describe(error)
    return row
