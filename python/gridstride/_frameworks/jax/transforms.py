"""Runs the primitives' rules under JAX's `jvp`, transposition and `vmap`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching

from ..._core.arguments import FLOAT_DTYPES, dtype_name
from ..._core.batching import apply_to_batch
from ..._core.derivatives import record, tangent_of
from ..._core.framework import Transformable
from ..._core.primitive import PRIMITIVES, Array, Primitive, Spec
from . import meshes
from .custom_call import ARRAY, CALL, Call, bind


def _as_array(operand: Any) -> Array:
    """A rule may be given a constant as a number, or as a NumPy array."""
    dtype = jax.typeof(operand).dtype
    with jax.enable_x64(True):
        return jnp.asarray(operand, dtype)


def _zero_like(array: Array) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _primitive_of(call: Call) -> Primitive:
    if call.operator.name not in PRIMITIVES:
        raise TypeError(f"{call.operator.name}: it has no derivative; use jax.lax.stop_gradient")
    return PRIMITIVES[call.operator.name]


def _jvp(
    framework: Transformable, operands: Sequence[Any], tangents: Sequence[Any], *, call: Call
) -> tuple[Sequence[Array], list[Any]]:
    inputs = call.spread([_as_array(x) for x in operands])
    given = [None if type(t) is ad.Zero or t.dtype == jax.float0 else t for t in tangents]
    if all(tangent is None for tangent in given):
        outputs = bind(call, *operands)
        return outputs, [_zero_like(output) for output in outputs]
    moving = call.spread([t if t is None else _as_array(t) for t in given], [None] * len(inputs))
    primitive, attributes = _primitive_of(call).as_recorded(inputs, call.attributes)
    with jax.enable_x64(True):
        result = framework.apply(primitive, inputs, attributes)
        outputs = ((result,) if primitive.has_one_output else result)[: len(call.outputs)]
        zeros, tangent = [_zero_like(output) for output in outputs], None
        if call.outputs[0].dtype in FLOAT_DTYPES:
            tangent = tangent_of(framework, primitive, inputs, attributes, result, moving)
    return outputs, zeros if tangent is None else [tangent, *zeros[1:]]


def _transpose(
    framework: Transformable, gradients: Sequence[Any], *operands: Any, call: Call
) -> list[Any]:
    primitive, values = _primitive_of(call), call.spread(operands)
    needs = [ad.is_undefined_primal(value) for value in values]
    wanted = {k for k, need in enumerate(needs) if need}
    if not any(wanted <= set(group) for group in primitive.linear):
        raise TypeError(f"{primitive.name}: it is not linear, so it has no transpose; use jax.vjp")
    results: list[Any] = [None] * len(values)
    if type(gradients[0]) is not ad.Zero:
        inputs = call.spread(
            [
                Spec(x.aval.shape, dtype_name(x.aval.dtype))
                if ad.is_undefined_primal(x)
                else _as_array(x)
                for x in operands
            ]
        )
        recorded = record(framework, primitive, inputs, call.attributes, None, needs)
        assert primitive.gradient is not None
        with jax.enable_x64(True):
            found = primitive.gradient(recorded, _as_array(gradients[0]))
        for k in wanted:
            results[k] = meshes.placed_like(found[k], values[k].aval)
    return [result for result, own in zip(results, call.inputs, strict=True) if own is ARRAY]


def _batch(
    framework: Transformable, operands: Sequence[Any], axes: Sequence[Any], *, call: Call
) -> tuple[Sequence[Array], list[int]]:
    arrays = meshes.placed_alike([_as_array(x) for x in operands])
    with jax.enable_x64(True):
        if primitive := PRIMITIVES.get(call.operator.name):
            inputs, own_axes = call.spread(arrays), call.spread(axes, [None] * len(call.inputs))
            outputs = apply_to_batch(framework, primitive, inputs, own_axes, call.attributes)
        else:
            size = next(x.shape[k] for x, k in zip(arrays, axes, strict=True) if k is not None)
            stacks = [
                batching.bdim_at_front(*pair, size) for pair in zip(arrays, axes, strict=True)
            ]
            outputs = framework.map(lambda *slices: tuple(bind(call, *slices)), stacks)
    return outputs, [0] * len(outputs)


def register(framework: Transformable) -> None:
    ad.primitive_jvps[CALL] = partial(_jvp, framework)
    ad.primitive_transposes[CALL] = partial(_transpose, framework)
    batching.primitive_batchers[CALL] = partial(_batch, framework)
