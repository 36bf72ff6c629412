"""The benchmark's cases, and their data."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import gridstride as gs

_TITLES = {
    "fractional_max": "fractional",
    "max": "max",
    "avg": "average",
    "adaptive_avg": "adaptive average",
    "adaptive_max": "adaptive max",
}


def text(sizes: int | tuple[int, ...]) -> str:
    return str(sizes).replace(" ", "")


class Data(NamedTuple):
    input: torch.Tensor
    samples: torch.Tensor
    gradient: torch.Tensor


@dataclass(frozen=True)
class Case:
    kind: str
    shape: tuple[int, ...]
    kernel: int = 0
    stride: int = 0
    padding: int = 0
    output: int | tuple[int, ...] = 0
    training: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def is_max(self) -> bool:
        return self.kind.endswith("max")

    @property
    def name(self) -> str:
        steps = {"k": self.kernel, "s": self.stride, "p": self.padding}
        windows = [f"{letter}{value}" for letter, value in steps.items() if value]
        windows += [f"to {text(self.output)}"] if self.output else []
        return f"{_TITLES[self.kind]} {self.rank}-D, {text(self.shape)}, {' '.join(windows)}"

    @property
    def output_shape(self) -> tuple[int, ...]:
        if isinstance(self.output, tuple):
            return (*self.shape[:2], *self.output)
        plane = (
            self.output or (size + 2 * self.padding - self.kernel) // self.stride + 1
            for size in self.shape[2:]
        )
        return (*self.shape[:2], *plane)

    def bytes_moved(self, dtype: torch.dtype, indices: bool) -> int:
        """By one pass, if it touches each tensor once."""
        inputs, outputs = math.prod(self.shape), math.prod(self.output_shape)
        size: int = dtype.itemsize
        return (inputs + outputs) * size + (8 * outputs if indices and self.is_max else 0)

    def draw(self, dtype: torch.dtype, device: str) -> Data:
        return Data(
            torch.randn(self.shape, dtype=dtype, device=device).requires_grad_(),
            torch.rand((*self.shape[:2], self.rank), dtype=dtype, device=device),
            torch.randn(self.output_shape, dtype=dtype, device=device),
        )

    def ours(self, input: torch.Tensor, samples: torch.Tensor, indices: bool = False) -> Any:
        return self._call(gs, input, {"random_samples": samples}, indices)

    def pytorch(self, input: torch.Tensor, samples: torch.Tensor, indices: bool = False) -> Any:
        return self._call(functional, input, {"_random_samples": samples}, indices)

    def _call(
        self, module: Any, input: torch.Tensor, samples: dict[str, Any], indices: bool
    ) -> Any:
        function = getattr(module, f"{self.kind}_pool{self.rank}d")
        options = {"return_indices": indices} if self.is_max else {}
        if self.kind == "fractional_max":
            return function(input, self.kernel, self.output, **options, **samples)
        if self.output:
            return function(input, self.output, **options)
        return function(input, self.kernel, self.stride, self.padding, **options)

    def cut_to(self, megabytes: float) -> "Case":
        """With a smaller batch, and with fewer channels too if one item is still too large."""
        batch, channels, *plane = self.shape
        planes = max(1, round(megabytes * 1e6 / (4 * math.prod(plane))))
        batch = min(batch, max(1, planes // channels))
        return replace(self, shape=(batch, min(channels, planes), *plane))


def cases(odd: bool, megabytes: float | None) -> list[Case]:
    volumes = (7, 33, 63, 95, 97) if odd else (8, 32, 64, 96, 96)
    images = (127, 67, 111, 113) if odd else (128, 64, 112, 112)
    tiny_planes = (2047, 511, 7, 9) if odd else (2048, 512, 8, 8)
    features = (15, 2047, 59, 61) if odd else (16, 2048, 60, 60)
    halved = (31, 47, 49) if odd else (32, 48, 48)
    found = [
        Case("fractional_max", volumes, 2, output=(45, 67, 67), training=True),
        Case("fractional_max", volumes, 3, output=halved, training=True),
        Case("fractional_max", images, 2, output=79, training=True),
        Case("fractional_max", tiny_planes, 2, output=5),
        Case("max", volumes, 2, 2),
        Case("max", volumes, 3, 2, 1, training=True),
        Case("max", images, 3, 2, 1, training=True),
        Case("avg", volumes, 2, 2, training=True),
        Case("avg", images, 3, 1, 1, training=True),
        Case("adaptive_avg", features, output=6, training=True),
        Case("adaptive_avg", volumes, output=7, training=True),
        Case("adaptive_max", images, output=1),
    ]
    return [case.cut_to(megabytes) for case in found] if megabytes else found
