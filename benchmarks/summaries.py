"""The short tables of the manual, and the README's figures. The scripts print the long ones."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean

from gridstride._bench.report import OURS, Row, label, microseconds, speedup
from gridstride._catalogue.sampling import HALF_CLAMPED, ONE_CELL
from markdown_table import having, markdown, number
from pytorch_tables import DETERMINISTIC, NOTICED_MICROSECONDS, RAISES, STOCK
from tables import TYPES, of_copy

# Each family is the rows of a suite whose "case, size" matches a pattern.
FAMILIES = {
    "Addition": ("calls", r"add, 2\^"),
    "Sums and dot products of whole vectors": ("calls", r"dot|sum"),
    "Sums along axes": ("sums", r"(?!.*cancelling)"),
    "Sums along axes, whose terms cancel": ("sums", r".*cancelling"),
    "Scattered sums": ("scatters", ""),
    "Gathers": ("fixed", r"gather|index_select"),
    "Pooling": ("pooling", r"(?!.*, odd)"),
    "Pooling, at odd sizes": ("pooling", r".*, odd"),
    "Resizing": ("resampling", r"interpolate"),
    "Padding": ("resampling", r"pad"),
    "`grid_sample`": ("sampling", r"grid_sample"),
    "`roi_align`": ("sampling", r"roi_align"),
    "Sparse products": ("sampling", r"sparse_matmul"),
}
# The C++ benchmark's rows that the manual shows: each one's title and its baseline.
BESIDE_NVIDIA = {
    "add float32": ("Addition, float32", "CUB"),
    "add bfloat16": ("Addition, bfloat16", "CUB"),
    "sum float32": ("Sum, float32", "CUB"),
    "dot float32": ("Dot product, float32", "cuBLAS"),
    "dot bfloat16": ("Dot product, bfloat16", "cuBLAS"),
    "dot float64": ("Dot product, float64", "cuBLAS"),
}
KIT = {
    "1000 barriers of 132 blocks": ("1000 grid barriers, of 132 blocks", "grid.sync"),
    "1000 barriers of 1056 blocks": ("1000 grid barriers, of 1056 blocks", "grid.sync"),
    "1000 float32 sums of 132 blocks": ("1000 grid sums in float32, of 132 blocks", "grid.sync"),
    "1000 exact sums of 132 blocks": ("1000 exact grid sums, of 132 blocks", "grid.sync"),
    "a launch with one barrier": ("A launch with one barrier", "grid.sync"),
    "2^32 divmods, uint32": ("2^32 divisions with remainder, uint32", "built-in"),
    "2^32 divmods, int64": ("2^32 divisions with remainder, int64", "built-in"),
    "BlockAdder, 2^25 float32 on 16 addresses": ("`BlockAdder`, 16 addresses", "atomicAdd"),
    "atomic_add, 2^25 float32 on 65536 addresses": ("`atomic_add`, 2^16 addresses", "atomicAdd"),
}
# The manual lists a hard call if it takes more than so many times PyTorch's time.
SHOWN_SLOWDOWN = 1.5


def _checked(rows: Iterable[Row]) -> list[Row]:
    own = list(rows)
    if wrong := [label(row) for row in own if not row["agrees"]]:
        raise ValueError(f"the manual shows no figure of a run with a bad row: {wrong[0]}")
    return own


def _family(rows: list[Row], name: str) -> list[Row]:
    suite, pattern = FAMILIES[name]
    own = having(rows, {"suite": suite, "library": "PyTorch"})
    return _checked(row for row in own if re.match(pattern, f"{row['case']}, {row['size']}"))


def _compared(rows: list[Row]) -> list[Row]:
    """Crowded points have no baseline, since they make atomics extremely slow."""
    return [row for row in rows if not math.isnan(speedup(row))]


def _mean(rows: Iterable[Row], figure: Callable[[Row], float] = speedup) -> float:
    return geometric_mean(map(figure, rows))


def _ratio(value: float) -> str:
    return number(value, ".2f" if value < 10 else ".0f")


def operators(rows: list[Row]) -> str:
    def lines() -> Iterator[list[str]]:
        for name in FAMILIES:
            for dtype in TYPES:
                if own := _compared(having(_family(rows, name), {"dtype": dtype})):
                    ratios = _ratio(_mean(own)), _ratio(min(map(speedup, own)))
                    yield [name, dtype, str(len(own)), *ratios, f"{_mean(own, of_copy):.0%}"]

    titles = "Speed-up over PyTorch", "Worst speed-up", "Percent of copy bandwidth"
    return markdown(["Operators", "Type", "Cases", *titles], lines())


def _beside_baselines(rows: list[Row], shown: dict[str, tuple[str, str]]) -> str:
    found = {row["case"]: row for row in _checked(having(rows, {"suite": "cpp"}))}
    lines = [
        [
            title,
            number(microseconds(found[case])),
            f"`{baseline}`" if baseline in ("grid.sync", "atomicAdd") else baseline,
            number(microseconds(found[case], baseline)),
            _ratio(speedup(found[case], baseline)),
        ]
        for case, (title, baseline) in shown.items()
    ]
    return markdown(["Work", "gridstride, µs", "Baseline", "Baseline, µs", "Speed-up"], lines)


def _models(rows: list[Row], mode: str) -> list[Row]:
    return _checked(having(rows, {"suite": "models", "mode": mode}))


def _over_default(row: Row) -> float:
    return speedup(row, STOCK)


def models(rows: list[Row]) -> str:
    def milliseconds(row: Row, who: str) -> str:
        if RAISES in row["times"].get(who, {}):
            return "raises"
        return number(microseconds(row, who) / 1e3, ".1f")

    def memory(row: Row) -> float:
        return float(row["times"][OURS]["peak_bytes"] / row["times"][STOCK]["peak_bytes"])

    lines = []
    for mode in "eager", "compiled":
        own = _models(rows, mode)
        for row in own:
            name = row["case"] + ", compiled" * (mode == "compiled")
            times = (milliseconds(row, who) for who in (STOCK, DETERMINISTIC, OURS))
            lines.append(
                [name, row["dtype"], *times, *map(_ratio, (_over_default(row), memory(row)))]
            )
        if own:
            means = (_ratio(_mean(own, figure)) for figure in (_over_default, memory))
            lines.append([f"**Geometric mean, {mode}**", "", "", "", "", *means])
    titles = "PyTorch's default, ms", "Its deterministic mode, ms", "gridstride, ms"
    ratios = "Speed-up over the default", "Memory over the default's"
    return markdown(["Model", "Setting", *titles, *ratios], lines)


def random_calls(rows: list[Row]) -> str:
    def line(name: str, own: list[Row]) -> list[str]:
        long = [_over_default(row) for row in own if microseconds(row) > NOTICED_MICROSECONDS]
        counts = (
            len(own),
            sum(_over_default(r) < 1 for r in own),
            sum(ratio < 0.5 for ratio in long),
        )
        return [name, _ratio(_mean(own, _over_default)), *map(str, counts)]

    drawn = [
        r for r in _checked(having(rows, {"suite": "hunt"})) if not math.isnan(_over_default(r))
    ]
    families = dict.fromkeys(row["family"] for row in drawn)
    lines = [
        *(line(name, having(drawn, {"family": name})) for name in families),
        line("All", drawn),
    ]
    slow = f"Passes over {NOTICED_MICROSECONDS} µs and over twice as slow"
    return markdown(["Operators", "Speed-up", "Passes", "Slower passes", slow], lines)


def hard_calls(rows: list[Row]) -> str:
    own = sorted(_checked(having(rows, {"suite": "cliffs"})), key=_over_default)
    lines = [
        [
            *(row[key] for key in ("case", "dtype", "pass")),
            *(number(microseconds(row, who)) for who in (STOCK, OURS)),
            _ratio(_over_default(row)),
        ]
        for row in own
        if SHOWN_SLOWDOWN * _over_default(row) < 1
    ]
    return markdown(["Call", "Type", "Pass", "PyTorch, µs", "gridstride, µs", "Speed-up"], lines)


def float32_pass(usual: list[Row], forced: list[Row]) -> str:
    """`forced` has the same cases as `usual`, from a run with the float32 pass."""
    before = {label(row): microseconds(row) for row in usual}

    def lines() -> Iterator[list[str]]:
        for name in FAMILIES:
            own = _family(forced, name) if name != "Addition" else []
            crowded = [row for row in own if row["case"].endswith((ONE_CELL, HALF_CLAMPED))]
            spread = [row for row in own if row not in crowded]
            for title, group in (name, spread), (f"{name}, with crowded points", crowded):
                if ratios := [microseconds(row) / before[label(row)] for row in group]:
                    yield [title, _ratio(geometric_mean(ratios)), _ratio(max(ratios))]

    return markdown(["Operators", "Time over the float64 pass's", "Worst"], lines())


def headline(rows: list[Row]) -> str:
    eager = _models(rows, "eager")
    raising = sum(RAISES in row["times"][DETERMINISTIC] for row in eager)
    ratios = sorted(map(_over_default, eager))

    def times(*names: str) -> str:
        return f"{_mean(row for name in names for row in _compared(_family(rows, name))):.1f} times"

    (dot,) = _checked(having(rows, {"suite": "cpp", "case": "dot float32"}))
    return "\n".join(
        [
            f"- **Whole models** train {geometric_mean(ratios):.2f} times as fast as with "
            f"PyTorch's default, on average over the {len(eager)} in the chart. They range from "
            f"{ratios[0]:.2f} to {ratios[-1]:.2f} times. PyTorch's deterministic mode refuses to "
            f"run {raising} of them.",
            f"- **Pooling** is {times('Pooling', 'Pooling, at odd sizes')} as fast as PyTorch's, "
            f"**resizing** {times('Resizing')}, and **`grid_sample`** {times('`grid_sample`')}, on "
            "average over large tensors.",
            "- **Exact sums** cost little. A correctly rounded dot product of 2^28 float32 values "
            f"takes {microseconds(dot):.0f} µs, and cuBLAS's inexact one "
            f"{microseconds(dot, 'cuBLAS'):.0f} µs.",
        ]
    )


# Each text, and the suite without whose rows it is not made.
SUMMARIES: dict[str, tuple[Callable[[list[Row]], str], str]] = {
    "headline": (headline, "models"),
    "whole models": (models, "models"),
    "operators": (operators, "sums"),
    "beside NVIDIA": (lambda rows: _beside_baselines(rows, BESIDE_NVIDIA), "cpp"),
    "kit": (lambda rows: _beside_baselines(rows, KIT), "cpp"),
    "random calls": (random_calls, "hunt"),
    "hard calls": (hard_calls, "cliffs"),
}


def sections(rows: list[Row]) -> dict[str, str]:
    """Return each text that has rows, by names such as "operators, cuda"."""
    return {
        f"{name}, {device}": make(having(rows, {"device": device}))
        for name, (make, suite) in SUMMARIES.items()
        for device in ("cuda", "cpu")
        if having(rows, {"suite": suite, "device": device})
    }
