"""The full table of each suite, from the rows of reports."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from statistics import geometric_mean
from typing import Any

from gridstride._bench.report import OURS, Row, gigabytes_per_second, microseconds, speedup
from gridstride._catalogue.libraries import LAYOUTS
from gridstride._catalogue.resampling import OTHER
from gridstride._catalogue.sampling import HALF_CLAMPED, ONE_CELL
from markdown_table import Column, having, markdown, number, table
from pytorch_tables import (
    cliffs_table,
    hunt_table,
    models_table,
    repeatability_table,
    small_steps_table,
)

Cells = Mapping[str, Callable[[Row], str]]
# Each has a title, its value in a row, and a format.
Figures = Sequence[tuple[str, Callable[[Row], float], str]]

TYPES = {"float32": "f32", "bfloat16": "bf16"}
PERCENT = "% of copy"
DROP_IN = "enable()"  # It names the time of the baseline's own code, run on gridstride's kernels.
JITTED = "jax.jit"  # It names the time of gridstride's own call, compiled by XLA.
# Its steps are timed beside those of the pooling table, and left out of their mean.
SLIDING = "max_pool2d, k5 s1 p2"
# Smaller arrays fit in a GPU's cache, so they say nothing about the time that a byte should take.
CACHE_BYTES = 10**8


def of_copy(row: Row, who: str = OURS) -> float:
    """Return a speed as a fraction of the copy bandwidth of its run."""
    return gigabytes_per_second(row, who) / float(row["copy_bandwidth"])


def time_of(who: str = OURS, clock: str = "device", unit: float = 1) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        timing = row["times"].get(who, {})
        if "error" in timing:
            return "failed"
        figure = number(microseconds(row, who, clock) / unit, ".1f" if unit > 1 else "")
        return figure + ("" if timing.get("agrees", True) else "*")

    return cell


def percent(row: Row) -> str:
    return number(of_copy(row), ".0%")


def ratio_to(baseline: str = "") -> Callable[[Row], str]:
    return lambda row: number(speedup(row, baseline), ".2f")


def by_type(cells: Cells) -> list[Column]:
    return [
        Column(f"{short} {title}", cell, {"dtype": dtype, "library": "PyTorch"})
        for dtype, short in TYPES.items()
        for title, cell in cells.items()
    ]


def by_size(row: Row) -> str:
    return f"{row['case'].removesuffix(', with indices')}, {row['size']}"


CASE = {"Case": itemgetter("case")}
PASS = {"Pass": itemgetter("pass")}
CASE_AND_TYPE = CASE | {"Type": itemgetter("dtype")}
BESIDE_PYTORCH = {"µs": time_of(), PERCENT: percent, "PyTorch µs": time_of("PyTorch")}


def calls_table(rows: list[Row]) -> str:
    columns = [
        Column(f"{who}, {clock} µs", time_of(who, clock))
        for clock in ("device", "host")
        for who in (OURS, "PyTorch")
    ]
    return table(having(rows, {"library": "PyTorch"}), CASE_AND_TYPE, columns)


def sums_table(rows: list[Row]) -> str:
    cells = {"µs": time_of(), PERCENT: percent, "ratio to PyTorch": ratio_to()}
    note = "In a cancelling case, terms that spread over 80 binary orders of magnitude cancel."
    return f"{table(rows, CASE, by_type(cells) + _numpy_column(rows))}\n\n{note}"


def integer_sums_table(rows: list[Row]) -> str:
    return table(rows, CASE_AND_TYPE, [Column(*pair) for pair in BESIDE_PYTORCH.items()])


def jax_table(rows: list[Row]) -> str:
    columns = [
        Column("The kernels alone, µs", time_of()),
        Column("Under `jax.jit`, µs", time_of(JITTED)),
        Column("Time over the kernels'", ratio_to(JITTED)),
    ]
    return table(rows, {**CASE, **PASS}, columns)


def scatters_table(rows: list[Row]) -> str:
    cells = {"gridstride, µs": time_of(), "PyTorch's default, µs": time_of("PyTorch")}
    if rows[0]["device"] == "cuda":
        cells["Its deterministic mode, µs"] = time_of("deterministic")
    columns = [Column(title, cell, {"library": "PyTorch"}) for title, cell in cells.items()]
    return table(rows, CASE_AND_TYPE, columns + _numpy_column(rows))


def _numpy_column(rows: list[Row]) -> list[Column]:
    where = {"library": "NumPy"}
    return [Column("f32 ratio to NumPy", ratio_to(), where)] if having(rows, where) else []


def distributed_table(rows: list[Row]) -> str:
    cells = {"µs": time_of(), "Local µs": time_of("local"), "Host µs": time_of(clock="host")}
    return table(rows, CASE_AND_TYPE, [Column(*pair) for pair in cells.items()])


def fixed_table(rows: list[Row]) -> str:
    labels: Cells = {"Case": by_size, "Layout": lambda row: row.get("layout", ""), **PASS}
    cells = dict(BESIDE_PYTORCH)
    if any("copy" in row["times"] for row in rows):
        cells["plain copy µs"] = time_of("copy")
    return table(rows, labels, by_type(cells))


def summary(title: str, groups: Mapping[str, list[Row]], figures: Figures) -> str:
    """The geometric mean and the worst of each figure, over each group of rows."""

    def cell(
        group: list[Row], figure: Callable[[Row], float], form: str, combine: Callable[..., float]
    ) -> str:
        if not all(row["agrees"] for row in group):
            return "failed"
        # A ratio is left out if PyTorch cannot run the case.
        values = [value for row in group if not math.isnan(value := figure(row))]
        return number(combine(values), form) if values else ""

    lines = [
        [f"{name}, {how}", *(cell(group, figure, form, combine) for group in groups.values())]
        for name, figure, form in figures
        for how, combine in (("geometric mean", geometric_mean), ("worst", min))
    ]
    return markdown([title, *groups], lines)


def passes_tables(rows: list[Row], others: list[Row], kinds: Sequence[str], *more: Any) -> str:
    """A table of `rows` for each layout, and a summary of them beside `others`.

    `kinds` names the sizes of the two, and `more` adds figures to the summary.
    """
    parts = [
        table(own, {f"Case, {layout}": by_size, **PASS}, by_type(BESIDE_PYTORCH))
        for layout in LAYOUTS
        if (own := having(rows, {"layout": layout}))
    ]
    groups = {
        f"{short}, {kind} sizes": having(group, {"dtype": dtype})
        for kind, group in zip(kinds, (rows, others), strict=True)
        for dtype, short in TYPES.items()
    }
    figures = ("Percent of copy bandwidth", of_copy, ".0%"), ("Ratio to PyTorch", speedup, ".2f")
    title = "Over all cases, passes and layouts"
    return "\n\n".join([*parts, summary(title, groups, [*figures, *more])])


def _split(rows: list[Row], prefix: str) -> tuple[list[Row], list[Row]]:
    """The rows whose size does not begin with `prefix`, and those whose size does."""
    marked = [row for row in rows if row["size"].startswith(prefix)]
    return [row for row in rows if row not in marked], marked


def pooling_tables(rows: list[Row]) -> str:
    return passes_tables(*_split(rows, "odd"), ("aligned", "odd"))


def pooling_steps_tables(rows: list[Row]) -> str:
    labels: Cells = {"Case": by_size, "Layout": itemgetter("layout")}
    groups = {
        short: [row for row in having(rows, {"dtype": dtype}) if row["case"] != SLIDING]
        for dtype, short in TYPES.items()
    }
    figures = ("Percent of copy bandwidth", of_copy, ".0%"), ("Ratio to PyTorch", speedup, ".2f")
    title = f"Over both layouts, without {SLIDING}"
    return f"{table(rows, labels, by_type(BESIDE_PYTORCH))}\n\n{summary(title, groups, figures)}"


def resampling_tables(rows: list[Row]) -> str:
    def of_resizing(row: Row) -> float:
        return speedup(row) if row["case"].startswith("interpolate") else math.nan

    figure = "Ratio to PyTorch, resizing alone", of_resizing, ".2f"
    return passes_tables(*_split(rows, OTHER), ("usual", "other"), figure)


def _crowding_table(crowded: list[Row], spread: list[Row]) -> str:
    def slowdown(row: Row) -> str:
        where = {key: row[key] for key in ("size", "layout", "dtype")}
        same = [other for other in having(spread, where) if other["agrees"]]
        return number(microseconds(row) / microseconds(same[0]), ".2f") if same else ""

    labels: Cells = {"Case": itemgetter("size"), "Points": lambda r: r["case"].rpartition(", ")[2]}
    return table(crowded, labels, by_type({"µs": time_of(), "times the spread case": slowdown}))


def sampling_tables(rows: list[Row]) -> str:
    """Those of grid_sample, of its summary, of crowded points, and of the other operators."""
    crowded = [row for row in rows if row["case"].endswith((ONE_CELL, HALF_CLAMPED))]
    grids = [row for row in rows if row["case"].startswith("grid_sample") and row not in crowded]
    others = [row for row in rows if row not in grids + crowded]
    labels: Cells = {"Case": by_size, "Layout": lambda row: row.get("layout", "")}
    cells = {
        "µs": time_of(),
        "forward µs": time_of("forward"),
        "`enable()` µs": time_of(DROP_IN),
        "PyTorch µs": time_of("PyTorch"),
        "ratio": ratio_to(),
    }
    parts = []
    if grids:
        usual, other = _split(grids, OTHER)
        kinds = {layout: having(usual, {"layout": layout}) for layout in LAYOUTS}
        groups = {
            f"{short}, {kind}": having(group, {"dtype": dtype})
            for kind, group in (kinds | {"other sizes": other}).items()
            for dtype, short in TYPES.items()
        }
        parts.append(table(grids, labels, by_type(cells)))
        parts.append(summary("`grid_sample`", groups, [("Ratio to PyTorch", speedup, ".2f")]))
    if crowded:
        parts.append(_crowding_table(crowded, grids))
    if others:
        parts.append(table(others, {**labels, **PASS}, by_type(cells)))
    return "\n\n".join(parts)


def training_table(rows: list[Row], others: Sequence[str] = ()) -> str:
    baselines = "PyTorch", "torch.compile", "XLA", *others

    def lead(row: Row) -> str:
        ratios = [ratio for name in baselines if not math.isnan(ratio := speedup(row, name))]
        return number(min(ratios, default=math.nan), ".2f")

    columns = [
        *(Column(f"{who} µs", time_of(who)) for who in (OURS, *baselines)),
        Column("µs at copy bandwidth", lambda r: number(r["bytes"] / r["copy_bandwidth"] / 1e3)),
        Column("Ratio to the best baseline", lead),
    ]
    return table(rows, {"Case": by_size, "Type": itemgetter("dtype")}, columns)


def textbook_table(rows: list[Row]) -> str:
    cells = {"µs": time_of(), "textbook µs": time_of("textbook"), "ratio": ratio_to("textbook")}
    return table(rows, {"Case": by_size, **PASS}, by_type(cells))


def swept_name(row: Row) -> str:
    layout = ", channels-last" if row.get("layout") == "channels-last" else ""
    return f"{row['case']}{layout}{', both passes' if row['pass'] == 'step' else ''}"


def _power(row: Row) -> int:
    return int(row["size"].rpartition("^")[2])


def _compared_power(rows: list[Row]) -> int:
    return min(map(_power, rows), key=lambda power: abs(power - 8))


def is_cliff(row: Row, rows: Sequence[Row]) -> bool:
    """Whether it takes a fifth more time for each byte than a smaller size beyond the cache."""
    return any(
        CACHE_BYTES < other["bytes"] < row["bytes"] and 1.2 * of_copy(row) < of_copy(other)
        for other in rows
        if other["agrees"]
        and (swept_name(other), other["dtype"]) == (swept_name(row), row["dtype"])
    )


def sweep_table(rows: list[Row]) -> str:
    def column(title: str, power: int, cell: Callable[[Row], str]) -> Column:
        return Column(f"10^{power}: {title}", cell, {"size": f"odd 10^{power}"})

    def marked(row: Row) -> str:
        return percent(row) + (" !" if is_cliff(row, rows) else "")

    powers = sorted(set(map(_power, rows)))
    columns = [
        column("host µs", powers[0], time_of(clock="host")),
        column("PyTorch's host µs", powers[0], time_of("PyTorch", "host")),
        *(column("µs", power, time_of()) for power in powers if power < 7),
        *(column(PERCENT, power, marked) for power in powers if power >= 7),
        column("ratio to PyTorch", _compared_power(rows), ratio_to()),
    ]
    return table(rows, {"Case": swept_name, "Type": itemgetter("dtype")}, columns)


TABLES: dict[str, Callable[[list[Row]], str]] = {
    "calls": calls_table,
    "sums": sums_table,
    "integer_sums": integer_sums_table,
    "jax": jax_table,
    "fixed": fixed_table,
    "pooling": pooling_tables,
    "pooling_steps": pooling_steps_tables,
    "resampling": resampling_tables,
    "sampling": sampling_tables,
    "scatters": scatters_table,
    "sweep": sweep_table,
    "distributed": distributed_table,
    "training": partial(training_table, others=["cuDNN"]),
    "resampling_steps": training_table,
    "textbook": textbook_table,
    "models": models_table,
    "small_steps": small_steps_table,
    "hunt": hunt_table,
    "cliffs": cliffs_table,
    "repeatability": repeatability_table,
}


def sections(rows: list[Row]) -> dict[str, str]:
    """Return the text for each suite and device that has rows, by names such as "sums, cuda"."""
    return {
        f"{suite}, {device}": make(own)
        for suite, make in TABLES.items()
        for device in ("cuda", "cpu")
        if (own := having(rows, {"suite": suite, "device": device}))
    }
