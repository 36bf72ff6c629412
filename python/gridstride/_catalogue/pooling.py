"""Example calls of the pooling operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gridstride as gs

from .entry import Entry, Size
from .libraries import FLOATS, LAYOUTS, Array, Draw, Shape
from .shapes import images

# The benchmarks' inputs. Each has an aligned shape, and an odd one near it.
INPUTS: dict[str, tuple[Shape, Shape]] = {
    "volumes": ((8, 32, 64, 96, 96), (7, 33, 63, 95, 97)),
    "images": ((128, 64, 112, 112), (127, 67, 111, 113)),
    "tiny planes": ((2048, 512, 8, 8), (2047, 511, 7, 9)),
    "features": ((16, 2048, 60, 60), (15, 2047, 59, 61)),
}


def _on(name: str, *output_sizes: int | Shape) -> list[Size]:
    """Return both shapes of an input. Fractional pooling gives one output size, or one for each."""
    chosen = [{"output_size": size, "output_ratio": None} for size in output_sizes] or [{}]
    aligned, odd = INPUTS[name]
    return [Size(name, aligned, chosen[0]), Size(f"odd {name}", odd, chosen[-1])]


def _windows(kernel_size: int, stride: int, padding: int = 0) -> dict[str, Any]:
    return {"kernel_size": kernel_size, "stride": stride, "padding": padding}


def _pooling(name: str, options: dict[str, Any], fixed: Sequence[Size], minor: bool) -> Entry:
    rank = int(name.partition(",")[0][-2])
    return Entry(
        name,
        images(rank, side=4096 if rank == 1 else 64),
        options=options,
        fixed=fixed,
        layouts=LAYOUTS,
        reference_in_float32=True,  # The places of fractional windows depend on the type.
        trains=True,
        minor=minor,
    )


def _mean(
    name: str, options: dict[str, Any], fixed: Sequence[Size] = (), minor: bool = True
) -> Entry:
    # Both sides add up to thousands of terms in float32, in different orders.
    return replace(_pooling(name, options, fixed, minor), dtypes=FLOATS, tolerance=2e-5)


def _maximum(
    name: str, options: dict[str, Any], fixed: Sequence[Size] = (), minor: bool = True
) -> list[Entry]:
    """Return the call without indices and the call with them, which take different kernels."""
    return [
        _pooling(name, options, fixed, minor),
        _pooling(f"{name}, with indices", options | {"return_indices": True}, fixed, minor=True),
    ]


def _fractional(
    name: str, kernel_size: int, ratio: float, fixed: Sequence[Size], minor: bool = True
) -> list[Entry]:
    operator = name.partition(",")[0]
    options = {"kernel_size": kernel_size, "output_ratio": (ratio,) * int(operator[-2])}

    def arrays(draw: Draw, *shape: int) -> Sequence[Array]:
        return draw.batch(*shape), draw.uniform(*shape[:2], len(shape) - 2)

    def call(ops: Any, x: Array, samples: Array, **options: Any) -> Any:
        return getattr(ops, operator)(x, random_samples=samples, **options)

    def pytorch(ops: Any, x: Array, samples: Array, **options: Any) -> Any:
        return getattr(ops, operator)(x, _random_samples=samples.to(x.dtype), **options)

    return [
        replace(entry, arrays=arrays, call=call, auxiliary=1, baselines={"PyTorch": pytorch})
        for entry in _maximum(name, options, fixed, minor)
    ]


def _unpooling(rank: int) -> Entry:
    def arrays(draw: Draw, *shape: int) -> Sequence[Array]:
        return tuple(getattr(gs, f"max_pool{rank}d")(draw.batch(*shape), 2, return_indices=True))

    def call(ops: Any, values: Array, indices: Array) -> Array:
        plane = [2 * size + 1 for size in values.shape[2:]]  # It holds the indices of odd inputs.
        return getattr(ops, f"max_unpool{rank}d")(values, indices, 2, output_size=plane)

    entry = _pooling(f"max_unpool{rank}d", {}, (), minor=True)
    return replace(entry, arrays=arrays, call=call, auxiliary=1)


ENTRIES = [
    *_fractional("fractional_max_pool3d, k2", 2, 0.7, _on("volumes", (45, 67, 67)), minor=False),
    *_fractional("fractional_max_pool3d, k3", 3, 0.5, _on("volumes", (32, 48, 48), (31, 47, 49))),
    *_fractional("fractional_max_pool2d, k2", 2, 0.7, _on("images", 79) + _on("tiny planes", 5)),
    *_maximum("max_pool3d, k2 s2", _windows(2, 2), _on("volumes")),
    *_maximum("max_pool3d, k3 s2 p1", _windows(3, 2, 1), _on("volumes")),
    *_maximum("max_pool2d, k3 s2 p1", _windows(3, 2, 1), _on("images"), minor=False),
    *_maximum("max_pool1d, k3 s2 p1", _windows(3, 2, 1)),
    _maximum("max_pool2d, k3 s2 p1, ceil_mode", _windows(3, 2, 1) | {"ceil_mode": True})[1],
    _maximum("max_pool2d, k5 s1 p2", _windows(5, 1, 2))[0],
    _maximum("max_pool2d, k13 s1 p6", _windows(13, 1, 6))[0],
    _mean("avg_pool3d, k2 s2", _windows(2, 2), _on("volumes")),
    _mean("avg_pool2d, k3 s1 p1", _windows(3, 1, 1), _on("images"), minor=False),
    _mean("avg_pool2d, k13 s1 p6", _windows(13, 1, 6)),
    _mean("avg_pool2d, k3 s2 p1, ceil_mode", _windows(3, 2, 1) | {"ceil_mode": True}),
    _mean("avg_pool1d, k3 s2 p1", _windows(3, 2, 1)),
    _mean("adaptive_avg_pool2d, to 6", {"output_size": 6}, _on("features"), minor=False),
    _mean("adaptive_avg_pool2d, to 7", {"output_size": 7}),
    _mean("adaptive_avg_pool2d, to 1", {"output_size": 1}),
    _mean("adaptive_avg_pool3d, to 7", {"output_size": 7}, _on("volumes")),
    _mean("adaptive_avg_pool1d, to 7", {"output_size": 7}),
    *_maximum("adaptive_max_pool2d, to 1", {"output_size": 1}, _on("images")),
    *_maximum("adaptive_max_pool3d, to (3, 7, 4)", {"output_size": (3, 7, 4)}),
    *_maximum("adaptive_max_pool1d, to 7", {"output_size": 7}),
    *map(_unpooling, (1, 2, 3)),
]
