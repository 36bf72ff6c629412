"""Resizing and padding by PyTorch's rules.

Both are linear, so each pass's gradient is the other pass, and autograd saves no array.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._core.arguments import Integers, choice, dtype_name, integers, is_sequence, number, reals
from .._core.batching import Batched, merge_first_axes
from .._core.framework import Recorded
from .._core.primitive import Array, Layout, Primitive, Spec
from .._dispatch import admit, traceable
from .layouts import memory_order

_pass = partial(Primitive, layout=Layout.GIVEN)


def _resized(source: Array, size: Sequence[int], *_: Any) -> list[Spec]:
    return [Spec((*source.shape[:2], *size), dtype_name(source.dtype))]


def _resize_back(name: str, call: Recorded, gradient: Array) -> tuple[Array]:
    size = call.inputs[0].shape[2:]
    return (call.framework.call(name, gradient, size, *call.attributes[1:]),)


def _padded(sign: int, source: Array, amounts: Sequence[int], *_: Any) -> list[Spec]:
    shape = list(source.shape)
    for place, amount in enumerate(amounts):
        shape[-1 - place // 2] += sign * amount
    return [Spec(shape, dtype_name(source.dtype))]


def _pad_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    amounts, mode, _, order = call.attributes
    return (call.framework.call("pad_backward", gradient, amounts, mode, order),)


def _pad_backward_gradient(call: Recorded, gradient: Array) -> tuple[Array]:
    """The constant is no part of the linear map, so here it is 0."""
    amounts, mode, order = call.attributes
    return (call.framework.call("pad", gradient, amounts, mode, 0, order),)


def _batch_padding(call: Batched) -> Array:
    """The amounts count from the last axis, so only the memory order changes."""
    *others, order = call.attributes
    return call.apply(call.inputs, (*others, order and (0, *(axis + 1 for axis in order))))


_resizing = partial(_pass, shapes=_resized, batched=merge_first_axes)
_padding = partial(_pass, batched=_batch_padding)

INTERPOLATE = _resizing(
    "interpolate", gradient=partial(_resize_back, "interpolate_backward"), linear=[["input"]]
)
INTERPOLATE_BACKWARD = _resizing(
    "interpolate_backward", gradient=partial(_resize_back, "interpolate"), linear=[["grad_output"]]
)
PAD = _padding(
    "pad", shapes=partial(_padded, 1), gradient=_pad_gradient, linear=[["input", "value"]]
)
PAD_BACKWARD = _padding(
    "pad_backward",
    shapes=partial(_padded, -1),
    gradient=_pad_backward_gradient,
    linear=[["grad_output"]],
)

# For each of PyTorch's modes: the native one, and its number of spatial axes unless it takes any.
_MODES = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "bicubic": ("cubic", 2),
    "trilinear": ("linear", 3),
    "area": ("area", None),
}


def _native_mode(mode: str, shape: Sequence[int], align_corners: Any, antialias: Any) -> str:
    """It checks that the mode suits the input and the two flags."""
    if choice("interpolate", "mode", mode) not in _MODES:
        raise ValueError(
            f"interpolate: expected mode to be one of {', '.join(_MODES)}, got {mode!r}"
        )
    native, rank = _MODES[mode]
    if len(shape) - 2 not in ((rank,) if rank else (1, 2, 3)):
        raise ValueError(
            f"interpolate: expected input to have {rank + 2 if rank else '3 to 5'} axes in mode "
            f"{mode!r}, (N, C, spatial...), got shape {tuple(shape)}"
        )
    if align_corners is not None and rank is None:
        raise ValueError(f"interpolate: expected align_corners to be None in mode {mode!r}")
    if antialias and rank != 2:
        raise ValueError(
            f"interpolate: expected antialias only in mode 'bilinear' or 'bicubic', got {mode!r}"
        )
    return native


def _per_axis(name: str, value: Any, rank: int) -> Sequence[Any]:
    if not is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(
            f"interpolate: expected {name} to be one number, or one for each spatial axis "
            f"({rank}), got {value!r}"
        )
    return tuple(value)


def _scaled(size: int, factor: float) -> int:
    if not 0 < factor <= 2.0**62:
        raise ValueError(
            f"interpolate: expected scale_factor to be positive and at most 2^62, got {factor}"
        )
    # A whole factor keeps a symbolic size free of floats, so that a tracer can reason about it.
    scaled = size * int(factor) if factor.is_integer() else math.floor(size * factor)
    if type(scaled) is int and scaled >= 2**63:
        raise ValueError(f"interpolate: expected a size that fits in int64, got {size} * {factor}")
    return scaled


@traceable
def interpolate(
    input: Array,
    size: Integers | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the spatial axes of `input`, as `torch.nn.functional.interpolate` does.

    - `input`: an array (N, C, spatial...), with one to three spatial axes. It holds floats or, in
      the two nearest modes, integers too.
    - `size`: the result's spatial sizes, as one integer or one for each spatial axis.
    - `scale_factor`: in place of `size`, one factor or one for each spatial axis. An axis of size I
      gets the size `floor(I * factor)`.
    - `mode`: "nearest", "nearest-exact" or "area" for any number of spatial axes, "linear" for one,
      "bilinear" or "bicubic" for two, or "trilinear" for three.
    - `align_corners`: for the linear and cubic modes, whether the centres of the outermost input
      and output pixels coincide, and not their outer edges. In other modes it must be None.
    - `recompute_scale_factor`: whether to compute coordinates from the ratio of the sizes, and not
      from `scale_factor` itself.
    - `antialias`: for "bilinear" and "bicubic", whether to widen the filter when shrinking, so that
      every input pixel counts.

    The result is (N, C, new sizes...).

    >>> gs.interpolate([[[1.0, 3.0]]], scale_factor=2, mode="linear")
    array([[[1. , 1.5, 2.5, 3. ]]])
    >>> gs.interpolate([[[[1, 2]]]], size=(2, 3))
    array([[[[1, 1, 2],
             [1, 1, 2]]]])
    """
    framework, inputs = admit("interpolate", INTERPOLATE.inputs, (input,))
    shape = tuple(inputs[0].shape)
    native, rank = _native_mode(mode, shape, align_corners, antialias), len(shape) - 2
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: expected exactly one of size and scale_factor")
    factors: tuple[float, ...] = ()
    if size is None:
        given = reals("interpolate", "scale_factor", _per_axis("scale_factor", scale_factor, rank))
        size = tuple(map(_scaled, shape[2:], given))
        factors = () if recompute_scale_factor else given
    elif recompute_scale_factor:
        raise ValueError("interpolate: expected recompute_scale_factor only with a scale_factor")
    else:
        size = integers("interpolate", "size", _per_axis("size", size, rank))
    order = memory_order(shape, framework.strides(inputs[0]), rank)
    attributes = size, native, bool(align_corners), bool(antialias), factors, order
    return framework.apply(INTERPOLATE, inputs, attributes)


@traceable
def pad(input: Array, pad: Integers, mode: str = "constant", value: float | None = None) -> Array:
    """Pad or crop the last axes of `input`, as `torch.nn.functional.pad` does.

    - `input`: an array. Unlike in PyTorch, no mode needs a batch or channel axis.
    - `pad`: how many elements to add before and after the last axis, then before and after the axis
      before it, and so on. A negative amount crops.
    - `mode`: "constant" fills with `value`, on any number of axes. For up to three axes, "reflect"
      mirrors the input, "replicate" repeats its edge, and "circular" wraps it around. A reflection
      must be shorter than the axis, and a wrap no longer than what cropping leaves of it.
    - `value`: the constant, by default 0. For an integer array it must be a whole number.

    Values are copied bit for bit.

    >>> gs.pad([[1, 2, 3]], (2, 1), "reflect")
    array([[3, 2, 1, 2, 3, 2]])
    >>> gs.pad([[1, 2, 3]], (-1, 0, 0, 1), value=9)
    array([[2, 3],
           [9, 9]])
    """
    framework, inputs = admit("pad", PAD.inputs, (input,))
    amounts, mode = integers("pad", "pad", pad), choice("pad", "mode", mode)
    value = 0 if value is None else number("pad", "value", value)
    if mode in ("reflect", "replicate", "circular") and value != 0:
        raise ValueError(f"pad: expected a value only in mode 'constant', got mode {mode!r}")
    if type(value) is float and value.is_integer() and "int" in dtype_name(inputs[0].dtype):
        value = int(value)
    shape, order = inputs[0].shape, None
    if len(shape) > 2:
        strides = framework.strides(inputs[0])
        order = memory_order(shape, strides, len(shape) - 2)
        if order is None and len(amounts) == 2 * (len(shape) - 1):  # It may have no batch.
            order = memory_order(shape, strides, len(shape) - 1)
    return framework.apply(PAD, inputs, (amounts, mode, value, order))
