"""Changes to the compiler's functions and tables."""

import contextlib
import functools
from collections.abc import Callable, MutableMapping
from typing import Any

from ..._frameworks.torch import private


def wrap(name: str, wrapper: Callable[..., Any], undo: contextlib.ExitStack | None) -> None:
    """`wrapper` takes the original function, and then its arguments. Without `undo` it stays."""
    owner, attribute = private.compiler_place(name)
    original = getattr(owner, attribute)

    @functools.wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    stored = vars(owner).get(attribute, original)
    is_static = isinstance(stored, staticmethod | classmethod)  # `original` holds its class
    if undo is not None:
        undo.callback(setattr, owner, attribute, stored)
    setattr(owner, attribute, staticmethod(call) if is_static else call)


def wrap_entry(
    table: MutableMapping[Any, Any],
    key: Any,
    wrapper: Callable[..., Any],
    undo: contextlib.ExitStack,
) -> None:
    """The same for a function in a table, if the table has it."""
    if key in table:
        add_entry(table, key, functools.partial(wrapper, table[key]), undo)


def add_entry(
    table: MutableMapping[Any, Any], key: Any, function: Any, undo: contextlib.ExitStack
) -> None:
    """In the place of any that the table has."""
    if key in table:
        undo.callback(table.__setitem__, key, table[key])
    else:
        undo.callback(table.pop, key, None)
    table[key] = function
