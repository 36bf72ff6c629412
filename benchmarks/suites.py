"""The groups of cases that `run.py` measures, and the extra baselines of each group."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

import gridstride as gs
import gridstride.distributed
from baselines import compiled, cudnn, textbook, xla
from gridstride._bench.clock import time_calls
from gridstride._bench.measure import Baseline
from gridstride._catalogue import CATALOGUE, pooling, resampling
from gridstride._catalogue.case import Case, Trial
from gridstride._catalogue.entry import Entry, Size

Baselines = Iterator[Mapping[str, Baseline]]

SUMS = ("sum, over N, H, W", "vecdot, rows of 1024", "sum, rows of 1024", "sum, columns")
SCATTERED_VALUES = ("index_add, 32 values a bin", "index_add, values into 256 bins")
SCATTERED_ROWS = tuple(
    f"{operator}, rows of 128{skew}"
    for operator in ("index_add", "scatter_add")
    for skew in ("", ", skewed")
)
TRAINING = (
    "fractional_max_pool3d, k2",
    "fractional_max_pool3d, k3",
    "fractional_max_pool2d, k2",
    "max_pool3d, k3 s2 p1",
    "max_pool2d, k3 s2 p1",
    "avg_pool3d, k2 s2",
    "avg_pool2d, k3 s1 p1",
    "adaptive_avg_pool2d, to 6",
    "adaptive_avg_pool3d, to 7",
)
SWEEP = (
    "add",
    "add, transposed",
    "copy, to channels-last",
    "dot",
    "norm",
    "vecdot, rows of 1023",
    "sum, over N, H, W",
    "sum, columns",
    "sum, rows",
    "sum, rows of 7",
    "index_add, rows of 127",
    "index_add, single values",
    "max_pool2d, k3 s2 p1",
    "max_pool3d, k2 s2",
    "max_pool1d, k3 s2 p1",
    "max_pool2d, k5 s1 p2",
    "max_pool2d, k13 s1 p6",
    "avg_pool2d, k3 s1 p1",
    "avg_pool2d, k13 s1 p6",
    "adaptive_avg_pool2d, to 7",
    "adaptive_avg_pool2d, to 1",
)
SWEPT_IN_BOTH_LAYOUTS = "max_pool2d, k3 s2 p1"


class Scale(NamedTuple):
    """How large a run's cases are. `run.py --help` explains each field."""

    device: str
    size: int
    powers: Sequence[int]
    megabytes: float | None

    def cases(self, entry: Entry, size: Size, **choices: Any) -> Iterator[Case]:
        for dtype in "float32", "bfloat16":
            if dtype in entry.dtypes:
                yield Case(entry, size, dtype, device=self.device, **choices)

    def scaled(self, name: str, smaller: int = 0) -> Iterator[Case]:
        """Yield the entry at 2^(size - smaller) elements. On the CPU, NumPy is a baseline too."""
        entry = CATALOGUE[name]
        size = entry.scaled(2, self.size - smaller)
        yield from self.cases(entry, size)
        if self.device == "cpu" and "NumPy" in entry.baselines:
            yield Case(entry, size, "float32", library="NumPy")

    def cut(self, size: Size, result_plane: Sequence[int] = ()) -> Size:
        """Shrink a batch of planes to `megabytes`: first the batch, and then the channels.

        If a result's plane is the larger, it is the result that must fit.
        """
        if not self.megabytes:
            return size
        batch, channels, *plane = size.shape
        plane_bytes = 4 * max(math.prod(plane), math.prod(result_plane))
        planes = max(1, round(self.megabytes * 1e6 / plane_bytes))
        batch = min(batch, max(1, planes // channels))
        return size._replace(shape=(batch, min(channels, planes), *plane))


def _calls(scale: Scale) -> Iterator[Case]:
    yield from scale.scaled("add, 1000 into out", smaller=scale.size - 10)
    for name in "add", "dot", "sum":
        yield from scale.scaled(name)


def _sums(scale: Scale) -> Iterator[Case]:
    for name in SUMS:
        yield from scale.scaled(name)
        yield from scale.scaled(f"{name}, cancelling")


def _scatters(scale: Scale) -> Iterator[Case]:
    for name in SCATTERED_VALUES + SCATTERED_ROWS:
        yield from scale.scaled(name, smaller=3 if name in SCATTERED_VALUES else 0)


def _pooling(scale: Scale) -> Iterator[Case]:
    for entry in pooling.ENTRIES:
        if "max" not in entry.operator or entry.options.get("return_indices"):
            choices = itertools.product(entry.fixed, entry.layouts, ("forward", "backward"))
            for size, layout, passes in choices:
                yield from scale.cases(entry, scale.cut(size), layout=layout, passes=passes)


def _resampled_sizes(scale: Scale) -> Iterator[tuple[Entry, Size]]:
    for entry in resampling.ENTRIES:
        for size in entry.fixed:
            no_images = torch.empty(0, *size.shape[1:])
            yield entry, scale.cut(size, entry.bind(gs, size)(no_images).shape[2:])


def _resampling(scale: Scale) -> Iterator[Case]:
    for entry, size in _resampled_sizes(scale):
        layouts = entry.layouts if len(size.shape) > 3 else entry.layouts[:1]  # as PyTorch has
        for layout, passes in itertools.product(layouts, ("forward", "backward")):
            yield from scale.cases(entry, size, layout=layout, passes=passes)


def _fixed(scale: Scale) -> Iterator[Case]:
    """Yield the fixed shapes of every entry that has no suite of its own."""
    for entry in CATALOGUE.values():
        if entry not in (*pooling.ENTRIES, *resampling.ENTRIES):
            timed = ("forward", "backward", "step") if entry.trains else ("forward",)
            for size, layout, passes in itertools.product(entry.fixed, entry.layouts, timed):
                yield from scale.cases(entry, size, layout=layout, passes=passes)


def _sweep(scale: Scale) -> Iterator[Case]:
    for entry in (CATALOGUE[name] for name in SWEEP):
        layouts = entry.layouts if entry.name == SWEPT_IN_BOTH_LAYOUTS else entry.layouts[:1]
        passes = "step" if entry.trains else "forward"
        for layout, power in itertools.product(layouts, scale.powers):
            size = entry.scaled(10, power, odd=True)
            yield from scale.cases(entry, size, layout=layout, passes=passes)


def _training(scale: Scale) -> Iterator[Case]:
    for entry in (CATALOGUE[name] for name in TRAINING):
        yield from scale.cases(entry, scale.cut(entry.fixed[0]), passes="step")


def _resampling_steps(scale: Scale) -> Iterator[Case]:
    for entry, size in _resampled_sizes(scale):
        if not size.name.startswith(resampling.OTHER):
            yield from scale.cases(entry, size, passes="step")


def _textbook(scale: Scale) -> Iterator[Case]:
    for kernel, passes in itertools.product(("k2", "k3"), ("forward", "backward")):
        entry = CATALOGUE[f"fractional_max_pool3d, {kernel}, with indices"]
        if scale.device == "cuda":
            yield from scale.cases(entry, scale.cut(entry.fixed[0]), passes=passes)


def _distributed(scale: Scale) -> Iterator[Case]:
    entry = replace(
        CATALOGUE["dot"],
        name="dot, over one rank",
        call=lambda ops, a, b: (gridstride.distributed if ops is gs else ops).dot(a, b),
    )
    yield from scale.cases(entry, entry.scaled(2, scale.size))


def _in_deterministic_mode(trial: Trial) -> Mapping[str, Any] | None:
    if trial.case.device == "cpu":
        return None
    torch.use_deterministic_algorithms(True)
    try:
        return time_calls(trial.work(trial.baseline), trial.library)
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def _compilers(cases: Sequence[Case], **others: Baseline) -> Baselines:
    programs = xla.Programs(cases)
    with contextlib.closing(compiled.Compilers(cases)) as compilers:
        yield {"torch.compile": compilers.step, "XLA": programs.step, **others}


@contextlib.contextmanager
def _one_rank(cases: Sequence[Case]) -> Baselines:
    backend = "nccl" if cases[0].device == "cuda" else "gloo"
    os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    yield {"local": lambda trial: time_calls(partial(gs.dot, *trial.arrays), trial.library)}
    torch.distributed.destroy_process_group()


def _beside(**baselines: Baseline) -> Callable[[Sequence[Case]], Any]:
    return lambda cases: contextlib.nullcontext(baselines)


class Suite(NamedTuple):
    cases: Callable[[Scale], Iterator[Case]]
    # Given the chosen cases, it returns a context in which the extra baselines can be timed.
    baselines: Callable[[Sequence[Case]], Any] = _beside()


# A run measures these unless it names others.
USUAL = {
    "calls": Suite(_calls),
    "sums": Suite(_sums),
    "fixed": Suite(_fixed),
    "pooling": Suite(_pooling),
    "resampling": Suite(_resampling),
    "scatters": Suite(_scatters, _beside(deterministic=_in_deterministic_mode)),
    "sweep": Suite(_sweep),
    "distributed": Suite(_distributed, _one_rank),
}
SUITES = USUAL | {
    "training": Suite(_training, partial(_compilers, cuDNN=cudnn.step)),
    "resampling_steps": Suite(_resampling_steps, _compilers),
    "textbook": Suite(_textbook, _beside(textbook=textbook.one_pass)),
}
