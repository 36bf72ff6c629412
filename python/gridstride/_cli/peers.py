"""The installed frameworks, as the benchmark drives them."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._frameworks import Array
from .._runtime import info


@dataclass
class Peer:
    name: str
    device: str
    module: Any  # has NumPy's function names
    dtypes: tuple[str, ...]
    upload: Callable[[Array, str], Array]
    download: Callable[[Array], Array]  # as float64
    wait: Callable[[Any], object]


def _installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def _torch_peer(torch: Any, device: str) -> Peer:
    return Peer(
        "PyTorch",
        device,
        torch,
        ("float32", "bfloat16"),
        lambda values, dtype: torch.from_numpy(values).to(device, getattr(torch, dtype), copy=True),
        lambda array: array.detach().cpu().double().numpy(),
        lambda _: torch.cuda.synchronize() if device == "cuda" else None,
    )


def _jax_peer(jax: Any, device: Any) -> Peer:
    return Peer(
        "JAX",
        "cpu" if device.platform == "cpu" else "cuda",
        jax.numpy,
        ("float32", "bfloat16"),
        lambda values, dtype: jax.device_put(values, device).astype(dtype),
        lambda array: np.asarray(array).astype(float),
        jax.block_until_ready,
    )


def peers(device: str) -> Iterator[Peer]:
    """Those that can hold arrays on `device`, "cpu" or "cuda"."""
    if device == "cuda" and not info()["gpus"]:
        return
    if device == "cpu":
        yield Peer("NumPy", device, np, ("float32",), np.array, np.float64, lambda _: None)
    torch = _installed("torch")
    if torch and (device == "cpu" or torch.cuda.is_available()):
        yield _torch_peer(torch, device)
    if device == "cuda" and (cupy := _installed("cupy")):
        yield Peer(
            "CuPy",
            device,
            cupy,
            ("float32",),
            cupy.array,
            lambda array: array.get().astype(float),
            lambda _: cupy.cuda.Device().synchronize(),
        )
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave the others room
    if (jax := _installed("jax")) and (device == "cpu" or jax.default_backend() == "gpu"):
        yield _jax_peer(jax, jax.devices(device)[0])
