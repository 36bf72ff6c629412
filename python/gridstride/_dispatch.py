"""From a public function to a primitive, applied by the framework whose arrays it was given."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ._core.arguments import is_number, is_symbolic, number
from ._core.framework import Framework
from ._core.primitive import Array, Parameter, Primitive
from ._core.public import FUNCTIONS
from ._frameworks import BY_TYPE, look_up
from ._frameworks.numpy import NUMPY, from_python, indices_from_python

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


_OUT = Parameter("out")
_NOT_ARRAYS = frozenset((float, int, type(None)))


def bind(
    primitive: Primitive, inputs: Sequence[Any], attributes: tuple[Any, ...] = (), out: Array = None
) -> Any:
    """Apply a primitive to the arguments that a user gave."""
    framework, inputs = admit(primitive.name, primitive.inputs, inputs, out)
    return framework.apply(primitive, inputs, attributes and primitive.convert(attributes), out)


def admit(
    where: str, parameters: Sequence[Parameter], values: Sequence[Any], out: Array = None
) -> tuple[Framework, Sequence[Any]]:
    """Return the one framework of the values and `out`, and the values ready for it.

    Lists become NumPy arrays. So do numbers, unless they may stand beside an array as scalars.
    """
    # Nearly every call has arrays of one class that has been seen before.
    kind = type(values[0] if out is None and values else out)
    framework = BY_TYPE.get(kind)
    for value in values:
        if type(value) is not kind:
            framework = None
    if framework is None:
        framework, values = _admit_mixed(where, parameters, values, out)
    if framework.check_input is not None:
        for parameter, value in zip(parameters, values, strict=True):
            if type(value) not in _NOT_ARRAYS and not is_symbolic(value):
                framework.check_input(where, parameter.name, value)
    if out is not None:
        framework.check_out(where, out)
    return framework, values


def _framework_of(value: object) -> Framework | None:
    return BY_TYPE[type(value)] if type(value) in BY_TYPE else look_up(value)


def _with_numpy_adopted(
    where: str, parameters: Sequence[Parameter], values: Sequence[Any]
) -> list[Any]:
    adopted = list(values)
    for position, value in enumerate(values):
        for like in values if isinstance(value, np.ndarray) else ():
            if (host := _framework_of(like)) and host.adopt:
                NUMPY.check_input(where, parameters[position].name, value)
                adopted[position] = host.adopt(like, value)
                break
    return adopted


def _admit_mixed(
    where: str, parameters: Sequence[Parameter], values: Sequence[Any], out: Array
) -> tuple[Framework, Sequence[Any]]:
    count, admitted = len(values), _with_numpy_adopted(where, parameters, values)
    if out is not None:
        parameters, admitted = (*parameters, _OUT), [*admitted, out]
    framework: Framework | None = None
    plain = []
    for position, value in enumerate(admitted):
        if value is None and parameters[position].is_optional:
            continue
        own = _framework_of(value)
        if own is None:
            plain.append(position)
        elif framework is None or own is framework:
            framework = own
        else:
            raise other_kind(where, parameters[position].name, value, framework)
    framework = framework or NUMPY
    if plain:
        _convert_plain_values(where, framework, parameters, admitted, plain)
    return framework, admitted[:count]


def other_kind(where: str, name: str, value: object, framework: Framework) -> TypeError:
    own = BY_TYPE.get(type(value))
    return TypeError(
        f"{where}: expected {name} to be a {framework.name} array like the others, "
        f"got {f'a {own.name} array' if own else type(value).__name__}; convert them to one kind"
    )


def _convert_plain_values(
    where: str,
    framework: Framework,
    parameters: Sequence[Parameter],
    values: list[Any],
    plain: Sequence[int],
) -> None:
    """Replaces the values that are not arrays. Lists of data take the type of the first array."""
    lists = {}
    for position in plain:
        parameter, value = parameters[position], values[position]
        # Of the two operands that may be scalars, one must be an array.
        if (
            parameter.may_be_scalar
            and is_number(value)
            and (1 - position not in plain or not is_number(values[1 - position]))
        ):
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
        data = (x for p, x in zip(parameters, values, strict=True) if not p.holds_indices)
        model = next((x for x in data if isinstance(x, np.ndarray)), None)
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
