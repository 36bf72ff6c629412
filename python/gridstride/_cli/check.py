"""A short test of the user's own GPUs against the CPU back end. It needs no framework."""

import argparse
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import gridstride as gs

from .. import _native
from .._arguments import DTYPES, FLOAT_DTYPES
from .._frameworks import Array, Framework, register
from .._frameworks.base import Operator
from .._frameworks.numpy import NUMPY, describe, numpy_dtype
from .._pool import passes
from .._pool.arguments import Call
from .._pool.windows import Windows


class Mirror:
    """A GPU's copy of a NumPy view, with the same strides and offset."""

    def __init__(self, host: Array, gpu: int) -> None:
        whole = host if host.base is None else host.base
        self.offset = host.ctypes.data - whole.ctypes.data
        self.buffer = _native.Buffer(whole.tobytes("A") + bytes(3), gpu)
        self.gpu = gpu
        self.shape, self.strides = host.shape, host.strides
        self.dtype, self.ndim = host.dtype, host.ndim

    def read(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.buffer.read(), self.offset, self.strides)


class Mirrors(Framework):
    name = "self-check"

    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        return array

    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        return Mirror(np.full(shape, 77, numpy_dtype(dtype)), like.gpu)

    def empty_in_order(
        self, like: Array, shape: Sequence[int], dtype: str, order: Sequence[int]
    ) -> Array:
        host = NUMPY.empty_in_order(like, shape, dtype, order)
        host[...] = 77
        return Mirror(host, like.gpu)

    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        values = [
            describe(value, value.buffer.address + value.offset, value.gpu)
            if isinstance(value, Mirror)
            else value
            for value in (*inputs, *outputs)
        ]
        operator(0, None, *values, *options)
        return outputs


@dataclass
class Case:
    name: str
    function: Callable[..., Array]
    inputs: Sequence[Array]

    def result_bytes(self, gpu: int | None) -> list[bytes]:
        """On that GPU, or on the CPU."""
        result = self.function(*(x if gpu is None else Mirror(x, gpu) for x in self.inputs))
        arrays = result if isinstance(result, tuple) else [result]
        return [(array if gpu is None else array.read()).tobytes() for array in arrays]


def _max_and_back(windows: Windows, x: Array) -> tuple[Array, ...]:
    """The maxima, their indices, and the gradient of half the sum of their squares."""
    call = Call("check", x.ndim - 2, x)
    values, indices = passes.maximum(call, windows, return_indices=True)
    backward = passes.linear("max_pool_select", call, windows, values.shape).transposed()
    return values, indices, backward(call.where, call.framework, values, indices)


def _mean_and_back(windows: Windows, x: Array) -> tuple[Array, ...]:
    call = Call("check", x.ndim - 2, x)
    values = passes.mean(call, windows)
    backward = passes.linear("avg_pool", call, windows, values.shape).transposed()
    return values, backward(call.where, call.framework, values, None)


def _unpooled(x: Array) -> Array:
    values, indices = gs.max_pool2d(x, 3, 2, return_indices=True)
    return gs.max_unpool2d(values, indices, 3, 2, output_size=x.shape)


def _pooling_cases(draw: Callable[..., Array], has_means: bool) -> Iterator[Case]:
    overlapping = Windows.strided((3, 3), (2, 2), (1, 1), (1, 1), True, False, None)
    for layout, image, volume in (
        ("channels-first", draw(3, 24, 37, 50), draw(2, 5, 17, 20, 23)),
        (
            "channels-last",
            np.moveaxis(draw(3, 37, 50, 24), -1, 1),
            np.moveaxis(draw(2, 17, 20, 23, 5), -1, 1),
        ),
    ):
        for name, windows, x in (
            ("strided 2-D", overlapping, image),
            ("global 2-D", Windows.adaptive((1, 1)), image),
            ("adaptive 3-D", Windows.adaptive((3, 7, 4)), volume),
            ("fractional 3-D", Windows.fractional((2, 2, 2), (12, 14, 16), 1), volume),
        ):
            yield Case(f"{name} max, {layout}", functools.partial(_max_and_back, windows), [x])
            if has_means and not name.startswith("fractional"):
                yield Case(
                    f"{name} mean, {layout}", functools.partial(_mean_and_back, windows), [x]
                )
        yield Case(f"unpooling, {layout}", _unpooled, [image])


def _sum_cases(draw: Callable[..., Array], is_float: bool) -> Iterator[Case]:
    half = draw(300, 700)
    arrays: dict[str, tuple[Array, Any]] = {
        "short rows": (draw(5000, 7), 1),
        "long rows": (draw(3, 100_003), 1),
        "columns": (draw(1001, 333), 0),
        "outer and inner axes": (draw(9, 20, 33, 35), (0, 2, 3)),
        "rows that cancel": (np.concatenate([half, draw(300, 1), -half], 1), 1),
    }
    for function in (gs.sum, gs.mean, gs.norm) if is_float else (gs.sum,):
        for name, (x, axis) in arrays.items():
            yield Case(
                f"{function.__name__} of {name}", functools.partial(function, axis=axis), [x]
            )
    yield Case("vecdot, broadcast", gs.vecdot, [draw(40, 1, 300), draw(30, 300)])

    def index_add(x: Array, index: Array, source: Array) -> Array:
        return gs.index_add(x, 0, index, source, alpha=3)

    def scatter_add(x: Array, index: Array, source: Array) -> Array:
        return gs.scatter_add(x, 1, index, source)

    skewed = np.random.default_rng(1).random(200_000) ** 6
    for bins, count, row in (100, 200_000, ()), (70_000, 200_000, ()), (500, 9000, (40,)):
        inputs = [draw(bins, *row), (skewed[:count] * bins).astype(np.int64), draw(count, *row)]
        yield Case(f"index_add into {(bins, *row)}", index_add, inputs)
    index = (skewed * 90).astype(np.int32).reshape(200, 1000)
    yield Case("scatter_add", scatter_add, [draw(200, 90), index, draw(200, 1000)])


def cases(dtype: str) -> Iterator[Case]:
    generator = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        values = generator.standard_normal(math.prod(shape))
        scale = 1 if dtype in FLOAT_DTYPES else 1e8
        return (scale * values).astype(numpy_dtype(dtype)).reshape(shape)

    yield Case("fill", lambda x: gs.fill(gs.copy(x), 3), [draw(100_003)])
    yield Case("add, misaligned", gs.add, [draw(100_003)[1:], draw(100_003)[:-1]])
    yield Case("subtract, broadcast", gs.subtract, [draw(5, 33, 7, 7), draw(33, 1, 1)])
    yield Case("multiply, transposed", gs.multiply, [draw(200, 136), draw(136, 200).T])
    yield Case("copy, reversed", gs.copy, [draw(99, 77)[::-1, ::2]])
    for count in (1000, 2_000_003):
        yield Case(f"dot of {count}", gs.dot, [draw(count), draw(count)])
    half = draw(500_000)
    yield Case("sum that cancels", gs.sum, [np.concatenate([half, draw(1), -half])])
    if dtype in FLOAT_DTYPES:
        yield Case("axpy", lambda x, y: gs.axpy(0.3, x, y), [draw(70_001), draw(70_001)])
    else:
        yield Case("divmod", lambda x: gs.divmod(x, -41), [draw(70_001)])
        yield Case("unravel_index", lambda x: gs.unravel_index(x, (99, 7, 2**22)), [abs(draw(999))])
    yield from _sum_cases(draw, is_float=dtype in FLOAT_DTYPES)
    yield from _pooling_cases(draw, has_means=dtype in FLOAT_DTYPES)


def main(_: argparse.Namespace) -> int:
    gpus = gs.info()["gpus"]
    if not gpus:
        print(
            "There is no GPU to check. `python -m gridstride` describes this build.",
            file=sys.stderr,
        )
        return 2
    register(Mirror, Mirrors())
    passed = failed = 0
    for dtype in DTYPES:
        try:
            numpy_dtype(dtype)
        except TypeError as error:
            print(f"skipped {dtype}: {error}")
            continue
        for case in cases(dtype):
            wanted = case.result_bytes(None)
            for gpu in range(len(gpus)):
                if case.result_bytes(gpu) == wanted:
                    passed += 1
                else:
                    failed += 1
                    print(f"cuda:{gpu} differs from the CPU: {case.name}, {dtype}")
    names = ", ".join(gpu["name"] for gpu in gpus)
    print(f"{names}: {passed} checks agree with the CPU, {failed} differ")
    return 1 if failed else 0
