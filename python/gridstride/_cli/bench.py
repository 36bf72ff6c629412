"""Times the operators beside each installed framework, on that framework's own arrays."""

import argparse
import functools
import importlib.util
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import gridstride as gs

from .._frameworks import Array
from .bench_cases import Case, cases
from .peers import Peer, peers

BATCH_SECONDS = 0.01


@dataclass
class Row:
    case: str
    dtype: str
    device: str
    peer: str
    microseconds: float
    peer_microseconds: float
    gigabytes_per_second: float
    agrees: bool

    @property
    def speedup(self) -> float:
        return self.peer_microseconds / self.microseconds


def median_seconds(works: list[Callable[[], Any]], peer: Peer) -> list[float]:
    """Times batches of calls, taking turns so that drift falls on all alike."""

    def batch(work: Callable[[], Any], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = work()
        peer.wait(result)
        return (time.perf_counter() - start) / calls

    calls = [math.ceil(BATCH_SECONDS / min(batch(work, 1) for _ in range(2))) for work in works]
    rounds = [[batch(*pair) for pair in zip(works, calls, strict=True)] for _ in range(7)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


@functools.lru_cache(maxsize=3)
def random_values(seed: int, count: int) -> Array:
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def agrees(case: Case, peer: Peer, arrays: list[Array], result: Array) -> bool:
    if case.sums:  # the peer's sum is not exact, so ask it again in float64
        wide = [peer.download(array) for array in arrays]
        tolerance = 2.0 ** (-8 if result.dtype.itemsize == 2 else -23)
        return np.allclose(peer.download(result), case.call(np, *wide), rtol=tolerance, atol=0)
    if case.torch_only:  # in 16 bits, PyTorch rounds partial sums and even the windows' places
        wide = [array.float() if array.is_floating_point() else array for array in arrays]
        wanted = case.call(peer.module, *wide)
        tolerance = 2.0 ** (-6 if result.dtype.itemsize == 2 else -16)
        return bool((result - wanted).abs().max() <= tolerance * wanted.abs().max())
    ours = gs.copy(result)  # the peer may write to the same array
    return bool((ours == case.call(peer.module, *arrays)).all())


def measure(case: Case, dtype: str, peer: Peer, count: int) -> Row:
    arrays = [
        peer.upload(random_values(seed, count)[: math.prod(shape)].reshape(shape), dtype)
        for seed, shape in enumerate(case.shapes)
    ]
    if case.scatters:
        index = np.random.default_rng(0).integers(case.shapes[0][0], size=case.shapes[-1][0])
        arrays.append(peer.upload(index, "int64"))
    works = [functools.partial(case.call, ops, *arrays) for ops in (gs, peer.module)]
    result = works[0]()
    moved = sum(array.nbytes for array in arrays) + (0 if case.mutates else result.nbytes)
    right = agrees(case, peer, arrays, result)
    ours, theirs = median_seconds([*works], peer)
    return Row(
        case.name,
        dtype,
        peer.device,
        peer.name,
        ours * 1e6,
        theirs * 1e6,
        moved / ours / 1e9,
        right,
    )


def show_progress(done: int, total: int, label: str) -> None:
    if sys.stderr.isatty():
        bar = f"[{'#' * (30 * done // total):<30}] {done}/{total} {label}" if done < total else ""
        print(f"\r\033[K{bar}", end="", file=sys.stderr, flush=True)


def print_table(rows: list[Row]) -> None:
    print(
        f"{'case':<28} {'type':<9} {'device':<6} {'peer':<8} {'us':>10} {'GB/s':>8} "
        f"{'peer us':>10} {'speedup':>8}"
    )
    for row in rows:
        print(
            f"{row.case:<28} {row.dtype:<9} {row.device:<6} {row.peer:<8} {row.microseconds:10.1f} "
            f"{row.gigabytes_per_second:8.1f} {row.peer_microseconds:10.1f} {row.speedup:8.2f}"
            + ("" if row.agrees else "  WRONG RESULT")
        )


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.25 * len(rows)), layout="constrained")
    chart = figure.subplots()
    labels = [f"{row.case}, {row.dtype}, {row.peer} on {row.device}" for row in rows]
    chart.bar_label(chart.barh(labels, [row.speedup for row in rows]), fmt="%.2f", padding=2)
    chart.axvline(1, color="black", linewidth=0.8)
    chart.margins(x=0.1, y=0.01)
    chart.invert_yaxis()
    chart.set_xlabel("the peer's time over gridstride's")
    figure.savefig(path)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "filter",
        nargs="*",
        help="words that a row must all hold, such as: dot float32 cuda pytorch",
    )
    parser.add_argument(
        "--size",
        type=int,
        choices=range(10, 31),
        metavar="N",
        help="use 2^N elements (default: 28 on a GPU, 24 on the CPU)",
    )
    parser.add_argument(
        "--json",
        type=Path,
        nargs="?",
        const=Path("-"),
        metavar="FILE",
        help="write the rows as JSON, to FILE or in place of the table",
    )
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("gridstride.png"),
        metavar="FILE",
        help="draw the speedups (default: gridstride.png)",
    )


def main(options: argparse.Namespace) -> int:
    if options.plot and not importlib.util.find_spec("matplotlib"):
        print("--plot needs Matplotlib: pip install matplotlib", file=sys.stderr)
        return 2
    for path in (options.json, options.plot):
        if path and not path.parent.is_dir():
            print(f"Cannot write {path}: there is no folder {path.parent}", file=sys.stderr)
            return 2
    jobs = []
    for device, size in (("cuda", 28), ("cpu", 24)):
        count = 1 << (options.size or size)
        found = [(peer, dtype) for peer in peers(device) for dtype in peer.dtypes]
        for case in cases(count):
            for peer, dtype in found:
                label = f"{case.name}, {dtype}, {device}, {peer.name}"
                wanted = all(word.lower() in label.lower() for word in options.filter)
                if wanted and case.runs_on(peer):
                    jobs.append((label, functools.partial(measure, case, dtype, peer, count)))
    if not jobs:
        print(f"No row holds all of: {' '.join(options.filter)}", file=sys.stderr)
        return 2

    rows = []
    for done, (label, job) in enumerate(jobs):
        show_progress(done, len(jobs), label)
        rows.append(job())
    show_progress(len(jobs), len(jobs), "")
    report = json.dumps({"info": gs.info(), "rows": [asdict(row) for row in rows]}, indent=1)
    if options.json == Path("-"):
        print(report)
    else:
        print_table(rows)
        if options.json:
            options.json.write_text(report + "\n")
    if options.plot:
        plot(rows, options.plot)
    return 0 if all(row.agrees for row in rows) else 1
