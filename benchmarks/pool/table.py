"""Each pass on its own, in both layouts, beside eager PyTorch."""

from collections.abc import Callable
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch

from runner import DTYPES, Runner, Timing, cell, print_header, print_row

from . import checks
from .cases import Case, Data

LAYOUTS = ("first", "last")
COLUMNS = [(dtype, layout) for layout in LAYOUTS for dtype in DTYPES]
PASSES = ("forward", "backward")


class Entry(NamedTuple):
    label: str
    dtype: str
    share: float
    speedup: float | None


def time_passes(
    runner: Runner,
    case: Case,
    function: Callable[..., Any],
    data: Data,
    check: Callable[[checks.Results], tuple[bool, bool]] = lambda _: (True, True),
) -> tuple[Timing, Timing]:
    """Of `case.ours` or `case.pytorch`. The gradient comes in the layout of its output.

    `check` says whether each pass is right. PyTorch is the reference, so it needs none.
    """
    input, plain = data.input, data.input.detach()
    result = function(input, data.samples, True)
    output = result[0] if case.is_max else result
    gradient = torch.empty_like(output).copy_(data.gradient)
    forward, backward = check(checks.with_gradient(result, input, gradient))
    return (
        Timing(runner.seconds(lambda: function(plain, data.samples, True)), forward),
        Timing(runner.seconds(lambda: checks.with_gradient(result, input, gradient)), backward),
    )


def _channels_last(data: Data) -> Data:
    layout = torch.channels_last if data.input.ndim == 4 else torch.channels_last_3d
    input = data.input.detach().contiguous(memory_format=layout)
    return data._replace(input=input.requires_grad_())


def _measure(runner: Runner, case: Case, dtype: str, entries: list[Entry]) -> dict[Any, str]:
    """The cells of one case and type, by (type, layout, pass)."""
    layouts = [layout for layout in LAYOUTS if runner.wants(case.name, dtype, layout)]
    if not layouts:
        return {}
    data = case.draw(DTYPES[dtype], runner.device)
    wanted = runner.attempt("The reference", checks.reference, case, data)

    def check(actual: checks.Results) -> tuple[bool, bool]:
        if wanted is None:
            raise RuntimeError("there is no reference to check its result against")
        return checks.forward_agrees(case, actual, wanted), checks.backward_agrees(actual, wanted)

    limit = case.bytes_moved(DTYPES[dtype], indices=True) / runner.copy_rate
    cells = {}
    for layout in layouts:
        laid = _channels_last(data) if layout == "last" else data
        ours = runner.attempt("gridstride", time_passes, runner, case, case.ours, laid, check)
        theirs = runner.attempt("PyTorch", time_passes, runner, case, case.pytorch, laid)
        for i, name in enumerate(PASSES):
            own, peer = ours and ours[i], theirs and theirs[i]
            runner.require(own)
            share = f" ({limit / own.seconds:.0%})" if own else ""
            cells[dtype, layout, name] = f"{cell(own)}{share} {cell(peer)}"
            if own:
                label = f"{case.name}, {layout}, {name}"
                speedup = peer and peer.seconds / own.seconds
                entries.append(Entry(label, dtype, limit / own.seconds, speedup))
    return cells


def _print_summary(entries: list[Entry]) -> None:
    print()
    print_header("Type", "Measure", "Geometric mean", "Worst", "Worst case")
    for dtype in (*DTYPES, "both"):
        own = [entry for entry in entries if dtype in (entry.dtype, "both")]
        shares = [(entry.share, entry.label) for entry in own]
        speedups = [(entry.speedup, entry.label) for entry in own if entry.speedup]
        for name, form, values in ("share", ".0%", shares), ("speedup", ".2f", speedups):
            if values:
                mean = geometric_mean(value for value, _ in values)
                worst, where = min(values)
                print_row(dtype, name, format(mean, form), format(worst, form), where)


def run(runner: Runner, cases: list[Case]) -> None:
    print("Cells give gridstride's µs, (its share of the limit), and eager PyTorch's µs.\n")
    print_header("Case", "Pass", *(f"{dtype}, {layout}" for dtype, layout in COLUMNS))
    entries: list[Entry] = []
    for case in cases:
        cells: dict[Any, str] = {}
        for dtype in DTYPES:
            cells |= _measure(runner, case, dtype, entries)
        for title, name in zip((case.name, ""), PASSES, strict=True) if cells else ():
            print_row(title, name, *(cells.get((*column, name), "") for column in COLUMNS))
    _print_summary(entries)
