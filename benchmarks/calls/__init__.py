"""Ordinary calls of every operator that `enable()` replaces, drawn from a seed and a number."""

from collections.abc import Callable
from functools import partial

from . import indexing, pooling, resampling, scans, sparse
from .call import FLOATS, Call, Choices

# One round of turns in so many needs no gradient, which sends some operators another way.
ROUNDS_PER_INFERENCE = 6

_RANKS = 1, 2, 3
_NEAREST = "nearest", "nearest-exact"
_SCATTERS = "index_add", "scatter_add", "index_reduce", "scatter_reduce"

# The generators take turns, so one that is listed twice is drawn twice as often.
FAMILIES: dict[str, list[Callable[[Choices], Call]]] = {
    "Pooling": [
        *(partial(pooling.strided, kind, n) for kind in ("max", "avg") for n in (*_RANKS, 2)),
        *(partial(pooling.adaptive, kind, n) for kind in ("max", "avg") for n in _RANKS),
        *(partial(pooling.fractional, n) for n in (2, 3)),
        *(partial(pooling.unpool, n) for n in _RANKS),
    ],
    "Resizing and padding": [
        *(partial(resampling.interpolate, mode, n) for mode in _NEAREST for n in _RANKS),
        partial(resampling.interpolate, "linear", 1),
        *(
            partial(resampling.interpolate, m, 2)
            for m in ("bilinear", "bilinear", "bicubic", "area")
        ),
        *(partial(resampling.interpolate, m, 2, antialias=True) for m in ("bilinear", "bicubic")),
        partial(resampling.interpolate, "trilinear", 3),
        *(partial(resampling.pad, mode, n) for mode in ("reflect", "replicate") for n in _RANKS),
    ],
    "Sampling": [
        *(partial(resampling.grid_sample, n) for n in (2, 2, 2, 3)),
        *[resampling.roi_align] * 2,
    ],
    "Scatters and indexing": [
        *(partial(indexing.scatter, name) for name in ("index_add", "scatter_add", *_SCATTERS)),
        *(partial(indexing.scatter, f"{name}_") for name in _SCATTERS),
        *(partial(indexing.read, name) for name in ["gather"] * 3 + ["index_select"] * 2),
        *[indexing.subscript, indexing.embedding] * 2,
        # Only in float16 is the gradient of the loss replaced too.
        *(partial(indexing.nll_loss, dtypes) for dtypes in (FLOATS, {"float16": 1})),
        *(indexing.index_put, indexing.take, indexing.bincount),
    ],
    "Sparse products": [
        *(sparse.product, sparse.product, sparse.trained_product, sparse.dense_times_sparse),
        *(partial(sparse.addmm, name) for name in ("addmm", "addmm_")),
        *(sparse.mv, sparse.sampled_addmm),
    ],
    "Scans": [partial(scans.scan, name) for name in ("cumprod", "cumprod_", "logcumsumexp")],
}
_TURNS = [(family, generator) for family, own in FAMILIES.items() for generator in own]


def draw(seed: int, number: int, device: str, most_elements: int) -> tuple[str, Call]:
    """Return a family and a call. They do not depend on which other calls are drawn."""
    rounds, turn = divmod(number, len(_TURNS))
    family, generator = _TURNS[turn]
    trains = (rounds + 1) % ROUNDS_PER_INFERENCE != 0
    return family, generator(Choices(f"{seed} {number}", device, most_elements, trains))
