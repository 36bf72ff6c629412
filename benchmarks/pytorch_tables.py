"""The tables of the drop-in: whole models, single calls, and the operators that do not repeat."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from statistics import geometric_mean
from typing import Any, TypeAlias

from gridstride._bench.report import OURS, Row, microseconds
from markdown_table import Column, having, markdown, number, table

# Each kernel's microseconds and calls in a step.
Profile: TypeAlias = Mapping[str, tuple[float, float]]

STOCK, DETERMINISTIC = "PyTorch", "deterministic"
# It names gridstride's own time on ordinary data, beside that on hard data.
ORDINARY = "ordinary"
REPEATS = "repeats"
# In the place of a time, this key holds the name of the operator that refused to run.
RAISES = "raises"
# A drawn call is too slow if it takes more than so many times PyTorch's time, and more than so many
# microseconds. A shorter one hides behind the host time of a step.
ALLOWED_RATIO, NOTICED_MICROSECONDS = 2, 50
# A profile shows this many kernels, and this many characters of a name.
SHOWN_KERNELS, NAME_LENGTH = 12, 140


def flagged(audit: Mapping[str, Any]) -> list[str]:
    """What an audit found to differ, to raise in deterministic mode or to fall back."""
    return sorted({*audit["would_raise"], *audit["differs"], *audit["fell_back"]})


def _ratio(row: Row, figure: str = "device") -> float:
    """gridstride's time or memory over PyTorch's, so below 1 gridstride needs less."""
    ours, stock = (row["times"].get(who, {}).get(figure, math.nan) for who in (OURS, STOCK))
    return float(ours / stock)


def _model_cells(row: Row) -> list[str]:
    def audited(who: str) -> str:
        audit = row.get("audits", {}).get(who)
        if not audit or "error" in audit:
            return "failed"
        found = ", ".join(f"`{name}`" for name in flagged(audit))
        if audit["unseen"]:
            return f"{found or 'no findings'}; not checked: {', '.join(audit['unseen'])}"
        return found or "clean"

    mode = row["times"].get(DETERMINISTIC, {})
    peaks = [row["times"].get(who, {}).get("peak_bytes", math.nan) for who in (STOCK, OURS)]
    return [
        row["case"] + (", compiled" if row["mode"] == "compiled" else ""),
        row["dtype"],
        *(number(microseconds(row, who) / 1e3, ".1f") for who in (STOCK, OURS)),
        number(_ratio(row), ".2f"),
        f"`{mode[RAISES]}` raises"
        if RAISES in mode
        else number(mode.get("device", math.nan) / 1e3, ".1f"),
        *(number(peak / 2**20, ".0f") for peak in peaks),
        number(_ratio(row, "peak_bytes"), ".2f"),
        ("failed", "identical", "different")[len(set(row.get("digests", ())))],
        audited(OURS),
        audited(STOCK),
    ]


def _model_summary(rows: list[Row], figure: str) -> list[str]:
    """The geometric mean and the worst. A model without a figure would flatter both."""
    if not all(OURS in row["times"] for row in rows):
        return ["failed"] * 2
    ratios = {
        row["case"] + ", compiled" * (row["mode"] == "compiled"): _ratio(row, figure)
        for row in rows
    }
    if any(map(math.isnan, ratios.values())):
        return [""] * 2
    name, worst = max(ratios.items(), key=itemgetter(1))
    return [f"{geometric_mean(ratios.values()):.2f}", f"{worst:.2f} ({name})"]


def models_table(rows: list[Row]) -> str:
    titles = [
        *("Model", "Setting", "Default ms", "One line ms", "Time", "Deterministic mode ms"),
        *("Default MiB", "One line MiB", "Memory"),
        *("Two processes", "Audit", "Audit without the one line"),
    ]
    groups = {mode: own for mode in ("eager", "compiled") if (own := having(rows, {"mode": mode}))}
    if len(groups) > 1:
        groups["all"] = rows
    summary = [
        [
            f"{name.capitalize()} ({len(own)})",
            *_model_summary(own, "device"),
            *_model_summary(own, "peak_bytes"),
        ]
        for name, own in groups.items()
    ]
    figures = [
        f"{what}, {how}" for what in ("Time", "Memory") for how in ("geometric mean", "worst")
    ]
    return (
        f"{markdown(titles, map(_model_cells, rows))}\n\n{markdown(['Models', *figures], summary)}"
    )


def profile_table(stock: Profile, ours: Profile) -> str:
    """The kernels whose time in a step differs most between the two variants, and all the rest."""

    def totals(names: Sequence[str], part: int) -> list[float]:
        return [sum(p[name][part] for name in names if name in p) for p in (stock, ours)]

    def change(names: Sequence[str]) -> float:
        before, after = totals(names, 0)
        return after - before

    def line(title: str, names: Sequence[str]) -> list[str]:
        times = (f"{time / 1e3:.2f}" for time in totals(names, 0))
        calls = (f"{count:.0f}" for count in totals(names, 1))
        return [f"{change(names) / 1e3:+.2f}", *times, *calls, title]

    names = sorted({*stock, *ours}, key=lambda name: (-abs(change([name])), name))
    shown = sorted(names[:SHOWN_KERNELS], key=lambda name: -change([name]))
    lines = [line(f"`{name.removeprefix('void ')[:NAME_LENGTH]}`", [name]) for name in shown]
    lines += [line("The other kernels", names[SHOWN_KERNELS:]), line("All kernels", names)]
    titles = "Change, ms", "Default ms", "One line ms", "Default calls", "One line calls", "Kernel"
    return markdown(titles, lines)


def small_steps_table(rows: list[Row]) -> str:
    columns = [
        Column("PyTorch, µs", lambda row: number(microseconds(row, STOCK))),
        Column("gridstride, µs", lambda row: number(microseconds(row))),
        Column("Speed-up", lambda row: number(1 / _ratio(row), ".2f")),
    ]
    return table(rows, {"Step": itemgetter("case"), "Input": itemgetter("size")}, columns)


def _is_noticed(row: Row) -> bool:
    return microseconds(row) > NOTICED_MICROSECONDS


def is_too_slow(row: Row) -> bool:
    """A row of the fixed list has its own limit, however short it is."""
    if "allowed" not in row:
        return _is_noticed(row) and _ratio(row) > ALLOWED_RATIO
    baseline = ORDINARY if ORDINARY in row["times"] else STOCK
    return bool(microseconds(row) > row["allowed"] * microseconds(row, baseline))


def _side_by_side(row: Row) -> dict[str, str]:
    """The figures of one pass, by their titles. A time from the wall clock has a star."""
    names = {STOCK: "PyTorch", OURS: "`enable()`"}
    times = {name: row["times"].get(who, {}) for who, name in names.items()}
    cells = {
        f"{name} µs": number(own.get("device", math.nan))
        + "\\*" * (row["device"] == "cuda" and "wall" in own)
        for name, own in times.items()
    }
    cells["Times PyTorch's"] = number(_ratio(row), ".2f") if row["agrees"] else "failed"
    for name, own in times.items():
        cells[f"{name} MiB"] = number(own.get("peak_bytes", math.nan) / 2**20, ".0f")
    return cells


def _from_cells(lines: Sequence[Mapping[str, str]]) -> str:
    return markdown(list(lines[0]), (list(line.values()) for line in lines)) if lines else ""


def cliffs_table(rows: list[Row]) -> str:
    return _from_cells(
        [
            {"Call": row["case"], "Type": row["dtype"], "Pass": row["pass"]}
            | _side_by_side(row)
            | {"Times its ordinary time": number(microseconds(row) / microseconds(row, ORDINARY))}
            for row in rows
        ]
    )


def _compared(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not math.isnan(_ratio(row))]


def slowest_table(rows: list[Row], count: int) -> str:
    """The passes that take long enough to be noticed, and lose most against PyTorch."""
    slowest = sorted(filter(_is_noticed, _compared(rows)), key=_ratio, reverse=True)
    return _from_cells(
        [
            {"Number": str(row["number"])}
            | _side_by_side(row)
            | {"Pass": ", ".join(row[key] for key in ("case", "pass", "dtype", "arguments"))}
            for row in slowest[:count]
        ]
    )


def hunt_table(rows: list[Row]) -> str:
    """The distribution of gridstride's time over PyTorch's, for each family and for all."""

    def line(name: str, own: list[Row]) -> dict[str, str]:
        ratios = [_ratio(row) for row in _compared(own)]
        noticed = [_ratio(row) for row in _compared(own) if _is_noticed(row)]
        edges = 0, 0.5, 1, ALLOWED_RATIO, math.inf
        counts = [sum(low < ratio <= high for ratio in ratios) for low, high in pairwise(edges)]
        above, long = f"Above {ALLOWED_RATIO}", f"over {NOTICED_MICROSECONDS} µs"
        return {
            "Family": name,
            "Calls": str(len({row["size"] for row in own})),
            "Failed": str(sum(not row["agrees"] for row in own)),
            "Passes": str(len(ratios)),
            "Geometric mean": f"{geometric_mean(ratios):.2f}" if ratios else "",
            **{
                f"{a} to {b}": str(n)
                for (a, b), n in zip(pairwise(edges), counts[:-1], strict=False)
            },
            above: str(counts[-1]),
            f"{above} and {long}": str(sum(map(is_too_slow, own))),
            f"Worst {long}": number(max(noticed, default=math.nan), ".2f"),
        }

    families = dict.fromkeys(row["family"] for row in rows)
    lines = [line(family, having(rows, {"family": family})) for family in families]
    return _from_cells([*lines, line("All", rows)])


def _verdict(row: Row, who: str) -> str:
    passes = row["verdicts"][who]
    bad = [f"{name} {verdict}" for name, verdict in passes.items() if verdict != REPEATS]
    return "the probe failed" if "failed" in passes.values() else ", ".join(bad) or REPEATS


def verdicts_table(rows: list[Row]) -> str:
    titles = "Operator", "PyTorch's default", "Its deterministic mode", "`make_deterministic`"
    variants = STOCK, DETERMINISTIC, OURS
    return markdown(titles, ([r["case"], *(_verdict(r, who) for who in variants)] for r in rows))


def repeatability_table(rows: list[Row]) -> str:
    """The manual's list: what the one line leaves, and what could not be tried."""
    left = [row for row in rows if not row["agrees"] or _verdict(row, OURS) != REPEATS]
    cured = [r for r in rows if r not in left and _verdict(r, DETERMINISTIC) != REPEATS]
    text = (
        f"Of {len(rows)} calls tried with PyTorch {rows[0]['pytorch']} ({rows[0]['machine']}), "
        f"{len(rows) - len(left)} repeat after `make_deterministic`.\nIn PyTorch's deterministic "
        f"mode alone, {len(cured)} of those raise or differ."
    )
    return f"{text} These are the other calls:\n\n{verdicts_table(left)}" if left else text
