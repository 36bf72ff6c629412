"""What the benchmarks share: options, the clock, the choice of cells, and failures."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

import gridstride as gs

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
Work = Callable[[], Any]


@dataclass
class Timing:
    seconds: float
    agrees: bool = True

    def __str__(self) -> str:
        return f"{self.seconds * 1e6:.0f}" + ("" if self.agrees else " DIFFERS")


def cell(timing: Timing | None) -> str:
    return str(timing or "failed")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def wall_seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _cpu_seconds(work: Work) -> float:
    repeats = min(max(round(0.25 / wall_seconds(work)), 3), 11)
    return statistics.median(wall_seconds(work) for _ in range(repeats))


def _gpu_seconds(work: Work) -> float:
    work()
    torch.cuda.synchronize()
    host = wall_seconds(work)
    repeats = min(max(round(0.03 / (host + wall_seconds(torch.cuda.synchronize))), 3), 21)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    # The GPU spins until every call is queued, so that it never waits for Python.
    cycles_per_second = 2e9
    torch.cuda._sleep(int(cycles_per_second * min((repeats + 1) * (1.5 * host + 5e-5), 0.05)))
    for event in events:
        work()
        event.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(a.elapsed_time(b) for a, b in pairwise(events))
    return milliseconds / 1e3


CLOCKS = {"cpu": _cpu_seconds, "cuda": _gpu_seconds}


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda" if gs.info()["gpus"] else "cpu")
    add("--threads", type=int, help="CPU threads, for gridstride and PyTorch alike")
    add(
        "--filter",
        action="append",
        default=[],
        metavar="WORDS",
        help="words that a cell must all hold, such as 'max bf16'; repeat it to add more",
    )
    return parser


class Runner:
    def __init__(self, options: argparse.Namespace) -> None:
        """Applies the options of `option_parser`, and prints what the machine is."""
        threads = options.threads or gs.info()["num_threads"]
        gs.set_num_threads(threads)
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self.device = device = options.device
        self.machine = (
            f"CPU, {threads} threads" if device == "cpu" else torch.cuda.get_device_name()
        )
        self.all_right = True
        self.seconds = CLOCKS[device]
        self._filters = [words.lower().split() for words in options.filter] or [[]]
        self._notes: dict[str, str] = {}
        source = torch.rand(2**25 if device == "cpu" else 2**28, device=device)
        target = torch.zeros_like(source)
        self.copy_rate: float = 2 * source.nbytes / self.seconds(lambda: target.copy_(source))
        rate = f"{self.copy_rate / 1e9:.0f} GB/s"
        print(f"{self.machine}, PyTorch {torch.__version__}, copy rate {rate}.")

    def wants(self, *labels: str) -> bool:
        label = " ".join(labels).lower()
        return any(all(word in label for word in words) for words in self._filters)

    def attempt(self, who: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The measurement, or None after noting why it failed."""
        try:
            return measure(*arguments)
        except Exception as error:
            reason = " ".join(str(error).split())[:200]
            self._notes.setdefault(who, f"{type(error).__name__}: {reason}")
            return None

    def require(self, *ours: Timing | None) -> None:
        """Unlike a peer's, a failure of ours decides the exit status."""
        self.all_right &= all(timing and timing.agrees for timing in ours)

    def print_notes(self) -> None:
        for who, reason in self._notes.items():
            print(f"\n{who} first failed with {reason}")
        self._notes.clear()
