"""From a public function to a primitive, applied by the framework whose arrays it was given."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from ._core.arguments import is_number, number
from ._core.framework import Framework
from ._core.primitive import Array, Parameter, Primitive
from ._core.public import FUNCTIONS
from ._frameworks import BY_TYPE, look_up
from ._frameworks.numpy import NUMPY, from_python, indices_from_python

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


_OUT = Parameter("out")


def bind(
    primitive: Primitive, inputs: Sequence[Any], attributes: tuple[Any, ...] = (), out: Array = None
) -> Any:
    """Apply a primitive to the arguments that a user gave."""
    framework, inputs = admit(primitive.name, primitive.inputs, inputs, out)
    return framework.apply(primitive, inputs, attributes and primitive.convert(attributes), out)


def admit(
    where: str, parameters: Sequence[Parameter], values: Sequence[Any], out: Array = None
) -> tuple[Framework, list[Any]]:
    """Return the one framework of the values and `out`, and the values ready for it.

    Lists become NumPy arrays. So do numbers, unless they may stand beside an array as scalars.
    """
    if out is not None:
        parameters, values = (*parameters, _OUT), (*values, out)
    framework: Framework | None = None
    admitted = []
    all_arrays = True
    for position, value in enumerate(values):
        try:
            own = BY_TYPE[type(value)]
        except KeyError:
            own = look_up(value)
        if own is None:
            all_arrays = False
        elif own is framework or framework is None:
            framework, parameter = own, parameters[position]
            value = own.admit(where, parameter.name, value, parameter is _OUT)
        else:
            raise other_kind(where, parameters[position].name, value, framework)
        admitted.append(value)
    framework = framework or NUMPY
    if not all_arrays:
        _convert_plain_values(where, framework, parameters, admitted)
    if out is not None:
        admitted.pop()
    return framework, admitted


def other_kind(where: str, name: str, value: object, framework: Framework) -> TypeError:
    own = BY_TYPE.get(type(value))
    return TypeError(
        f"{where}: expected {name} to be a {framework.name} array like the others, "
        f"got {f'a {own.name} array' if own else type(value).__name__}; convert them to one kind"
    )


def _convert_plain_values(
    where: str, framework: Framework, parameters: Sequence[Parameter], values: list[Any]
) -> None:
    """Replaces each value that is not an array. Lists of data take the type of the first array."""
    has_array = any(
        parameter is not _OUT and (BY_TYPE[type(value)] or not is_number(value))
        for parameter, value in zip(parameters, values, strict=True)
    )
    model, lists = None, {}
    for position, parameter in enumerate(parameters):
        value = values[position]
        if BY_TYPE[type(value)] is not None:
            model = value if model is None and not parameter.holds_indices else model
        elif parameter.may_be_scalar and has_array and is_number(value):
            values[position] = number(where, parameter.name, value)
        elif framework is not NUMPY or parameter is _OUT:
            raise TypeError(
                f"{where}: expected {parameter.name} to be a {framework.name} array, "
                f"got {type(value).__name__}"
            )
        elif parameter.holds_indices:
            values[position] = indices_from_python(where, parameter.name, value)
        else:
            lists[position] = parameter.name
    if lists:
        arrays = from_python(where, {name: values[i] for i, name in lists.items()}, model)
        for position, array in zip(lists, arrays, strict=True):
            values[position] = array


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# As `assume_constant_result` does. If Dynamo looked inside, it would walk all of `sys.modules`, and
# fail if another thread or a finalizer changed that meanwhile.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def traceable(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Lets torch.compile capture a public function, without importing PyTorch."""
    name = function.__name__

    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        if _has_torch():
            import torch

            if torch.compiler.is_dynamo_compiling() and any(
                isinstance(value, torch.Tensor) for value in (*arguments, *options.values())
            ):
                from ._frameworks.torch.dynamo import call_by_name

                return call_by_name(name, *arguments, **options)
        return function(*arguments, **options)

    FUNCTIONS[name] = wrapper
    return wrapper
