"""The whole kit, compiled after PyTorch's headers and with the flags of its extensions."""

import subprocess
from pathlib import Path

import pytest
from torch.utils import cpp_extension

import gridstride as gs

ROOT = Path(__file__).parents[3]


@pytest.mark.skipif(cpp_extension.CUDA_HOME is None, reason="no nvcc, or PyTorch without CUDA")
def test_every_header_compiles(tmp_path):
    kit = sorted((ROOT / "include/gridstride/kit").glob("*.*"))
    headers = ["ATen/core/Tensor.h", "c10/cuda/CUDAStream.h", "cuda_bf16.h", "cuda_fp16.h", *kit]
    source = tmp_path / "beside_torch.cu"
    source.write_text(
        "".join(f'#include "{name}"\n' for name in [*headers, ROOT / "tests/consumer/kit_alone.cu"])
    )
    command = [f"{cpp_extension.CUDA_HOME}/bin/nvcc", "-std=c++20", "-arch=sm_90", "-c", source]
    folders = [f"-I{folder}" for folder in [gs.get_include(), *cpp_extension.include_paths()]]
    subprocess.run([*command, *folders, *cpp_extension.COMMON_NVCC_FLAGS], cwd=tmp_path, check=True)
