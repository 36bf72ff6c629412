"""The arguments that all poolings share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _native
from ..._core.arguments import integer, is_sequence
from ..._core.framework import Framework
from ..._core.primitive import Array, Parameter
from ..._dispatch import admit, other_kind
from ..layouts import memory_order

_INPUT = (Parameter("input"),)


def shape_of_samples(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """That of a fractional pooling's random samples, for an input of this shape."""
    return *(1, *shape[:-rank])[-2:], rank


def samples_from_seed(
    framework: Framework, like: Array, shape: Sequence[int], rank: int, seed: int
) -> Array:
    """The very samples that the kernel would draw for an input of this shape."""
    own = tuple(map(int, shape_of_samples(shape, rank)))
    samples = np.frombuffer(bytearray(_native.seeded_samples(seed, math.prod(own))), np.float32)
    return framework.from_numpy(like, samples.reshape(own))


class PoolInput:
    """The input of a pooling. It decides the rank of the sizes, and the order of the results."""

    __slots__ = ("framework", "input", "order", "rank", "where")

    def __init__(self, where: str, rank: int, input: Array) -> None:
        self.where, self.rank = where, rank
        self.framework, (self.input,) = admit(where, _INPUT, (input,))
        shape = self.input.shape
        if not rank < len(shape) <= rank + 2:
            raise ValueError(
                f"{where}: expected input to have {rank + 1} or {rank + 2} axes, "
                f"got shape {tuple(shape)}"
            )
        self.order = memory_order(shape, self.framework.strides(self.input), rank)

    @property
    def plane(self) -> tuple[int, ...]:
        """The input's spatial sizes."""
        sizes: tuple[int, ...] = self.input.shape[-self.rank :]
        return sizes

    def per_axis(self, name: str, value: Any) -> Sequence[Any]:
        """One value for all spatial axes, or one for each."""
        values = value if is_sequence(value) else (value,)
        if len(values) not in (1, self.rank):
            raise ValueError(
                f"{self.where}: expected {name} to be one value, or one for each spatial axis "
                f"({self.rank}), got {value!r}"
            )
        return tuple(values) * (self.rank // len(values))

    def sizes(self, name: str, value: Any) -> tuple[int, ...]:
        """`per_axis`, for integers."""
        if type(value) is int and 0 <= value < 2**63:
            return (value,) * self.rank
        return tuple([integer(self.where, name, item) for item in self.per_axis(name, value)])

    def stride(self, stride: Any, kernel: tuple[int, ...]) -> tuple[int, ...]:
        """PyTorch takes both None and an empty list to mean the kernel's size."""
        if stride is None or (isinstance(stride, tuple | list) and not stride):
            return kernel
        return self.sizes("stride", stride)

    def companion(self, parameter: Parameter, value: Array) -> Array:
        """Admits an array of the input's kind that has a type of its own."""
        framework, (array,) = admit(self.where, (parameter,), (value,))
        if isinstance(value, np.ndarray) and self.framework.adopt:
            return self.framework.adopt(self.input, array)
        if framework is not self.framework:
            raise other_kind(self.where, parameter.name, value, self.framework)
        return array
