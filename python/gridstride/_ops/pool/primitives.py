"""Pooling's passes. Autograd keeps only a max's winners, never the input or the output.

All but the max itself are linear, and so is a max once its winners are known. So each pass's
gradient is another pass, its transpose.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ... import _native
from ..._core.arguments import dtype_name
from ..._core.batching import Batched, merge_first_axes
from ..._core.framework import Recorded
from ..._core.primitive import Array, Layout, Primitive, Spec
from ..._core.windows import FRACTIONAL, STRIDED, Windows
from ..gradients import save_index
from .arguments import PoolInput, samples_from_seed

_pass = partial(Primitive, layout=Layout.GIVEN)


def _pooled(input: Array, windows: Windows) -> Spec:
    return Spec(windows.pooled_shape(input.shape), dtype_name(input.dtype))


def _with_winners(input: Array, _: Array, windows: Windows, dtype: str, order: Any) -> list[Spec]:
    values = _pooled(input, windows)
    return [values, Spec(values.shape, dtype)]


def _of_given_shape(source: Array, *rest: Any) -> list[Spec]:
    """The last two attributes are the result's shape and its order."""
    return [Spec(rest[-2], dtype_name(source.dtype))]


def _transpose(name: str, call: Recorded, gradient: Array, takes_shape: bool) -> tuple[Array]:
    """Runs the pass `name` with the windows, winners and order of the recorded one."""
    windows, order = call.attributes[0], call.attributes[-1]
    shape = [call.inputs[0].shape] if takes_shape else []
    return (call.framework.call(name, gradient, *call.saved, windows, *shape, order),)


def _refuse_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    raise RuntimeError(
        "max_pool: it was traced without a gradient, and so kept no winners; "
        "trace it again with an input that requires one"
    )


def _allows_offsets(windows: Windows, plane: Sequence[int]) -> bool:
    """Whether a byte holds a winner's place in its window, whatever a symbolic size stands for."""
    allows = _native.allows_offsets(windows, (1, *plane))
    if allows is None and windows.kind == STRIDED:  # its span is the same on every plane
        spans = zip(windows.kernel_size, windows.dilation, strict=True)
        allows = _native.allows_offsets(windows, (1, *(taps * step for taps, step in spans)))
    return bool(allows)


def _keeping_winners(
    inputs: Sequence[Array], attributes: tuple[Any, ...]
) -> tuple[Primitive, tuple[Any, ...]]:
    windows, order = attributes
    dtype = "uint8" if _allows_offsets(windows, inputs[0].shape[-windows.rank :]) else "int64"
    return MAX_POOL_WITH_WINNERS, (windows, dtype, order)


def _max_tangent(call: Recorded, tangent: Array) -> Array:
    return _transpose("max_pool_select", call, tangent, takes_shape=False)[0]


def _batch_max(call: Batched) -> Any:
    windows, input = call.attributes[0], call.merged(0)
    if windows.kind != FRACTIONAL:
        return call.apply((input, None))
    if call.inputs[1] is None:  # every example gets the samples that the seed gives it alone
        shape = call.example[0].shape
        samples = samples_from_seed(call.framework, input, shape, windows.rank, windows.seed)
        call = call._replace(inputs=(call.inputs[0], samples))
    channels = input.shape[-windows.rank - 1]
    return call.apply((input, call.stacked(1).reshape(-1, channels, windows.rank)))


def _batch_to_given_shape(call: Batched) -> Array:
    first, (count, *sizes), order = call.attributes
    return merge_first_axes(call._replace(attributes=(first, (call.size * count, *sizes), order)))


_max = partial(_pass, batched=_batch_max)
_pooling = partial(_pass, linear=[["input"]], batched=merge_first_axes)
_to_given_shape = partial(
    _pass, shapes=_of_given_shape, linear=[["grad_output"]], batched=_batch_to_given_shape
)

MAX_POOL = _max(
    "max_pool",
    shapes=lambda input, samples, windows, order: [_pooled(input, windows)],
    gradient=_refuse_gradient,
    recorded=_keeping_winners,
)
MAX_POOL_WITH_WINNERS = _max(
    "max_pool_with_winners",
    shapes=_with_winners,
    saves=lambda needs, inputs, outputs: (outputs[1],),
    gradient=partial(_transpose, "max_pool_backward", takes_shape=True),
    tangents={"input": _max_tangent},
)
MAX_POOL_SELECT = _pooling(
    "max_pool_select",
    shapes=lambda input, winners, windows, order: [_pooled(input, windows)],
    saves=save_index,
    gradient=partial(_transpose, "max_pool_backward", takes_shape=True),
)
MAX_POOL_BACKWARD = _to_given_shape(
    "max_pool_backward",
    saves=save_index,
    gradient=partial(_transpose, "max_pool_select", takes_shape=False),
)
AVG_POOL = _pooling(
    "avg_pool",
    shapes=lambda input, windows, order: [_pooled(input, windows)],
    gradient=partial(_transpose, "avg_pool_backward", takes_shape=True),
)
AVG_POOL_BACKWARD = _to_given_shape(
    "avg_pool_backward", gradient=partial(_transpose, "avg_pool", takes_shape=False)
)
MAX_UNPOOL = _to_given_shape(
    "max_unpool",
    saves=save_index,
    gradient=partial(_transpose, "max_unpool_backward", takes_shape=True),
    linear=[["input"]],
)
MAX_UNPOOL_BACKWARD = _to_given_shape(
    "max_unpool_backward",
    saves=save_index,
    gradient=partial(_transpose, "max_unpool", takes_shape=True),
)


def mean(call: PoolInput, windows: Windows) -> Array:
    return call.framework.apply(AVG_POOL, (call.input,), (windows, call.order))


def maximum(
    call: PoolInput, windows: Windows, return_indices: bool, samples: Array = None
) -> Array:
    framework, inputs = call.framework, (call.input, samples)
    if return_indices:
        return framework.apply(MAX_POOL_WITH_WINNERS, inputs, (windows, "int64", call.order))
    return framework.apply(MAX_POOL, inputs, (windows, call.order))
