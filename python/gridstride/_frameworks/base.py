"""What gridstride needs of each kind of array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
Operator: TypeAlias = Callable[..., None]


class Framework(ABC):
    """Its methods see only its own arrays, and plain numbers where an operand may be a scalar."""

    name: str

    @abstractmethod
    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        """Return the array ready for `run`, or raise an error that names the cause and the cure."""

    @abstractmethod
    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        """An uninitialised row-major array on the device of `like`."""

    def empty_like(self, like: Array) -> Array:
        """The same, with the shape, type and if possible the memory order of `like`."""
        return self.empty(like, like.shape, str(like.dtype))

    def empty_in_order(
        self, like: Array, shape: Sequence[int], dtype: str, order: Sequence[int]
    ) -> Array:
        """As `empty`, but with the axes in memory in `order`, outermost first."""
        dense = self.empty(like, [shape[axis] for axis in order], dtype)
        return dense.transpose([order.index(axis) for axis in range(len(shape))])

    def strides(self, array: Array) -> Sequence[int] | None:
        """In any unit. None if the framework keeps its memory order to itself."""
        strides: Sequence[int] = array.strides
        return strides

    def random_samples(self, like: Array, shape: Sequence[int]) -> Array | None:
        """Uniform values in [0, 1], if the framework's own pooling would draw them itself."""
        return None

    def to_numpy(self, array: Array) -> Array:
        """A copy on the host, which waits for the device. For integers."""
        return np.array(array)

    def from_numpy(self, like: Array, values: Array) -> Array:
        """Integers from the host, on the device of `like`."""
        return values

    @abstractmethod
    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        """Queue a native operator, and return the outputs as the user should get them."""

    def differentiates(self, values: Sequence[Any]) -> bool:
        """Whether a derivative is wanted with respect to any of them."""
        return False

    def is_capturing_graph(self) -> bool:
        """Whether a tracer is making a graph, which would lack any call that is not an operator."""
        return False

    def records(self, where: str, inputs: Sequence[Any], out: Array = None) -> bool:
        """Whether the call must be a PyTorch operator, for autograd or a tracer to record."""
        return False
