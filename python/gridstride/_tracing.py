"""Lets torch.compile capture the public functions, without importing PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def traceable(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that `gridstride` exports under its own name."""
    name, modules = function.__name__, sys.modules

    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        torch = modules.get("torch")
        if (
            torch is not None
            and torch.compiler.is_dynamo_compiling()
            and any(isinstance(value, torch.Tensor) for value in (*arguments, *options.values()))
        ):
            from ._dynamo import call_by_name

            return call_by_name(name, *arguments, **options)
        return function(*arguments, **options)

    return wrapper
