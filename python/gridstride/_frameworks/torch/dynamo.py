"""What Dynamo sees of a call. Only a compilation imports this, since Dynamo loads slowly."""

import contextlib
from typing import Any

import torch

from ..._core.public import FUNCTIONS
from . import private


def _call(name: str, has_duals: bool, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Dynamo does not look inside. Later stages run it on fake tensors, and record that."""
    with private.forward_mode_announced() if has_duals else contextlib.nullcontext():
        return FUNCTIONS[name](*arguments, **options)


torch.compiler.allow_in_graph(_call)


def call_by_name(name: str, /, *arguments: Any, **options: Any) -> Any:
    """If Dynamo saw a keyword `out`, it would refuse one that is not contiguous."""
    return _call(name, private.in_forward_mode(), arguments, options)
