"""Each primitive as an operator in `torch.ops.gridstride`, which is what tracers record."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch

from ..._core.arguments import dtype_name
from ..._core.framework import Differentiable
from ..._core.primitive import PRIMITIVES, Array, Primitive, Spec
from . import autograd
from .private import example_of, hide_from_dynamo, is_jit_tracing
from .schemas import Schema, schema_of

_library = torch.library.Library("gridstride", "FRAGMENT")
_lock = threading.Lock()
_defined: dict[Primitive, "Operator"] = {}


def _define(schema: str, kernel: Any, fake_kernel: Any) -> Any:
    hide_from_dynamo(kernel)
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.gridstride, name).default
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(overload, fake_kernel, lib=_library)
    return overload


def _in_example(value: Any) -> Any:
    """An argument with each symbol replaced by its value in the example that is being traced."""
    if isinstance(value, torch.Tensor):
        return Spec(_in_example(value.shape), value.dtype)
    if isinstance(value, tuple | list):
        return tuple(map(_in_example, value))
    is_symbol = isinstance(value, torch.SymInt | torch.SymFloat)
    return example if is_symbol and (example := example_of(value)) is not None else value


class Operator:
    """`name`, which returns new tensors, and `name_out`, which writes into its first argument."""

    def __init__(self, framework: Differentiable, primitive: Primitive) -> None:
        self._framework, self._primitive = framework, primitive
        self._schema: Schema = schema_of(primitive)
        if primitive.shapes is not None:
            self._returning = self._define_returning()
        if primitive.takes_out:
            self._writing = self._define_writing()

    def __call__(self, inputs: Sequence[Any], attributes: tuple[Any, ...], out: Array) -> Any:
        if out is None:  # The rule for symbolic sizes checks nothing, so check the example now.
            self._primitive.operator.infer(dtype_name, _in_example(inputs), _in_example(attributes))
        arguments = self._schema.pack(inputs, attributes)
        if is_jit_tracing():  # it turns sizes into tensors, which it cannot take back as a list
            arguments = tuple(
                [x if type(x) is float else int(x) for x in value]
                if isinstance(value, tuple | list)
                else value
                for value in arguments
            )
        if out is not None:
            self._writing(out, *arguments)
            return out
        outputs = self._returning(*arguments)
        return outputs if self._primitive.has_one_output else tuple(outputs)

    def _define_returning(self) -> Any:
        framework, primitive, schema = self._framework, self._primitive, self._schema

        def kernel(*arguments: Any) -> Any:
            return framework.evaluate(primitive, *schema.unpack(arguments))

        def fake_kernel(*arguments: Any) -> Any:
            outputs = framework.allocate(primitive, *schema.unpack(arguments))
            return outputs[0] if primitive.has_one_output else outputs

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            autograd.record(ctx, primitive, *schema.unpack(inputs), output)

        text = f"{primitive.name}({schema.arguments}) -> {schema.results}"
        overload = _define(text, kernel, fake_kernel)
        if primitive.gradient is not None:
            backward = functools.partial(autograd.backward, framework)
            torch.library.register_autograd(
                overload, backward, setup_context=setup_context, lib=_library
            )
        return overload

    def _define_writing(self) -> Any:
        def kernel(out: Array, *arguments: Any) -> None:
            self._framework.evaluate(self._primitive, *self._schema.unpack(arguments), out)

        text = f"{self._primitive.name}_out(Tensor(a!) out, {self._schema.arguments}) -> ()"
        return _define(text, kernel, lambda *_: None)


def operator_of(framework: Differentiable, primitive: Primitive) -> Operator:
    """It is defined on first use."""
    with _lock:
        if primitive not in _defined:
            _defined[primitive] = Operator(framework, primitive)
        return _defined[primitive]


def define_all(framework: Differentiable) -> None:
    """A stored program can be loaded only once its operators exist."""
    for primitive in PRIMITIVES.values():
        operator_of(framework, primitive)
