"""Lets torch.compile capture the public functions, without importing PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# As `assume_constant_result` does. If Dynamo looked inside, it would walk all of `sys.modules`, and
# fail if another thread or a finalizer changed that meanwhile.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def traceable(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that `gridstride` exports under its own name."""
    name = function.__name__

    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        if _has_torch():
            import torch

            if torch.compiler.is_dynamo_compiling() and any(
                isinstance(value, torch.Tensor) for value in (*arguments, *options.values())
            ):
                from ._dynamo import call_by_name

                return call_by_name(name, *arguments, **options)
        return function(*arguments, **options)

    return wrapper
