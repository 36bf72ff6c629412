"""The table of replacements. A module adds to it with these decorators, when it is imported.

A replacement takes the operator's arguments. PyTorch leaves out the last ones if they equal their
defaults. A call goes to PyTorch's own kernel in two ways, both decided before anything is written:

- It is not ours to serve. Its type is not among the replacement's `dtypes`, or the replacement
  returns NotImplemented.
- The check of its arguments fails, with `Refusal` here or with its equivalent in the native module.
  PyTorch then raises the error in its own words. If it runs the call after all, we warn.

Most such calls go to a kernel that repeats anyway. In strict mode the others raise instead.

Any other error is ours, and reaches the user. `count_calls` counts the calls that go each way.
"""

import contextlib
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch

from .. import _native
from .._core.primitive import Array
from .._frameworks.torch import counts, private
from .._frameworks.torch.framework import TORCH, handles_operators, is_traced
from .._frameworks.torch.memory import TYPES
from ._repeats import pytorch_repeats
from ._replay import add_native_kernel

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
# Takes the device types, and pushes what will undo its work.
Installer: TypeAlias = Callable[[Sequence[str], contextlib.ExitStack], None]

INSTALLERS: list[Installer] = []
# These wait until the user has imported torchvision.
TORCHVISION_INSTALLERS: list[Installer] = []

_COMPOSITE = "CompositeImplicitAutograd"
_BACK_ENDS = "CPU", "CUDA"

FLOAT_TYPES = frozenset(dtype for dtype in TYPES if dtype.is_floating_point)


@dataclass
class Policy:
    is_strict: bool = False


POLICY = Policy()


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


def is_eager(tensor: Array) -> bool:
    """Whether an operator on it goes on to a kernel now. Unlike `is_plain`, it allows a mode.

    A graph may run when the replacement is off, and a subclass may never reach a kernel.
    """
    return (
        not torch.compiler.is_compiling()
        and not tensor.is_nested
        and not handles_operators(type(tensor))
        and not TORCH.is_capturing_graph()
    )


def new_library(undo: contextlib.ExitStack, namespace: str = "aten") -> Any:
    library = torch.library.Library(namespace, "IMPL")
    undo.callback(private.destroy_library, library)
    return library


def _note_hand_back(name: str, arguments: Sequence[Any], reason: str) -> None:
    """Counts a call that is about to go to PyTorch's kernel, and in strict mode may forbid it."""
    repeats = pytorch_repeats(name, arguments)
    counts.count_handed_back(name, reason, repeats)
    if POLICY.is_strict and not repeats:
        raise RuntimeError(
            f"gridstride is in strict mode, and this call of {name} would go to a kernel of "
            f"PyTorch's that may not repeat ({reason}); change the call, or pass strict=False"
        )


def _override(
    name: str,
    key: str,
    function: Callable[..., Any],
    dtypes: Collection[Any],
    undo: Any,
    ahead: Callable[..., Any] | None = None,
) -> None:
    namespace, local_name = name.split("::") if "::" in name else ("aten", name)
    packet, _, overload = local_name.partition(".")
    operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    out_names = private.out_argument_names(operator)
    # A call that is handed back at or above autograd goes on to kernels that may yet be ours.
    is_last_chance = "Autograd" not in key
    # A composite operator has one kernel, under whichever device it is looked up.
    original = torch.library.get_kernel(
        f"{namespace}::{local_name}", "CPU" if key == _COMPOSITE else key
    )

    def call(serve: Any, keys: Any, first: Array, *arguments: Any, **options: Any) -> Any:
        refusal = None
        if first.dtype in dtypes:
            ours = options
            if out_names:
                ours = {word: value for word, value in options.items() if word not in out_names}
                ours["out"] = [options[word] for word in out_names]
            try:
                result = serve(first, *arguments, **ours)
                if result is not NotImplemented:
                    if counts.ACTIVE:
                        counts.count_served(name)
                    return result
            except (TypeError, ValueError) as error:
                if getattr(error, "_cause", None) not in _BLAMES_ARGUMENTS:
                    raise
                refusal = str(error)
        if is_last_chance and (counts.ACTIVE or POLICY.is_strict):
            unserved = "these arguments" if first.dtype in dtypes else first.dtype
            reason = refusal or f"gridstride does not serve {unserved}"
            _note_hand_back(name, (first, *arguments), reason)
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

    private.hide_from_dynamo(call)
    undo.callback(private.forget_dispatch, operator)
    library = new_library(undo, namespace)
    kernel = partial(call, function)
    kernel = partial(ahead, kernel) if ahead else kernel
    library.impl(local_name, kernel, key, with_keyset=True, allow_override=True)
    if key in _BACK_ENDS and not out_names:
        add_native_kernel(operator, key, call, function, undo)


def install_all(
    installers: Sequence[Installer], devices: Sequence[str], undo: contextlib.ExitStack
) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for install in installers:
            install(devices, undo)


def _adder(names: Sequence[str], install: Callable[..., None]) -> Callable[[Kernel], Kernel]:
    def add(function: Kernel) -> Kernel:
        for name in names:
            table = TORCHVISION_INSTALLERS if name.startswith("torchvision::") else INSTALLERS
            table.append(partial(install, name, function))
        return function

    return add


def replaces(
    *names: str, dtypes: Collection[Any] = TYPES, keys: Sequence[str] = _BACK_ENDS
) -> Callable[[Kernel], Kernel]:
    """Make a function the kernel of these overloads, under PyTorch's own autograd node.

    It sees only calls whose first tensor has one of `dtypes`. The `out=` tensors of an overload,
    whatever their names, come as one list, `out`. `keys` are the dispatch keys that it takes, each
    while its device is enabled. A name without a namespace is ATen's.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        for key in keys:
            if key.endswith(tuple(device.upper() for device in devices)):
                _override(name, key, function, dtypes, undo)

    return _adder(names, install)


def differentiates(*names: str, dtypes: Collection[Any]) -> Callable[[Kernel], Kernel]:
    """Make a function the first choice of these overloads, ahead of PyTorch's gradient formula.

    It sees only eager calls that need a gradient, outside forward mode and `torch.func`.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        def guarded(*arguments: Any, **options: Any) -> Any:
            is_ours = (
                torch.is_grad_enabled()
                and private.any_requires_grad(*arguments)
                and not private.in_forward_mode()
                and not private.has_functorch_transforms()
                and all(is_eager(x) for x in arguments if isinstance(x, private.TensorBase))
            )
            return function(*arguments, **options) if is_ours else NotImplemented

        for device in devices:
            _override(name, f"Autograd{device.upper()}", guarded, dtypes, undo)

    return _adder(names, install)


def reroutes(
    *names: str, dtypes: Collection[Any] = TYPES, ahead: Callable[..., Any] | None = None
) -> Callable[[Kernel], Kernel]:
    """Make a function the first choice of these composite operators, which run above autograd.

    It sees only calls whose first argument is a plain tensor of `dtypes` on an enabled device.
    `ahead` sees every call first, and gets the usual kernel, the dispatch keys and the arguments.
    """

    def install(name: str, function: Kernel, devices: Sequence[str], undo: Any) -> None:
        takes_gpu, takes_cpu = "cuda" in devices, "cpu" in devices

        def guarded(input: Array, *arguments: Any, **options: Any) -> Any:
            is_enabled = (takes_gpu and input.is_cuda) or (takes_cpu and input.is_cpu)
            if is_enabled and is_plain(input):
                return function(input, *arguments, **options)
            return NotImplemented

        _override(name, _COMPOSITE, guarded, dtypes, undo, ahead)

    return _adder(names, install)
