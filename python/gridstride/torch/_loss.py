"""Per-pixel cross-entropy, whose sum PyTorch makes with atomic additions on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._core.primitive import Array
from .._frameworks.torch.memory import TYPES, launch
from ._results import layout, result
from ._table import FLOAT_TYPES, Refusal, replaces

_NONE, _MEAN, _SUM = range(3)  # ATen's reductions


def _check_images(input: Array) -> None:
    if input.ndim != 4:
        raise Refusal("expected scores with four axes")


def _as_vector(weight: Array) -> Array:
    """PyTorch takes the classes' weights in any shape."""
    return weight if weight is None or weight.ndim == 1 else weight.reshape(-1)


@replaces("nll_loss2d_forward", "nll_loss2d_forward.output", dtypes=FLOAT_TYPES)
def _nll_loss2d(
    input: Array,
    target: Array,
    weight: Array,
    reduction: int,
    ignore_index: int,
    *,
    out: Sequence[Array] = (None, None),
) -> Any:
    if reduction not in (_MEAN, _SUM):
        return NotImplemented
    _check_images(input)
    results = sums = tuple(result(input, (), (), input.dtype, tensor) for tensor in out)
    # A mean has the bits of PyTorch's conversion from float64. To 16 bits, some versions round
    # twice and others once.
    if reduction == _MEAN and input.itemsize == 2:
        sums = tuple(result(input, (), (), torch.float64, None) for _ in out)
    attributes = ignore_index, reduction == _MEAN, TYPES[sums[0].dtype]
    launch(_native.operators["nll_loss"], (input, target, _as_vector(weight)), sums, attributes)
    return results if sums is results else tuple(map(torch.Tensor.copy_, results, sums))


@replaces("nll_loss2d_backward", "nll_loss2d_backward.grad_input", dtypes=(torch.float16,))
def _nll_loss2d_backward(
    gradient: Array,
    input: Array,
    target: Array,
    weight: Array,
    reduction: int,
    ignore_index: int,
    total_weight: Array,
    *,
    out: Sequence[Array] = (None,),
) -> Any:
    """PyTorch divides by the total weight in float16, which gives zeros once that overflows."""
    cannot_overflow = weight is None and target.numel() <= torch.finfo(torch.float16).max
    if reduction != _MEAN or cannot_overflow:
        return NotImplemented
    _check_images(input)
    shape = tuple(input.shape)
    scores = result(input, shape, layout(shape, False), input.dtype, out[0])
    inputs = gradient, target, _as_vector(weight), total_weight
    launch(_native.operators["nll_loss_backward"], inputs, (scores,), (ignore_index, shape))
    return scores
