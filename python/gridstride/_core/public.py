"""The public operator functions by name, so that a compiled graph can call one."""

from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
