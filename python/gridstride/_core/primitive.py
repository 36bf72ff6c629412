"""One operator, as every framework sees it."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _native
from . import arguments
from .arguments import dtype_name

Array: TypeAlias = Any


class Spec(NamedTuple):
    """What is known of an array before it exists. The sizes may be a tracer's symbols."""

    shape: Sequence[int]
    dtype: str

    @staticmethod
    def of(array: Array) -> "Spec":
        return Spec(array.shape, dtype_name(array.dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)


def describe(inputs: Sequence[Any]) -> list[Any]:
    """A `Spec` in the place of each array. Scalar operands stay as they are."""
    return [Spec.of(value) if hasattr(value, "shape") else value for value in inputs]


class Parameter(NamedTuple):
    """An array argument, with what it takes to convert a list or a number that stands for one."""

    name: str
    holds_indices: bool = False
    may_be_scalar: bool = False
    is_optional: bool = False


class Layout(enum.Enum):
    """The memory order of a primitive's new outputs."""

    ROW_MAJOR = enum.auto()
    # That of the first input with the output's shape and type, if there is one.
    LIKE_INPUT = enum.auto()
    # The primitive takes one more attribute, after the native ones: the axes from outermost to
    # innermost, or None for row-major.
    GIVEN = enum.auto()


_CONVERTERS: dict[_native.Kind, Callable[[str, str, Any], Any]] = {
    _native.Kind.axis: arguments.axis,
    _native.Kind.axes: arguments.integers,
    _native.Kind.integer: arguments.integer,
    _native.Kind.integers: arguments.integers,
    _native.Kind.reals: arguments.reals,
    _native.Kind.flag: lambda where, name, value: bool(value),
    _native.Kind.choice: arguments.choice,
    _native.Kind.scalar: arguments.number,
    _native.Kind.dtype: lambda where, name, value: dtype_name(value),
    _native.Kind.windows: lambda where, name, value: value,
}

PRIMITIVES: dict[str, "Primitive"] = {}


class Primitive:
    """The native operator called `name`, with the rules that only Python can state.

    shapes(*inputs, *attributes)   gives a `Spec` for each output, and checks nothing. It serves
                                   symbolic sizes, which the native operator cannot take.
    saves(needs, inputs, outputs)  chooses the arrays that the gradient will need. `needs` says
                                   which inputs want a gradient.
    gradient(call, gradient)       gives the gradient of each input, or None, from that of the first
                                   output. `call` is a `Recorded`. It must be written in other
                                   primitives, so that it has a gradient too.
    linear                         lists groups of arguments, by name. The first output is linear in
                                   each group, which gives its tangent.
    tangents                       has a rule (call, tangent) for each other input with a gradient.
                                   It gives the first output's tangent, and `call` is as above.
    batched(call)                  applies it to a whole batch, for `vmap`. `call` is a `Batched`.
                                   The outputs may have any shape that begins with the examples in
                                   order. None asks for a loop over the examples instead.
    recorded(inputs, attributes)   gives the primitive and the attributes to run in this one's place
                                   if a derivative is wanted. Their first output is this one's.

    `takes_out` says that a caller may supply the output. With no `shapes`, the caller must.
    """

    def __init__(
        self,
        name: str,
        *,
        shapes: Callable[..., Sequence[Spec]] | None,
        saves: Callable[..., Sequence[Array]] = lambda needs, inputs, outputs: (),
        gradient: Callable[..., Sequence[Array]] | None = None,
        linear: Sequence[Sequence[str]] = (),
        tangents: Mapping[str, Callable[..., Array]] | None = None,
        batched: Callable[..., Any] | None = None,
        recorded: Callable[..., tuple["Primitive", tuple[Any, ...]]] | None = None,
        layout: Layout = Layout.ROW_MAJOR,
        takes_out: bool = False,
    ) -> None:
        self.name, self.operator = name, _native.operators[name]
        self.shapes, self.saves, self.gradient = shapes, saves, gradient
        self.layout, self.takes_out = layout, takes_out
        self.inputs = [
            Parameter(p.name, p.holds_indices, p.may_be_scalar, p.is_optional)
            for p in self.operator.inputs
        ]
        outputs = self.operator.outputs
        self.has_one_output = len(outputs) == 1 and not outputs[0].is_repeated
        self._converters = [(p.name, _CONVERTERS[p.kind]) for p in self.operator.attributes]
        self.attribute_count = len(self._converters)
        self.batched, self._recorded = batched, recorded
        # From here on an argument goes by its position, among the inputs and then the attributes.
        position = [name for name, *_ in (*self.inputs, *self._converters)].index
        self.linear = [tuple(map(position, group)) for group in linear]
        self.tangents = {position(name): rule for name, rule in (tangents or {}).items()}
        PRIMITIVES[name] = self

    def as_recorded(
        self, inputs: Sequence[Any], attributes: tuple[Any, ...]
    ) -> tuple["Primitive", tuple[Any, ...]]:
        return self._recorded(inputs, attributes) if self._recorded else (self, attributes)

    def convert(self, attributes: Sequence[Any]) -> tuple[Any, ...]:
        """The attributes that a user gave, as the plain values that the native operator takes."""
        converted = []
        for position, (name, convert) in enumerate(self._converters):
            converted.append(convert(self.name, name, attributes[position]))
        return tuple(converted)

    def infer(self, inputs: Sequence[Any], attributes: tuple[Any, ...]) -> Sequence[Any]:
        """The (shape, dtype, twin) of each output. Unless a size is symbolic, it checks the call.

        The twin is the position of the first input with that shape and type, or None.
        """
        specs = self.operator.infer(dtype_name, inputs, attributes)
        if specs is not None or self.shapes is None:
            return specs or ()
        # Comparing symbols restricts a traced graph, so only a layout that needs a twin gets one.
        others = inputs if self.layout is Layout.LIKE_INPUT else ()
        return [(*spec, _twin_of(spec, others)) for spec in self.shapes(*inputs, *attributes)]


def _twin_of(spec: Spec, inputs: Sequence[Any]) -> int | None:
    for position, value in enumerate(inputs):
        is_alike = (
            getattr(value, "ndim", None) == len(spec.shape)
            and dtype_name(value.dtype) == spec.dtype
        )
        if is_alike and tuple(value.shape) == tuple(spec.shape):
            return position
    return None
