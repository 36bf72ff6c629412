"""A short test of the user's own GPUs against the CPU back end. It needs nothing but NumPy."""

import argparse
import importlib.util
import itertools
import sys
from collections.abc import Iterator

import gridstride as gs

from .._catalogue import CATALOGUE
from .._catalogue.case import Case, Trial
from .._catalogue.libraries import FLOATS, INTEGERS, NARROW
from .mirror import result_bytes

# A reduction of a whole vector spreads over many blocks only when the vector is long.
ALSO_LONG = ("dot", "sum", "sum, cancelling")


def cases(dtype: str) -> Iterator[Case]:
    for entry in CATALOGUE.values():
        if dtype in entry.dtypes:
            sizes = [entry.scaled(10, 3, odd=True), entry.scaled(2, 15), entry.scaled(2, 17, True)]
            if entry.name in ALSO_LONG:
                sizes.append(entry.scaled(2, 21, odd=True))
            for size, layout in itertools.product(sizes, entry.layouts):
                yield Case(entry, size, dtype, layout, library="NumPy")


def main(_: argparse.Namespace) -> int:
    gpus = gs.info()["gpus"]
    if not gpus:
        print(
            "There is no GPU to check. `python -m gridstride` describes this build.",
            file=sys.stderr,
        )
        return 2
    passed = failed = 0
    for dtype in FLOATS + INTEGERS + NARROW:
        if dtype == "bfloat16" and not importlib.util.find_spec("ml_dtypes"):
            print("skipped bfloat16: NumPy's bfloat16 needs ml_dtypes: pip install ml_dtypes")
            continue
        for case in cases(dtype):
            trial = Trial(case)
            *found, wanted = (
                result_bytes(trial.ours, trial.arrays, gpu, case.has_gradient)
                for gpu in (*range(len(gpus)), None)
            )
            for gpu, results in enumerate(found):
                if results == wanted:
                    passed += 1
                else:
                    failed += 1
                    choices = f"{case.size.shape}, {case.layout}, {dtype}"
                    print(f"cuda:{gpu} differs from the CPU: {case.entry.name}, {choices}")
    names = ", ".join(gpu["name"] for gpu in gpus)
    print(f"{names}: {passed} checks agree with the CPU, {failed} differ")
    return 1 if failed else 0
