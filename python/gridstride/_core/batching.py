"""`vmap`: one primitive on a batch of examples, for every framework that has it.

A primitive's rule makes one call for the whole batch. Each example gets the bits that it would get
alone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .arguments import MAX_RANK
from .framework import Transformable
from .primitive import Array, Primitive, Spec, describe


class Batched(NamedTuple):
    """What a batching rule knows of a call, and the steps that the rules share."""

    framework: Transformable
    primitive: Primitive
    size: int
    # An input that `is_batched` has the batch as its first axis. The others serve every example.
    inputs: Sequence[Any]
    is_batched: Sequence[bool]
    # The inputs of one example, with a `Spec` in the place of each array.
    example: Sequence[Any]
    attributes: tuple[Any, ...]

    def apply(self, inputs: Sequence[Any], attributes: tuple[Any, ...] | None = None) -> Any:
        """The primitive on other inputs, by default with the same attributes."""
        own = self.attributes if attributes is None else attributes
        return self.framework.apply(self.primitive, inputs, own)

    def stacked(self, position: int) -> Array:
        """An input with the batch as its first axis, even if all examples share it."""
        array = self.inputs[position]
        if array is None or self.is_batched[position]:
            return array
        return self.framework.broadcast(array, (self.size, *array.shape))

    def merged(self, position: int, axis: int = 0) -> Array:
        """An input in which the examples follow one another along one of their own axes."""
        if self.inputs[position] is None:
            return None
        shape = list(self.example[position].shape) + [1] * (axis == self.example[position].ndim)
        shape[axis] *= self.size
        return self.framework.move_axis(self.stacked(position), 0, axis).reshape(shape)

    def split(self, result: Array, axis: int) -> Array:
        """Undoes `merged`."""
        shape = (*result.shape[:axis], self.size, -1, *result.shape[axis + 1 :])
        return self.framework.move_axis(result.reshape(shape), axis, 0)

    def merged_index(self, position: int, length: int) -> Array:
        """Indices along an axis of this length, as indices along that axis once it is `merged`.

        They are looked up, since an offset would move a bad index into the next example.
        """
        index = self.stacked(position).reshape(self.size, -1)
        places = self.framework.arange(index, self.size * length).reshape(self.size, length)
        return self.framework.call("gather", places, index, 1).reshape(-1)


def apply_to_batch(
    framework: Transformable,
    primitive: Primitive,
    inputs: Sequence[Any],
    axes: Sequence[int | None],
    attributes: tuple[Any, ...],
) -> tuple[Array, ...]:
    """`axes` says where each input has the batch, if at all. All outputs have it first."""
    is_batched = [axis is not None for axis in axes]
    inputs = [
        x if axis is None else framework.move_axis(x, axis, 0)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    positions = [k for k in range(len(inputs)) if is_batched[k]]
    first, example = inputs[positions[0]], describe(inputs)
    for k in positions:
        example[k] = Spec(example[k].shape[1:], example[k].dtype)
    # This checks one example, so that an error speaks of the shapes that the user sees.
    size, results = first.shape[0], primitive.infer(example, attributes)
    if size == 0:
        return tuple(framework.constant(first, 0, (0, *own), dtype) for own, dtype, _ in results)

    def as_tuple(outputs: Any) -> tuple[Array, ...]:
        return (outputs,) if primitive.has_one_output else tuple(outputs)

    # No rule sees an empty array, or one that has no axis to spare.
    shapes = [x.shape for x in example if isinstance(x, Spec)] + [own[0] for own in results]
    if primitive.batched and all(len(shape) < MAX_RANK and 0 not in shape for shape in shapes):
        call = Batched(framework, primitive, size, inputs, is_batched, example, attributes)
        if (outputs := primitive.batched(call)) is not None:
            pairs = zip(as_tuple(outputs), results, strict=True)
            return tuple(output.reshape(size, *own[0]) for output, own in pairs)

    def apply_to_example(*slices: Array) -> tuple[Array, ...]:
        own = dict(zip(positions, slices, strict=True))
        chosen = [own.get(k, x) for k, x in enumerate(inputs)]
        return as_tuple(framework.apply(primitive, chosen, attributes))

    return framework.map(apply_to_example, [inputs[k] for k in positions])


def merge_first_axes(call: Batched) -> Any:
    """The rule for a primitive that treats each position along all first axes alone."""
    return call.apply([call.merged(k) for k in range(len(call.inputs))])
