"""Compares gridstride's times in two JSON reports, row by row.

A ratio is the new time over the old, so above 1 the new run is slower. The last column is the same
ratio for the baseline's device time, which shows how much the machine itself has drifted. It exits
with 1 if a row has slowed on the device, has failed, or is missing from the new report.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import geometric_mean

from gridstride._bench.report import OURS, Row, label, microseconds, read_rows
from markdown_table import markdown, number


def ratio(old: Row, new: Row, who: str = OURS, clock: str = "device") -> float:
    return microseconds(new, who, clock) / microseconds(old, who, clock)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("old", type=Path)
    add("new", type=Path)
    add("--percent", type=float, default=3, help="the slowing that is allowed (default: 3)")
    add("--slower", action="store_true", help="show only the rows that are marked")
    options = parser.parse_args()
    old, new = (
        {label(row): row for row in read_rows(path.read_text())}
        for path in (options.old, options.new)
    )
    both = [name for name in old if name in new and old[name]["agrees"] and new[name]["agrees"]]
    limit, lines = 1 + options.percent / 100, []
    for name in both:
        before, after, cells = old[name], new[name], [name]
        for clock in "device", "host":
            change = ratio(before, after, clock=clock)
            cells += [number(microseconds(row, clock=clock)) for row in (before, after)]
            cells.append(f"{change:.3f}" + (" !" if change > limit else ""))
        cells.append(number(ratio(before, after, before.get("library", "PyTorch")), ".3f"))
        if not options.slower or any(cell.endswith("!") for cell in cells):
            lines.append(cells)
    titles = ["Row", "Old µs", "New µs", "Ratio", "Old host µs", "New host µs", "Ratio", "Baseline"]
    print(markdown(titles, lines), end="\n\n")

    slower = {}
    for clock in "device", "host":
        ratios = [ratio(old[name], new[name], clock=clock) for name in both]
        slower[clock] = sum(change > limit for change in ratios)
        mean = geometric_mean(ratios) if ratios else math.nan
        print(
            f"On the {clock}, {slower[clock]} of {len(both)} rows are over {options.percent:g}% "
            f"slower, and the geometric mean of the ratios is {mean:.3f}."
        )
    bad = [name for name in old | new if not new.get(name, {}).get("agrees")]
    for name in bad:
        print(f"{'Failed' if name in new else 'Missing'} in the new report: {name}")
    for name in new:
        if name not in both and name not in bad:
            print(f"No old figure: {name}")
    return 1 if slower["device"] or bad else 0


if __name__ == "__main__":
    sys.exit(main())
