"""Index arithmetic as PyTorch operators, for tracers."""

from . import _native
from ._frameworks.torch import TORCH
from ._index import new_coordinates
from ._registry import register

divmod = register(
    "divmod(Tensor x, SymInt divisor) -> (Tensor, Tensor)",
    allocate=lambda x, _: (TORCH.empty_like(x), TORCH.empty_like(x)),
    launch=lambda outputs, x, divisor: TORCH.run(_native.divmod, (x,), outputs, divisor),
)

unravel_index = register(
    "unravel_index(Tensor indices, SymInt[] shape) -> Tensor[]",
    allocate=lambda indices, shape: new_coordinates(TORCH, indices, len(shape)),
    launch=lambda outputs, indices, shape: TORCH.run(
        _native.unravel_index, (indices,), outputs, tuple(shape)
    ),
)
