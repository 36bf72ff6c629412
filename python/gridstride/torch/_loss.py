"""Per-pixel cross-entropy, whose sum PyTorch makes with atomic additions on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._frameworks import Array
from .._frameworks.torch import allocate_scratch
from ._results import result
from ._table import replaces

_NONE, _MEAN, _SUM = range(3)  # ATen's reductions


def _sum(terms: Array, dtype: torch.dtype, out: Array = None) -> Array:
    total = result(terms, (), (), dtype, out)
    _native.sum(None, allocate_scratch, terms, total, tuple(range(terms.ndim)))
    return total


@replaces("nll_loss2d_forward", "nll_loss2d_forward.output")
def _nll_loss2d(
    input: Array,
    target: Array,
    weight: Array,
    reduction: int,
    ignore_index: int,
    *,
    out: Sequence[Array] = (None, None),
) -> Any:
    if reduction not in (_MEAN, _SUM) or not input.is_floating_point():
        return NotImplemented

    def unreduced(scores: Array) -> Array:
        return torch.ops.aten.nll_loss2d_forward(scores, target, weight, _NONE, ignore_index)[0]

    losses = unreduced(input)
    # Where every score is -1, a pixel's loss is its weight, or 0 if it is ignored.
    weights = unreduced(input.new_full((), -1).expand_as(input))
    if reduction == _SUM:
        return _sum(losses, input.dtype, out[0]), _sum(weights, input.dtype, out[1])
    # In float64, since a sum may overflow float16 where the mean does not.
    total_weight = _sum(weights, torch.float64)
    mean, rounded_weight = (result(input, (), (), input.dtype, tensor) for tensor in out)
    torch.div(_sum(losses, torch.float64), total_weight, out=mean)
    rounded_weight.copy_(total_weight)
    if input.dtype == torch.float16:
        # PyTorch's gradient divides by this. Where it overflows, a sound loss would hide the zeros.
        mean.masked_fill_(rounded_weight.isinf(), torch.nan)
    return mean, rounded_weight
