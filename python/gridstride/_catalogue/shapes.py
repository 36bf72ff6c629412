"""Rules that turn a number of elements into a shape. With `odd`, the sizes that scale are odd."""

import math
from collections.abc import Callable
from typing import TypeAlias

from .libraries import Shape

ShapeRule: TypeAlias = Callable[[int, bool], Shape]


def vector(count: int, odd: bool) -> Shape:
    return (count | odd,)


def square(count: int, odd: bool) -> Shape:
    return (math.isqrt(count) | odd,) * 2


def rows(width: int) -> ShapeRule:
    return lambda count, odd: (max(count // width, 1) | odd, width)


def images(rank: int, side: int = 64, channels: int = 64) -> ShapeRule:
    """A batch of shape (N, C, ...). Its planes grow first, then its channels, and then N.

    Aligned shapes stop at `side` and `channels`. Odd shapes stop at 67 channels, and at planes of
    about `rank` * 10^4 elements.
    """

    def rule(count: int, odd: bool) -> Shape:
        if odd:
            length = int(min(count // 3, rank * 10**4) ** (1 / rank)) | 1
        else:
            length = min(side, 1 << max(count.bit_length() // (rank + 1), 3))
        planes = max(count // length**rank, 1)
        depth = min(planes, 67 if odd else channels) | odd
        return (max(planes // depth, 1), depth, *[length] * rank)

    return rule
