"""Ordinary calls of resizing, padding, `grid_sample` and `roi_align`."""

import importlib
import math
from typing import Any

import torch
from torch.nn import functional

from .call import FLOATS, Call, Choices, Operand, Shape, Tensor, fit, shape_text

# The size of a result over that of its input, along each axis.
FACTORS = {
    1: (2, 2, 4, 8, 0.5, 0.25, 1.37, 0.71),
    2: (2, 2, 2, 4, 8, 0.5, 0.25, 1.14, 1.96, 0.44, 0.875),
    3: (2, 2, 2, 4, 0.5, 1.3, 0.7),
}
ANTIALIASED_FACTORS = 0.5, 0.25, 0.22, 0.44, 0.875, 1.14, 2


def _nearest(x: Tensor, mode: str, size: Shape) -> Tensor:
    """On a GPU, PyTorch's own gradient finds the pixels anew, and can round them another way."""
    for axis, count in enumerate(size, 2):
        places = torch.arange(x.shape[axis], dtype=torch.float32, device=x.device)[None, None]
        x = x.index_select(axis, functional.interpolate(places, count, mode=mode).long().flatten())
    return x


def interpolate(mode: str, rank: int, choose: Choices, antialias: bool = False) -> Call:
    factor = choose.choice(ANTIALIASED_FACTORS if antialias else FACTORS[rank])
    factors = [factor] * rank
    if rank == 3 and choose.chance(0.3):  # A video keeps its frames.
        factors[0] = 1
    shape = choose.images(rank, growth=math.prod(factors))
    size = tuple(max(int(n * own), 1) for n, own in zip(shape[2:], factors, strict=True))
    options: dict[str, Any] = {"mode": mode, "size": size}
    if antialias:
        options["antialias"] = True
    elif ("linear" in mode or mode == "bicubic") and choose.chance(0.3):
        options["align_corners"] = True
    return Call(
        "interpolate",
        functional.interpolate,
        choose.weighted(FLOATS),
        [choose.image(shape)],
        options,
        passes=choose.passes,
        has_coordinates=True,
        reference=_nearest if mode.startswith("nearest") else None,
    )


def pad(mode: str, rank: int, choose: Choices) -> Call:
    shape = choose.images(rank)
    width = choose.pick(1, 1, 1, 2, 3, 5, 200 if rank == 1 else 7)
    before = 0 if choose.chance(0.2) else width  # Padding to a multiple of a size takes one side.
    amounts = tuple(min(own, max(n // 4, 1)) for n in shape[:1:-1] for own in (before, width))
    operands, options = [choose.image(shape)], {"pad": amounts, "mode": mode}
    return Call(
        "pad", functional.pad, choose.weighted(FLOATS), operands, options, passes=choose.passes
    )


def _grid(placement: str, batch: int, points: Shape, plane: Shape, is_trained: bool) -> Operand:
    rank = len(plane)

    def make(device: str, dtype: Any) -> Tensor:
        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, device=device) * 2 - 1

        if placement == "scattered":
            return (1.05 * uniform(batch, *points, rank)).to(dtype)
        lines = [(torch.arange(n, device=device) * 2 + 1) / n - 1 for n in points]
        grid = torch.stack(torch.meshgrid(*lines, indexing="ij")[::-1], -1)
        first, second = (uniform(batch, *[1] * rank, rank) for _ in range(2))
        if placement == "flow":
            grid = grid + 0.03 * torch.sin(5 * grid.flip(-1) + 3 * first)
        elif placement == "affine":
            grid = grid * (1 + 0.3 * first) + 0.2 * second * grid.flip(-1)
        else:  # A window of points that are a pixel apart.
            shares = [count / n for count, n in zip(points, plane, strict=True)]
            grid = first + grid * torch.tensor(shares[::-1], device=device)
        return grid.to(dtype)

    return Operand(f"{placement} grid {shape_text((batch, *points, rank))}", make, is_trained)


def _without_cudnn(*arguments: Tensor, **options: Any) -> Tensor:
    """cuDNN does not say which gradient a point has that lies exactly on a pixel."""
    with torch.backends.cudnn.flags(enabled=False):
        return functional.grid_sample(*arguments, **options)


def grid_sample(rank: int, choose: Choices) -> Call:
    placement = choose.pick("flow", "flow", "affine", "scattered", "scattered", "window")
    if placement == "window":  # a look-up in a correlation volume
        shape = choose.batch((1, *choose.pick((46, 62, 20), (23, 31, 10), (55, 128, 16))[:rank]))
        points: Shape = (9,) * rank
    else:
        shape = choose.images(rank)
        points = shape[2:]
    if placement == "scattered":  # deformable attention, or the points of a radiance field
        count = math.prod(points) * choose.pick(0.05, 0.25, 1, 4)
        queries = max(int(min(count, choose.limit / math.prod(shape[:2])) / 4), 1)
        points = (*[1] * (rank - 2), queries, 4)
    mode = choose.weighted({"bilinear": 8, "nearest": 1, "bicubic": int(rank == 2)})
    options = {
        "mode": mode,
        "padding_mode": choose.weighted({"zeros": 5, "border": 3, "reflection": 1}),
        "align_corners": choose.chance(0.5),
    }
    grid = _grid(placement, shape[0], points, shape[2:], mode != "nearest" and choose.chance(0.7))
    # Autocast runs it in float32. PyTorch's 16-bit gradient can corrupt memory on the CPU.
    narrow = int(choose.device == "cuda")
    dtype = choose.weighted({"float32": 7, "float64": 1, "bfloat16": narrow, "float16": narrow})
    return Call(
        "grid_sample",
        functional.grid_sample,
        dtype,
        [choose.image(shape), grid],
        options,
        passes=choose.passes,
        has_coordinates=True,
        reference=_without_cudnn,
    )


def _roi_align(x: Tensor, boxes: Tensor, **options: Any) -> Tensor:
    return importlib.import_module("torchvision.ops").roi_align(x, boxes, **options)


def roi_align(choose: Choices) -> Call:
    """The boxes of one level of a feature pyramid, or of a single map, or around a few objects."""
    sample = choose.pick(
        *((256, 200, 272), (256, 100, 136), (256, 50, 68), (256, 25, 34)),
        *((1024, 38, 50), (96, 128, 128), (1, 800, 1088)),
    )
    shape = fit((choose.pick(1, 2, 2, 4, 8), *sample), choose.limit)
    size = 28 if sample[0] == 1 else choose.pick(7, 7, 14)
    count = max(min(choose.elements // (shape[1] * size**2), 1000 * shape[0]), 1)
    objects = choose.pick(count, min(count, 8 * shape[0]))
    longest = choose.pick(28, 28, max(shape[2:]) // 2)

    def boxes(device: str, dtype: Any) -> Tensor:
        own = torch.rand(objects, 5, device=device)[torch.arange(count, device=device) % objects]
        own[:, 1:] = own[:, 1:] * 0.9 + torch.rand(count, 4, device=device) * 0.1
        plane = torch.tensor(shape[:1:-1], device=device)
        sides = (0.15 + 0.85 * own[:, 3:]) * plane.clamp(max=longest)
        starts = own[:, 1:3] * (plane - sides)
        corners = torch.cat([starts, starts + sides], 1)
        # Multiples of 1/64 give every kernel the same number of samples.
        return torch.cat([(own[:, :1] * shape[0]).floor(), (corners * 64).floor() / 64], 1).to(
            dtype
        )

    text = f"{count} boxes around {objects} objects of up to {longest} pixels"
    options = {
        "output_size": size,
        "sampling_ratio": choose.pick(2, 0),
        "aligned": choose.chance(0.5),
    }
    return Call(
        "roi_align",
        _roi_align,
        choose.weighted({"float32": 8, "float16": 1, "float64": 1}),
        [choose.image(shape), Operand(text, boxes)],
        options,
        passes=choose.passes,
        has_coordinates=True,
    )
