"""The groups of cases that `run.py` measures, and the extra baselines of each group."""

import contextlib
import itertools
import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

import gridstride as gs
import gridstride.distributed
import gridstride.torch
from baselines import compiled, cudnn, jitted, textbook, xla
from gridstride._bench.clock import time_calls
from gridstride._bench.measure import Baseline
from gridstride._catalogue import CATALOGUE, pooling, resampling, sampling
from gridstride._catalogue.case import Case, Trial
from gridstride._catalogue.entry import Entry, Size
from gridstride._frameworks.torch.counts import count_calls
from tables import DROP_IN, JITTED, SLIDING

Baselines = Iterator[Mapping[str, Baseline]]

SUMS = ("sum, over N, H, W", "vecdot, rows of 1024", "sum, rows of 1024", "sum, columns")
SCATTERED_VALUES = ("index_add, 32 values a bin", "index_add, values into 256 bins")
SCATTERED_ROWS = tuple(
    f"{name}, rows of 128{skew}"
    for name in ("index_add", "scatter_add")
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
INTEGER_SUMS = (
    "sum, narrow integers",
    "sum, narrow rows of 1024",
    "sum, narrow columns",
    "mean, integers",
    "mean, integer columns",
)
# The call, and whether its gradient is timed too.
IN_JAX = {
    "add": False,
    "dot": False,
    "sum, columns": False,
    "norm, rows of 1024": False,
    "index_add, rows of 128": False,
    "index_add, 32 values a bin": False,
    "index_select, rows": False,
    "max_pool2d, k3 s2 p1": True,
    "fractional_max_pool2d, k2": True,
    "avg_pool2d, k3 s1 p1": True,
    "interpolate, bilinear": True,
    "grid_sample, smooth": True,
    "sparse_matmul, unordered": True,
}
# These have 2 to this power times fewer elements, since their indices or references are large.
SMALLER = {"index_add, 32 values a bin": 3, "sparse_matmul, unordered": 5}
SELECTED_WIDTHS = (4, 40, 64)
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

    def halved(self, size: Size, elements: Callable[..., int], *groups: Iterable[int]) -> Size:
        """Halve each group of the shape's axes in turn, until `elements(*shape)` fit `megabytes`.

        The first axis stops at 1, and the others at 8.
        """
        shape = list(size.shape)
        for axes in map(list, groups):
            while self.megabytes and 4 * elements(*shape) > self.megabytes * 1e6:
                if not (large := [axis for axis in axes if shape[axis] >= (16 if axis else 2)]):
                    break
                for axis in large:
                    shape[axis] //= 2
        return size._replace(shape=tuple(shape))


def _calls(scale: Scale) -> Iterator[Case]:
    yield from scale.scaled("add, 1000 into out", smaller=scale.size - 10)
    for name in "add", "dot", "sum":
        yield from scale.scaled(name)


def _sums(scale: Scale) -> Iterator[Case]:
    for name in SUMS:
        yield from scale.scaled(name)
        yield from scale.scaled(f"{name}, cancelling")


def _integer_sums(scale: Scale) -> Iterator[Case]:
    for entry in (CATALOGUE[name] for name in INTEGER_SUMS):
        for dtype in entry.dtypes:
            yield Case(entry, entry.scaled(2, scale.size + 1), dtype, device=scale.device)


def _in_jax(scale: Scale) -> Iterator[Case]:
    for name, trains in IN_JAX.items():
        entry = CATALOGUE[name]
        size = entry.scaled(2, scale.size - SMALLER.get(name, 0))
        for passes in ("forward", "step")[: 1 + trains]:
            yield Case(entry, size, "float32", passes=passes, device=scale.device)


def _scatters(scale: Scale) -> Iterator[Case]:
    for name in SCATTERED_VALUES + SCATTERED_ROWS:
        yield from scale.scaled(name, smaller=3 if name in SCATTERED_VALUES else 0)


def _pooling(scale: Scale) -> Iterator[Case]:
    for entry in pooling.ENTRIES:
        if "max" not in entry.operator or entry.options.get("return_indices"):
            choices = itertools.product(entry.fixed, entry.layouts, ("forward", "backward"))
            for size, layout, passes in choices:
                yield from scale.cases(entry, scale.cut(size), layout=layout, passes=passes)


def _pooling_steps(scale: Scale) -> Iterator[Case]:
    sliding = CATALOGUE[SLIDING]
    sizes = [
        (entry, size)
        for entry in pooling.ENTRIES
        for size in entry.fixed
        if size.name.startswith("odd") and not entry.options.get("return_indices")
    ]
    for entry, size in (*sizes, (sliding, sliding.scaled(10, 8, odd=True))):
        for layout in entry.layouts:
            yield from scale.cases(entry, scale.cut(size), layout=layout, passes="step")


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


def _grid_elements(batch: int, channels: int, *sizes: int) -> int:
    rank = len(sizes) // 2
    return batch * channels * max(math.prod(sizes[:rank]), math.prod(sizes[rank:]))


def _grid_steps(scale: Scale) -> Iterator[Case]:
    for spread, *crowded in sampling.GRIDS:
        for size in spread.fixed:
            fitted = scale.halved(size, _grid_elements, [0], range(2, len(size.shape)))
            for layout in spread.layouts[: 1 if size.shape[1] == 1 else 2]:
                yield from scale.cases(spread, fitted, layout=layout, passes="step")
            if not size.name.startswith(resampling.OTHER):
                for entry in crowded:
                    yield from scale.cases(entry, fitted, passes="step")


def _sampling(scale: Scale) -> Iterator[Case]:
    yield from _grid_steps(scale)
    for entry in sampling.BOXES:
        bins = entry.options["output_size"] ** 2
        for size, layout in itertools.product(entry.fixed, entry.layouts):
            fitted = scale.halved(
                size,
                lambda n, c, h, w, k, bins=bins: c * max(n * h * w, k * bins),
                [0],
                range(1, 5),
            )
            yield from scale.cases(entry, fitted, layout=layout, passes="step")
    for entry in sampling.SPARSE:
        for size in entry.fixed:
            fitted = scale.halved(size, operator.mul, [0])
            for case in scale.cases(entry, fitted, passes="step"):
                if scale.device == "cuda" or case.dtype == "float32":  # as PyTorch's CSR product
                    yield case
    entry = CATALOGUE["index_select, rows"]
    for size in entry.fixed:
        if size.shape[1] in SELECTED_WIDTHS:
            yield from scale.cases(entry, scale.halved(size, operator.mul, [0]))


def _fixed(scale: Scale) -> Iterator[Case]:
    """Yield the fixed shapes of every entry that has no suite of its own."""
    for entry in CATALOGUE.values():
        if entry not in (*pooling.ENTRIES, *resampling.ENTRIES, *sampling.ENTRIES):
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


def _unless_crowded(baseline: Baseline) -> Baseline:
    """Crowded points are compared with spread ones, since they make atomics very slow."""
    crowded = sampling.ONE_CELL, sampling.HALF_CLAMPED
    return lambda trial: None if trial.entry.name.endswith(crowded) else baseline(trial)


def _stock(trial: Trial) -> Mapping[str, Any]:
    return time_calls(trial.work(trial.baseline), trial.library)


def _forward_alone(trial: Trial) -> Mapping[str, Any] | None:
    if trial.case.passes == "forward":
        return None
    return time_calls(partial(trial.ours, *trial.arrays), trial.library)


def _through_the_drop_in(trial: Trial) -> Mapping[str, Any] | None:
    """PyTorch's own code under `enable`, unless that does not reach the entry's operator."""
    with gridstride.torch.enabled(trial.case.device):
        with count_calls() as counts:
            work = trial.work(trial.baseline)
            results = work()
        if not counts.launched[trial.entry.operator]:
            return None
        if not trial.is_right(results):
            raise ValueError("the result is wrong")
        return time_calls(work, trial.library)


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
    "sampling": Suite(
        _sampling,
        _beside(
            PyTorch=_unless_crowded(_stock),
            forward=_unless_crowded(_forward_alone),
            **{DROP_IN: _unless_crowded(_through_the_drop_in)},
        ),
    ),
    "scatters": Suite(_scatters, _beside(deterministic=_in_deterministic_mode)),
    "sweep": Suite(_sweep),
    "distributed": Suite(_distributed, _one_rank),
}
SUITES = USUAL | {
    "integer_sums": Suite(_integer_sums),
    "jax": Suite(_in_jax, _beside(**{JITTED: jitted.call})),
    "pooling_steps": Suite(_pooling_steps),
    "training": Suite(_training, partial(_compilers, cuDNN=cudnn.step)),
    "resampling_steps": Suite(_resampling_steps, _compilers),
    "textbook": Suite(_textbook, _beside(textbook=textbook.one_pass)),
}
