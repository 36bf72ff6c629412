"""Memory-bound operators at the speed of the bus, with the same bits on every run, GPU and CPU.

Arguments are NumPy, PyTorch, CuPy or JAX arrays, taken without a copy. A result is an array of the
same kind on the same device, ordered on that framework's current stream.

>>> import gridstride as gs
>>> float(gs.sum([1e100, 1.0, -1e100]))
1.0
"""

from . import _native
from ._elementwise import add, axpy, copy, fill, multiply, subtract
from ._reduce import dot, sum
from ._runtime import info, set_num_threads, synchronize

__version__: str = _native.version

__all__ = [
    "add",
    "axpy",
    "copy",
    "dot",
    "fill",
    "info",
    "multiply",
    "set_num_threads",
    "subtract",
    "sum",
    "synchronize",
]
