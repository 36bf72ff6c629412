"""Records what a replacement does for a call, so that the native module can do it again alone.

Most replacements only read their tensors' shapes and strides, reshape them, allocate with
`empty_strided`, and `launch`. Those steps then hold for every call with the same shapes, strides,
types and other arguments. A replacement that does anything else with a tensor is not recorded, and
always runs in Python. None may depend on global state.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.utils.deterministic

from .. import _native
from .._core.primitive import Array
from .._frameworks.torch import bridge, memory, private

_PROPERTIES = "shape", "ndim", "dtype", "itemsize", "device", "is_cpu", "is_cuda"
_METHODS = "__len__", "numel", "stride", "is_contiguous", "is_floating_point", "get_device"
# What a call's key decides. The dispatcher resolves a lazy negation before it calls a kernel.
_HARMLESS = frozenset(
    [getattr(torch.Tensor, name).__get__ for name in _PROPERTIES]
    + [getattr(torch.Tensor, name) for name in (*_METHODS, "is_neg")]
)
_VIEWS = torch.Tensor.view, torch.Tensor.reshape

# The native module's letters for the types in a schema.
_LETTERS = {"Tensor": "T", "int": "i", "SymInt": "i", "float": "f", "bool": "b"}
_LEVELS = {"Optional": "?", "List": "["}


class Steps(NamedTuple):
    """What the native module replays. The slots number the given tensors, and then the new ones."""

    given: int
    allocated: Sequence[Array]
    launches: Sequence[memory.Launch]
    results: Sequence[Array]
    # A view has the slot of the tensor that it is made from.
    slot_of: Callable[[Array], int]


def _fills_new_tensors() -> bool:
    """A replay would pay for that, where the Python kernel's allocator skips it."""
    is_wanted = torch.utils.deterministic.fill_uninitialized_memory
    return bool(is_wanted and torch.are_deterministic_algorithms_enabled())


class Recorder(torch.overrides.TorchFunctionMode):
    """Calls a replacement once. `steps` is then None, unless they can be replayed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function
        self._used: set[Any] = set()
        self._views: list[tuple[Array, Array]] = []
        self.steps: Steps | None = None

    def __torch_function__(
        self, function: Any, _: Any, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        result = function(*arguments, **options or {})
        if function in _VIEWS and private.is_alias_of(result, arguments[0]):  # and not a copy
            self._views.append((result, arguments[0]))
        else:
            self._used.add(function)
        return result

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with self, memory.logged() as log:
            result = self._function(*arguments, **options)
        # It sees nothing at all where `__torch_function__` is switched off.
        if log.launches and self._used and self._used <= _HARMLESS and not _fills_new_tensors():
            given = [x for x in (*arguments, *options.values()) if isinstance(x, torch.Tensor)]
            self.steps = self._steps_of(given, log, result if type(result) is tuple else (result,))
        return result

    def _steps_of(self, given: list[Array], log: memory.Log, results: Sequence[Any]) -> Any:
        """None, unless every tensor has a slot, and each result is the whole of a slot."""
        tensors = given + log.allocated
        slots = {id(tensor): slot for slot, tensor in enumerate(tensors)}
        has_slots = len(slots) == len(tensors) <= _native.most_recorded_tensors  # none came twice
        if not has_slots or len(slots.keys() & map(id, results)) != len(results):
            return None
        for view, base in self._views:
            if id(base) in slots:
                slots[id(view)] = slots[id(base)]
        operands = [x for step in log.launches for x in (*step.inputs, *step.outputs)]
        if not all(x is None or id(x) in slots for x in operands):
            return None
        return Steps(len(given), log.allocated, log.launches, results, lambda x: slots[id(x)])


private.hide_from_dynamo(Recorder.__init__)


class Kernel(NamedTuple):
    """What the native kernel needs. It runs `call(function, keys, ...)`, or a recorder's."""

    call: Callable[..., Any]
    function: Callable[..., Any]
    keys: Any
    new_recorder: Callable[[], Recorder]
    # Of each argument, as `for_each_leaf` spells them, and the names of the last ones.
    types: Sequence[str]
    keywords: tuple[str, ...]


def _spell(type_name: str) -> str:
    """A type such as "Optional[List[float]]" is "?[f". It raises KeyError for any other letter."""
    *levels, leaf = type_name.rstrip("]").split("[")
    return "".join(_LEVELS[level] for level in levels) + _LETTERS[leaf]


@functools.cache
def _has_abi() -> bool:
    try:
        _native.load_torch_abi(bridge)
    except KeyError as error:
        private.MissingName(*error.args).warn("small calls take more host time")
        return False
    return True


def add_native_kernel(
    overload: Any,
    key: str,
    call: Callable[..., Any],
    function: Callable[..., Any],
    undo: contextlib.ExitStack,
) -> None:
    """In the place of `call`, a kernel of a back end, unless the stable ABI lacks a type of its."""
    arguments = private.arguments_of(overload)
    try:
        types = [_spell(str(argument.real_type)) for argument in arguments]
    except KeyError:  # such as the `Scalar` of `index_add`
        return
    # The ABI moves the tensors out of a list, although the caller may go on to use that list.
    has_list_of_tensors = any("[" in spelling and "T" in spelling for spelling in types)
    if not has_list_of_tensors and _has_abi():
        keywords = tuple(argument.name for argument in arguments if argument.kwarg_only)
        recorder = functools.partial(Recorder, function)
        kernel = Kernel(call, function, private.key_set(key), recorder, types, keywords)
        namespace, name = overload.name().split("::")
        place = _native.add_torch_kernel(namespace, name, key, kernel)
        undo.callback(_native.remove_torch_kernel, place)
