"""Hunts for ordinary calls that `enable()` makes slower than PyTorch's default kernels.

It draws seeded calls of every replaced operator, checks each, and times the passes that gridstride
runs. It exits with 1 if a call fails or is wrong, or if a pass of over 50 µs takes more than twice
PyTorch's time. With --cliffs it runs a fixed list of hard calls instead, each with its own limit.
"""

import argparse
import contextlib
import math
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

import calls
import gridstride as gs
from calls.call import Call
from calls.cliffs import cliffs
from gridstride._bench.report import Report, Row
from gridstride._catalogue.case import matches
from gridstride._catalogue.libraries import library
from pytorch_tables import cliffs_table, hunt_table, is_too_slow, slowest_table
from side_by_side import describe, measure
from worker import outcomes

CALLS = 500
MOST_ELEMENTS = {"cuda": 2**30, "cpu": 2**20}
# In smaller tensors, some windows would not fit.
LEAST_ELEMENTS = 2**12
# A call that takes longer counts as hung. The first ones also load libraries.
PATIENCE_SECONDS = 60


class Job(NamedTuple):
    """It names a call. The call itself holds functions, which cannot go to another process."""

    # It is None in the fixed list.
    seed: int | None
    number: int
    device: str
    most_elements: int

    def call(self) -> tuple[Call, Row]:
        """Return the call, and what all of its rows share."""
        if self.seed is None:
            title, call, allowed = cliffs(self.most_elements)[self.number]
            row: Row = {"suite": "cliffs", "case": title, "allowed": allowed}
        else:
            family, call = calls.draw(self.seed, self.number, self.device, self.most_elements)
            row = {"suite": "hunt", "family": family, "case": call.name}
            row["size"] = f"call {self.number} of seed {self.seed}"
        row |= {"number": self.number, "arguments": call.arguments}
        return call, row | {"dtype": call.dtype, "device": self.device}

    def failure(self, error: Exception) -> list[Row]:
        call, row = self.call()
        return [
            row | {"pass": call.passes[0], "times": {}, "agrees": False, "error": describe(error)}
        ]

    def __str__(self) -> str:
        row = self.call()[1]
        return f"{self.number}: {row['case']}, {row['dtype']}, {row['arguments']}"


def rows_of(job: Job) -> list[Row]:
    """It raises only if the GPU is lost, which takes a new process."""
    call, row = job.call()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(in beta|invariant checks)")
            times = measure(call, job.device)
    except Exception as error:
        library("PyTorch", job.device).wait(None)
        return job.failure(error)
    return [row | {"pass": name, "times": own, "agrees": True} for name, own in times.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="words that a call's description must all hold")
    add("--cliffs", action="store_true", help="run the fixed list")
    add("--calls", type=int, default=CALLS, help="how many to draw")
    add("--seed", type=int, default=0)
    add("--only", type=int, nargs="+", metavar="NUMBER", help="run the calls with these numbers")
    add("--list", action="store_true", help="describe the calls, and run none")
    add("--device", choices=["cuda", "cpu"], default="cuda" if gs.info()["gpus"] else "cpu")
    add("--most-elements", type=int, metavar="N", help="shrink tensors to about this size")
    add("--seconds", type=float, default=math.inf, help="stop after this time, and exit with 1")
    add("--slowest", type=int, default=25, metavar="N", help="how many passes to list")
    add("--json", type=Path, metavar="FILE", help="write each row to this file when it is measured")
    options = parser.parse_args()
    most = MOST_ELEMENTS[options.device] if options.most_elements is None else options.most_elements
    if most < LEAST_ELEMENTS:
        parser.error(f"expected --most-elements to be at least {LEAST_ELEMENTS}")
    seed, count = (None, len(cliffs(most))) if options.cliffs else (options.seed, options.calls)
    if options.cliffs and not set(options.only or ()) <= set(range(count)):
        parser.error(f"the fixed list has the numbers 0 to {count - 1}")
    jobs = [Job(seed, number, options.device, most) for number in options.only or range(count)]
    if not (jobs := [job for job in jobs if matches(str(job), options.words)]):
        parser.error(f"no call holds all of: {' '.join(options.words)}")
    if options.list:
        print(*jobs, sep="\n")
        return 0

    report = Report(options.json, pytorch=torch.__version__, most_elements=most)
    start, done = time.perf_counter(), 0
    with contextlib.closing(outcomes(rows_of, jobs, PATIENCE_SECONDS)) as results:
        for job, result in results:
            done += 1
            for row in job.failure(result) if isinstance(result, Exception) else result:
                report.add(row)
            if time.perf_counter() - start > options.seconds:
                break

    rows = report.rows
    if options.cliffs:
        print(cliffs_table(rows), end="\n\n")
    else:
        print(slowest_table(rows, options.slowest), hunt_table(rows), sep="\n\n", end="\n\n")
    for row in rows:
        for error in filter(None, (own.get("error") for own in (row, *row["times"].values()))):
            verdict = "has no baseline" if row["agrees"] else "failed"
            print(f"{row['number']}: {row['case']}, {row['dtype']}, {verdict}: {error}")
    slow = sorted({row["number"] for row in rows if is_too_slow(row)})
    print(
        f"{done} of {len(jobs)} calls in {time.perf_counter() - start:.0f} s.",
        f"Failed: {sum(not row['agrees'] for row in rows)}. Too slow: {len(slow)}.",
        *(["To run those again, add --only", *slow] if slow else []),
    )
    return int(bool(report.status or slow or done < len(jobs)))


if __name__ == "__main__":
    sys.exit(main())
