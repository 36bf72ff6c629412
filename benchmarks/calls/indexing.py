"""Ordinary calls of scattered sums, of the reads whose gradients they are, and of the loss."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from .call import (
    BACKWARD,
    FLOATS,
    FORWARD,
    WIDE_FLOATS,
    Call,
    Choices,
    Operand,
    Shape,
    Tensor,
    fit,
    shape_text,
    values,
    with_size,
)

# Each has a shape, its usual axis, and the usual numbers of indices for each position on that axis.
TABLES: list[tuple[Shape, int, tuple[float, ...]]] = [
    *(((169343, width), 0, (1, 7, 14)) for width in (4, 40, 128, 256)),  # graphs
    ((19717, 8, 8), 0, (5, 30)),
    ((232965, 41), 0, (0.25, 10)),
    ((20000, 3), 0, (20, 200)),  # forces on atoms, and normals of meshes
    ((500000, 3), 0, (6,)),
    ((1024, 300), 0, (25, 100)),  # the nodes of each graph in a batch
    ((2**19, 2), 0, (4, 32)),  # a hash grid
    ((40000, 64), 0, (3, 30)),  # points into pillars
    *(((bins,), 0, (64, 4096, 65536)) for bins in (19 * 19, 4096)),  # histograms
    *(((bins,), 0, (0.25, 4, 14)) for bins in (169343, 2449029)),  # degrees and normalisers
    ((16384, 1024), 0, (0.125, 1, 2)),  # the tokens of experts
    ((8192, 4096), 0, (0.25, 1)),
    ((256, 196, 768), 1, (0.25, 1)),  # masked patches, and merged tokens
    ((16, 8400, 256), 1, (0.036, 1)),  # a detector's best queries
    ((32, 12, 512, 64), 2, (0.25, 1)),
    ((32, 64, 2048), 2, (0.25, 16)),  # the neighbours of points
    ((8, 12, 512, 512), 3, (1,)),  # relative positions
    ((4096, 32000), 1, (0, 0.002)),  # labels, and the likeliest words
    ((65536, 64), 1, (0.03, 0.125, 1)),  # a router's choices
    ((65536, 51), 1, (1,)),  # a distribution of returns
]
DISTRIBUTIONS = {"uniform": 4, "skewed": 3, "sorted": 2, "nearby": 1, "distinct": 3}
# The most crowded destination gets about this many terms at most. With more, PyTorch's own call can
# take seconds, above all in 16 bits.
MOST_TERMS, MOST_NARROW_TERMS = 2**16, 2**11
SKEW, PRIME = 3, 7919


def indices(
    shape: Shape, axis: int, limit: int, distribution: str, dtype: str = "int64"
) -> Operand:
    """Values below `limit`. "sorted", "nearby" and "distinct" describe them along `axis`."""

    def draw(device: str) -> Tensor:
        if distribution == "skewed":  # A power law, whose common values lie far apart.
            return (torch.rand(shape, device=device) ** SKEW * limit).long() * PRIME % limit
        if distribution == "distinct":
            order = torch.rand(with_size(shape, axis, limit), device=device).argsort(axis)
            return order.narrow(axis, 0, shape[axis]).contiguous()
        if distribution == "nearby":
            places = torch.arange(shape[axis], device=device) * limit // shape[axis]
            places = places.view(with_size((1,) * len(shape), axis, -1))
            return (places + torch.randint(64, shape, device=device)) % limit
        index = torch.randint(limit, shape, device=device)
        return index.sort(axis).values if distribution == "sorted" else index

    text = f"{distribution} {dtype} index {shape_text(shape)}"
    return Operand(text, lambda device, _: draw(device).to(getattr(torch, dtype)))


def spread(index: Operand, shape: Shape, is_copied: bool) -> Operand:
    """An index that `expand` or `repeat` has given the shape of its terms."""

    def make(device: str, dtype: Any) -> Tensor:
        expanded = index.make(device, dtype).expand(shape)
        return expanded.contiguous() if is_copied else expanded

    return Operand(f"{index.text} {'repeated in memory' if is_copied else 'expanded'}", make)


@dataclass(frozen=True)
class Indexing:
    """A table, and `count` positions along one of its axes."""

    dtype: str
    shape: Shape
    axis: int
    count: int
    distribution: str

    @property
    def terms(self) -> Shape:
        return with_size(self.shape, self.axis, self.count)

    def index(self, shape: Shape, axis: int, dtype: str = "int64") -> Operand:
        return indices(shape, axis, self.shape[self.axis], self.distribution, dtype)

    def vector(self, choose: Choices) -> Operand:
        return self.index((self.count,), 0, choose.weighted({"int64": 4, "int32": 1}))

    def for_each_term(self, choose: Choices) -> Operand:
        """The index of `gather` or `scatter_add`. Along the last axis it is usually a full one."""
        rank, axis = len(self.shape), self.axis
        if rank == 1 or choose.chance(0.7 if axis == rank - 1 else 0.2):
            return self.index(self.terms, axis)
        kept = (0, axis) if rank > 2 else (axis,)
        stored = tuple(n if i in kept else 1 for i, n in enumerate(self.terms))
        return spread(self.index(stored, axis), self.terms, is_copied=choose.chance(0.3))


def _indexing(choose: Choices, takes_integers: bool = False) -> Indexing:
    dtype = choose.weighted(FLOATS | ({"int64": 2, "int32": 1} if takes_integers else {}))
    shape, axis, ratios = choose.choice(TABLES)
    ratio = choose.choice(ratios)
    if len(shape) > 1 and choose.chance(0.2):
        axis, ratio = choose.randrange(len(shape)), choose.pick(0.25, 1, 4)
    # Shorten the first axis, unless it is the only one, and then any other.
    excess = max(math.prod(shape) * max(ratio, 1) / choose.elements, 1)
    if len(shape) > 1:
        shape = with_size(shape, 0, max(int(shape[0] / excess), min(shape[0], 4)))
    shape = fit(shape, choose.limit)
    limit = shape[axis]
    count = min(int(limit * ratio), choose.limit // (math.prod(shape) // limit))
    distribution = choose.weighted(DISTRIBUTIONS | {"distinct": 0} if ratio > 1 else DISTRIBUTIONS)
    most = MOST_NARROW_TERMS if dtype.endswith("16") else MOST_TERMS
    count = min(count, int(most * limit ** (1 / SKEW if distribution == "skewed" else 1)))
    return Indexing(dtype, shape, axis, max(count, 1), distribution)


def method(name: str) -> Callable[..., Tensor]:
    """A tensor's method, which takes `dim` ahead of its other operands."""
    return lambda x, *rest, dim, **options: getattr(x, name)(dim, *rest, **options)


def scatter(name: str, choose: Choices) -> Call:
    """One of `index_add`, `scatter_add`, `index_reduce` and `scatter_reduce`, perhaps in place."""
    plan = _indexing(choose, takes_integers="add" in name)
    if name.startswith("index_reduce"):  # Its gradient does not take int32.
        index = plan.index((plan.count,), 0)
    else:
        index = plan.vector(choose) if "index" in name else plan.for_each_term(choose)
    options: dict[str, Any] = {"dim": plan.axis}
    if "reduce" in name:
        options["reduce"] = "mean" if "index" in name else choose.pick("sum", "mean")
        options["include_self"] = choose.chance(0.3)
    in_place = name.endswith("_")
    trains = not in_place and plan.dtype in FLOATS
    return Call(
        name,
        method(name),
        plan.dtype,
        [choose.table(plan.shape, is_trained=False), index, choose.table(plan.terms)],
        options,
        passes=choose.passes if trains else (FORWARD,),
        optional=BACKWARD,
        in_place=in_place,
    )


def read(name: str, choose: Choices) -> Call:
    """`index_select` or `gather`."""
    plan = _indexing(choose)
    index = plan.for_each_term(choose) if name == "gather" else plan.vector(choose)
    operands, options = [choose.table(plan.shape), index], {"dim": plan.axis}
    return Call(name, method(name), plan.dtype, operands, options, optional=FORWARD)


def _subscript(x: Tensor, *index: Tensor, dim: int) -> Tensor:
    return x[(*[slice(None)] * dim, *index)]


def subscript(choose: Choices) -> Call:
    """`x[:, index]`, `x[batch, index]` or `x[:, mask]`."""
    plan = _indexing(choose)
    batch, axis = plan.shape[0], plan.axis
    index = [plan.vector(choose)]
    if axis == 1 and choose.chance(0.6):
        rows = Operand("each row", lambda device, _: torch.arange(batch, device=device)[:, None])
        index, axis = [rows, plan.index((batch, plan.count), 1)], 0
    elif choose.chance(0.2):

        def mask(device: str, _: Any) -> Tensor:
            return torch.randperm(plan.shape[axis], device=device) % 3 == 0

        index = [Operand("a mask of one third", mask)]
    operands = [choose.table(plan.shape), *index]
    return Call("x[index]", _subscript, plan.dtype, operands, {"dim": axis}, optional=FORWARD)


def _accumulate(x: Tensor, terms: Tensor, *index: Tensor) -> Tensor:
    return x.index_put_(index, terms, accumulate=True)


def index_put(choose: Choices) -> Call:
    """It splats points into an image, a volume or a confusion matrix."""
    rank, shape = choose.pick(
        *((2, (512, 512)), (2, (480, 640, 3)), (2, (200, 200, 64)), (2, (150, 150))),
        *((3, (128, 128, 128)), (3, (5, 260, 346)), (1, (100000, 32))),
    )
    shape = fit(shape, choose.limit)
    count = max(min(choose.elements // math.prod(shape[rank:]), 64 * math.prod(shape[:rank])), 1)
    distribution = choose.pick("uniform", "nearby")
    first, *others = shape[:rank]
    index = [
        indices((count,), 0, first, distribution),
        *(indices((count,), 0, limit, "uniform") for limit in others),
    ]
    operands = [values(shape), values((count, *shape[rank:])), *index]
    dtype = choose.weighted(FLOATS | {"int64": 3})
    return Call("index_put_", _accumulate, dtype, operands, passes=(FORWARD,), in_place=True)


def take(choose: Choices) -> Call:
    shape = choose.images(2)
    size = math.prod(shape)
    count = max(int(size * choose.pick(0.01, 0.25, 1)), 1)
    index = indices((count,), 0, size, choose.pick("uniform", "sorted", "nearby"))
    operands = [choose.image(shape), index]
    return Call("take", torch.take, choose.weighted(FLOATS), operands, optional=FORWARD)


def embedding(choose: Choices) -> Call:
    """Words, positions, token types, characters, and the features of a recommender."""
    rows, width = choose.pick(
        *((30522, 768), (50257, 1024), (32000, 2048), (250002, 256), (512, 768), (2, 768)),
        *((256, 384), (32, 12), (119, 128), (1000000, 16), (1000000, 64), (100000, 1)),
    )
    rows, width = fit((rows, width), choose.limit)
    tokens = max(min(choose.elements // width, 2**20), 1)
    shape = (tokens // 512, 512) if tokens >= 512 else (1, tokens)
    options: dict[str, Any] = choose.pick(
        {}, {}, {"padding_idx": rows - 1}, {"scale_grad_by_freq": True}
    )
    operands = [indices(shape, 1, rows, choose.pick("skewed", "uniform")), values((rows, width))]
    dtype = choose.weighted(FLOATS)
    return Call("embedding", functional.embedding, dtype, operands, options, optional=FORWARD)


def bincount(choose: Choices) -> Call:
    bins = min(choose.pick(10, 256, 19 * 19, 4096, 10**5, 10**6), choose.limit)
    count = min(choose.elements // 4, MOST_TERMS * bins)
    index = indices((count,), 0, bins, choose.pick("uniform", "skewed", "sorted"))
    operands, dtype = [index, values((count,))], choose.weighted(WIDE_FLOATS)
    return Call("bincount", torch.bincount, dtype, operands, {"minlength": bins}, passes=(FORWARD,))


def loss_operands(shape: Shape, is_weighted: bool) -> list[Operand]:
    """Scores as `log_softmax` gives them, which is row-major. One class in twenty is ignored."""

    def scores(device: str, dtype: Any) -> Tensor:
        return torch.randn(shape, device=device, dtype=dtype).abs_().neg_()

    def classes(device: str, _: Any) -> Tensor:
        target = torch.randint(shape[1], (shape[0], *shape[2:]), device=device)
        return target.masked_fill_(torch.rand(target.shape, device=device) < 0.05, -100)

    def weights(device: str, dtype: Any) -> Tensor:
        return (torch.rand(shape[1], device=device) + 0.5).to(dtype)

    operands = [Operand(shape_text(shape), scores, is_trained=True), Operand("classes", classes)]
    return operands + [Operand("weights", weights)] * is_weighted


def nll_loss(dtypes: Mapping[str, int], choose: Choices) -> Call:
    """What `cross_entropy` calls for pixels, for voxels, and for tokens with classes on axis 1."""
    sample = choose.pick(
        *((19, 512, 1024), (21, 513, 513), (150, 128, 128), (2, 388, 388), (256, 32, 32)),
        *((4, 128, 128, 128), (14, 96, 96, 96), (13, 4096), (32000, 128)),
    )
    shape, dtype = choose.batch(sample), choose.weighted(dtypes)
    operands = loss_operands(shape, is_weighted=choose.chance(0.5))
    options = {"reduction": "sum"} if dtype != "float16" and choose.chance(0.2) else {}
    function, passes = functional.nll_loss, choose.passes
    return Call("nll_loss", function, dtype, operands, options, passes=passes, optional=BACKWARD)
