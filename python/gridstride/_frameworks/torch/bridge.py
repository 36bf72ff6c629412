"""What the native module needs from Python, to run as a kernel in PyTorch's dispatcher."""

from collections.abc import Callable
from typing import Any

import torch

from . import private
from .memory import OutOfMemoryError

LIBRARY = private.EXTENSION_FILE
CONVERTER = private.SYMBOLIC_BOOL_CONVERTER
tensors_of_handles, handle_of_tensor = private.tensors_of_handles, private.handle_of_tensor


class Raising:
    """`isinstance` cannot ask what it is without raising the error that `fail` does."""

    def __init__(self, fail: Callable[[], None]) -> None:
        self._fail = fail

    def __getattribute__(self, name: str) -> Any:
        try:
            object.__getattribute__(self, "_fail")()
        except MemoryError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise OutOfMemoryError(*error.args) from None


private.hide_from_dynamo(Raising.__init__)
private.hide_from_dynamo(Raising.__getattribute__)
