"""Keeps code that was compiled with the replacement apart from code that was compiled without."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ... import _native
from ..._frameworks.torch import private
from .patches import wrap

WITHOUT_GUARD = "call torch.compiler.reset() after each enable or disable"

# The enabled devices, as Dynamo's guards and as Inductor's cache see them.
_guarded: set[str] = set()
_keyed: set[str] = set()
# For each key of AOTAutograd's cache, the devices that were enabled when it was made.
_devices_of_key: dict[str, set[str]] = {}


def _hold(state: set[str], devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    state.update(devices)
    undo.callback(state.clear)


def _add_guard(original: Callable[..., Any], builder: Any, guard: Any) -> None:
    original(builder, guard)
    devices = set(_guarded)
    text = f"gridstride.torch is enabled for {sorted(devices)}"
    try:
        private.add_guard(builder, lambda _: devices == _guarded, text)
    except private.MissingName as error:
        error.warn(WITHOUT_GUARD)


@functools.cache
def _guard_every_graph() -> None:
    """The guard stays after `disable`, so that each state keeps its graphs for the next time."""
    drop_graphs = private.compiler_name("drop_graphs")
    wrap("global_guard", _add_guard, None)
    drop_graphs()  # those that exist have no guard


def follow_switch(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    _guard_every_graph()
    _hold(_guarded, devices, undo)


@functools.cache
def _fingerprint() -> str:
    """Of the drop-in, so that a change to its rules leaves no old code in use."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = b"".join(path.read_bytes() for path in paths)
    return f"{_native.version} {hashlib.sha256(sources).hexdigest()}"


def _add_to_key(original: Callable[..., Any], details: Any, *rest: Any, **options: Any) -> None:
    """Not through `cache_key_tag`, which is the user's to set."""
    original(details, *rest, **options)
    details.gridstride = f"{_fingerprint()} {sorted(_keyed)}"


def _note_key(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    result = original(*arguments, **options)
    _devices_of_key[result[0]] = set(_keyed)
    return result


def _save(original: Callable[..., Any], key: str, *rest: Any, **options: Any) -> None:
    """A backward graph is compiled when it first runs, which may be after a switch."""
    if _devices_of_key.get(key, set()) == _keyed:
        original(key, *rest, **options)


@functools.cache
def _save_only_whole_graphs() -> None:
    wrap("save_graphs", _save, None)


def set_apart(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    wrap("describe_graph", _add_to_key, undo)
    wrap("key_of_graphs", _note_key, undo)
    _save_only_whole_graphs()
    _hold(_keyed, devices, undo)
