"""What gridstride needs of each kind of array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _native
from .arguments import dtype_name
from .primitive import PRIMITIVES, Array, Layout, Primitive

# Looking up a member of an enumeration is slow enough to show in a small call.
_LIKE_INPUT, _GIVEN = Layout.LIKE_INPUT, Layout.GIVEN

# The axes in memory from outermost to innermost, or None for row-major.
Order: TypeAlias = Sequence[int] | None


class Framework(ABC):
    """Its methods see only its own arrays, and plain numbers where an operand may be a scalar."""

    name: str
    # Whether each new value of an attribute, such as a seed, would cost a compilation.
    compiles_attributes = False

    # Raises for an argument that the native module must not be given, with the cause and the cure.
    # It takes (where, name, array), and is None if there is nothing to check.
    check_input: Callable[[str, str, Array], None] | None = None

    # Takes (like, array), and converts a NumPy array that stands beside one of its own. It is None
    # if the framework's own functions take no NumPy arrays.
    adopt: Callable[[Array, Array], Array] | None = None

    def check_out(self, where: str, array: Array) -> None:  # noqa: B027 - most have no such rule
        """The same, for an array that will be written."""

    @abstractmethod
    def empty(self, like: Array, shape: Sequence[int], dtype: str, order: Order = None) -> Array:
        """An uninitialised array on the device of `like`."""

    def empty_like(self, like: Array) -> Array:
        """The same, with the shape, type and if possible the memory order of `like`."""
        return self.empty(like, like.shape, str(like.dtype))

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
        """Integers or float32 values from the host, on the device of `like`."""
        return values

    def convert(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def admit_indices(self, array: Array) -> Array:
        """For an operator that takes only the int64 indices that another has returned."""
        return array

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        """Along the first axis, in a type that holds them all."""
        return np.concatenate(arrays)

    def promote(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Floats that must share a type. If mixed precision is switched on, they get the widest."""
        return arrays

    @abstractmethod
    def run(
        self,
        operator: _native.Operator,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        attributes: tuple[Any, ...],
    ) -> Sequence[Array]:
        """Queue a native operator, and return the outputs as the user should get them."""

    def differentiates(self, values: Sequence[Any]) -> bool:
        """Whether a derivative is wanted with respect to any of them."""
        return False

    def takes_only_primitives(self) -> bool:
        """Whether a tracer or a transform is at work that would miss any other native call."""
        return False

    def allocate(
        self, primitive: Primitive, inputs: Sequence[Any], attributes: tuple[Any, ...]
    ) -> list[Array]:
        """Check a primitive's arguments, and make its outputs."""
        layout, outputs = primitive.layout, []
        for shape, dtype, twin in primitive.infer(inputs, attributes):
            if layout is _LIKE_INPUT and twin is not None:
                outputs.append(self.empty_like(inputs[twin]))
            else:  # a scalar operand leaves the other as a twin, so this one is an array
                order = attributes[-1] if layout is _GIVEN else None
                outputs.append(self.empty(inputs[0], shape, dtype, order))
        return outputs

    def evaluate(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        attributes: tuple[Any, ...],
        out: Array = None,
    ) -> Any:
        """Run a primitive now, and return its output or a tuple of them. Nothing is recorded."""
        outputs = self.allocate(primitive, inputs, attributes) if out is None else (out,)
        results = self.run(primitive.operator, inputs, outputs, attributes)
        return results[0] if primitive.has_one_output else tuple(results)

    # The way in for every call. A framework that records calls, for gradients or for a graph,
    # overrides it.
    apply = evaluate


class Differentiable(Framework):
    """A framework with derivatives, and the few array operations that their rules need.

    The rules also use what all arrays have: `shape`, `ndim`, `dtype`, `reshape` and `==`.
    """

    def call(self, name: str, *arguments: Any) -> Any:
        """Apply a primitive to its inputs and then its attributes.

        It goes by name, since two operators are often each other's gradient.
        """
        primitive = PRIMITIVES[name]
        count = len(primitive.inputs)
        return self.apply(primitive, arguments[:count], arguments[count:])

    def push_forward(
        self, primitive: Primitive, call: "Recorded", position: int, tangent: Array
    ) -> Array:
        """Apply the tangent rule of the input at `position`."""
        return primitive.tangents[position](call, tangent)

    def unbroadcast(self, gradient: Array, shape: Sequence[int]) -> Array:
        """Sums a gradient along the axes on which an operand of this shape was broadcast."""
        added, whole = gradient.ndim - len(shape), gradient.shape
        stretched = [i for i, size in enumerate(shape, added) if size == 1 and whole[i] != 1]
        if not added and not stretched:
            return gradient
        axes = *range(added), *stretched
        return self.call("sum", gradient, axes, False, dtype_name(gradient.dtype)).reshape(shape)

    @abstractmethod
    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        """Its gradient is `unbroadcast`, and not the framework's own sum."""

    @abstractmethod
    def constant(
        self, like: Array, value: int, shape: Sequence[int], dtype: str | None = None
    ) -> Array:
        """One value, expanded to `shape`. It has the device, and by default the type, of `like`."""

    @abstractmethod
    def divide(self, dividend: Array, divisor: Array) -> Array:
        """Correctly rounded, in the dividend's type."""

    @abstractmethod
    def move_axis(self, array: Array, source: int, destination: int) -> Array: ...

    @abstractmethod
    def masked_fill(self, array: Array, mask: Array, value: int) -> Array: ...

    @abstractmethod
    def pad_to(self, array: Array, shape: Sequence[int]) -> Array:
        """With zeros at the end of each axis."""


class Transformable(Differentiable):
    """A framework that also has `vmap`, and what the batching rules need."""

    @abstractmethod
    def arange(self, like: Array, count: int) -> Array:
        """In int64, on the device of `like`."""

    @abstractmethod
    def map(
        self, function: Callable[..., tuple[Array, ...]], arrays: Sequence[Array]
    ) -> tuple[Array, ...]:
        """Calls `function` on the slices along the first axis, in turn, and stacks the results."""


class Recorded(NamedTuple):
    """What a gradient or tangent rule knows of the call that it differentiates."""

    framework: Differentiable
    # A `Spec` in the place of each array. Scalar operands are as they came.
    inputs: Sequence[Any]
    attributes: tuple[Any, ...]
    # For each input, whether the derivative by it is wanted.
    needs: Sequence[bool]
    # What the primitive's `saves` chose.
    saved: Sequence[Array]
