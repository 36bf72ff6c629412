"""The calls that `bench` times."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gridstride as gs

from .._frameworks import Array
from .peers import Peer


@dataclass
class Case:
    name: str
    shapes: list[tuple[int, ...]]
    call: Callable[..., Array]  # (gridstride or the peer's module, *arrays)
    mutates: bool = False
    sums: bool = False
    torch_only: bool = False
    scatters: bool = False  # it also takes, for each row of its last array, one of its first

    def runs_on(self, peer: Peer) -> bool:
        if self.torch_only:
            return peer.name == "PyTorch"
        return not (self.mutates and peer.name == "JAX")


def cases(count: int) -> Iterator[Case]:
    side = math.isqrt(count)
    yield Case("add", [(count,)] * 2, lambda ops, a, b: ops.add(a, b))
    yield Case("add, misaligned", [(count,)] * 2, lambda ops, a, b: ops.add(a[1:], b[:-1]))
    yield Case("add, bias", [(4, side // 4, side), (side // 4, 1)], lambda ops, a, b: ops.add(a, b))
    yield Case("add, transposed", [(side, side)] * 2, lambda ops, a, b: ops.add(a, b.T))
    yield Case("add, 1000 into out", [(1000,)] * 3, lambda ops, a, b, c: ops.add(a, b, out=c), True)
    yield Case("dot", [(count,)] * 2, lambda ops, a, b: ops.dot(a, b), sums=True)
    yield Case("sum", [(count,)], lambda ops, x: ops.sum(x), sums=True)
    yield from sum_cases(count)
    yield from pooling_cases(count)


def sum_cases(count: int) -> Iterator[Case]:
    def norm(ops: Any, x: Array) -> Array:
        return (ops if ops is gs else ops.linalg).norm(x, axis=1)

    def vecdot(ops: Any, a: Array, b: Array) -> Array:
        return (ops if ops is gs else ops.linalg).vecdot(a, b)

    def index_add(ops: Any, x: Array, source: Array, index: Array) -> Array:
        return ops.index_add(x, 0, index, source)

    side, rows = math.isqrt(count), (count // 1024, 1024)
    yield Case("mean, columns", [(side, side)], lambda ops, x: ops.mean(x, 0), sums=True)
    yield Case("norm, rows of 1024", [rows], norm, sums=True)
    yield Case("vecdot, rows of 1024", [rows] * 2, vecdot, torch_only=True)
    shapes: list[tuple[int, ...]] = [(max(count // 2048, 1), 128), (count // 128, 128)]
    yield Case("index_add, rows of 128", shapes, index_add, torch_only=True, scatters=True)


def pooling_cases(count: int) -> Iterator[Case]:
    def shape(rank: int) -> tuple[int, ...]:
        side = 1 << min(6, count.bit_length() // (rank + 1))
        planes = count // side**rank
        return (max(planes // 64, 1), min(planes, 64), *[side] * rank)

    def fractional(ops: Any, x: Array, normal: Array) -> Array:
        samples = {"random_samples" if ops is gs else "_random_samples": normal.abs().frac()}
        return ops.fractional_max_pool3d(x, 2, output_ratio=0.7, **samples)

    def forward(pool: Callable[..., Array], ops: Any, *arrays: Array) -> Array:
        return pool(ops if ops is gs else ops.nn.functional, *arrays)

    def step(pool: Callable[..., Array], ops: Any, x: Array, *others: Array) -> Array:
        x = x.detach().requires_grad_()
        y = forward(pool, ops, x, *others)
        y.backward(y.detach())
        return x.grad

    pools: dict[str, tuple[list[tuple[int, ...]], Callable[..., Array]]] = {
        "fractional_max_pool3d": ([shape(3), (*shape(3)[:2], 3)], fractional),
        "max_pool2d": ([shape(2)], lambda ops, x: ops.max_pool2d(x, 3, 2, 1)),
        "avg_pool2d": ([shape(2)], lambda ops, x: ops.avg_pool2d(x, 3, 1, 1)),
        "adaptive_avg_pool2d": ([shape(2)], lambda ops, x: ops.adaptive_avg_pool2d(x, 6)),
    }
    for name, (shapes, pool) in pools.items():
        yield Case(name, shapes, functools.partial(forward, pool), torch_only=True)
        yield Case(f"{name}, step", shapes, functools.partial(step, pool), torch_only=True)
