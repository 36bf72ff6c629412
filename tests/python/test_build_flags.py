"""An enclosing project's fast-math flags must not reach the library's arithmetic."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

HOST_PROBE = """
#include "runtime/float_environment.hpp"
int main() {
  volatile double large = 1e100, zero = 0;
  const double x = large, nan = zero / zero;
  return (x + 1) - x == 0 && nan != nan ? 0 : 1;
}
"""
DEVICE_PROBE = "__global__ void probe(float* x) { x[0] = sqrtf(x[1]) / x[2] + x[3] * x[4]; }"


@pytest.fixture(scope="module")
def compile_as(tmp_path_factory):
    """Compiles a probe with the very command that the library's source of that name would get."""
    build = tmp_path_factory.mktemp("build")
    flags = [
        "-DCMAKE_CXX_FLAGS=-ffast-math -fassociative-math",
        "-DCMAKE_CXX_FLAGS_RELEASE=-Ofast",
        "-DCMAKE_CUDA_FLAGS=--use_fast_math -Xcompiler=-ffast-math",
        "-DCMAKE_CUDA_ARCHITECTURES=90-virtual",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    ]
    configured = subprocess.run(
        ["cmake", "-S", ROOT, "-B", build, *flags], capture_output=True, text=True, check=False
    )
    if "needs Highway" in configured.stderr:
        pytest.skip("the library cannot be configured without Highway's headers")
    assert configured.returncode == 0, configured.stderr
    commands = json.loads((build / "compile_commands.json").read_text())

    def run(source, probe, *options):
        (entry,) = [entry for entry in commands if entry["file"].endswith(source)]
        words = shlex.split(entry["command"])
        path = build / f"probe{Path(source).suffix}"
        path.write_text(probe)
        end = min(words.index("-c"), words.index("-o"))
        command = [*words[:end], *options, path, "-o", build / "probe"]
        result = subprocess.run(
            command, cwd=entry["directory"], capture_output=True, text=True, check=False
        )
        return result, build / "probe"

    return run


def test_host_code_keeps_ieee_arithmetic(compile_as):
    result, program = compile_as("exact/cpu/loops.cpp", HOST_PROBE)
    assert result.returncode == 0, result.stderr
    assert subprocess.run([program], check=False).returncode == 0


@pytest.mark.parametrize(
    "flag", ["-ffast-math", "-funsafe-math-optimizations", "-ffinite-math-only"]
)
def test_a_flag_that_gets_round_the_build_stops_it(compile_as, flag):
    result, _ = compile_as("exact/cpu/loops.cpp", HOST_PROBE, flag)
    assert result.returncode != 0
    assert "gridstride needs IEEE 754 arithmetic" in result.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_device_code_keeps_ieee_arithmetic(compile_as):
    result, ptx = compile_as("reduce/cuda/whole.cu", DEVICE_PROBE, "--ptx")
    assert result.returncode == 0, result.stderr
    found = re.findall(r"\b(?:sqrt|div|mul|add|fma)\.\S*f32", ptx.read_text())
    assert sorted(found) == ["add.rn.f32", "div.rn.f32", "mul.rn.f32", "sqrt.rn.f32"]
