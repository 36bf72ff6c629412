"""Whether gridstride can use the GPUs that PyTorch can.

Nothing here initialises CUDA, so a process may still fork workers that use it.
"""

import ctypes
import functools
import os
import re
from collections.abc import Sequence

import torch

from .. import _native

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


def pytorch_has_gpu() -> bool:
    was_set = _ASK_NVML in os.environ
    os.environ.setdefault(_ASK_NVML, "1")
    try:
        return bool(torch.cuda.is_available())
    finally:
        if not was_set:
            del os.environ[_ASK_NVML]


@functools.cache
def _driver_version() -> int:
    """13000 for a driver that runs CUDA 13.0, and 0 for none."""
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


@functools.cache
def _capabilities() -> Sequence[int]:
    """Of the machine's GPUs, 90 for sm_90. It is empty where NVML cannot tell."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ()
    count, major, minor, gpu = ctypes.c_uint(0), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    nvml.nvmlInit_v2()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = [
        10 * major.value + minor.value
        for index in range(count.value)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)) == 0
        and nvml.nvmlDeviceGetCudaComputeCapability(gpu, *map(ctypes.byref, (major, minor))) == 0
    ]
    nvml.nvmlShutdown()
    return found


def _runs_on(architecture: str, capability: int, compiles_ptx: bool) -> bool:
    """Machine code runs within its major version, and PTX on every later GPU."""
    parts = re.fullmatch(r"(\d+)[a-z]?(-real|-virtual)?", architecture)
    if parts is None:  # such as CMake's "native" or "all"
        return True
    built = int(parts[1])
    as_machine_code = parts[2] != "-virtual" and built // 10 == capability // 10
    return built <= capability and (as_machine_code or (parts[2] != "-real" and compiles_ptx))


def why_unusable() -> str | None:
    """The cause and its cure, or None if gridstride can use a GPU of this machine."""
    built = _native.cuda_architectures
    if not built:
        return "this build of gridstride is CPU-only; install it again with nvcc on the PATH"
    needed, driver = _native.cuda_version // 1000, _driver_version() // 1000
    if driver < needed:
        found = f"this one runs CUDA {driver}" if driver else "there is none"
        return (
            f"gridstride was built with CUDA {needed} and needs an NVIDIA driver for that, but "
            f"{found}; update the driver, or build gridstride with an older CUDA"
        )
    if _driver_version() < _native.unpacking_version:
        return (
            "this wheel of gridstride needs NVIDIA's driver 550 or later to unpack its kernels; "
            "update the driver, or build gridstride from source"
        )
    present = _capabilities()
    compiles_ptx = _driver_version() >= _native.cuda_version  # here the minor version counts too
    if present and not any(_runs_on(code, gpu, compiles_ptx) for code in built for gpu in present):
        return (
            f"gridstride was built for architectures {' '.join(built)}, and the GPU is "
            f"sm_{present[0]}; install it again with CUDAARCHS={present[0]}"
        )
    return None
