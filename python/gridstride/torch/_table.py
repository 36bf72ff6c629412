"""The table of replacements. A module adds to it with these decorators, when it is imported.

A replacement takes the operator's arguments. PyTorch leaves out the last ones if they equal their
defaults. A call goes to PyTorch's own kernel in two ways, both decided before anything is written:

- It is not ours to serve. Its type is not among the replacement's `dtypes`, or the replacement
  returns NotImplemented.
- The check of its arguments fails, with `Refusal` here or with its equivalent in the native module.
  PyTorch then raises the error in its own words. If it runs the call after all, we warn.

Any other error is ours, and reaches the user.
"""

import contextlib
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch

from .._frameworks import Array
from .._frameworks.torch import TYPES, is_traced
from .._registry import hide_from_dynamo

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
# Takes the device types, and pushes what will undo its work.
Installer: TypeAlias = Callable[[Sequence[str], contextlib.ExitStack], None]

INSTALLERS: list[Installer] = []

FLOAT_TYPES = frozenset(dtype for dtype in TYPES if dtype.is_floating_point)


class Refusal(ValueError):
    """The arguments are such that PyTorch should refuse them too."""

    _refuses_arguments = True  # the native module's checks put the same mark on their errors


def is_plain(tensor: Array) -> bool:
    """Whether it is a dense tensor, and no tracer or transform is watching."""
    return (
        tensor.layout is torch.strided
        and not tensor.is_nested
        and not torch._C._dispatch_isTensorSubclassLike(tensor)
        and not torch._C._are_functorch_transforms_active()
        and not is_traced()
    )


def new_library(undo: contextlib.ExitStack) -> Any:
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    return library


def _override(
    name: str, key: str, function: Callable[..., Any], dtypes: Collection[Any], undo: Any
) -> None:
    packet, _, overload = name.partition(".")
    schema = getattr(getattr(torch.ops.aten, packet), overload or "default")._schema
    out_names = [argument.name for argument in schema.arguments if argument.is_out]
    # A composite operator has one kernel, under whichever device it is looked up.
    original = torch.library.get_kernel(f"aten::{name}", "CUDA" if key == "CUDA" else "CPU")

    def kernel(keys: Any, first: Array, *arguments: Any, **options: Any) -> Any:
        reason = None
        if first.dtype in dtypes:
            ours = options
            if out_names:
                ours = {word: value for word, value in options.items() if word not in out_names}
                ours["out"] = [options[word] for word in out_names]
            try:
                result = function(first, *arguments, **ours)
                if result is not NotImplemented:
                    return result
            except (TypeError, ValueError) as error:
                if not hasattr(error, "_refuses_arguments"):
                    raise
                reason = str(error)
        result = original.call_boxed(keys, first, *arguments, **options)
        # Sums of integers, or of nothing, repeat anyway.
        if reason is not None and first.is_floating_point() and first.numel():
            warnings.warn(
                f"gridstride left a call of {name} to PyTorch, whose result may not repeat "
                f"({reason})",
                RuntimeWarning,
                stacklevel=2,
            )
        return result

    hide_from_dynamo(kernel)
    new_library(undo).impl(name, kernel, key, with_keyset=True, allow_override=True)


def _adder(names: Sequence[str], install: Callable[..., None]) -> Callable[[Kernel], Kernel]:
    def add(function: Kernel) -> Kernel:
        INSTALLERS.extend(partial(install, name, function) for name in names)
        return function

    return add


def replaces(*names: str, dtypes: Collection[Any] = TYPES) -> Callable[[Kernel], Kernel]:
    """Make a function the kernel of these ATen overloads, under PyTorch's own autograd node.

    It sees only calls whose first tensor has one of `dtypes`. The `out=` tensors of an overload,
    whatever their names, come as one list, `out`.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        for device in devices:
            _override(name, device.upper(), function, dtypes, undo)

    return _adder(names, install)


def reroutes(*names: str, dtypes: Collection[Any] = TYPES) -> Callable[[Kernel], Kernel]:
    """Make a function the first choice of these composite operators, which run above autograd.

    It sees only calls whose first argument is a plain tensor of `dtypes` on an enabled device.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        def guarded(input: Array, *arguments: Any, **options: Any) -> Any:
            if input.device.type in devices and is_plain(input):
                return function(input, *arguments, **options)
            return NotImplemented

        _override(name, "CompositeImplicitAutograd", guarded, dtypes, undo)

    return _adder(names, install)
