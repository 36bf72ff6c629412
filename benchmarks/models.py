"""Trains whole models with PyTorch's defaults, its deterministic mode and `make_deterministic`.

For each model it prints the time and the peak memory of a step, whether two processes with the one
line end with the same weights, and what `audit` finds with and without the one line. It exits with
1 if a model fails, does not repeat or does not audit clean.

A few models at a time are built, compiled, trained and audited side by side. Nothing else runs
while one is timed. SegFormer, DINOv2 and RT-DETR need the package transformers, and RT-DETR SciPy.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

import gridstride as gs
from gridstride._bench.clock import median
from gridstride._bench.report import OURS, Report, Row, microseconds
from gridstride._catalogue.case import matches
from pytorch_tables import DETERMINISTIC, RAISES, STOCK, flagged, models_table, profile_table
from team import EVERYONE, SECOND, TIMED, TRAINED, Team, TeamError
from trainer import ALL_NETWORKS, Job

COMPILED = "VGG-16", "SegFormer-B0", "Graph network"
# What a team may need, with a model in three of its processes. It limits how many teams there are.
TEAM_BYTES = 25 * 2**30
# These raise nothing in PyTorch 2.11, yet differ. An audit that misses one cannot be trusted.
KNOWN_CAUSES = {"RAFT small": "grid_sampler", "Graph network on a CSR matrix": "mm"}


@dataclass
class Run:
    """One model, the team that trains it, and its row so far."""

    job: Job
    team: Team
    options: argparse.Namespace
    row: Row

    def attempt(self, stage: Callable[["Run"], None]) -> None:
        if "error" not in self.row:
            try:
                stage(self)
            except (TeamError, OSError) as error:
                print(f"{self.job.label}: {error}", flush=True)
                self.row |= {"agrees": False, "error": str(error)}
                self.team.close()  # After a failure, a process may be unable to use its GPU.


def train(run: Run) -> None:
    run.team.start()
    run.team.call(TRAINED, "load", run.job)
    digests = run.team.call(TRAINED, "train")
    run.row["digests"] = [digests[OURS], digests[SECOND]]
    run.team.call([SECOND], "unload")
    if run.job.mode == "eager":  # Compiled, this variant would cost one more compilation.
        run.team.call([DETERMINISTIC], "load", run.job)
        if refused := run.team.call([DETERMINISTIC], "refusal")[DETERMINISTIC]:
            run.row["times"][DETERMINISTIC] = {RAISES: refused}
            run.team.call([DETERMINISTIC], "unload")


def measure(run: Run) -> None:
    """The variants take turns, so that a drifting clock rate favours none."""
    has_third = run.job.mode == "eager" and DETERMINISTIC not in run.row["times"]
    roles = [*TIMED, *[DETERMINISTIC] * has_third]
    for role in roles:
        if run.job.mode == "compiled":  # Inductor tunes again, now that it is alone on the GPU.
            run.team.call([role], "load", run.job)
        run.team.call([role], "time", 2)
    rounds = [
        {role: run.team.call([role], "time", run.options.steps)[role] for role in roles}
        for _ in range(run.options.rounds)
    ]
    for role in roles:
        timings, peaks = zip(*(turns[role] for turns in rounds), strict=True)
        memory = {"peak_bytes": max(peaks)} if run.job.device == "cuda" else {}
        run.row["times"][role] = {**median(list(timings)), **memory}
    run.team.call([DETERMINISTIC], "unload")
    times = (f"{role} {microseconds(run.row, role) / 1e3:.1f} ms" for role in roles)
    print(f"  {run.job.label}: {', '.join(times)}", flush=True)


def audit(run: Run) -> None:
    audits = run.row["audits"] = run.team.call(TIMED, "audit")
    texts = {role: found.pop("text", "") for role, found in audits.items()}
    for role, found in audits.items():
        if "error" in found:
            raise TeamError(f"the audit failed in the process '{role}': {found['error']}")
    faults = []
    if len(set(run.row["digests"])) > 1:
        faults.append("two processes with the one line ended with different weights")
    # No audit sees into Inductor's kernels. One that does not say so has run the model eagerly.
    unseen = ["torch.compile"] if run.job.mode == "compiled" else []
    if flagged(audits[OURS]) or audits[OURS]["unseen"] != unseen:
        faults.append(f"expected no findings, and only {unseen} unchecked\n{texts[OURS]}")
    cause = KNOWN_CAUSES.get(run.job.name) if run.job.device == "cuda" else None
    if cause and not run.job.tiny and not any(cause in name for name in flagged(audits[STOCK])):
        faults.append(f"without the one line, the audit does not name {cause}\n{texts[STOCK]}")
    for fault in faults:
        print(f"{run.job.label}: {fault}", flush=True)
    run.row["agrees"] = not faults
    run.team.call(TIMED, "unload")


def profile(run: Run) -> None:
    run.team.call(TIMED, "load", run.job)
    kernels = [run.team.call([role], "profile")[role] for role in TIMED]
    print(f"\n{run.job.label}\n\n{profile_table(*kernels)}", flush=True)
    run.team.call(TIMED, "unload")


def side_by_side(runs: Sequence[Run], stage: Callable[[Run], None]) -> None:
    with ThreadPoolExecutor(len(runs)) as threads:
        list(threads.map(lambda run: run.attempt(stage), runs))


def in_turn(runs: Sequence[Run], stage: Callable[[Run], None]) -> None:
    for run in runs:
        run.attempt(stage)


def run_wave(runs: Sequence[Run]) -> None:
    print(f"Training {'; '.join(run.job.label for run in runs)}", flush=True)
    for schedule, stage in (side_by_side, train), (in_turn, measure), (side_by_side, audit):
        start = time.perf_counter()
        schedule(runs, stage)
        print(f"  {stage.__name__}: {time.perf_counter() - start:.0f} s", flush=True)
    print(*models_table([run.row for run in runs]).splitlines()[2 : 2 + len(runs)], sep="\n")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    gpus = gs.info()["gpus"]
    room = gpus[0]["memory_bytes"] // TEAM_BYTES if gpus else 1
    teams = max(1, min(room, (os.cpu_count() or 1) // len(EVERYONE)))
    add = parser.add_argument
    add("choices", nargs="*", help="each gives words that a row must all hold: RAFT 'VGG eager'")
    add("--device", choices=["cuda", "cpu"], default="cuda" if gpus else "cpu")
    add("--rounds", type=positive, default=5, help="timings of each variant; the median is shown")
    add("--steps", type=positive, default=4, help="training steps in each timing")
    add("--teams", type=positive, default=teams, help=f"models side by side (here: {teams})")
    add("--patience", type=positive, default=300, help="seconds after which a stage has failed")
    add("--profile", action="store_true", help="print the kernels whose times differ most")
    add("--tiny", action="store_true", help="tiny inputs, to try the script")
    add("--json", type=Path, metavar="FILE", help="write each row to this file when it is measured")
    return parser.parse_args()


def choose_waves(options: argparse.Namespace) -> list[list[Job]]:
    """The compiled models have waves of their own, since a wave waits for its slowest."""
    waves = []
    for mode, names in ("eager", list(ALL_NETWORKS)), ("compiled", COMPILED):
        jobs = [Job(name, mode, options.device, options.tiny) for name in names]
        jobs = [j for j in jobs if any(matches(j.label, [c]) for c in options.choices or [""])]
        waves += [jobs[at : at + options.teams] for at in range(0, len(jobs), options.teams)]
    return waves


def first_row(job: Job) -> Row:
    names = {"case": job.name, "dtype": ALL_NETWORKS[job.name].setting, "mode": job.mode}
    return {"suite": "models", **names, "device": job.device, "agrees": False, "times": {}}


def main() -> int:
    start, options = time.perf_counter(), parse_options()
    if not (waves := choose_waves(options)):
        print(f"No model's row holds: {' or '.join(options.choices)}", file=sys.stderr)
        return 2
    report, everything = Report(options.json, pytorch=torch.__version__), []
    with contextlib.ExitStack() as stack:
        caches = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        teams = [Team(caches / str(number), options.patience) for number in range(options.teams)]
        for team in teams:
            stack.callback(team.close)
        for jobs in waves:
            runs = [Run(j, t, options, first_row(j)) for j, t in zip(jobs, teams, strict=False)]
            run_wave(runs)
            for run in runs:
                report.add(run.row)
            everything += runs
        print(f"\n{models_table(report.rows)}", flush=True)
        if options.profile:  # It comes last, because a process stays slower once it has profiled.
            in_turn(everything, profile)
    bad = [run.job.label for run in everything if not run.row["agrees"]]
    seconds = time.perf_counter() - start
    print(
        f"\n{len(everything)} rows in {seconds:.0f} s, of which {len(bad)} are bad.", *bad, sep="\n"
    )
    return 1 if bad else 0


if __name__ == "__main__":
    sys.exit(main())
