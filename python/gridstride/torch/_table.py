"""The table of replacements. A module adds to it with these decorators, when it is imported.

A replacement takes the operator's arguments. PyTorch leaves out the last ones if they equal their
defaults. To hand a call to PyTorch's own kernel, it returns NotImplemented, or raises TypeError or
ValueError before it writes anything. PyTorch then serves the call or refuses it in its own words.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch

from .._frameworks import Array
from .._registry import hide_from_dynamo

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
# Takes the device types, and pushes what will undo its work.
Installer: TypeAlias = Callable[[Sequence[str], contextlib.ExitStack], None]

INSTALLERS: list[Installer] = []

# Each marks a ValueError that is about data. On a GPU it may belong to an earlier call.
_BAD_DATA = " to lie in ", " to settle the result"


def is_plain(tensor: Array) -> bool:
    """Whether it has memory of its own, and no tracer or transform is watching."""
    return (
        tensor.layout is torch.strided
        and not tensor.is_nested
        and not torch._C._dispatch_isTensorSubclassLike(tensor)
        and not torch._C._are_functorch_transforms_active()
    )


def _override(name: str, key: str, function: Callable[..., Any], undo: Any) -> None:
    packet, _, overload = name.partition(".")
    schema = getattr(getattr(torch.ops.aten, packet), overload or "default")._schema
    out_names = [argument.name for argument in schema.arguments if argument.is_out]
    # A composite operator has one kernel, under whichever device it is looked up.
    original = torch.library.get_kernel(f"aten::{name}", "CUDA" if key == "CUDA" else "CPU")

    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        ours = options
        if out_names:
            ours = {word: value for word, value in options.items() if word not in out_names}
            ours["out"] = [options[word] for word in out_names]
        try:
            result = function(*arguments, **ours)
            if result is not NotImplemented:
                return result
        except (TypeError, ValueError) as error:
            if any(mark in str(error) for mark in _BAD_DATA):
                raise
        return original.call_boxed(keys, *arguments, **options)

    hide_from_dynamo(kernel)
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    library.impl(name, kernel, key, with_keyset=True, allow_override=True)


def _adder(names: Sequence[str], install: Callable[..., None]) -> Callable[[Kernel], Kernel]:
    def add(function: Kernel) -> Kernel:
        INSTALLERS.extend(partial(install, name, function) for name in names)
        return function

    return add


def replaces(*names: str) -> Callable[[Kernel], Kernel]:
    """Make a function the kernel of these ATen overloads, under PyTorch's own autograd node.

    The `out=` tensors of an overload, whatever their names, come as one list, `out`.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        for device in devices:
            _override(name, device.upper(), function, undo)

    return _adder(names, install)


def reroutes(*names: str) -> Callable[[Kernel], Kernel]:
    """Make a function the first choice of these composite operators, which run above autograd.

    It sees only calls whose first argument is a plain tensor on an enabled device.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        def guarded(input: Array, *arguments: Any, **options: Any) -> Any:
            if input.device.type in devices and is_plain(input):
                return function(input, *arguments, **options)
            return NotImplemented

        _override(name, "CompositeImplicitAutograd", guarded, undo)

    return _adder(names, install)
