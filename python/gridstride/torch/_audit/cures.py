"""What to do about a finding, where we know."""

import re
from collections.abc import Sequence

import torch

from ..._core.primitive import Array
from .._switch import is_enabled

# The families of operators that `enable` reaches, and the products that it does if one is sparse.
_REPLACED = re.compile(
    r"_?(adaptive_|fractional_)?(avg|max)_(un)?pool\dd|_?upsample_(?!lanczos)"
    r"|(reflection|replication)_pad|(cudnn_)?grid_sampler|nll_loss2d|torchvision::_?roi_align"
    r"|roi_align_backward|index_add|scatter_add|bincount|embedding_dense_backward"
)
_PRODUCTS = re.compile(r"(_sparse_|sparse_sampled_)?(mm|mv|addmm|addmv)")
_ONE_LINE = "Call gridstride.torch.make_deterministic() before the step"
_BY_NAME = {
    r"_ctc_loss": "Compute the loss on the CPU.",
    r"_embedding_bag": "Use embedding, and then amax or sum over each bag.",
    r"(nan)?median": "Use sort with stable=True, and take the middle.",
    r".*attention": f"{_ONE_LINE}. PyTorch then chooses an attention kernel that repeats.",
    r"histc": "Use bucketize and bincount.",
    r"put": "Use index_put_ on a flattened view.",
    r"_?logcumsumexp|cumprod": "With gridstride enabled, it repeats for real numbers.",
    r"(scatter|index)_reduce": "With gridstride enabled, the reductions 'sum' and 'mean' repeat.",
}

FOR_A_HAND_BACK = "Change the call's types or arguments to ones that gridstride serves."


def cure_for(name: str, tensors: Sequence[Array], repeats_in_mode: bool = False) -> str | None:
    """`repeats_in_mode` says that the call gave the same bits twice in deterministic mode."""
    device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
    is_sparse = any(tensor.layout is not torch.strided for tensor in tensors)
    if not is_enabled(device) and (_REPLACED.match(name) or (is_sparse and _PRODUCTS.match(name))):
        if device == "cpu":
            return "Call gridstride.torch.enable(devices=('cpu',)), which replaces this operator."
        return f"{_ONE_LINE}, or enable(). gridstride replaces this operator."
    if repeats_in_mode:
        return f"{_ONE_LINE}. This call repeated in PyTorch's deterministic mode."
    return next((cure for start, cure in _BY_NAME.items() if re.match(start, name)), None)
