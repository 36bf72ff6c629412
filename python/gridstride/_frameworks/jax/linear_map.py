"""A linear function with a transpose of our choice.

JAX finds a gradient by transposing each step of the tangent. With this, it gets the primitive's
own gradient rule instead, and so the speed and the bits that PyTorch gets.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir

from ..._core.primitive import Array
from . import meshes

# It takes (x, *constants), and is linear in x.
Function: TypeAlias = Callable[..., Array]

_LINEAR_MAP = JaxPrimitive("gridstride_linear_map")


def linear_map(forward: Function, backward: Function, x: Array, *constants: Array) -> Array:
    """`forward(x, *constants)`, whose transpose is `backward(gradient, *constants)`."""
    operands = meshes.placed_alike((x, *constants))
    return _LINEAR_MAP.bind(*operands, forward=forward, backward=backward)


def _evaluate(*operands: Array, forward: Function, backward: Function) -> Array:
    with jax.enable_x64(True):
        return forward(*map(jnp.asarray, operands))


def _type(*operands: Any, forward: Function, backward: Function) -> Any:
    with jax.enable_x64(True):
        return jax.make_jaxpr(forward)(*operands).out_avals[0]


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, forward: Function, backward: Function
) -> tuple[Array, Array]:
    terms = []
    if type(tangents[0]) is not ad.Zero:
        terms.append(linear_map(forward, backward, tangents[0], *operands[1:]))
    if moving := {k: t for k, t in enumerate(tangents) if k and type(t) is not ad.Zero}:

        def of_constants(own: dict[int, Array]) -> Array:
            return forward(*(own.get(k, jnp.asarray(x)) for k, x in enumerate(operands)))

        with jax.enable_x64(True):
            terms.append(jax.jvp(of_constants, ({k: operands[k] for k in moving},), (moving,))[1])
    result = linear_map(forward, backward, *operands)
    if not terms:
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    return result, terms[0] if len(terms) == 1 else jax.lax.add(*terms)


def _transpose(
    gradient: Any, x: Any, *constants: Array, forward: Function, backward: Function
) -> list[Any]:
    if type(gradient) is ad.Zero:
        return [ad.Zero(x.aval), *[None] * len(constants)]
    result = _evaluate(gradient, *constants, forward=backward, backward=forward)
    return [meshes.placed_like(result, x.aval), *[None] * len(constants)]


def _batch(
    operands: Sequence[Array], axes: Sequence[Any], *, forward: Function, backward: Function
) -> tuple[Array, int]:
    size = next(x.shape[k] for x, k in zip(operands, axes, strict=True) if k is not None)
    x, in_axes = batching.bdim_at_front(operands[0], axes[0], size), (0, *axes[1:])
    return linear_map(jax.vmap(forward, in_axes), jax.vmap(backward, in_axes), x, *operands[1:]), 0


_LINEAR_MAP.def_impl(_evaluate)
_LINEAR_MAP.def_abstract_eval(_type)
mlir.register_lowering(_LINEAR_MAP, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_LINEAR_MAP] = _jvp
ad.primitive_transposes[_LINEAR_MAP] = _transpose
batching.primitive_batchers[_LINEAR_MAP] = _batch
