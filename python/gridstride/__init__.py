"""Memory-bound operators at the speed of the bus, with the same bits on every run, GPU and CPU.

Arguments are NumPy, PyTorch, CuPy or JAX arrays, taken without a copy. A result is an array of the
same kind on the same device, ordered on that framework's current stream.

>>> import gridstride as gs
>>> float(gs.sum([1e100, 1.0, -1e100]))
1.0
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from . import _native
from ._ops.elementwise import add, axpy, copy, fill, multiply, subtract
from ._ops.gather import gather, index_select
from ._ops.index import divmod, unravel_index
from ._ops.pool.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from ._ops.pool.fractional import fractional_max_pool2d, fractional_max_pool3d
from ._ops.pool.strided import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from ._ops.pool.unpool import max_unpool1d, max_unpool2d, max_unpool3d
from ._ops.reduce import dot, mean, norm, sum, vecdot
from ._ops.resample import interpolate, pad
from ._ops.sample.boxes import roi_align
from ._ops.sample.grid import grid_sample
from ._ops.sample.sparse import sparse_matmul
from ._ops.scatter import index_add, scatter_add
from ._runtime import get_include, info, set_num_threads, synchronize

__version__: str = _native.version

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "add",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "axpy",
    "copy",
    "divmod",
    "dot",
    "fill",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "gather",
    "get_include",
    "grid_sample",
    "index_add",
    "index_select",
    "info",
    "interpolate",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mean",
    "multiply",
    "norm",
    "pad",
    "roi_align",
    "scatter_add",
    "set_num_threads",
    "sparse_matmul",
    "subtract",
    "sum",
    "synchronize",
    "unravel_index",
    "vecdot",
]


def __getattr__(name: str) -> _ModuleType:
    """`gs.torch` and `gs.distributed` load on first use."""
    if name not in ("distributed", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
