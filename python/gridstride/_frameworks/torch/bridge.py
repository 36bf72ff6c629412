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
    """The first `isinstance` that asks what it is raises the error that `fail` does.

    It stays in that error's traceback, where it must be an ordinary object.
    """

    def __init__(self, fail: Callable[[], None]) -> None:
        self._fail = fail

    def __getattribute__(self, name: str) -> Any:
        fail = object.__getattribute__(self, "__dict__").pop("_fail", None)
        if fail is None:
            return object.__getattribute__(self, name)
        try:
            fail()
        except AttributeError as error:  # which `isinstance` would swallow
            raise RuntimeError(str(error)) from error
        except MemoryError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise OutOfMemoryError(*error.args) from None


private.hide_from_dynamo(Raising.__init__)
private.hide_from_dynamo(Raising.__getattribute__)
