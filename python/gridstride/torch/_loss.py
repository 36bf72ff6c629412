"""Per-pixel cross-entropy, whose sum PyTorch makes with atomic additions on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch

from .._core.primitive import Array
from .._frameworks.torch.memory import TYPES, launch
from .._ops.gather import gather, index_select
from .._ops.reduce import SUM
from ._results import result
from ._table import FLOAT_TYPES, replaces

_NONE, _MEAN, _SUM = range(3)  # ATen's reductions


def _sum(terms: Array, dtype: torch.dtype, out: Array = None) -> Array:
    total = result(terms, (), (), dtype, out)
    launch(SUM.operator, (terms,), (total,), (range(terms.ndim), False, TYPES[dtype]))
    return total


def _has_class_per_pixel(scores: Array, target: Array) -> bool:
    return bool(scores.ndim == 4 and target.shape == (scores.shape[0], *scores.shape[2:]))


def _unreduced(scores: Array, target: Array, weight: Array, ignore_index: int) -> Array:
    forward = torch.ops.aten.nll_loss2d_forward
    fits = _has_class_per_pixel(scores, target)
    if not (scores.is_cuda and fits):  # PyTorch's error then has the user's shapes
        return forward(scores, target, weight, _NONE, ignore_index)[0]
    # Neighbouring threads of PyTorch's kernel take neighbouring images. Swapping the batch with the
    # width gives them neighbouring pixels.
    losses = scores.new_empty(target.shape)
    forward.output(
        scores.detach().transpose(0, 3),
        target.transpose(0, 2),
        weight,
        _NONE,
        ignore_index,
        output=losses.transpose(0, 2),
        total_weight=scores.new_empty(()),
    )
    return losses


def _weights(input: Array, target: Array, weight: Array, ignore_index: int) -> Array:
    """Each pixel's weight, or 0 if it is ignored."""
    if weight is None and target.dtype == torch.int64:
        return torch.ne(target, ignore_index, out=input.new_empty(target.shape))
    # That is a pixel's loss where every score is -1.
    return _unreduced(input.new_full((), -1).expand_as(input), target, weight, ignore_index)


def _gathered(input: Array, target: Array, weight: Array, ignore_index: int) -> Any:
    """On the CPU, the terms of the loss and those of the total weight.

    A gather has more loads in flight than PyTorch's unreduced kernel. It returns None for
    arguments that PyTorch may refuse, so that the error is in its words.
    """
    fits = _has_class_per_pixel(input, target)
    if not (fits and target.is_cpu and target.dtype == torch.int64 and input.numel()):
        return None
    own = input.shape[1:2], input.dtype, input.device
    if weight is not None and (weight.shape, weight.dtype, weight.device) != own:
        return None
    ignored = target == ignore_index
    classes = target.masked_fill(ignored, 0)
    try:
        losses = gather(input.detach(), 1, classes[:, None])[:, 0].neg_()
    except IndexError:
        return None
    if weight is None:
        count = target.numel() - int(ignored.count_nonzero())
        return losses.masked_fill_(ignored, 0), input.new_full((1,), count, dtype=torch.float64)
    weights = index_select(weight.detach(), 0, classes.reshape(-1)).view(target.shape)
    return losses.mul_(weights).masked_fill_(ignored, 0), weights.masked_fill_(ignored, 0)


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
    arguments = input, target, weight, ignore_index
    gathered = _gathered(*arguments) if input.is_cpu else None
    losses, weights = gathered or (_unreduced(*arguments), _weights(*arguments))
    if reduction == _SUM:
        return _sum(losses, input.dtype, out[0]), _sum(weights, input.dtype, out[1])
    # In float64, since a sum may overflow float16 where the mean does not.
    total_weight = _sum(weights, torch.float64)
    mean, rounded_weight = (result(input, (), (), input.dtype, tensor) for tensor in out)
    torch.div(_sum(losses, torch.float64), total_weight, out=mean)
    return mean, rounded_weight.copy_(total_weight)


@replaces("nll_loss2d_backward", "nll_loss2d_backward.grad_input", dtypes=(torch.float16,))
def _nll_loss2d_backward(
    gradient: Array,
    input: Array,
    target: Array,
    weight: Array,
    reduction: int,
    ignore_index: int,
    rounded_weight: Array,
    *,
    out: Sequence[Array] = (),
) -> Any:
    """PyTorch divides by the total weight in float16, which gives zeros once that overflows.

    The host cannot see whether it has without waiting. So this prepares the class weights and the
    gradient of a summed loss for both cases, and the device chooses.
    """
    cannot_overflow = weight is None and target.numel() <= torch.finfo(torch.float16).max
    if reduction != _MEAN or cannot_overflow or gradient.numel() != 1:
        return NotImplemented
    total_weight = _sum(_weights(input, target, weight, ignore_index), torch.float64)
    if weight is None:
        weight = input.new_ones(input.shape[1])
    shares = (weight.double() * gradient.double() / total_weight).float().half()
    overflowed = rounded_weight.isinf()
    weight = shares.where(overflowed, weight)
    gradient = (gradient / rounded_weight).masked_fill(overflowed, 1)
    arguments = gradient, input, target, weight, _SUM, ignore_index, rounded_weight
    if out:
        return torch.ops.aten.nll_loss2d_backward.grad_input(*arguments, grad_input=out[0])
    return torch.ops.aten.nll_loss2d_backward(*arguments)
