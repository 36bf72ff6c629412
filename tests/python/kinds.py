"""Each kind of array on each device, made from NumPy arrays and read back as them."""

import os

import ml_dtypes
import numpy as np
import pytest
import torch

import gridstride as gs

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
DTYPES = [*FLOATS, np.dtype(np.int32), np.dtype(np.int64)]

every_kind = pytest.mark.parametrize(
    "kind", ["numpy", "torch-cpu", "jax-cpu", "torch-cuda", "cupy-cuda", "jax-cuda"]
)
every_torch_device = pytest.mark.parametrize("device", ["cpu", "cuda"])


def need(kind):
    """Skips without the GPU that `kind` names, or fails under GRIDSTRIDE_REQUIRE_GPU=1."""
    if kind.endswith("cuda") and not gs.info()["gpus"]:
        if os.environ.get("GRIDSTRIDE_REQUIRE_GPU") == "1":
            pytest.fail("GRIDSTRIDE_REQUIRE_GPU=1, but there is no GPU")
        pytest.skip("no GPU")


def make(kind, values):
    need(kind)
    framework, _, device = kind.partition("-")
    values = np.array(values)
    if framework == "torch":
        bits = torch.from_numpy(values.view(f"i{values.itemsize}"))
        return bits.to(device).view(getattr(torch, values.dtype.name))
    if framework == "cupy":
        import cupy

        return cupy.array(values.view(f"i{values.itemsize}")).view(values.dtype)
    if framework == "jax":
        import jax

        with jax.enable_x64(True):
            return jax.device_put(values, jax.devices(device)[0])
    return values


def read(array):
    if isinstance(array, torch.Tensor):
        if array.dtype == torch.bfloat16:
            return read(array.detach().view(torch.int16)).view(ml_dtypes.bfloat16)
        return array.detach().cpu().numpy()
    if hasattr(array, "get"):
        return array.view(f"i{array.itemsize}").get().view(array.dtype)
    return np.asarray(array)


def random(shape, dtype, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(values * (1e8 if np.dtype(dtype).kind == "i" else 1)).astype(dtype)


def assert_same(actual, expected):
    """The same type, shape and bits, except that all NaNs are equal."""
    actual, expected = read(actual), read(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"i{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    differ = (actual.view(bits) != expected.view(bits)) & ~both_nan
    assert not differ.any(), f"{actual[differ][:5]} instead of {expected[differ][:5]}"
