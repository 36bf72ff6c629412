"""A fixed list of calls that are hard for an exact or a gathering kernel, and easy for atomics."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import gridstride as gs
import gridstride.torch

from .call import (
    BACKWARD,
    FORWARD,
    STEP,
    Call,
    Operand,
    Shape,
    Tensor,
    fit,
    shape_text,
    values,
    with_size,
)
from .indexing import indices, loss_operands, method, spread
from .pooling import fractional_call, unpool_call

# Terms that cancel spread over this many binary orders of magnitude, so no bound decides their sum.
CANCELLING_RANGE = 80
# So many terms at the start of an axis have no partner.
UNPAIRED = 2


class Cliff(NamedTuple):
    title: str
    call: Call
    # The time that it may take, as a multiple of its baseline's.
    allowed: float = 2


def _scatters(most: int) -> Iterator[Cliff]:
    def gather(shape: Shape, index: Operand) -> Call:
        operands = values(shape), index
        return Call("gather", method("gather"), "float32", operands, {"dim": 1}, passes=[BACKWARD])

    def add(name: str, dtype: str, table: Shape, index: Operand, terms: Shape, dim: int) -> Call:
        operands, options = (values(table), index, values(terms)), {"dim": dim}
        return Call(name, method(name), dtype, operands, options, passes=[FORWARD], in_place=True)

    def bins(count: int, limit: int, *row: int, dtype: str = "float32") -> Call:
        table, terms = fit((limit, *row), most), fit((count, *row), most)
        index = indices(terms[:1], 0, table[0], "uniform")
        return add("index_add_", dtype, table, index, (terms[0], *table[1:]), 0)

    shape = fit((256, 196, 768), most)
    index = spread(indices((*shape[:2], 1), 1, shape[1], "distinct"), shape, is_copied=True)
    yield Cliff("`gather` on axis 1 of 256x196x768, index repeated in memory", gather(shape, index))
    shape = fit((8192, 4096), most)
    index = indices(shape, 1, shape[1], "uniform")
    yield Cliff("`gather` on the last axis of 8192x4096", gather(shape, index))
    shape = fit((2**20, 64), most)
    table = with_size(shape, 0, max(shape[0] // 16, 1))
    for text, index in (
        ("repeated in memory", spread(indices((shape[0], 1), 0, table[0], "uniform"), shape, True)),
        ("random throughout", indices(shape, 0, table[0], "uniform")),
    ):
        call = add("scatter_add_", "float32", table, index, shape, 0)
        yield Cliff(f"`scatter_add_` of 2^20x64 into 2^16 rows, index {text}", call)
    yield Cliff("2^25 values into 2^20 bins", bins(2**25, 2**20), allowed=1.4)
    yield Cliff("2^22 values into 10^5 bins", bins(2**22, 10**5))
    yield Cliff("2^22 integers into 10^5 bins", bins(2**22, 10**5, dtype="int64"))
    yield Cliff("2^22 rows of 3 into 10^5", bins(2**22, 10**5, 3))
    shape = fit((65536, 1000), most)
    index = indices((shape[0], 1), 1, shape[1], "uniform")
    call = add("scatter_add_", "float32", shape, index, (shape[0], 1), 1)
    yield Cliff("One-hot `scatter_add_` into 65536x1000", call)
    yield Cliff("`index_add_` of 100 rows of 768 into 10^4", bins(100, 10**4, 768))

    shape = fit((150000, 4096), most)
    operands = [indices((min(8192, shape[0]),), 0, shape[0], "skewed"), values(shape)]
    options = {"scale_grad_by_freq": True}
    call = Call("embedding", functional.embedding, "bfloat16", operands, options, passes=[BACKWARD])
    yield Cliff("Embedding of 8192 tokens in 150000x4096, scaled by frequency", call)
    shape = fit((8, 19, 512, 1024), most)
    operands = loss_operands(shape, is_weighted=False)
    call = Call("nll_loss", functional.nll_loss, "float32", operands, passes=[FORWARD])
    yield Cliff("Per-pixel loss of 8x19x512x1024", call)


def _paired(first: Tensor, half: Tensor, other_half: Tensor, axis: int) -> Tensor:
    return torch.cat([first, half, other_half.flip(axis)], axis)


def _cancelling(shape: Shape, axis: int) -> Operand:
    """The unpaired terms are nearly all zero. The few ones among them catch a call that is idle."""

    def make(device: str, dtype: Any) -> Tensor:
        first = torch.zeros(with_size(shape, axis, UNPAIRED), device=device, dtype=dtype)
        first.view(-1)[::1024] = 1
        half = values(with_size(shape, axis, (shape[axis] - UNPAIRED) // 2)).make(device, dtype)
        half *= torch.randint_like(half, CANCELLING_RANGE).sub_(CANCELLING_RANGE // 2).exp2_()
        return _paired(first, half, -half, axis)

    return Operand(f"cancelling {values(shape).text}", make)


def _float64_scatter(terms: Shape) -> Call:
    """Each destination gets about 16 terms, and the two terms of a pair have the same one."""
    table = with_size(terms, 0, max(terms[0] // 16, 1))

    def index(device: str, _: Any) -> Tensor:
        half = torch.randint(table[0], ((terms[0] - UNPAIRED) // 2,), device=device)
        return _paired(half[:UNPAIRED], half, half, 0)

    zeros = Operand("zeros", lambda device, dtype: torch.zeros(table, device=device, dtype=dtype))
    operands = zeros, Operand("paired index", index), values(terms)
    return Call("index_add", method("index_add"), "float64", operands, {"dim": 0}, passes=[FORWARD])


def _with_cancelling_terms(call: Call, terms: Operand, reference: Any) -> Call:
    operands = *call.operands[:-1], terms
    return replace(call, operands=operands, ordinary=call.operands, reference=reference)


def _row_sums(x: Tensor) -> Tensor:
    """`enable()` does not replace `sum`, so this calls gridstride's by name."""
    return gs.sum(x, 1) if gridstride.torch.is_enabled(x.device) else x.sum(1)


def _float64(most: int) -> Iterator[Cliff]:
    def with_nan(device: str, dtype: Any) -> Tensor:
        terms = values(rows).make(device, dtype)
        return terms.masked_fill_(torch.rand(rows, device=device) < 0.01, math.nan)

    def unpaired(x: Tensor, index: Tensor, terms: Tensor, dim: int) -> Tensor:
        return x.index_add(dim, index[:UNPAIRED], terms[:UNPAIRED])

    rows = fit((2**20, 128), most)
    call = _float64_scatter(rows)
    call = replace(call, operands=(*call.operands[:-1], Operand("1% NaN", with_nan)))
    yield Cliff("2^20 rows of 128 into 2^16, 1% NaN", call)
    for title, shape in (
        ("2^20 rows of 128 into 2^16", rows),
        ("2^24 values into 2^20 bins", fit((2**24,), most)),
    ):
        call = _with_cancelling_terms(_float64_scatter(shape), _cancelling(shape, 0), unpaired)
        yield Cliff(f"{title}, all cancels", call, allowed=8)
    shape = fit((2**17, 1024), most)
    call = Call("sum", _row_sums, "float64", [values(shape)], passes=[FORWARD])
    call = _with_cancelling_terms(call, _cancelling(shape, 1), lambda x: x[:, :UNPAIRED].sum(1))
    yield Cliff("`gs.sum` of 2^17 rows of 1024, all cancels", call, allowed=8)


def _poolings(most: int) -> Iterator[tuple[str, Call]]:
    def sliding(kind: str, shape: Shape, size: int, dtype: str, timed: str) -> tuple[str, Call]:
        name, shape_text = f"{kind}_pool{len(shape) - 2}d", values(shape).text
        options = {"kernel_size": size, "stride": 1, "padding": size // 2}
        operands = [values(fit(shape, most))]
        call = Call(name, getattr(functional, name), dtype, operands, options, passes=[timed])
        return f"`{name}` of {shape_text}, k{size} s1", call

    def fractional(whole: Shape, size: int, timed: str) -> tuple[str, Call]:
        shape = fit(whole, most)
        call = fractional_call(values(shape), shape, size, 0.5, dtype="float32", passes=[timed])
        return f"`{call.name}` of {values(whole).text} to half, k{size}", call

    def forward(name: str, input: Operand, **options: Any) -> Call:
        return Call(name, getattr(functional, name), "float32", [input], options, passes=[FORWARD])

    yield sliding("max", (2, 8, 64, 64, 64), 7, "float32", BACKWARD)
    yield sliding("max", (16, 16, 128, 128), 17, "float32", BACKWARD)
    yield sliding("max", (32, 4, 16000), 401, "float32", BACKWARD)
    yield fractional((8, 16, 64, 64, 64), 5, FORWARD)
    yield fractional((32, 64, 112, 112), 9, STEP)
    shape = fit((32, 64, 112, 112), most)
    call = unpool_call(values(shape), shape, 2, dtype="float32", passes=[FORWARD])
    yield "`max_unpool2d` to 32x64x224x224", call
    shape = fit((32, 128, 512, 32), most)
    call = forward("max_pool2d", values(shape), kernel_size=(1, shape[-1]))
    yield "`max_pool2d` over the last axis of 32x128x512x32", call
    call = forward(
        "adaptive_avg_pool1d", values(fit((1024, 768, 49), most), "transposed"), output_size=1
    )
    yield "`adaptive_avg_pool1d` to 1 of 1024x49x768, transposed", call
    yield sliding("avg", (16, 1, 352, 352), 31, "float64", FORWARD)


def _cheap_on_the_cpu(most: int) -> Iterator[Cliff]:
    """On the CPU, PyTorch takes only a few cycles for each term of these."""

    def gather(whole: Shape, axis: int, dtype: str, terms: int = 0) -> Cliff:
        used = with_size(whole, axis, terms or whole[axis])
        shape = fit(whole, most)
        index = indices(fit(used, most), axis, shape[axis], "uniform")
        operands, options = (values(shape), index), {"dim": axis}
        call = Call("gather", method("gather"), dtype, operands, options, passes=[BACKWARD])
        return Cliff(f"`gather` of {shape_text(used)} from {shape_text(whole)}", call)

    def loss(dtype: str, timed: str) -> Cliff:
        operands = loss_operands(fit((8, 2, 388, 388), most), is_weighted=True)
        call = Call("nll_loss", functional.nll_loss, dtype, operands, passes=[timed])
        return Cliff("Weighted per-pixel loss of 8x2x388x388", call)

    yield gather((2**20, 4), 1, "float32")
    yield gather((65536, 51), 1, "float64")
    yield gather((2**20,), 0, "float32")
    yield gather((169343,), 0, "float64", terms=2370802)
    yield loss("float32", FORWARD)
    yield loss("float16", BACKWARD)


def cliffs(most_elements: int) -> list[Cliff]:
    """The titles hold only if `most_elements` is too large to shrink any tensor."""
    poolings = (Cliff(title, call, allowed=1) for title, call in _poolings(most_elements))
    return [
        *_scatters(most_elements),
        *_float64(most_elements),
        *poolings,
        *_cheap_on_the_cpu(most_elements),
    ]
