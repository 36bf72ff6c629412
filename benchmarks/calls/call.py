"""A call of PyTorch's API as a description, and the random choices that make one.

No tensor exists until an operand is made, so describing a call costs nothing.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
T = TypeVar("T")

FORWARD, BACKWARD, STEP = "forward", "backward", "step"
ROW_MAJOR = "row-major"

# These say how often each is drawn.
FLOATS = {"float32": 9, "bfloat16": 6, "float16": 3, "float64": 2}
WIDE_FLOATS = {"float32": 4, "float64": 1}
IMAGE_LAYOUTS = {ROW_MAJOR: 10, "channels-last": 8, "sliced": 1, "transposed": 1}
TABLE_LAYOUTS = {ROW_MAJOR: 8, "sliced": 1, "transposed": 1}

# A call's largest tensor aims for 2^n elements, with n uniform in this range. The low end takes a
# GPU a few microseconds; a higher one would make a run longer, and show nothing new.
SIZE_POWERS = 20, 26

# The channels and the plane of one sample, for each number of spatial axes.
SAMPLES: dict[int, list[Shape]] = {
    1: [
        *((1, 16000), (32, 8192), (128, 3000), (256, 1000), (512, 499), (80, 801)),  # audio
        *((12, 5000), (64, 625), (21, 336), (321, 96), (862, 720)),  # ECG and forecasting
        *((100, 256), (768, 49), (768, 197), (1024, 1024), (128, 2048)),  # tokens and points
    ],
    2: [
        *((64, 112, 112), (256, 56, 56), (512, 28, 28), (1024, 14, 14), (2048, 7, 7)),  # ResNet
        *((64, 224, 224), (96, 55, 55), (64, 147, 147), (288, 35, 35), (768, 17, 17)),
        *((64, 32, 32), (128, 16, 16), (320, 64, 64), (1280, 8, 8), (128, 256, 256)),  # diffusion
        *((256, 100, 136), (256, 25, 34), (512, 20, 20), (128, 80, 80), (256, 38, 50)),  # detection
        *((19, 128, 256), (21, 65, 65), (150, 128, 128), (48, 135, 240)),  # segmentation
        *((3, 224, 224), (3, 512, 512), (3, 720, 1280), (1, 352, 352), (2, 96, 312)),  # pictures
        *((64, 1001, 64), (32, 80, 401), (128, 4, 160), (64, 512, 32)),  # spectra, text and points
    ],
    3: [
        *((32, 96, 96, 96), (64, 48, 48, 48), (128, 24, 24, 24), (320, 8, 8, 8)),  # 3-D U-Nets
        *((16, 40, 112, 96), (1, 91, 109, 91), (3, 80, 96, 112), (4, 78, 120, 120)),  # scans
        *((64, 16, 56, 56), (192, 8, 28, 28), (832, 4, 14, 14), (1024, 2, 7, 7)),  # video
        *((32, 48, 32, 64), (8, 33, 45, 80)),  # stereo cost volumes and video decoders
    ],
}


class Operand(NamedTuple):
    text: str
    # It takes the device and the call's type, and draws from PyTorch's global generator.
    make: Callable[[str, Any], Tensor]
    # Whether it gets a gradient, in a call that trains.
    is_trained: bool = False


@dataclass(frozen=True)
class Call:
    """`function(*operands, **options)`, which returns one tensor."""

    name: str
    function: Callable[..., Tensor]
    dtype: str
    operands: Sequence[Operand]
    options: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    passes: Sequence[str] = (FORWARD, BACKWARD)
    # `enable()` may leave this pass to PyTorch, and it is then not timed.
    optional: str = ""
    # Whether it writes to its first operand.
    in_place: bool = False
    # Whether it computes positions in float32, which a reference in float64 would place elsewhere.
    has_coordinates: bool = False
    # It takes the place of `function` in the reference.
    reference: Callable[..., Tensor] | None = None
    # Operands that take the usual path. If there are any, they are the baseline, and not PyTorch.
    ordinary: Sequence[Operand] = ()

    @property
    def arguments(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        return ", ".join([*(operand.text for operand in self.operands), *options])


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def fit(shape: Sequence[int], elements: float) -> Shape:
    """Halve the longest axis until the shape has at most so many elements."""
    shape = tuple(shape)
    while math.prod(shape) > max(elements, 1):
        shape = with_size(shape, shape.index(max(shape)), (max(shape) + 1) // 2)
    return shape


def values(shape: Shape, layout: str = ROW_MAJOR, is_trained: bool = True) -> Operand:
    """Normal values. "sliced" is half of axis 1, and "transposed" swaps the last two axes."""
    layout = layout if len(shape) > 1 else ROW_MAJOR

    def make(device: str, dtype: Any) -> Tensor:
        def normal(*sizes: int) -> Tensor:
            if dtype.is_floating_point:
                return torch.randn(sizes, device=device, dtype=dtype)
            return torch.randint(-1000, 1000, sizes, device=device, dtype=dtype)

        if layout == "channels-last":
            return normal(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
        if layout == "transposed":
            return normal(*shape[:-2], shape[-1], shape[-2]).mT
        if layout == "sliced":
            return normal(*with_size(shape, 1, 2 * shape[1]))[:, shape[1] :]
        return normal(*shape)

    return Operand(shape_text(shape) + f" {layout}" * (layout != ROW_MAJOR), make, is_trained)


class Choices(random.Random):
    """The seeded choices for one call. No tensor gets many more than `most_elements`."""

    def __init__(self, seed: str, device: str, most_elements: int, trains: bool) -> None:
        super().__init__(seed)
        self.device = device
        self.elements = min(int(2 ** self.uniform(*SIZE_POWERS)), most_elements)
        # A single sample may be larger than the aim, since its shape is a model's.
        self.limit = min(2 ** SIZE_POWERS[1], most_elements)
        self.passes = (FORWARD, BACKWARD) if trains else (FORWARD,)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, *options: T) -> T:
        return self.choice(options)

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def batch(self, sample: Shape, growth: float = 1) -> Shape:
        """A batch of such samples, for a call whose result is `growth` times as large."""
        growth = max(growth, 1)
        sample = fit(sample, self.limit / growth)
        return max(int(self.elements / growth / math.prod(sample)), 1), *sample

    def images(self, rank: int, growth: float = 1) -> Shape:
        return self.batch(self.choice(SAMPLES[rank]), growth)

    def image(self, shape: Shape) -> Operand:
        return values(shape, self.weighted(IMAGE_LAYOUTS))

    def table(self, shape: Shape, is_trained: bool = True) -> Operand:
        return values(shape, self.weighted(TABLE_LAYOUTS), is_trained)
