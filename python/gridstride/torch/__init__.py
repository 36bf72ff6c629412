"""Runs an unchanged PyTorch model on gridstride's kernels.

`make_deterministic` is the one line that makes training repeat. It calls `enable`, which replaces
PyTorch's own kernels, in eager and in compiled code. `audit` finds what still does not repeat.
`convert` swaps a model's pooling modules. Importing this package registers `torch.ops.gridstride`.
"""

from .._frameworks.torch.framework import TORCH
from .._frameworks.torch.operators import define_all

# Importing these adds their kernels to the table of replacements.
from . import (  # noqa: F401
    _compile,
    _decompositions,
    _gather,
    _grid_sample,
    _index_put,
    _loss,
    _pooling,
    _reduce,
    _resampling,
    _routes,
    _scans,
    _scatter,
    _sparse,
    _torchvision,
)
from ._audit import audit
from ._deterministic import make_deterministic
from ._modules import convert, revert
from ._switch import disable, enable, enabled, is_enabled

__all__ = [
    "audit",
    "convert",
    "disable",
    "enable",
    "enabled",
    "is_enabled",
    "make_deterministic",
    "revert",
]

define_all(TORCH)
