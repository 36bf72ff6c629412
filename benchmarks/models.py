"""Trains whole models with and without gridstride, and prints step times and peak memory.

Exits with 1 unless each one trains twice to identical weights in deterministic mode.
"""

import argparse
import contextlib
import copy
import os
import statistics
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import torch

import gridstride.torch
from networks import CLASSES, NETWORKS, Network
from runner import print_header, print_row

# convert() leaves the loss and scattered sums alone, so it goes with enable().
VARIANTS = ("PyTorch", "enable", "enable + convert")
SETTINGS = ("float32", "bfloat16, channels-last")


class Trainer:
    """One model and one batch. The variants share the weights."""

    def __init__(self, network: Network, setting: str, device: str, tiny: bool) -> None:
        self.device, self.mixed = device, setting != "float32"
        shape = network.tiny_shape if tiny else network.shape
        torch.manual_seed(0)
        with torch.device(device):
            self.model, self.images = network.build(shape), torch.randn(shape)
            plane = shape[2:] if network.labels_each_pixel else ()
            self.labels = torch.randint(CLASSES, (shape[0], *plane))
        if self.mixed and len(shape) > 2:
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

    def steps(self, model: Any, count: int) -> None:
        for _ in range(count):
            with torch.autocast(self.device, torch.bfloat16, enabled=self.mixed):
                scores = model(self.images)
                heads = scores if isinstance(scores, tuple) else [scores]
                losses = [torch.nn.functional.cross_entropy(head, self.labels) for head in heads]
            torch.stack(losses).sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        if self.device == "cuda":
            torch.cuda.synchronize()

    def measure(self, rounds: int, count: int) -> list[str]:
        """The variants take turns, so that a drifting clock rate favours none."""
        seconds: dict[str, list[float]] = {variant: [] for variant in VARIANTS}
        peaks = dict.fromkeys(VARIANTS, "")
        for steps in [1] + [count] * rounds:
            for variant in VARIANTS:
                with self.using(variant) as model:
                    if self.device == "cuda":
                        torch.cuda.reset_peak_memory_stats()
                    start = time.perf_counter()
                    self.steps(model, steps)
                    seconds[variant].append((time.perf_counter() - start) / steps)
                if self.device == "cuda":
                    peaks[variant] = f" / {torch.cuda.max_memory_allocated() / 2**20:.0f}"
        return [f"{statistics.median(seconds[v][1:]) * 1e3:.1f}{peaks[v]}" for v in VARIANTS]

    def repeats(self, variant: str) -> str:
        """Whether two runs from one state end with the same weights."""
        start, ends = copy.deepcopy(self.model.state_dict()), []
        for _ in range(2):
            self.model.load_state_dict(start)
            torch.manual_seed(1)
            try:
                with self.using(variant) as model:
                    self.steps(model, 2)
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
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    warnings.filterwarnings("ignore", ".*does not have a deterministic implementation")
    machine = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{machine}, PyTorch {torch.__version__}. Step time in ms / peak memory in MiB.")
    print("Deterministic mode is timed with warn_only=True, so that PyTorch's column can run.\n")
    print_header("Model", "Setting", "Mode", *VARIANTS, "Weights of two runs")
    all_identical = True
    for name, network in NETWORKS.items():
        for setting in SETTINGS:
            if len(network.shape) == 2:  # it has no layout to choose
                setting = setting.partition(",")[0]
            if not all(word in f"{name} {setting}" for word in options.words):
                continue
            trainer = Trainer(network, setting, options.device, options.tiny)
            torch.use_deterministic_algorithms(False)
            print_row(name, setting, "default", *trainer.measure(options.rounds, options.steps), "")
            torch.use_deterministic_algorithms(True, warn_only=True)
            cells = trainer.measure(options.rounds, options.steps)
            torch.use_deterministic_algorithms(True)
            verdicts = [trainer.repeats(variant) for variant in VARIANTS]
            print_row(name, setting, "deterministic", *cells, ", ".join(verdicts))
            all_identical &= set(verdicts[1:]) == {"identical"}
            del trainer  # or the next one's peak would count it
    return 0 if all_identical else 1


if __name__ == "__main__":
    sys.exit(main())
