"""Pooling's passes. Autograd keeps only a max's winners, never the input or the output.

All but the max itself are linear, and so is a max once its winners are known. So each pass's
gradient is another pass, its transpose.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ... import _native
from ..._core.arguments import dtype_name
from ..._core.framework import Recorded
from ..._core.primitive import Array, Layout, Primitive, Spec
from ..._core.windows import STRIDED, Windows
from ..gradients import save_index
from .arguments import PoolInput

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


MAX_POOL = _pass(
    "max_pool",
    shapes=lambda input, samples, windows, order: [_pooled(input, windows)],
    gradient=_refuse_gradient,
)
MAX_POOL_WITH_WINNERS = _pass(
    "max_pool_with_winners",
    shapes=_with_winners,
    saves=lambda needs, inputs, outputs: (outputs[1],),
    gradient=partial(_transpose, "max_pool_backward", takes_shape=True),
)
MAX_POOL_SELECT = _pass(
    "max_pool_select",
    shapes=lambda input, winners, windows, order: [_pooled(input, windows)],
    saves=save_index,
    gradient=partial(_transpose, "max_pool_backward", takes_shape=True),
)
MAX_POOL_BACKWARD = _pass(
    "max_pool_backward",
    shapes=_of_given_shape,
    saves=save_index,
    gradient=partial(_transpose, "max_pool_select", takes_shape=False),
)
AVG_POOL = _pass(
    "avg_pool",
    shapes=lambda input, windows, order: [_pooled(input, windows)],
    gradient=partial(_transpose, "avg_pool_backward", takes_shape=True),
)
AVG_POOL_BACKWARD = _pass(
    "avg_pool_backward",
    shapes=_of_given_shape,
    gradient=partial(_transpose, "avg_pool", takes_shape=False),
)
MAX_UNPOOL = _pass(
    "max_unpool",
    shapes=_of_given_shape,
    saves=save_index,
    gradient=partial(_transpose, "max_unpool_backward", takes_shape=True),
)
MAX_UNPOOL_BACKWARD = _pass(
    "max_unpool_backward",
    shapes=_of_given_shape,
    saves=save_index,
    gradient=partial(_transpose, "max_unpool", takes_shape=True),
)


def _allows_offsets(windows: Windows, plane: Sequence[int]) -> bool:
    """Whether a byte holds a winner's place in its window, whatever a symbolic size stands for."""
    allows = _native.allows_offsets(windows, (1, *plane))
    if allows is None and windows.kind == STRIDED:  # its span is the same on every plane
        spans = zip(windows.kernel_size, windows.dilation, strict=True)
        allows = _native.allows_offsets(windows, (1, *(taps * step for taps, step in spans)))
    return bool(allows)


def mean(call: PoolInput, windows: Windows) -> Array:
    return call.framework.apply(AVG_POOL, (call.input,), (windows, call.order))


def maximum(
    call: PoolInput, windows: Windows, return_indices: bool, samples: Array = None
) -> Array:
    framework, inputs = call.framework, (call.input, samples)
    if return_indices:
        return framework.apply(MAX_POOL_WITH_WINNERS, inputs, (windows, "int64", call.order))
    if not framework.differentiates(inputs):
        return framework.apply(MAX_POOL, inputs, (windows, call.order))
    dtype = "uint8" if _allows_offsets(windows, call.plane) else "int64"
    return framework.apply(MAX_POOL_WITH_WINNERS, inputs, (windows, dtype, call.order))[0]
