"""The drop-in beside stock PyTorch, on seeded random calls.

Both must give the same values, types, strides, aliasing and version counts, the same first and
second derivatives, and for a bad call the same error. An operator joins with a row in `ROWS`.

A row takes a `Draw` and makes one call with what it draws. It runs twice with one seed, so it must
not use other randomness. It draws no bad data, which would be fatal to PyTorch on a GPU, and none
of the deliberate differences that the manual lists.
"""

import pytest
import torch
import torchvision
from torch.nn import functional

import gridstride.torch
from differential import LAYOUTS, outcome
from dropin import replaced
from gridstride import _native
from gridstride.torch import _routes
from kinds import every_torch_device, need

CALLS = 150
aten = torch.ops.aten


def max_pool(d):
    rank = d.randint(1, 3)
    x, kernel = d.image(rank, 2), d.number(1, 3)
    if rank == 3 and x.ndim == 4:
        x = x.contiguous()
    options = d.number(1, 3), d.randint(0, max(kernel, 0) // 2) + 9 * d.spoils()
    pool = getattr(functional, f"max_pool{rank}d")
    return pool(x, kernel, *options, ceil_mode=d.random() < 0.5, return_indices=d.random() < 0.5)


def avg_pool(d):
    rank = d.randint(1, 3)
    x, kernel = d.image(rank, 3), d.number(1, 3)
    padding = d.randint(0, max(kernel, 0) // 2)
    if padding and d.device == "cuda":
        x = x.contiguous()
    flags = d.random() < 0.5, d.random() < 0.5
    divisor = [d.choice([None, None, 3, 0])] * (rank > 1)
    return getattr(functional, f"avg_pool{rank}d")(
        x, kernel, d.number(1, 3), padding, *flags, *divisor
    )


def adaptive(kind):
    def row(d):
        rank = d.randint(1, 3)
        size = d.choice([[1] * rank, d.shape(rank), d.shape(rank + d.spoils())])
        x = d.image(rank, most=d.choice([1, 2, 7]))
        return getattr(functional, f"adaptive_{kind}_pool{rank}d")(x, size)

    return row


def fractional(d):
    rank = d.randint(2, 3)
    x = d.image(rank, 7, 9)
    samples = d.tensor([*(1, *x.shape[:-rank])[-2:], rank], may_spoil=False).detach().sigmoid()
    pool = getattr(functional, f"fractional_max_pool{rank}d")
    kernel = d.randint(1, 3) + 50 * d.spoils()  # PyTorch 2.11 does not check for a negative one
    return pool(x, kernel, d.number(1, 4), return_indices=True, _random_samples=samples)


def unpool(d):
    rank = d.randint(1, 3)
    x = d.image(rank, most=3)
    count = x.shape[-rank:].numel()
    indices = torch.randperm(count, generator=d.generator).to(d.device).view(x.shape[-rank:])
    return getattr(functional, f"max_unpool{rank}d")(x, indices.expand_as(x).contiguous(), 2)


def resize(d):
    rank = d.randint(1, 3)
    x = d.tensor([*d.shape(2, most=3), *d.shape(rank, most=6)], may_spoil=False)
    weighing = d.choice([["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1])
    mode = d.choice(["nearest", "nearest-exact", "area", weighing, weighing, weighing])
    options = {}
    if mode == weighing:
        options = {"align_corners": d.random() < 0.5, "antialias": rank == 2 and d.random() < 0.5}
    if "nearest" in mode:  # at other ratios PyTorch's gradient may not follow its forward pass
        options["scale_factor"] = [d.choice([0.5, 1, 2, 2, 4]) for _ in range(rank)]
    elif d.random() < 0.5:  # none of these leaves a size as it is, but for 1
        options["scale_factor"] = [d.choice([0.7, 1, 2, 2.3]) for _ in range(rank)]
    else:
        options["size"] = [d.number(1, 9) for _ in range(rank + d.spoils())]
    return functional.interpolate(x, mode=mode, **options)


def pad(d):
    rank = d.randint(1, 3)
    amounts = [d.number(-1, 2) for _ in range(2 * rank)]
    return functional.pad(d.image(rank, 3, 5), amounts, d.choice(["reflect", "replicate"]))


def loss(d):
    classes, places = d.randint(1, 4), d.shape(d.randint(2, 4))
    scores = d.tensor([places[0], classes, *places[1:]], LAYOUTS[:1], may_spoil=False)
    weight = d.choice([None, d.tensor([classes]).detach().exp()])
    reduction = d.choice(["none", "mean", "sum"])
    target = d.index(places, 0, classes)
    return functional.nll_loss(scores, target, weight, ignore_index=2, reduction=reduction)


def scattered_target(d):
    """A tensor, an axis that may be out of range, and that axis's size."""
    shape = d.shape(9, most=2) if d.random() < 0.1 else d.shape(d.randint(0, 3))
    axis = d.randrange(-len(shape), len(shape)) if shape else 0
    return d.tensor(shape, may_spoil=False), axis + 20 * d.spoils(), shape[axis] if shape else 1


def with_size(shape, axis, size):
    return [size if i == axis % len(shape) else own for i, own in enumerate(shape)]


def index_add(d):
    x, axis, size = scattered_target(d)
    count = d.choice([0, 1, 1, 6]) if x.ndim else 1
    index = d.index([count], 0, size, (torch.int32, torch.int64))
    source = d.tensor(with_size(x.shape, axis, count))
    alpha = d.choice([1, 1, -2.5])
    if d.spoils():
        x, source, alpha = x.float(), source.float(), 1e40
    return d.write("index_add", x, axis, index, source, alpha=alpha)


def scatter(name, *arguments):
    def row(d):
        x, axis, size = scattered_target(d)
        shape = with_size([d.randint(1, own) for own in x.shape], axis, d.randint(1, 6))
        options = {"include_self": d.random() < 0.5} if arguments else {}
        return d.write(
            name, x, axis, d.index(shape, 0, size), d.tensor(shape), *arguments, **options
        )

    return row


def index_reduce(d):
    x, axis, size = scattered_target(d)
    count = d.choice([0, 1, 6, 6]) if x.ndim else 1
    index = d.index([count], 0, size, (torch.int32, torch.int64))
    source = d.tensor(with_size(x.shape, axis, count))
    return d.write("index_reduce", x, axis, index, source, "mean", include_self=d.random() < 0.5)


def put_and_take(d):
    x, shape = d.tensor(d.shape(d.randint(0, 3)), may_spoil=False), d.shape(d.randint(0, 2), 0)
    index = d.index(shape, -x.numel(), x.numel())
    if d.random() < 0.3:
        return x.take(index)
    return d.choice([x.put, x.put_])(index, d.tensor(shape[::-1]), accumulate=True)


def bincount(d):
    shape = d.shape(1 + d.spoils(), 0, 9)
    bins = d.index(shape, -d.spoils(), 6, (torch.uint8, torch.int16, torch.int32, torch.int64))
    weights = d.tensor(shape).detach().mul(9).to(d.choice([torch.float32, torch.half, torch.int32]))
    return torch.bincount(bins, weights, d.number(0, 8))


def subscripts(d, x):
    """For some of the axes, with negative values."""
    common = d.shape(d.randint(1, 2), most=3)
    chosen = d.sample(range(x.ndim), d.randint(1, min(x.ndim, 3)))
    indices = [None] * (max(chosen) + 1)
    for axis in chosen:
        shape = [d.choice([size, size, 1]) + d.spoils() for size in common]
        indices[axis] = d.index(shape, -x.shape[axis], x.shape[axis], (torch.int32, torch.int64))
    if d.random() < 0.15:
        indices = [d.index(x.shape[:1], 0, 2) > 0]
    return indices


def index_put(d):
    x = d.tensor(
        d.shape(9, most=2) if d.random() < 0.1 else d.shape(d.randint(1, 4)), may_spoil=False
    )
    indices = subscripts(d, x)
    shape = list(aten.index(x, indices).shape)
    values = d.tensor(shape[d.choice([0, 0, len(shape)]) :])
    return d.choice([aten.index_put, aten.index_put_])(x, indices, values, True)


def indexing(d):
    x = d.tensor(d.shape(d.randint(1, 4)), may_spoil=False)
    return aten.index(x, subscripts(d, x))


def selection(d):
    x, axis, size = scattered_target(d)
    if d.random() < 0.5:
        return x.index_select(axis, d.index([6 if x.ndim else 1], 0, size))
    return x.gather(axis, d.index(with_size(x.shape, axis, 6), 0, size))


def embedding(d):
    weight, words = d.tensor(d.shape(2), may_spoil=False), d.shape(d.randint(0, 3))
    index = d.index(words, 0, len(weight), (torch.int32, torch.int64))
    return functional.embedding(
        index, weight, d.choice([None, 0, -1]), scale_grad_by_freq=d.random() < 0.3
    )


def grid_sample(d):
    rank, batch = d.randint(2, 3), d.choice([0, 1, 1, 2, 2, 2])
    x = d.tensor([batch, d.randint(1, 3), *d.shape(rank, 1 - d.spoils())])
    grid = d.tensor([batch, *d.shape(rank, most=3), rank])
    mode = d.choice(["bilinear", "bilinear", "nearest", "bicubic"])
    padding = d.choice(["zeros", "border", "reflection"])
    return functional.grid_sample(x, grid, mode, padding, d.random() < 0.5)


def roi_align(d):
    x = d.tensor([*d.shape(2, most=3), *d.shape(2, most=9)], may_spoil=False)
    boxes = [4 * d.tensor([d.randint(0, 3), 4], may_spoil=False).detach() + 3 for _ in x]
    aligned = d.random() < 0.5
    if aligned:  # torchvision's kernel on the CPU may refuse an inverted box
        boxes = [torch.cat([each[:, :2], each[:, :2] + each[:, 2:].abs()], 1) for each in boxes]
    if d.spoils():
        boxes = [each.float() for each in boxes]
    options = d.choice([1, 0.5, 1.5]), d.choice([-1, 0, 1, 3]), aligned
    return torchvision.ops.roi_align(x, boxes, d.shape(2, most=3), *options)


def sparse_product(d):
    """cuSPARSE is spared bad calls, empty matrices and odd strides."""
    is_cpu, (rows, inner, width) = d.device == "cpu", d.shape(3)
    count = d.randint(0 if is_cpu else 1, 9)
    places = torch.stack([d.index([count], 0, size).long() for size in (rows, inner)])
    values = d.tensor([count], LAYOUTS[:1], may_spoil=False)
    a = torch.sparse_coo_tensor(places, values, (rows, inner), check_invariants=True)
    a = d.choice([lambda: a, a.coalesce, a.to_sparse_csr, a.to_sparse_csr, a.to_sparse_csc])()
    if d.random() < 0.5:
        a = a.detach()

    def dense(*shape):
        return d.tensor(shape, LAYOUTS if is_cpu else LAYOUTS[:3], may_spoil=is_cpu)

    def addend():  # with `out`, PyTorch converts one of another type, and the drop-in warns
        return dense(*d.choice([(rows, width), (rows, width), (width,), (rows, 1)])).double()

    factors = {"beta": d.choice([0, 1, -0.5]), "alpha": d.choice([1, 1, 3])}
    spellings = [
        lambda: a @ dense(inner, width),
        lambda: a @ dense(inner),
        lambda: dense(width, rows) @ a,
        lambda: functional.linear(dense(width, inner), a, dense(rows)),
        lambda: torch.sparse.mm(a, dense(inner, width)),
        lambda: torch.sparse.mm(dense(width, rows), a),
        lambda: torch.sparse.addmm(addend(), a, dense(inner, width), **factors),
        lambda: d.write("addmm", addend(), a, dense(inner, width), **factors),
        lambda: d.write("addmv", dense(rows).double(), a, dense(inner), **factors),
    ]
    return d.choice(spellings)()


def aliased_arguments(d):
    x = d.index([4], 0, 4).long().contiguous()
    other = x.flip(0)
    index, source = d.choice([(x, other), (other, x), (x[:2], other[:2]), (other[:2], x[2:])])
    return d.choice(
        [
            lambda: x.index_put_((index,), source, accumulate=True),
            lambda: x.index_add_(0, index, source),
            lambda: x.scatter_add_(0, index, source),
            lambda: x[:1].expand(4).index_add_(0, other, other),
        ]
    )()


ROWS = {
    "max_pool": max_pool,
    "avg_pool": avg_pool,
    "adaptive_max_pool": adaptive("max"),
    "adaptive_avg_pool": adaptive("avg"),
    "fractional_max_pool": fractional,
    "max_unpool": unpool,
    "interpolate": resize,
    "pad": pad,
    "nll_loss": loss,
    "index_add": index_add,
    "scatter_add": scatter("scatter_add"),
    "scatter_reduce": scatter("scatter_reduce", "sum"),
    "scatter_reduce, mean": scatter("scatter_reduce", "mean"),
    "index_reduce": index_reduce,
    "put and take": put_and_take,
    "bincount": bincount,
    "index_put": index_put,
    "indexing": indexing,
    "index_select and gather": selection,
    "embedding": embedding,
    "grid_sample": grid_sample,
    "roi_align": roi_align,
    "sparse product": sparse_product,
    "aliased arguments": aliased_arguments,
}


@every_torch_device
@pytest.mark.parametrize("name", ROWS)
def test_the_drop_in_agrees_with_pytorch(device, name):
    need(device)
    seeds = [f"{name} {number}" for number in range(CALLS)]
    wanted = [outcome(ROWS[name], seed, device) for seed in seeds]
    with replaced(device) as counts:
        ours = [outcome(ROWS[name], seed, device) for seed in seeds]
    different = {}
    for seed, (facts, tensors), (their_facts, theirs) in zip(seeds, ours, wanted, strict=True):
        try:
            assert facts == their_facts, f"{facts} instead of {their_facts}"
            torch.testing.assert_close(tensors, theirs, equal_nan=True)
        except AssertionError as error:
            different[seed] = str(error)
    assert not different, "\n".join(f"{seed}: {text}" for seed, text in different.items())
    if name != "aliased arguments":
        assert counts.served.total() > CALLS / 3


# Their kernels all take a `Scalar`, a string or a list of tensors, or use PyTorch's operators.
STAY_IN_PYTHON = {"bincount", "index_reduce", "put and take", "sparse product"}
STAY_IN_PYTHON |= {"index_add", "scatter_reduce", "scatter_reduce, mean", "aliased arguments"}
STAY_IN_PYTHON |= {"index_put", "indexing"}


@every_torch_device
@pytest.mark.parametrize("name", ROWS)
def test_a_replay_gives_what_the_python_kernel_does(device, name):
    seeds = [f"{name} {number}" for number in range(15)]
    with replaced(device):  # counting keeps every call in Python
        wanted = [outcome(ROWS[name], seed, device) for seed in seeds]
    before = _native.replay_count()
    with gridstride.torch.enabled(device):
        for seed, (facts, tensors) in zip(seeds, wanted, strict=True):
            for other_values in range(1, 1 + _native.recorded_call):
                outcome(ROWS[name], seed, device, other_values)
            our_facts, ours = outcome(ROWS[name], seed, device)
            assert our_facts == facts, seed
            torch.testing.assert_close(ours, tensors, rtol=0, atol=0, equal_nan=True)
    assert _native.replay_count() > before or name in STAY_IN_PYTHON


@every_torch_device
def test_a_large_global_average_agrees_too(device, monkeypatch):
    monkeypatch.setattr(_routes, "_is_small", lambda *_: False)
    test_the_drop_in_agrees_with_pytorch(device, "adaptive_avg_pool")


@every_torch_device
def test_a_global_average_of_a_channels_last_pixel_has_pytorchs_strides(device):
    need(device)
    x = torch.ones(2, 1, 1, 3, device=device).permute(0, 3, 1, 2)
    with replaced(device):
        assert functional.adaptive_avg_pool2d(x, 1).stride() == (3, 1, 3, 3)


@every_torch_device
@pytest.mark.parametrize(
    ("dtype", "source_shape", "alpha", "message"),
    [
        (torch.float32, [1], 1e40, "without overflow"),
        (torch.float16, [1], -1e5, "without overflow"),
        (torch.float32, [], 1, "source tensor shape must match"),
    ],
)
def test_index_add_refuses_what_pytorch_does(device, dtype, source_shape, alpha, message):
    need(device)
    x, index = torch.zeros(2, dtype=dtype, device=device), torch.tensor([0], device=device)
    with replaced(device), pytest.raises(RuntimeError, match=message):
        x.index_add(0, index, x.new_ones(source_shape), alpha=alpha)
