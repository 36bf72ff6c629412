"""Finds the framework of a call's arrays. None is imported until one of its arrays arrives."""

import importlib
import sys
from typing import Any

from .._arguments import is_number, number
from .base import Array, Framework
from .numpy import NUMPY, from_python

__all__ = ["Array", "Framework", "admit", "other_kind", "register"]

_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray", "jax": "Array"}

# None marks a type that is no array.
_by_type: dict[type, Framework | None] = {}


def register(array_type: type, framework: Framework) -> None:
    _by_type[array_type] = framework


def _look_up(value: object) -> Framework | None:
    found: Framework | None = None
    for module, array_class in _ARRAY_CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(module), array_class, ())):
            found = getattr(importlib.import_module(f"{__name__}.{module}"), module.upper())
    _by_type[type(value)] = found
    return found


def other_kind(where: str, name: str, value: object, framework: Framework) -> TypeError:
    own = _by_type.get(type(value))
    return TypeError(
        f"{where}: expected {name} to be a {framework.name} array like the others, "
        f"got {f'a {own.name} array' if own else type(value).__name__}; convert them to one kind"
    )


def admit(
    where: str, arguments: dict[str, Any], out: Array = None, scalars: bool = False
) -> tuple[Framework, list[Any]]:
    """Return the one framework of the arguments and `out`, and the arguments ready for it.

    Lists become NumPy arrays. So do numbers, unless `scalars` lets them stand beside an array.
    """
    if out is not None:
        arguments["out"] = out
    framework: Framework | None = None
    admitted = []
    all_arrays = True
    for name, value in arguments.items():
        try:
            own = _by_type[type(value)]
        except KeyError:
            own = _look_up(value)
        if own is None:
            all_arrays = False
        elif own is framework or framework is None:
            framework = own
            value = own.admit(where, name, value, name == "out")
        else:
            raise other_kind(where, name, value, framework)
        admitted.append(value)
    framework = framework or NUMPY
    if not all_arrays:
        _convert_plain_values(where, framework, list(arguments), admitted, scalars)
    if out is not None:
        admitted.pop()
    return framework, admitted


def _convert_plain_values(
    where: str, framework: Framework, names: list[str], values: list[Any], scalars: bool
) -> None:
    plain = [i for i, value in enumerate(values) if _by_type.get(type(value)) is None]
    model = next((value for i, value in enumerate(values) if i not in plain), None)
    inputs = [value for name, value in zip(names, values, strict=True) if name != "out"]
    scalars = scalars and not all(is_number(value) for value in inputs)
    sources = []
    for i in plain:
        if scalars and names[i] != "out" and is_number(values[i]):
            values[i] = number(where, names[i], values[i])
        elif framework is NUMPY and names[i] != "out":
            sources.append(i)
        else:
            raise TypeError(
                f"{where}: expected {names[i]} to be a {framework.name} array, "
                f"got {type(values[i]).__name__}"
            )
    if sources:
        arrays = from_python(where, {names[i]: values[i] for i in sources}, model)
        for i, array in zip(sources, arrays, strict=True):
            values[i] = array
