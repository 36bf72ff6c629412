"""The calls that `repeatability.py` tries. None of them knows of gridstride.

They cover the lists in the documentation of `torch.use_deterministic_algorithms`, each CUDA kernel
of PyTorch 2.11 and 2.16 and of torchvision that alerts in that mode, and other operators that add
with atomics or scan. Many terms meet in each result, so that a changing order changes its bits.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
import torchvision
from torch.nn import functional

Maker: TypeAlias = Callable[[], Any]


class Probe(NamedTuple):
    call: Callable[..., Any]  # Its first result is differentiated, if any input needs a gradient.
    inputs: tuple[Maker, ...]


Probes: TypeAlias = Iterator[tuple[str, Probe]]

# Scattered terms: how many, into how many places, and in rows of what width.
TERMS, PLACES, WIDTH = 2**15, 256, 16
LONG = 2**21  # elements of a scan, which then spans hundreds of blocks
NODES, EDGES = 2**13, 2**18  # of a sparse matrix
PLANES = {1: (8, 16, 2000), 2: (4, 16, 61, 61), 3: (2, 8, 23, 23, 23)}


def _probe(
    name: str, call: Callable[..., Any], *inputs: Maker, note: str = ""
) -> tuple[str, Probe]:
    return f"`{name}`{', ' if note else ''}{note}", Probe(call, inputs)


def trained(*shape: int, dtype: Any = torch.float32) -> Maker:
    return lambda: torch.randn(shape, dtype=dtype, requires_grad=True)


def fixed(*shape: int) -> Maker:
    return lambda: torch.randn(shape)


def near_one(*shape: int, spread: float = 0.05, trains: bool = True) -> Maker:
    """A long product of these stays finite."""
    return lambda: (spread * torch.randn(shape)).exp().requires_grad_(trains)


def indices(places: int, *shape: int) -> Maker:
    return lambda: torch.randint(places, shape)


def _windows() -> Probes:
    for rank, shape in PLANES.items():
        x, small = trained(*shape), trained(*shape[:2], *[7] * rank)
        for kind in "avg", "max":
            name = f"{kind}_pool{rank}d"
            yield _probe(name, partial(getattr(functional, name), kernel_size=5, stride=1), x)
            name = f"adaptive_{name}"
            yield _probe(name, partial(getattr(functional, name), output_size=19), small)
        if rank > 1:
            name = f"fractional_max_pool{rank}d"
            pool = partial(getattr(functional, name), kernel_size=5, output_ratio=[0.7] * rank)
            yield _probe(name, pool, x)
        name = f"max_unpool{rank}d"
        unpool = partial(getattr(functional, name), kernel_size=2)
        yield _probe(name, unpool, x, indices(PLACES, *shape), note="repeated indices")
        for mode in "reflect", "replicate", "circular":
            pad = partial(functional.pad, pad=[min(shape[-1] - 1, 200)] * 2 * rank, mode=mode)
            yield _probe("pad", pad, x, note=f"{rank}-D {mode}")
        modes = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
        for mode in "nearest", "nearest-exact", "area", *modes:
            resize = partial(functional.interpolate, size=(3000, 100, 40)[rank - 1], mode=mode)
            yield _probe("interpolate", resize, small, note=f"{rank}-D {mode}")
            if mode in ("bilinear", "bicubic"):
                smooth = partial(resize, antialias=True)
                yield _probe("interpolate", smooth, small, note=f"antialiased {mode}")
    yield _probe("Tensor.unfold", lambda x: x.unfold(-1, 16, 1), trained(*PLANES[1]))
    yield _probe(
        "as_strided", lambda x: x.as_strided((4096, 64), (1, 1)), trained(8192), note="overlapping"
    )
    yield _probe(
        "stft",
        lambda x, w: torch.view_as_real(torch.stft(x, 512, window=w, return_complex=True)),
        trained(8, 16000),
        fixed(512),
    )


def _boxes(count: int = 256, extent: int = 32) -> Any:
    corners = torch.rand(count, 2) * extent / 2
    return torch.cat([torch.zeros(count, 1), corners, corners + extent / 3], 1)


def _sampling() -> Probes:
    images, grid = trained(2, 8, 16, 16), trained(2, 128, 128, 2)
    for mode in "bilinear", "nearest", "bicubic":
        sample = partial(functional.grid_sample, mode=mode, align_corners=False)
        yield _probe("grid_sample", sample, images, grid, note=f"2-D {mode}")
    sample = partial(functional.grid_sample, align_corners=True)
    yield _probe("grid_sample", sample, images, grid, note="as cuDNN takes it")
    yield _probe(
        "grid_sample", sample, trained(2, 4, 8, 8, 8), trained(2, 32, 32, 32, 3), note="3-D"
    )
    grid_of = partial(functional.affine_grid, size=(8, 1, 128, 128), align_corners=True)
    yield _probe("affine_grid", grid_of, trained(8, 2, 3))

    features = trained(1, 49, 32, 32)
    # In deterministic mode, torchvision's function would first compile a version in Python.
    yield _probe(
        "torch.ops.torchvision.roi_align",
        lambda x, boxes: torch.ops.torchvision.roi_align(x, boxes, 1.0, 7, 7, 2, False),
        features,
        _boxes,
    )
    for name in "roi_pool", "ps_roi_align", "ps_roi_pool":
        pool = partial(getattr(torchvision.ops, name), output_size=7)
        yield _probe(f"torchvision.ops.{name}", pool, features, _boxes)
    operands = trained(4, 8, 34, 34), trained(4, 18, 32, 32), trained(8, 8, 3, 3)
    yield _probe("torchvision.ops.deform_conv2d", torchvision.ops.deform_conv2d, *operands)


def _shorten_quantized(x: Any) -> Any:
    """Only the CPU has this operator."""
    return torch.quantize_per_tensor(x.cpu(), 0.1, 0, torch.qint8).resize_(PLACES).int_repr()


def _indexing() -> Probes:
    table, terms, flat = trained(PLACES, WIDTH), trained(TERMS, WIDTH), trained(TERMS)
    rows, full = indices(PLACES, TERMS), indices(PLACES, TERMS, WIDTH)
    yield _probe("x[index]", lambda x, i: x[i], table, rows)
    yield _probe("index_select", lambda x, i: x.index_select(0, i), table, rows)
    yield _probe("gather", lambda x, i: x.gather(0, i), table, full)
    yield _probe("take", torch.take, table, rows)
    repeats = indices(256, PLACES)
    yield _probe("repeat_interleave", partial(torch.repeat_interleave, dim=0), table, repeats)
    yield _probe("embedding", functional.embedding, rows, table)
    for mode in "sum", "mean", "max":
        bag = partial(functional.embedding_bag, mode=mode)
        yield _probe("embedding_bag", bag, indices(PLACES, TERMS // 4, 4), table, note=mode)

    def along_rows(name: str, **options: Any) -> Callable[..., Any]:
        return lambda x, index, source: getattr(x, name)(0, index, source, **options)

    for name, index in ("index_add", rows), ("scatter_add", full):
        yield _probe(name, along_rows(name), table, index, terms)
    for name, index in ("index_copy", rows), ("scatter", full):
        yield _probe(name, along_rows(name), table, index, terms, note="repeated indices")
    for adds, note in (True, "accumulating"), (False, "repeated indices"):
        yield _probe(
            "index_put",
            lambda x, i, v, a=adds: x.index_put((i,), v, a),
            table,
            rows,
            terms,
            note=note,
        )
        yield _probe("put", partial(torch.put, accumulate=adds), table, rows, flat, note=note)
    for how in "add", "multiply":
        operands = fixed(PLACES, WIDTH), full, near_one(TERMS, WIDTH, trains=False)
        yield _probe(
            "scatter", along_rows("scatter", reduce=how), *operands, note=f'`reduce="{how}"`'
        )
    for name, index in ("scatter_reduce", full), ("index_reduce", rows):
        for how in "sum", "mean", "prod", "amax", "amin":
            if (name, how) != ("index_reduce", "sum"):
                call = along_rows(name, reduce=how)
                yield _probe(name, call, table, index, near_one(TERMS, WIDTH), note=how)
    yield _probe(
        "segment_reduce",
        lambda x, lengths: torch.segment_reduce(x, "sum", lengths=lengths),
        terms,
        lambda: torch.full((PLACES,), TERMS // PLACES),
    )
    yield _probe("bincount", torch.bincount, rows, fixed(TERMS), note="with weights")
    yield _probe("histc", torch.histc, fixed(LONG))
    yield _probe("resize_", _shorten_quantized, fixed(TERMS), note="quantized")


def _ties() -> Any:
    return torch.randint(8, (64, 2048)).float().requires_grad_()


def _scans_and_selections() -> Probes:
    for name in "cumsum", "cumprod", "logcumsumexp", "cummax":
        scan = partial(getattr(torch, name), dim=-1)
        for shape, note in ((LONG,), "one long row"), ((64, 4096), "many rows"):
            values = near_one(*shape, spread=1e-3) if name == "cumprod" else trained(*shape)
            yield _probe(name, scan, values, note=note)
    for name in "median", "nanmedian", "mode", "sort":
        yield _probe(name, partial(getattr(torch, name), dim=1), _ties, note="along an axis")
    for name in "kthvalue", "topk":
        yield _probe(name, partial(getattr(torch, name), k=1000), _ties)


def _edges(layout: Any = None) -> Maker:
    """A matrix with a few very long rows and columns. Without a layout, it is not coalesced."""

    def make() -> Any:
        places = (torch.rand(2, EDGES, dtype=torch.float64) ** 4 * NODES).long()
        matrix = torch.sparse_coo_tensor(places, torch.randn(EDGES), (NODES, NODES))
        return matrix.coalesce().to_sparse(layout=layout) if layout else matrix

    return make


def _sparse() -> Probes:
    dense = trained(NODES, 40)
    layouts = {"COO": torch.sparse_coo, "CSR": torch.sparse_csr, "CSC": torch.sparse_csc}
    for name, layout in layouts.items():
        matrix = _edges(layout)
        yield _probe("mm", torch.mm, matrix, dense, note=f"{name} times dense")
        yield _probe("mv", torch.mv, matrix, trained(NODES), note=name)
        yield _probe("sparse.addmm", torch.sparse.addmm, dense, matrix, dense, note=name)
    coo, csr = _edges(torch.sparse_coo), _edges(torch.sparse_csr)
    yield _probe(
        "sparse.sampled_addmm",
        lambda a, x: torch.sparse.sampled_addmm(a, x, x.T).values(),
        csr,
        fixed(NODES, 40),
    )
    yield _probe(
        "bmm", lambda a, x: torch.stack([a, a]).bmm(x), coo, trained(2, NODES, 40), note="COO"
    )
    yield _probe("hspmm", lambda a, x: torch.hspmm(a, x).to_dense(), coo, fixed(NODES, 40))
    yield _probe(
        "sparse.mm",
        lambda a, b: torch.sparse.mm(a, b.to_sparse()).coalesce().values(),
        coo,
        fixed(NODES, 8),
        note="two COO matrices",
    )
    yield _probe("sparse.sum", lambda a: torch.sparse.sum(a, 0).to_dense(), coo)
    yield _probe("sparse.softmax", lambda a: torch.sparse.softmax(a, 1).coalesce().values(), coo)
    yield _probe("coalesce", lambda a: a.coalesce().values(), _edges())
    yield _probe("to_dense", lambda a: a.to_dense()[:PLACES], _edges(), note="not coalesced")


def _ctc_loss(scores: Any, targets: Any) -> Any:
    (frames, batch, _), length = scores.shape, targets.shape[1]
    return functional.ctc_loss(
        scores.log_softmax(2), targets + 1, [frames] * batch, [length] * batch
    )


def _layers_and_losses() -> Probes:
    yield _probe("nll_loss", functional.nll_loss, trained(TERMS, 8), indices(8, TERMS))
    pixels = trained(8, 8, 128, 128), indices(8, 8, 128, 128)
    yield _probe("nll_loss", functional.nll_loss, *pixels, note="for each pixel")
    yield _probe("ctc_loss", _ctc_loss, trained(400, 32, 8), indices(7, 32, 100))
    yield _probe("cdist", partial(torch.cdist, p=1), trained(512, 16), trained(512, 16))
    for rank, shape in PLANES.items():
        weights = trained(shape[1], shape[1], *[3] * rank)
        for name in f"conv{rank}d", f"conv_transpose{rank}d":
            yield _probe(name, getattr(functional, name), trained(*shape), weights)
    for dtype in "float32", "bfloat16":
        heads = [trained(1, 2, 2048, 64, dtype=getattr(torch, dtype))] * 3
        name = "scaled_dot_product_attention"
        yield _probe(name, getattr(functional, name), *heads, note=dtype)


PROBES = dict(
    probe
    for family in (
        _windows,
        _sampling,
        _indexing,
        _scans_and_selections,
        _sparse,
        _layers_and_losses,
    )
    for probe in family()
)


def _compiled_scan(name: str, values: Maker) -> tuple[str, Probe]:
    def scan(x: Any) -> Any:
        return getattr(torch, name)(x, 0)

    return _probe(name, lambda x: torch.compile(scan)(x), values, note="compiled")


COMPILED_PROBES = dict(
    [
        _compiled_scan("cumsum", trained(LONG)),
        # PyTorch would trace its gradient with a step for each element.
        _compiled_scan("cumprod", near_one(LONG, spread=1e-3, trains=False)),
        _compiled_scan("logcumsumexp", trained(LONG)),
    ]
)
