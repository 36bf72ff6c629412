"""Shows that a baseline computes the same result as gridstride."""

from typing import Any

from gridstride._catalogue.case import ROUNDING, Trial, agrees


def resembles(trial: Trial, result: Any) -> bool:
    """Compare the first result only, and allow a baseline to round its sums in its own way."""
    entry = trial.entry
    only_picks = "max" in entry.operator or entry.tolerance == 0
    tolerance = max(16 * ROUNDING[trial.case.dtype], 2e-5, entry.tolerance)
    if only_picks and trial.case.passes != "backward":
        tolerance = 0
    return agrees(trial.library, result, trial.wanted[0], tolerance)
