"""The arguments of the operators in `torch.ops.gridstride`.

Users' exported programs hold these schemas, so a released one never changes. A schema follows from
its primitive's signature, except for the released ones below that had taken another form.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from ... import _native
from ..._core.primitive import Layout, Primitive
from ..._core.windows import ADAPTIVE, FRACTIONAL, STRIDED, Windows

# A primitive's inputs and attributes.
Call: TypeAlias = tuple[Sequence[Any], tuple[Any, ...]]

_TYPES = {
    _native.Kind.axis: "int",
    _native.Kind.axes: "int[]",
    _native.Kind.integer: "SymInt",
    _native.Kind.integers: "SymInt[]",
    _native.Kind.reals: "float[]",
    _native.Kind.flag: "bool",
    _native.Kind.choice: "str",
    _native.Kind.scalar: "Scalar",
    _native.Kind.dtype: "str",
}


class Schema:
    """The inputs, and then the attributes. Every subclass keeps the inputs first too."""

    def __init__(self, primitive: Primitive, arguments: str | None = None) -> None:
        self.primitive = primitive
        self.arguments = arguments or ", ".join(self._declarations())
        outputs = ["Tensor[]" if p.is_repeated else "Tensor" for p in primitive.operator.outputs]
        self.results = outputs[0] if len(outputs) == 1 else f"({', '.join(outputs)})"

    def _declarations(self) -> list[str]:
        operator = self.primitive.operator
        return [
            *(f"Tensor{'?' if p.is_optional else ''} {p.name}" for p in operator.inputs),
            *(f"{_TYPES[p.kind]} {p.name}" for p in operator.attributes),
            *(["int[]? order"] if self.primitive.layout is Layout.GIVEN else []),
        ]

    def pack(self, inputs: Sequence[Any], attributes: tuple[Any, ...]) -> tuple[Any, ...]:
        return *inputs, *attributes

    def unpack(self, arguments: tuple[Any, ...]) -> Call:
        count = len(self.primitive.inputs)
        return arguments[:count], arguments[count:]


class _Elementwise(Schema):
    """The number is the scalar operand, whose tensor is then None, or else the one attribute."""

    def __init__(self, primitive: Primitive) -> None:
        super().__init__(primitive, "Tensor? a, Tensor? b, Scalar? number")

    def pack(self, inputs: Sequence[Any], attributes: tuple[Any, ...]) -> tuple[Any, ...]:
        tensors = [value if isinstance(value, torch.Tensor) else None for value in inputs]
        numbers = [value for value in inputs if not isinstance(value, torch.Tensor)]
        return *(*tensors, None, None)[:2], (*numbers, *attributes, None)[0]

    def unpack(self, arguments: tuple[Any, ...]) -> Call:
        *tensors, number = arguments
        inputs = [number if x is None else x for x in tensors[: len(self.primitive.inputs)]]
        return inputs, (number,) * self.primitive.attribute_count


def _pack_windows(windows: Windows) -> tuple[str, tuple[int, ...]]:
    if windows.kind == ADAPTIVE:
        return "adaptive", windows.output_size
    if windows.kind == FRACTIONAL:
        return "fractional", (*windows.kernel_size, *windows.output_size, windows.seed)
    sizes = *windows.kernel_size, *windows.stride, *windows.padding, *windows.dilation
    divisor = () if windows.divisor_override is None else (windows.divisor_override,)
    return "strided", (*sizes, int(windows.ceil_mode), int(windows.count_include_pad), *divisor)


def _unpack_windows(kind: str, numbers: Sequence[int]) -> Windows:
    """The stored form has no rank. It has more lists of sizes than numbers after them."""

    def split(lists: int) -> list[tuple[int, ...]]:
        rank = len(numbers) // lists
        sizes = [tuple(numbers[i * rank : (i + 1) * rank]) for i in range(lists)]
        return [*sizes, tuple(numbers[lists * rank :])]

    if kind == "adaptive":
        return Windows(ADAPTIVE, output_size=tuple(numbers))
    if kind == "fractional":
        kernel, size, (seed,) = split(2)
        return Windows(FRACTIONAL, kernel, size, seed=seed)
    kernel, stride, padding, dilation, (ceil_mode, count_padding, *rest) = split(4)
    flags = bool(ceil_mode), bool(count_padding)
    return Windows(STRIDED, kernel, (), stride, padding, dilation, *flags, *rest)


class _Pooling(Schema):
    """Two tensors, the windows as a flat list, and the shape, type and order of the result.

    The primitive's attributes are the windows or unpooling's rank, then those of `middle` (the
    result's shape or the winners' type, if any), and then the order.
    """

    def __init__(
        self, primitive: Primitive, tensors: str = "Tensor source, Tensor? winners"
    ) -> None:
        self._middle = [p.kind for p in primitive.operator.attributes[1:]]
        plan = "str kind, SymInt[] numbers, SymInt[] shape, str dtype, int[]? order"
        extra = ", str winners_dtype" if _native.Kind.dtype in self._middle else ""
        super().__init__(primitive, f"{tensors}, {plan}{extra}")

    def pack(self, inputs: Sequence[Any], attributes: tuple[Any, ...]) -> tuple[Any, ...]:
        first, *middle, order = attributes
        windows = _pack_windows(first) if isinstance(first, Windows) else ("unpooling", (first,))
        shape, dtype, _ = self.primitive.infer(inputs, attributes)[0]
        extra = middle if _native.Kind.dtype in self._middle else ()
        return *(*inputs, None)[:2], *windows, shape, dtype, order, *extra

    def unpack(self, arguments: tuple[Any, ...]) -> Call:
        source, other, kind, numbers, shape, _, order, *extra = arguments
        first = numbers[0] if kind == "unpooling" else _unpack_windows(kind, numbers)
        middle = [shape] if _native.Kind.integers in self._middle else extra
        return (source, other)[: len(self.primitive.inputs)], (first, *middle, order)


_RELEASED_FORMS: dict[str, Callable[[Primitive], Schema]] = {
    **dict.fromkeys(["fill", "copy", "add", "subtract", "multiply", "axpy"], _Elementwise),
    **dict.fromkeys(["avg_pool", "avg_pool_backward"], _Pooling),
    **dict.fromkeys(["max_pool_select", "max_pool_backward"], _Pooling),
    **dict.fromkeys(["max_unpool", "max_unpool_backward"], _Pooling),
    **dict.fromkeys(
        ["max_pool", "max_pool_with_winners"],
        partial(_Pooling, tensors="Tensor input, Tensor? samples"),
    ),
    "gather": partial(Schema, arguments="Tensor x, Tensor index, int dim"),
    "scatter_add": partial(Schema, arguments="Tensor input, Tensor index, Tensor source, int dim"),
}


def schema_of(primitive: Primitive) -> Schema:
    return _RELEASED_FORMS.get(primitive.name, Schema)(primitive)
