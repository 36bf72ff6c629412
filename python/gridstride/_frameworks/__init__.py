"""Finds the framework of an array. None is imported until one of its arrays arrives."""

import importlib
import sys

from .._core.framework import Framework

# For each library: the name of its array class, and our module whose `FRAMEWORK` serves it.
_LIBRARIES = {
    "numpy": ("ndarray", ".numpy"),
    "torch": ("Tensor", ".torch.framework"),
    "cupy": ("ndarray", ".cupy"),
    "jax": ("Array", ".jax.framework"),
}

# The types that have been seen. None marks one that is no array.
BY_TYPE: dict[type, Framework | None] = {}


def look_up(value: object) -> Framework | None:
    """For a type that is not yet in `BY_TYPE`."""
    found: Framework | None = None
    for library, (array_class, module) in _LIBRARIES.items():
        if isinstance(value, getattr(sys.modules.get(library), array_class, ())):
            found = importlib.import_module(module, __name__).FRAMEWORK
    BY_TYPE[type(value)] = found
    return found
