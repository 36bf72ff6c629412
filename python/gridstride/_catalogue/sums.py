"""Example calls of the exact sums."""

from collections.abc import Sequence
from typing import Any

from .entry import EVERY_LIBRARY, SAME, Entry, two_arrays
from .libraries import FLOATS, INTEGERS, NARROW, Array, Draw
from .shapes import ShapeRule, images, rows, square, vector

_FEATURE_MAPS = images(2, side=128, channels=256)


def _sum_of_products(ops: Any, a: Array, b: Array) -> Array:
    """Unlike PyTorch's own dot products, this takes integers on every device."""
    return (a * b).sum(-1)


def _kept(length: int) -> int:
    """How many terms at the start of an axis are not cancelled. The rest form pairs."""
    return 2 - length % 2


def _cancelling(draw: Draw, shape: Sequence[int], axis: int, sign: int = -1) -> Array:
    """Return a few ordinary terms along `axis`, then huge and tiny ones, and those times `sign`.

    The terms spread over 80 binary orders of magnitude, so that no error bound decides their sum.
    """
    kept = _kept(shape[axis])
    start, half = (
        [*shape[:axis], n, *shape[axis + 1 :]] for n in (kept, (shape[axis] - kept) // 2)
    )
    terms = draw(*half)
    if sign < 0 and draw.dtype in FLOATS and draw.dtype != "float16":
        exponents = draw.cast(draw.indices(80, *half) - 40, "float32")
        terms = terms * draw.cast(draw.xp.exp2(exponents), draw.dtype)
    mirrored = draw.xp.flip(-terms if sign < 0 else terms, (axis,))
    return draw.xp.concatenate([draw(*start), terms, mirrored], axis)


def _uncancelled(x: Array, axis: int) -> Array:
    return x[(slice(None),) * axis + (slice(_kept(x.shape[axis])),)]


def _sum(name: str, shape: ShapeRule, *axes: int) -> list[Entry]:
    """Return a sum of random terms, and one whose terms cancel and so need the exact pass."""
    shared: dict[str, Any] = {"options": {"axis": axes}, "minor": True}
    return [
        Entry(f"sum, {name}", shape, baselines={"PyTorch": SAME, "NumPy": SAME}, **shared),
        Entry(
            f"sum, {name}, cancelling",
            shape,
            lambda draw, *sizes: (_cancelling(draw, sizes, axes[-1]),),
            reference=lambda ops, x, axis: ops.sum(_uncancelled(x, axes[-1]), axis),
            **shared,
        ),
    ]


def _vecdot(width: int, minor: bool = False) -> Entry:
    baselines = {"PyTorch": SAME, "NumPy": lambda ops, a, b: (a[:, None] @ b[..., None])[:, 0, 0]}
    name = f"vecdot, rows of {width}"
    return Entry(
        name, rows(width), two_arrays, baselines=baselines, reference=_sum_of_products, minor=minor
    )


def _of_integers(name: str, shape: ShapeRule, **options: Any) -> Entry:
    if name.startswith("sum"):
        return Entry(name, shape, options=options, dtypes=NARROW, minor=True)
    baselines = {"PyTorch": lambda ops, x, **own: ops.mean(x, **own, dtype=ops.float64)}
    dtypes = NARROW[:1] + INTEGERS
    return Entry(name, shape, options=options, dtypes=dtypes, baselines=baselines, minor=True)


ENTRIES = [
    Entry("dot", vector, two_arrays, baselines=EVERY_LIBRARY, reference=_sum_of_products),
    Entry("sum", vector, baselines=EVERY_LIBRARY),
    Entry(
        "sum, cancelling",
        vector,
        lambda draw, count: (_cancelling(draw, [count], 0),),
        reference=lambda ops, x: ops.sum(_uncancelled(x, 0)),
        minor=True,
    ),
    *_sum("over N, H, W", _FEATURE_MAPS, 0, 2, 3),
    *_sum("columns", square, 0),
    *_sum("rows of 1024", rows(1024), 1),
    Entry("sum, rows", square, options={"axis": 1}, minor=True),
    Entry("sum, rows of 7", rows(7), options={"axis": 1}, minor=True),
    Entry("sum, 3 rows", lambda count, odd: (3, count // 3 | odd), options={"axis": 1}, minor=True),
    _of_integers("sum, narrow integers", vector),
    _of_integers("sum, narrow rows of 1024", rows(1024), axis=1),
    _of_integers("sum, narrow columns", square, axis=0),
    _of_integers("mean, integers", vector),
    _of_integers("mean, integer columns", square, axis=0),
    Entry("mean, columns", square, options={"axis": 0}, dtypes=FLOATS, baselines=EVERY_LIBRARY),
    Entry("mean, rows of 7", rows(7), options={"axis": 1}, dtypes=FLOATS, minor=True),
    Entry("norm", vector, dtypes=FLOATS, minor=True),
    Entry(
        "norm, rows of 1024",
        rows(1024),
        options={"axis": 1},
        dtypes=FLOATS,
        baselines=EVERY_LIBRARY,
    ),
    _vecdot(1024),
    _vecdot(1023, minor=True),
    Entry(
        "vecdot, rows of 1024, cancelling",
        rows(1024),
        lambda draw, *shape: (_cancelling(draw, shape, 1), _cancelling(draw, shape, 1, sign=1)),
        reference=lambda ops, a, b: _sum_of_products(ops, _uncancelled(a, 1), _uncancelled(b, 1)),
        minor=True,
    ),
    Entry(
        "vecdot, broadcast",
        rows(300),
        lambda draw, count, width: (draw(count, 1, width), draw(3, width)),
        baselines={"PyTorch": _sum_of_products},
        minor=True,
    ),
]
