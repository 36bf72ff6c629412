"""Times every family of operators on odd shapes, from 10^3 elements up, and marks the cliffs.

A cell with ! takes over a fifth more time for each byte than a smaller size does, out of the cache.
With --chart it also draws one size beside PyTorch. Exits with 1 if a result is not PyTorch's.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import gridstride as gs
from chart import Bar, draw_chart
from runner import DTYPES, Runner, Timing, option_parser, print_header, print_row

Tensors = tuple[torch.Tensor, ...]
Draw = Callable[..., torch.Tensor]

# Smaller tensors fit in a GPU's cache, and so say nothing about the time that a byte should take.
CACHE_BYTES = 10**8


class Case(NamedTuple):
    name: str
    inputs: Callable[[Draw, int], Tensors]
    ours: Callable[..., Any]
    pytorch: Callable[..., Any]
    charted: bool = False
    trains: bool = False


def sides(count: int, axes: int) -> tuple[int, ...]:
    """So many odd sizes, whose product is about `count`."""
    return (int(count ** (1 / axes)) | 1,) * axes


def flat(draw: Draw, count: int) -> Tensors:
    return draw(count + 1), draw(count + 1)


def square(draw: Draw, count: int) -> Tensors:
    return draw(*sides(count, 2)), draw(*sides(count, 2))


def rows(width: int, operands: int = 1) -> Callable[[Draw, int], Tensors]:
    return lambda draw, count: tuple(draw(count // width | 1, width) for _ in range(operands))


def images(rank: int, last: bool = False) -> Callable[[Draw, int], Tensors]:
    """The planes grow with the count until they have about 10^4 elements."""

    def inputs(draw: Draw, count: int) -> Tensors:
        plane = sides(min(count // 3, 10**4 * rank), rank)
        channels = min(count // math.prod(plane), 67) | 1
        batch = max(count // (channels * math.prod(plane)), 1)
        return (
            draw(batch, *plane, channels).movedim(-1, 1) if last else draw(batch, channels, *plane),
        )

    return inputs


def scattered(*row: int) -> Callable[[Draw, int], Tensors]:
    def inputs(draw: Draw, count: int) -> Tensors:
        source = draw(count // math.prod(row) | 1, *row)
        bins = len(source) // 16 + 1
        return draw(bins, *row), torch.randint(bins, source.shape[:1], device=source.device), source

    return inputs


def _sum(
    name: str, inputs: Callable[[Draw, int], Tensors], axis: Any, charted: bool = False
) -> Case:
    return Case(name, inputs, lambda x, *_: gs.sum(x, axis), lambda x, *_: x.sum(axis), charted)


def _index_add(name: str, *row: int, charted: bool = False) -> Case:
    def add(library: Any, x: Any, index: Any, source: Any) -> Any:
        return library.index_add(x, 0, index, source)

    return Case(name, scattered(*row), partial(add, gs), partial(add, torch), charted)


def _pooling(
    name: str, function: str, *arguments: Any, last: bool = False, charted: bool = False
) -> Case:
    ours, pytorch = (
        partial(lambda pool, x: pool(x, *arguments), getattr(library, function))
        for library in (gs, functional)
    )
    return Case(
        f"{name}, both passes", images(int(function[-2]), last), ours, pytorch, charted, True
    )


def cases() -> Iterator[Case]:
    yield Case("add", flat, gs.add, torch.add, True)
    yield Case(
        "add, one transposed", square, lambda a, b: gs.add(a, b.T), lambda a, b: a + b.T, True
    )
    yield Case(
        "copy to channels-last",
        images(2),
        lambda x: gs.copy(x, out=torch.empty_like(x, memory_format=torch.channels_last)),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        True,
    )
    yield Case("dot", flat, gs.dot, torch.dot, True)
    yield Case("norm", rows(1), gs.norm, torch.linalg.vector_norm)
    yield Case("vecdot, rows of 1023", rows(1023, 2), gs.vecdot, torch.linalg.vecdot, True)
    yield _sum("sum over N, H, W", images(2), (0, 2, 3), charted=True)
    yield _sum("column sums", lambda draw, count: square(draw, count)[:1], 0)
    yield _sum("row sums", lambda draw, count: square(draw, count)[:1], 1)
    yield _sum("sums of rows of 7", rows(7), 1)
    yield _index_add("index_add, rows of 127", 127, charted=True)
    yield _index_add("index_add, single values")
    yield _pooling("max 2-D k3 s2", "max_pool2d", 3, 2, 1, charted=True)
    yield _pooling("max 2-D k3 s2, channels-last", "max_pool2d", 3, 2, 1, last=True)
    yield _pooling("max 3-D k2", "max_pool3d", 2)
    yield _pooling("max 1-D k3 s2", "max_pool1d", 3, 2, 1)
    yield _pooling("max 2-D k5 s1", "max_pool2d", 5, 1, 2)
    yield _pooling("max 2-D k13 s1", "max_pool2d", 13, 1, 6)
    yield _pooling("average 2-D k3 s1", "avg_pool2d", 3, 1, 1, charted=True)
    yield _pooling("average 2-D k13 s1", "avg_pool2d", 13, 1, 6)
    yield _pooling("adaptive average 2-D to 7", "adaptive_avg_pool2d", 7, charted=True)
    yield _pooling("adaptive average 2-D to 1", "adaptive_avg_pool2d", 1)


def bind(case: Case, function: Callable[..., Any], inputs: Tensors) -> Callable[[], Tensors]:
    if not case.trains:
        return lambda: (function(*inputs),)
    x = inputs[0].detach().requires_grad_()
    gradient = inputs[1]

    def step() -> Tensors:
        y = function(x)
        return y.detach(), *torch.autograd.grad(y, x, gradient)

    return step


def agrees(case: Case, inputs: Tensors, results: Tensors) -> bool:
    """PyTorch works in float64 here, so that its own error needs no allowance."""
    wide = tuple(x.double() if x.is_floating_point() else x for x in inputs)
    for result, wanted in zip(results, bind(case, case.pytorch, wide)(), strict=True):
        scale = wanted.abs().max()
        if not (result - wanted).abs_().max() <= max(torch.finfo(result.dtype).eps, 1e-4) * scale:
            return False
    return True


def measure(runner: Runner, case: Case, dtype: str, count: int, with_peer: bool) -> Bar:
    draw = partial(torch.randn, dtype=DTYPES[dtype], device=runner.device)
    inputs = case.inputs(draw, count)
    if case.trains:
        inputs += (torch.randn_like(case.ours(*inputs)),)
    work = bind(case, case.ours, inputs)
    results = work()
    ours = Timing(runner.seconds(work), agrees(case, inputs, results))
    runner.require(ours)
    peer = runner.seconds(bind(case, case.pytorch, inputs)) if with_peer else math.nan
    limit = sum(x.nbytes for x in (*inputs, *results)) / runner.copy_rate
    return Bar(case.name, dtype, limit, ours, peer)


def print_case(runner: Runner, case: Case, dtype: str, powers: range, compared: int) -> Bar:
    bars = {power: measure(runner, case, dtype, 10**power, power == compared) for power in powers}
    cells, best = [], 0.0
    for bar in bars.values():
        share = bar.limit / bar.ours.seconds
        cells.append(f"{bar.ours} ({share:.0%})" + (" !" if 1.2 * share < best else ""))
        if bar.limit * runner.copy_rate > CACHE_BYTES:
            best = max(best, share)
    print_row(case.name, dtype, *cells, f"{bars[compared].peer / bars[compared].ours.seconds:.2f}")
    return bars[compared]


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("--largest", type=int, choices=range(3, 10), metavar="N", help="stop at 10^N elements")
    add("--chart", type=Path, metavar="FILE", help="write an SVG chart")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    runner = Runner(options)
    powers = range(3, (options.largest or (7 if runner.device == "cpu" else 9)) + 1)
    compared = min(powers[-1], 8)
    print("Times are in µs, with the share of the limit.\n")
    sizes = (f"10^{power}" for power in powers)
    print_header("Case", "Type", *sizes, f"Ratio to PyTorch at 10^{compared}")
    charted = []
    for case in cases():
        for dtype in DTYPES:
            if runner.wants(case.name, dtype):
                bar = print_case(runner, case, dtype, powers, compared)
                charted += [bar] if case.charted else []
    if options.chart:
        setting = f"{runner.machine}, odd shapes of 10^{compared} elements"
        options.chart.write_text(draw_chart(charted, setting))
    return 0 if runner.all_right else 1


if __name__ == "__main__":
    sys.exit(main())
