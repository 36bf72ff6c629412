"""The array libraries behind one small interface, and seeded random arrays in each of them."""

import contextlib
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

import gridstride as gs

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
# It takes a shape and a float type, and returns the next random array.
Sampler: TypeAlias = Callable[[Shape, str], Array]

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int32", "int64")
# Only sums and means read these.
NARROW = ("int8", "bool", "int16")
LAYOUTS = ("channels-first", "channels-last")


def dtype_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


class Functions:
    """The functions of several modules under one name. The first module that has a name wins."""

    def __init__(self, *modules: Any) -> None:
        self._modules = modules

    def __getattr__(self, name: str) -> Any:
        found = getattr(next((m for m in self._modules if hasattr(m, name)), None), name)
        setattr(self, name, found)  # The search must not count as a baseline's host time.
        return found


class Library:
    """NumPy, and the base of the others. `xp` is the module that has NumPy's function names."""

    name = "NumPy"
    module = "numpy"
    computes_bfloat16 = False

    def __init__(self, device: str) -> None:
        self.device = device
        self.xp: Any = importlib.import_module(self.module)
        self.functions = Functions(self.xp, self.xp.linalg)

    def is_usable(self) -> bool:
        return self.device == "cpu"

    def samplers(self, seed: int) -> tuple[Sampler, Sampler]:
        """Return a source of normal values, and a source of uniform values in [0, 1)."""
        generator = self.xp.random.default_rng(seed)
        return (
            lambda shape, dtype: generator.standard_normal(shape, dtype=np.dtype(dtype).type),
            lambda shape, dtype: generator.random(shape, dtype=np.dtype(dtype).type),
        )

    def cast(self, array: Array, dtype: str) -> Array:
        """Return a row-major copy of this type."""
        if dtype == "bfloat16":
            return array.astype(importlib.import_module("ml_dtypes").bfloat16, order="C")
        return array.astype(dtype, order="C")

    def range(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.float64)

    def copy(self, source: Array, target: Array) -> Array:
        """Copy with the library's own means, into `target` if its arrays can be written."""
        target[...] = source
        return target

    def wait(self, result: Any) -> None:
        """Return when the device has computed `result`."""

    def release_memory(self) -> None:
        """Give the allocator's cache back, so that another library has room on the GPU."""

    def scope(self) -> contextlib.AbstractContextManager[None]:
        """The settings under which this library's arrays must be made and used."""
        return contextlib.nullcontext()


class CuPy(Library):
    name = "CuPy"
    module = "cupy"

    def is_usable(self) -> bool:
        return self.device == "cuda"

    def wait(self, result: Any) -> None:
        self.xp.cuda.Device().synchronize()

    def release_memory(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()


class PyTorch(Library):
    name = "PyTorch"
    module = "torch"
    computes_bfloat16 = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.functions = Functions(self.xp.nn.functional, self.xp.linalg, self.xp)

    def is_usable(self) -> bool:
        return self.device == "cpu" or bool(self.xp.cuda.is_available())

    def samplers(self, seed: int) -> tuple[Sampler, Sampler]:
        torch, device = self.xp, self.device
        where = {"generator": torch.Generator(device).manual_seed(seed), "device": device}
        return (
            lambda shape, dtype: torch.randn(shape, dtype=getattr(torch, dtype), **where),
            lambda shape, dtype: torch.rand(shape, dtype=getattr(torch, dtype), **where),
        )

    def cast(self, array: Array, dtype: str) -> Array:
        row_major = self.xp.contiguous_format
        return array.to(getattr(self.xp, dtype), copy=True, memory_format=row_major)

    def range(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.float64, device=self.device)

    def wait(self, result: Any) -> None:
        if self.device == "cuda":
            self.xp.cuda.synchronize()

    def release_memory(self) -> None:
        self.xp.cuda.empty_cache()


class Jax(Library):
    name = "JAX"
    module = "jax.numpy"
    computes_bfloat16 = True

    def __init__(self, device: str) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave the others room.
        super().__init__(device)
        self.jax: Any = importlib.import_module("jax")

    def is_usable(self) -> bool:
        return self.device == "cpu" or bool(self.jax.default_backend() == "gpu")

    def samplers(self, seed: int) -> tuple[Sampler, Sampler]:
        random = self.jax.random
        keys = iter(random.split(random.key(seed), 16))
        return (
            lambda shape, dtype: random.normal(next(keys), shape, dtype),
            lambda shape, dtype: random.uniform(next(keys), shape, dtype),
        )

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def copy(self, source: Array, target: Array) -> Array:
        return source.copy()

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with self.jax.default_device(self.jax.devices(self.device)[0]), self.jax.enable_x64(True):
            yield


LIBRARIES = {kind.name: kind for kind in (Library, PyTorch, CuPy, Jax)}


@functools.cache
def library(name: str, device: str) -> Library:
    return LIBRARIES[name](device)


def installed(device: str) -> list[Library]:
    """Return the libraries that can hold arrays on `device`, which is "cpu" or "cuda"."""
    if device == "cuda" and not gs.info()["gpus"]:
        return []
    found = [
        library(name, device)
        for name, kind in LIBRARIES.items()
        if importlib.util.find_spec(kind.module.partition(".")[0])
        and (device == "cuda" or kind is not CuPy)
    ]
    return [each for each in found if each.is_usable()]


class Draw:
    """Makes seeded random arrays of one type, directly on a library's device."""

    def __init__(self, library: Library, dtype: str, layout: str = LAYOUTS[0]) -> None:
        self.xp, self.cast, self.range = library.xp, library.cast, library.range
        self.dtype, self.layout = dtype, layout
        self._normal, self._uniform = library.samplers(seed=0)

    def __call__(self, *shape: int) -> Array:
        """Return normal values. Integers are scaled up, so that they fill most of 32 bits."""
        if self.dtype in INTEGERS:
            return self.cast(self._normal(shape, "float64") * 1e8, self.dtype)
        if self.dtype in NARROW:
            values = self._uniform(shape, "float32") * 250 - 100
            return self.cast(values > 0 if self.dtype == "bool" else values // 1.2, self.dtype)
        source = "float64" if self.dtype == "float64" else "float32"
        return self.cast(self._normal(shape, source), self.dtype)

    def batch(self, *shape: int) -> Array:
        """Return normal values of shape (N, C, ...), in the layout that the case asks for."""
        if self.layout == "channels-first":
            return self(*shape)
        return self.xp.moveaxis(self(shape[0], *shape[2:], shape[1]), -1, 1)

    def uniform(self, *shape: int) -> Array:
        """Return values in [0, 1), in the case's type if that is a float, and else in float32."""
        below_one = self._uniform(shape, "float32") * 0.99  # It stays below 1 in bfloat16 too.
        return self.cast(below_one, self.dtype if self.dtype in FLOATS else "float32")

    def fractions(self, *shape: int) -> Array:
        """Return float64 values in [0, 1), to compute other arrays from."""
        return self._uniform(shape, "float64")

    def indices(self, limit: int, *shape: int, skew: int = 1, dtype: str = "int64") -> Array:
        """Return floor(r^skew * limit) for uniform r. A larger skew crowds them near 0."""
        return self.cast(self.fractions(*shape) ** skew * limit, dtype)
