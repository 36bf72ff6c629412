"""A pooling's windows as plain numbers, any of which a tracer may replace with a symbol."""

from collections.abc import Sequence
from typing import NamedTuple

Sizes = tuple[int, ...]

STRIDED, ADAPTIVE, FRACTIONAL = range(3)


class Windows(NamedTuple):
    """Each of the sizes has a number for each spatial axis, if this kind of window uses it.

    The native module reads the fields in this order.
    """

    kind: int
    kernel_size: Sizes = ()
    output_size: Sizes = ()
    stride: Sizes = ()
    padding: Sizes = ()
    dilation: Sizes = ()
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None
    seed: int = 0  # its 64 bits as a signed integer, which is all that PyTorch's operators take

    @property
    def rank(self) -> int:
        return len(self.kernel_size or self.output_size)

    def pooled_shape(self, shape: Sequence[int]) -> Sizes:
        """The output's shape, with no check of the arguments."""
        plane = self.output_size
        if self.kind == STRIDED:
            sizes = shape[-self.rank :], self.kernel_size, self.stride, self.padding, self.dilation
            plane = tuple(self._strided_size(*axis) for axis in zip(*sizes, strict=True))
        return (*shape[: -self.rank], *plane)

    def _strided_size(self, size: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
        excess = 2 * pad - dilation * (kernel - 1) - 1
        if self.ceil_mode:  # round up, but start the last window within the input
            excess = min(excess + stride - 1, pad - 1)
        return (size + excess) // stride + 1
