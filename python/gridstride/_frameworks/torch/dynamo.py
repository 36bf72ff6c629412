"""The one function that Dynamo sees. Only a compilation imports this, since Dynamo loads slowly."""

from typing import Any

import torch

from ..._core.public import FUNCTIONS


def call_by_name(name: str, /, *arguments: Any, **options: Any) -> Any:
    """Dynamo does not look inside. Later stages run it on fake tensors, and record that."""
    return FUNCTIONS[name](*arguments, **options)


torch.compiler.allow_in_graph(call_by_name)
