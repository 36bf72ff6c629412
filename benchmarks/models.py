"""Trains whole models with and without gridstride, and prints step times and peak memory.

Exits with 1 unless each one trains twice to identical weights in deterministic mode. The word
`resizing` chooses the models that resize, two of which need the package transformers.
"""

import argparse
import contextlib
import copy
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import gridstride.torch
from gridstride._bench.clock import Timing, median, wall_time
from gridstride._bench.report import OURS, Report, Row
from gridstride._catalogue.case import matches
from gridstride._catalogue.libraries import library
from networks import NETWORKS, Network
from tables import models_table

# Both of our variants use enable(), because convert() leaves the loss and scattered sums alone.
VARIANTS = ("PyTorch", OURS, f"{OURS}, converted")
# Deterministic mode also fills every new tensor, which only a program that reads one unset needs.
MODES = ("default", "deterministic", "deterministic, no fill")


def set_mode(mode: str, warn_only: bool = False) -> None:
    torch.use_deterministic_algorithms(mode != "default", warn_only=warn_only)
    torch.utils.deterministic.fill_uninitialized_memory = "no fill" not in mode


class Trainer:
    """One model and one batch. The variants share the weights."""

    def __init__(self, network: Network, setting: str, device: str, tiny: bool) -> None:
        self.device, self.mixed = device, setting != "float32"
        self.loss = network.loss
        shape = network.tiny_shape if tiny else network.shape
        torch.manual_seed(0)
        with torch.device(device):
            self.model, self.images = network.build(shape), torch.randn(shape)
            plane = shape[2:] if network.labels_each_pixel else ()
            self.labels = torch.randint(network.classes, (shape[0], *plane))
        if "channels-last" in setting:
            layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
            self.model.to(memory_format=layout)
            self.images = self.images.to(memory_format=layout)
        tensors = self.model.state_dict(keep_vars=True).values()
        shared = {id(tensor): tensor for tensor in tensors}
        self.converted = gridstride.torch.convert(copy.deepcopy(self.model, shared))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)

    @contextlib.contextmanager
    def using(self, variant: str) -> Iterator[Any]:
        with gridstride.torch.enabled(() if variant == "PyTorch" else (self.device,)):
            yield self.converted if "convert" in variant else self.model

    def step(self, model: Any) -> None:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.mixed):
            loss = self.loss(model, self.images, self.labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def measure(self, mode: str, rounds: int, count: int) -> dict[str, dict[str, Any]]:
        """Time whole steps by the wall clock, since a user waits for the host and the GPU alike.

        The variants take turns, so that a drifting clock rate favours none.
        """
        wait = library("PyTorch", self.device).wait
        timings: dict[str, list[Timing]] = {variant: [] for variant in VARIANTS}
        peaks: dict[str, dict[str, int]] = {variant: {} for variant in VARIANTS}
        for steps in [1] + [count] * rounds:
            for variant in VARIANTS:
                # PyTorch alone would raise. Ours must not have `warn_only`, under which attention
                # keeps its faster gradient, which does not repeat.
                set_mode(mode, warn_only=variant == "PyTorch")
                with self.using(variant) as model:
                    if self.device == "cuda":
                        torch.cuda.reset_peak_memory_stats()
                    timings[variant].append(wall_time(partial(self.step, model), wait, steps))
                if self.device == "cuda":
                    peaks[variant]["peak_bytes"] = torch.cuda.max_memory_allocated()
        return {v: {**median(timings[v][1:]), **peaks[v]} for v in VARIANTS}

    def repeats(self, mode: str, variant: str) -> str:
        """Whether two runs from one state end with the same weights."""
        set_mode(mode)
        start, ends = copy.deepcopy(self.model.state_dict()), []
        for _ in range(2):
            self.model.load_state_dict(start)
            torch.manual_seed(1)
            try:
                with self.using(variant) as model:
                    self.step(model)
                    self.step(model)
            except RuntimeError as error:
                if "deterministic implementation" not in str(error):
                    raise
                self.optimizer.zero_grad()
                return "raises"
            ends.append(torch.cat([p.detach().flatten() for p in self.model.parameters()]))
        return "identical" if torch.equal(*ends) else "different"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="words that a row must all hold, such as VGG float32")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--rounds", type=int, default=3, help="timings of each variant; the median is shown")
    add("--steps", type=int, default=3, help="training steps in each timing")
    add("--tiny", action="store_true", help="tiny inputs, to try the script")
    add("--json", type=Path, metavar="FILE", help="write the rows to this file")
    return parser.parse_args()


def measure(name: str, setting: str, options: argparse.Namespace) -> Iterator[Row]:
    """Yield a row for each of PyTorch's modes."""
    suite = NETWORKS[name].suite
    row: Row = {"suite": suite, "case": name, "dtype": setting, "device": options.device}
    try:
        set_mode("default")
        trainer = Trainer(NETWORKS[name], setting, options.device, options.tiny)
        for mode in MODES:
            times = trainer.measure(mode, options.rounds, options.steps)
            weights = [trainer.repeats(mode, variant) for variant in VARIANTS]
            agrees = mode == "default" or set(weights[1:]) == {"identical"}
            yield row | {"mode": mode, "agrees": agrees, "times": times, "weights": weights}
    except Exception as error:
        print(f"{name}, {setting} failed with {error!r}")
        yield row | {"mode": "failed", "agrees": False, "times": {}, "error": repr(error)}


def main() -> int:
    options = parse_options()
    warnings.filterwarnings("ignore", ".*(not have a deterministic|non-deterministic algorithm)")
    report = Report(options.json, pytorch=torch.__version__)
    for name, network in NETWORKS.items():
        for setting in network.settings:
            if matches(f"{name}, {setting}", options.words):
                print(f"Training {name}, {setting}", flush=True)
                for row in measure(name, setting, options):
                    report.add(row)
    print(f"\n{models_table(report.rows)}")
    return report.status


if __name__ == "__main__":
    sys.exit(main())
