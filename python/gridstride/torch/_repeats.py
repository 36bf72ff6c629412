"""Whether PyTorch's own kernel repeats, for a call that gridstride hands back to it.

A call is judged by what PyTorch does on a GPU, whichever device it is on, so that a trial on the
CPU finds what the GPU would. An operator that is not named here may not repeat.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch

# In these, one thread makes each element of the result.
_ONE_WRITER = re.compile(
    r"""index_select | gather | nll_loss2d_backward
    | \w*(pool|pad|grid_sampler_)\dd(_with_indices)? | cudnn_grid_sampler | torchvision::roi_align
    | _?upsample_\w+\dd(_aa)? | _?upsample_nearest\w+_backward
    | (avg_pool2d|max_pool2d_with_indices)_backward""",
    re.VERBOSE,
)
# In deterministic mode, these sort their terms and add them in order.
_SORTED_ON_REQUEST = "index_add", "scatter_add", "_index_put_impl", "embedding_dense_backward"


def _repeats_with(operator: str, arguments: Sequence[Any]) -> bool:
    """For the operators that add only with some arguments."""
    if operator == "_index_put_impl":  # without `accumulate` it only copies
        return not any(arguments[3:4])
    if operator in ("scatter_reduce", "index_reduce"):
        return arguments[4] in ("amax", "amin")
    if operator in ("cumprod", "_logcumsumexp"):  # but for one long row, which is ours if real
        return not arguments[0].is_complex() or arguments[0].numel() not in arguments[0].shape
    if operator == "nll_loss2d_forward":
        return bool(arguments[3] == 0)  # it has no reduction
    return "unpool" not in operator and _ONE_WRITER.fullmatch(operator) is not None


def pytorch_repeats(name: str, arguments: Sequence[Any]) -> bool:
    """`name` is an overload's, such as "scatter_add.out". `arguments` are the positional ones."""
    operator = name.partition(".")[0].removesuffix("_")
    if _repeats_with(operator, arguments):
        return True
    if operator in _SORTED_ON_REQUEST and torch.are_deterministic_algorithms_enabled():
        return True
    # Sums of integers, or of nothing, are the same in any order.
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    is_rounded = any(x.is_floating_point() or x.is_complex() for x in tensors)
    return not is_rounded or any(x.numel() == 0 for x in tensors)
