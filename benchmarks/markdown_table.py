"""Lays the rows of a report out as a Markdown table, with one number in each cell."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gridstride._bench.report import Row


class Column(NamedTuple):
    title: str
    cell: Callable[[Row], str]
    # The column shows the row that has these values.
    where: Mapping[str, str] = {}


def having(rows: Iterable[Row], where: Mapping[str, str]) -> list[Row]:
    return [row for row in rows if where.items() <= row.items()]


def number(value: float, form: str = "") -> str:
    """By default it shows whole numbers from 20 up, and one decimal below that."""
    return "" if math.isnan(value) else format(value, form or (".0f" if value >= 20 else ".1f"))


def markdown(titles: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *lines))
    return "\n".join([header, "|---" * len(titles) + "|", *body])


def table(
    rows: Iterable[Row], labels: Mapping[str, Callable[[Row], str]], columns: Sequence[Column]
) -> str:
    """Rows with equal labels make one line. A row that failed its check shows no figure."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(label(row) for label in labels.values()), []).append(row)

    def cell(column: Column, group: list[Row]) -> str:
        found = having(group, column.where)
        if not found:
            return ""
        return column.cell(found[0]) if found[0]["agrees"] else "failed"

    lines = [[*names, *(cell(c, group) for c in columns)] for names, group in groups.items()]
    return markdown([*labels, *(column.title for column in columns)], lines)
