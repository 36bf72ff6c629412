"""Example calls of the operators that take indices or compute them."""

import math
from collections.abc import Sequence
from typing import Any

from .entry import SAME, Entry, Size
from .libraries import INTEGERS, Array, Draw
from .shapes import ShapeRule, rows, square, vector

_UNRAVELLED = (99, 7, 2**20)


def _add_at(ops: Any, x: Array, source: Array, index: Array) -> Array:
    x = x.copy()
    ops.add.at(x, index, source)
    return x


def _scatter(
    name: str, shape: ShapeRule, terms: int = 16, bins: int = 0, skew: int = 1, minor: bool = True
) -> Entry:
    """Add rows into `bins` destinations, or into so many that each gets about `terms` rows."""
    expands = name.startswith("scatter_add")

    def arrays(draw: Draw, count: int, *row: int) -> Sequence[Array]:
        size = bins or max(count // terms + count % 2, 1)
        index = draw.indices(size, count, skew=skew)
        if expands:
            index = draw.xp.broadcast_to(index[:, None], (count, *row))
        return draw(size, *row), draw(count, *row), index

    def call(ops: Any, x: Array, source: Array, index: Array) -> Array:
        return (ops.scatter_add if expands else ops.index_add)(x, 0, index, source)

    def numpy(ops: Any, x: Array, source: Array, index: Array) -> Array:
        return _add_at(ops, x, source, index[:, 0] if expands else index)

    baselines = {"PyTorch": SAME, "NumPy": numpy}
    return Entry(name, shape, arrays, call, auxiliary=1, baselines=baselines, minor=minor)


def _select_rows(
    name: str, width: int, uses: float, fixed: Sequence[Size], minor: bool = True
) -> Entry:
    """Each row of the table is read about `uses` times."""
    return Entry(
        name,
        rows(width),
        lambda draw, count, width: (
            draw(size := int(count / uses) + 1, width),
            draw.indices(size, count),
        ),
        lambda ops, x, index: ops.index_select(x, 0, index),
        fixed=fixed,
        auxiliary=1,
        forward_bytes=lambda arrays, results: 2 * results[0].nbytes + arrays[1].nbytes,
        beside_copy=True,
        minor=minor,
    )


def _widths(*widths: int) -> list[Size]:
    return [Size(f"width {width}", (min(2_300_000, 2**28 // width), width)) for width in widths]


ENTRIES = [
    _select_rows("index_select, rows", 64, 13.6, _widths(4, 32, 33, 40, 64, 65, 1023), minor=False),
    _select_rows("index_select, rows read once", 33, 1, _widths(32, 33, 64, 65, 1023)),
    Entry(
        "index_select, columns",
        square,
        lambda draw, count, width: (draw(count, width), draw.indices(width, width)),
        lambda ops, x, index: ops.index_select(x, 1, index),
        fixed=[Size("8192 by 4095", (8192, 4095))],
        auxiliary=1,
        beside_copy=True,
        minor=True,
    ),
    Entry(
        "gather, last axis",
        square,
        lambda draw, *shape: (draw(*shape), draw.indices(shape[1], *shape)),
        lambda ops, x, index: ops.gather(x, 1, index),
        fixed=[Size("8192 by 4096", (8192, 4096))],
        auxiliary=1,
        beside_copy=True,
    ),
    _scatter("index_add, single values", vector),
    _scatter("index_add, 32 values a bin", vector, terms=32),
    _scatter("index_add, values into 256 bins", vector, bins=256),
    _scatter("index_add, rows of 127", rows(127)),
    _scatter("index_add, rows of 128", rows(128), minor=False),
    _scatter("index_add, rows of 128, skewed", rows(128), skew=6),
    _scatter("scatter_add, rows of 128", rows(128)),
    _scatter("scatter_add, rows of 128, skewed", rows(128), skew=6),
    Entry(
        "index_add, skewed values times 3",
        vector,
        lambda draw, count: (draw(100), draw(count), draw.indices(100, count, skew=6)),
        lambda ops, x, source, index: ops.index_add(x, 0, index, source, alpha=3),
        auxiliary=1,
        minor=True,
    ),
    Entry(
        "scatter_add, full int32 index",
        square,
        lambda draw, *shape: (
            draw(shape[0], 90),
            draw(*shape),
            draw.indices(90, *shape, skew=6, dtype="int32"),
        ),
        lambda ops, x, source, index: ops.scatter_add(x, 1, index, source),
        auxiliary=1,
        baselines={"PyTorch": lambda ops, x, source, index: x.scatter_add(1, index.long(), source)},
        minor=True,
    ),
    Entry(
        "divmod",
        vector,
        call=lambda ops, x: ops.divmod(x, -41),
        dtypes=INTEGERS,
        baselines={"PyTorch": lambda ops, x: (x // -41, x % -41), "NumPy": SAME},
    ),
    Entry(
        "unravel_index",
        vector,
        lambda draw, count: (draw.indices(math.prod(_UNRAVELLED), count, dtype=draw.dtype),),
        options={"shape": _UNRAVELLED},
        dtypes=INTEGERS,
        minor=True,
    ),
]
