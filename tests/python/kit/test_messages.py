"""Mistakes that stop the compiler, whose first error must name the cause."""

import subprocess

import pytest

import gridstride as gs
import sass

OWN_HALF = "struct Half { short bits; operator float() const; };"


@pytest.mark.skipif(sass.find_nvcc() is None, reason="no nvcc")
@pytest.mark.parametrize(
    ("header", "code", "option", "cause"),
    [
        ("pack.cuh", "", "-std=c++17", "needs C++20"),
        ("grid_launcher.cuh", "", "-std=c++17", "needs C++20"),
        ("pack.cuh", "kit::Pack<uint4> pack;", "-std=c++20", "elements have 1, 2, 4 or 8"),
        ("float16.hpp", OWN_HALF + "float x = kit::widen(Half{});", "-std=c++20", "does not know"),
        ("exact_sum.hpp", "kit::ExactSum<int> sum;", "-std=c++20", "adds floats"),
        # CUDA 13 has no such architecture, so these pretend.
        ("atomic.cuh", "", "-D__CUDA_ARCH__=520", "needs sm_70"),
        ("grid_launcher.cuh", "", "-D__CUDA_ARCH__=520", "needs sm_70"),
    ],
)
def test_the_first_error_names_the_cause(tmp_path, header, code, option, cause):
    source = tmp_path / "mistake.cu"
    source.write_text(f"#include <gridstride/kit/{header}>\nusing namespace gridstride;\n{code}\n")
    options = [option] if option.startswith("-std") else ["-std=c++20", option]
    command = [sass.find_nvcc(), *options, f"-I{gs.get_include()}", "-c", source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    errors = [line for line in done.stderr.splitlines() if "error:" in line]
    assert errors
    assert cause in errors[0]
