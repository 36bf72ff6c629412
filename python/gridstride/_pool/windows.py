"""A pooling's windows as plain numbers, which a PyTorch operator can take and a tracer can vary."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _native
from .._arguments import is_symbolic

Sizes = tuple[int, ...]


class Windows(NamedTuple):
    kind: str
    numbers: Sizes

    @staticmethod
    def strided(
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor: int | None,
    ) -> "Windows":
        options = int(ceil_mode), int(count_include_pad), *(() if divisor is None else (divisor,))
        return Windows("strided", kernel + stride + padding + dilation + options)

    @staticmethod
    def adaptive(output_size: Sizes) -> "Windows":
        return Windows("adaptive", output_size)

    @staticmethod
    def fractional(kernel: Sizes, output_size: Sizes, seed: int) -> "Windows":
        signed_seed = seed - 2**64 if seed >= 2**63 else seed
        return Windows("fractional", (*kernel, *output_size, signed_seed))

    def split(self) -> tuple[list[Sizes], Sizes]:
        """The arguments with a number for each axis, and the rest."""
        count = {"strided": 4, "adaptive": 1, "fractional": 2}[self.kind]
        rank = len(self.numbers) // count
        groups = [self.numbers[i * rank : (i + 1) * rank] for i in range(count)]
        return groups, self.numbers[count * rank :]

    def pooled_shape(self, shape: Sizes, is_mean: bool) -> Sizes:
        try:
            return _checked_shape(self, shape, is_mean)
        except TypeError:  # a symbolic size has no hash
            return self.symbolic_shape(shape)

    def allows_offsets(self, plane: Sizes) -> bool:
        """Whether a byte holds a winner's place in its window, whatever a symbol stands for."""
        try:
            return _allows_offsets(self, plane)
        except TypeError:  # only a strided window's span is the same on every plane
            fixed = self.kind == "strided" and not any(map(is_symbolic, self.numbers))
            return fixed and _allows_offsets(self, self._fitting_plane())

    def _fitting_plane(self) -> Sizes:
        (kernel, _, _, dilation), _ = self.split()
        return tuple(taps * step for taps, step in zip(kernel, dilation, strict=True))

    def symbolic_shape(self, shape: Sequence[int]) -> Sizes:
        """The output's shape, unchecked, for the sizes that native code would have to fix."""
        groups, rest = self.split()
        rank, plane = len(groups[0]), groups[-1]
        if self.kind == "strided":
            axes = zip(shape[-rank:], *groups, strict=True)
            plane = tuple(_strided_size(bool(rest[0]), *axis) for axis in axes)
        return (*shape[:-rank], *plane)


def _strided_size(ceil: bool, size: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
    excess = 2 * pad - dilation * (kernel - 1) - 1
    if ceil:  # round up, but start the last window within the input
        excess = min(excess + stride - 1, pad - 1)
    return (size + excess) // stride + 1


@functools.lru_cache(maxsize=1024)
def native(description: tuple[str, Sizes]) -> Any:
    """What the native passes take. For unpooling that is just the rank."""
    windows = Windows(*description)
    if windows.kind == "unpooling":
        return windows.numbers[0]
    groups, rest = windows.split()
    if windows.kind == "adaptive":
        return _native.Windows.adaptive(groups[0])
    if windows.kind == "fractional":
        return _native.Windows.fractional(groups[0], groups[1], rest[0] % 2**64)
    kernel, stride, padding, dilation = groups
    divisor = rest[2] if rest[2:] else None
    return _native.Windows.strided(
        kernel, stride, padding, dilation, bool(rest[0]), bool(rest[1]), divisor
    )


@functools.lru_cache(maxsize=1024)
def _checked_shape(windows: Windows, shape: Sizes, is_mean: bool) -> Sizes:
    rule: _native.Windows = native(windows)
    return rule.mean_shape(shape) if is_mean else rule.max_shape(shape)


@functools.lru_cache(maxsize=1024)
def _allows_offsets(windows: Windows, plane: Sizes) -> bool:
    return bool(native(windows).allows_offsets((1, *plane)))
