"""Runs an unchanged PyTorch model on gridstride's kernels.

`enable` replaces PyTorch's own kernels, for eager code. `convert` swaps a model's modules, which
`torch.compile` respects too. Importing this package registers `torch.ops.gridstride`.
"""

from .. import _elementwise_operators, _index_operators, _reduce_operators, _scatter_operators
from .._pool import autograd as _pool_autograd
from . import _index_put, _loss, _pooling, _routes, _scatter
from ._modules import convert
from ._switch import disable, enable, enabled

__all__ = ["convert", "disable", "enable", "enabled"]

# Importing these registers their operators, or adds their kernels to the table of replacements.
_OPERATORS = (
    _elementwise_operators,
    _index_operators,
    _reduce_operators,
    _scatter_operators,
    _pool_autograd,
)
_REPLACEMENTS = (_index_put, _loss, _pooling, _routes, _scatter)
