"""The table of replacements. A module adds to it with these decorators, when it is imported.

A replacement takes the operator's arguments. PyTorch leaves out the last ones if they equal their
defaults. A call goes to PyTorch's own kernel in two ways, both decided before anything is written:

- It is not ours to serve. Its type is not among the replacement's `dtypes`, or the replacement
  returns NotImplemented.
- The check of its arguments fails, with `Refusal` here or with its equivalent in the native module.
  PyTorch then raises the error in its own words. If it runs the call after all, we warn.

Any other error is ours, and reaches the user. `count_calls` counts the calls that go each way.
"""

import contextlib
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch

from .. import _native
from .._core.primitive import Array
from .._frameworks.torch import counts, private
from .._frameworks.torch.framework import is_traced
from .._frameworks.torch.memory import TYPES

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
# Takes the device types, and pushes what will undo its work.
Installer: TypeAlias = Callable[[Sequence[str], contextlib.ExitStack], None]

INSTALLERS: list[Installer] = []

FLOAT_TYPES = frozenset(dtype for dtype in TYPES if dtype.is_floating_point)


class Refusal(ValueError):
    """The arguments are such that PyTorch should refuse them too."""

    _cause = _native.Cause.arguments  # as on the native module's errors


_BLAMES_ARGUMENTS = _native.Cause.arguments, _native.Cause.axis


def is_plain(tensor: Array) -> bool:
    """Whether it is a dense tensor, and no tracer or transform is watching."""
    return (
        tensor.layout is torch.strided
        and not tensor.is_nested
        and not private.is_subclass_like(tensor)
        and not private.has_functorch_transforms()
        and not is_traced()
    )


def new_library(undo: contextlib.ExitStack) -> Any:
    library = torch.library.Library("aten", "IMPL")
    undo.callback(private.destroy_library, library)
    return library


def _override(
    name: str, key: str, function: Callable[..., Any], dtypes: Collection[Any], undo: Any
) -> None:
    packet, _, overload = name.partition(".")
    out_names = private.out_argument_names(
        getattr(getattr(torch.ops.aten, packet), overload or "default")
    )
    # A composite operator that is handed back goes on to other operators, which may yet be ours.
    is_composite = key == "CompositeImplicitAutograd"
    # A composite operator has one kernel, under whichever device it is looked up.
    original = torch.library.get_kernel(f"aten::{name}", "CUDA" if key == "CUDA" else "CPU")

    def kernel(keys: Any, first: Array, *arguments: Any, **options: Any) -> Any:
        refusal = None
        if first.dtype in dtypes:
            ours = options
            if out_names:
                ours = {word: value for word, value in options.items() if word not in out_names}
                ours["out"] = [options[word] for word in out_names]
            try:
                result = function(first, *arguments, **ours)
                if result is not NotImplemented:
                    if counts.ACTIVE:
                        counts.count_served(name)
                    return result
            except (TypeError, ValueError) as error:
                if getattr(error, "_cause", None) not in _BLAMES_ARGUMENTS:
                    raise
                refusal = str(error)
        if counts.ACTIVE and not is_composite:
            unserved = "these arguments" if first.dtype in dtypes else first.dtype
            counts.count_handed_back(name, refusal or f"gridstride does not serve {unserved}")
        result = original.call_boxed(keys, first, *arguments, **options)
        # Sums of integers, or of nothing, repeat anyway.
        if refusal is not None and first.is_floating_point() and first.numel():
            warnings.warn(
                f"gridstride left a call of {name} to PyTorch, whose result may not repeat "
                f"({refusal})",
                RuntimeWarning,
                stacklevel=2,
            )
        return result

    private.hide_from_dynamo(kernel)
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
