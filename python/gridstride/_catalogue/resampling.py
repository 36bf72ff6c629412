"""Example calls of resizing and padding."""

from collections.abc import Sequence
from typing import Any

from .entry import Entry, Size
from .libraries import FLOATS, INTEGERS, LAYOUTS, Shape
from .shapes import images

# The benchmarks have two groups of sizes: the usual ones of models, and others that are odd,
# oblong or extreme, to show that no speed depends on a shape. The names of those begin with this.
OTHER = "other: "

# The reference is PyTorch in float32, whose coordinates are float32 like ours. Those of float64
# would differ by far more than a result's rounding. Even so, a compiler may or may not fuse the
# multiply-add that gives a coordinate. That moves it by one last place, 2^-14 on an axis of 1024,
# and a result by that times the step between two neighbours, which is up to twice the largest one.
COORDINATE_TOLERANCE = 2 * 2**-14


def _text(plane: Sequence[int]) -> str:
    return "x".join(map(str, plane))


def _times(shape: Shape, factor: int, group: str = "") -> Size:
    name = f"{group}{_text(shape[2:])} to {_text([size * factor for size in shape[2:]])}"
    return Size(name, shape, {"scale_factor": factor})


def _to(shape: Shape, size: Shape, group: str = "") -> Size:
    name = f"{group}{_text(shape[2:])} to {_text(size)}"
    return Size(name, shape, {"size": size, "scale_factor": None})


def _by(shape: Shape, amount: int, group: str = "") -> Size:
    name = f"{group}{_text(shape[2:])} by {amount}"
    return Size(name, shape, {"pad": (amount,) * 2 * (len(shape) - 2)})


def _resizing(
    name: str, rank: int, factor: float, *fixed: Size, minor: bool = True, **options: Any
) -> Entry:
    mode, shape = name.partition(",")[0], images(rank, side=4096 if rank == 1 else 64)
    growth, picks = max(factor, 1) ** rank, mode.startswith("nearest")
    return Entry(
        f"interpolate, {name}",
        lambda count, odd: shape(int(count / growth), odd),
        options={"scale_factor": factor, "mode": mode, **options},
        fixed=fixed,
        dtypes=FLOATS + INTEGERS if picks else FLOATS,
        layouts=LAYOUTS,
        reference_in_float32=True,
        tolerance=0 if picks else COORDINATE_TOLERANCE,
        gradient_tolerance=2e-5 if picks else COORDINATE_TOLERANCE,
        trains=True,
        minor=minor,
    )


def _padding(mode: str, rank: int, *fixed: Size, minor: bool = True, **options: Any) -> Entry:
    return Entry(
        f"pad, {mode} {rank}-D",
        images(rank, side=4096 if rank == 1 else 64),
        options={"pad": (2, 1, 1, 3, 0, 2)[: 2 * rank], "mode": mode, **options},
        fixed=fixed,
        layouts=LAYOUTS,
        reference_in_float32=True,
        tolerance=0,
        trains=True,
        minor=minor,
    )


FEATURES = (32, 256, 64, 64)

ENTRIES = [
    _resizing("nearest", 2, 2, _times(FEATURES, 2), _to((32, 255, 25, 34), (50, 67), OTHER)),
    _resizing("nearest-exact", 3, 3),
    _resizing(
        "bilinear",
        2,
        2,
        _times(FEATURES, 2),
        _to((16, 21, 65, 65), (513, 513)),
        _times((8, 150, 128, 128), 4),
        _to((16, 512, 6, 6), (64, 64)),
        _to((15, 67, 61, 97), (139, 201), OTHER),
        _to((16, 64, 255, 257), (161, 163), OTHER),
        _to((16, 48, 100, 300), (250, 130), OTHER),
        _times((256, 1024, 7, 7), 2, OTHER),
        _to((32, 3, 360, 640), (720, 1280), OTHER),
        _to((16, 128, 127, 127), (128, 128), OTHER),
        _to((32, 512, 1, 1), (64, 64), OTHER),
        _to((32, 512, 2, 2), (64, 64), OTHER),
        minor=False,
    ),
    _resizing("bilinear, corners aligned", 2, 1.7, align_corners=True),
    _resizing(
        "bilinear, antialiased", 2, 0.4, _to((15, 33, 333, 500), (171, 257), OTHER), antialias=True
    ),
    _resizing(
        "bicubic", 2, 2, _times((32, 64, 128, 128), 2), _to((31, 768, 37, 37), (50, 61), OTHER)
    ),
    _resizing("bicubic, antialiased", 2, 0.4, _to((32, 3, 1024, 1024), (224, 224)), antialias=True),
    _resizing(
        "trilinear",
        3,
        2,
        _times((2, 64, 48, 64, 64), 2),
        _to((3, 31, 33, 45, 57), (65, 91, 113), OTHER),
    ),
    _resizing("linear", 1, 4, _times((32, 256, 4000), 4)),
    _resizing("area", 2, 0.4, _to((16, 64, 255, 257), (100, 110), OTHER)),
    _padding("reflect", 2, _by(FEATURES, 1), minor=False),
    _padding("replicate", 2, _by(FEATURES, 1)),
    _padding("reflect", 3, _by((2, 32, 96, 96, 96), 1)),
    _padding("reflect", 1, _by((64, 128, 8192), 3)),
    _padding("constant", 2, _by((31, 127, 111, 113), 3, OTHER), value=7),
    _padding("circular", 2, _by((15, 67, 181, 360), 2, OTHER)),
]
