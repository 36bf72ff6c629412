"""The part of a traced array's type that says how it lies on a mesh of devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..._core.primitive import Array

# Before JAX 0.10, `set_mesh` does not take None.
NO_MESH = jax.sharding.Mesh(np.empty((), object), ())


def _varying(abstract: Any) -> frozenset[Any]:
    """The axes of `shard_map`'s mesh along which an array differs. An old JAX calls them `vma`."""
    manual = getattr(abstract, "mat", None)
    return frozenset(abstract.vma if manual is None else manual.varying)


def _vary(array: Array, axes: frozenset[Any]) -> Array:
    missing = tuple(axes - _varying(jax.typeof(array)))
    if not missing:
        return array
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, missing, to="varying")
    return jax.lax.pvary(array, missing)


def _whole(sharding: Any) -> Any:
    return jax.NamedSharding(sharding.mesh, jax.P())


def placed_alike(arrays: Sequence[Array]) -> Sequence[Array]:
    """An operator needs whole arrays, and inside `shard_map` its result varies where any does."""
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return arrays
    types = [jax.typeof(array) for array in arrays]
    axes = frozenset().union(*map(_varying, types))
    return [
        _vary(jax.sharding.reshard(x, _whole(own.sharding)) if any(own.sharding.spec) else x, axes)
        for x, own in zip(arrays, types, strict=True)
    ]


def placed_like(array: Array, abstract: Any) -> Array:
    """A gradient must vary as its input does, even if it is a constant."""
    return _vary(array, _varying(abstract))


def type_beside(operands: Sequence[Any], shape: Sequence[int], dtype: Any) -> Any:
    """The type of a result, from those of operands that are `placed_alike`."""
    model = next((own for own in operands if not own.sharding.mesh.empty), operands[0])
    return model.update(
        shape=tuple(shape), dtype=dtype, weak_type=False, sharding=_whole(model.sharding)
    )
