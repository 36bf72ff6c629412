"""Memory-bound operators at the speed of the bus, with the same bits on every run, GPU and CPU.

Arguments are NumPy, PyTorch, CuPy or JAX arrays, taken without a copy. A result is an array of the
same kind on the same device, ordered on that framework's current stream.

>>> import gridstride as gs
>>> float(gs.sum([1e100, 1.0, -1e100]))
1.0
"""

from . import _native
from ._elementwise import add, axpy, copy, fill, multiply, subtract
from ._index import divmod, unravel_index
from ._pool.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from ._pool.fractional import fractional_max_pool2d, fractional_max_pool3d
from ._pool.strided import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from ._pool.unpool import max_unpool1d, max_unpool2d, max_unpool3d
from ._reduce import dot, mean, norm, sum, vecdot
from ._runtime import info, set_num_threads, synchronize
from ._scatter import index_add, scatter_add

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
    "index_add",
    "info",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mean",
    "multiply",
    "norm",
    "scatter_add",
    "set_num_threads",
    "subtract",
    "sum",
    "synchronize",
    "unravel_index",
    "vecdot",
]
