"""Shows that a baseline computes the same pooling as gridstride."""

from typing import Any

from gridstride._catalogue.case import ROUNDING, Trial, agrees


def resembles(trial: Trial, result: Any) -> bool:
    """Compare the first result only, and allow a baseline to round its sums in its own way."""
    is_maximum = "max" in trial.entry.operator and trial.case.passes != "backward"
    tolerance = 0 if is_maximum else max(16 * ROUNDING[trial.case.dtype], 2e-5)
    return agrees(trial.library, result, trial.wanted[0], tolerance)
