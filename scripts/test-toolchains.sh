#!/usr/bin/env bash
# Builds the Python module with other toolchains than the usual one, each in build/with-NAME, and
# checks the digests that the releases pinned.
# Usage: test-toolchains.sh PYTHON NAME..., where each name is one of the functions `with_NAME`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/$1
shift
tools=$PWD/build/toolchains
nanobind=$("$python" -m nanobind --cmake_dir)
unset CXX CUDAFLAGS

# Builds the module, into a copy of the package that is made of links. The arguments are CMake's.
build_module() {
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DGRIDSTRIDE_CUDA=OFF -DGRIDSTRIDE_PYTHON=ON \
    -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$nanobind" \
    -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$build/module" "$@"
  cmake --build "$build" --target _native
  rm -rf "$build/gridstride"
  cp --recursive --symbolic-link "$PWD/python/gridstride" "$build"
  rm -f "$build"/gridstride/_native*.so
  ln --symbolic "$build"/module/_native*.so "$build/gridstride"
}

# The argument is the Python that runs them.
check_digests() {
  "${1:-$python}" -m pytest -o pythonpath="$build tests/python" -p no:cacheprovider \
    tests/python/test_release.py -k 'keep_their_bits and cpu'
}

# Prints the path of nvcc 12.0. conda-forge has NVTX's headers only for later versions.
oldest_nvcc() {
  scripts/conda-toolchain.sh cuda-12.0 cuda-version=12.0 cuda-nvcc-impl cuda-cudart-static cuda-cccl >&2
  scripts/conda-toolchain.sh nvtx cuda-nvtx-dev=12.4 >&2
  cp --recursive --update "$tools"/nvtx/targets/*/include/nvtx3 "$tools"/cuda-12.0/targets/*/include
  echo "$tools/cuda-12.0/bin/nvcc"
}

with_oldest() {
  scripts/need.sh g++-11
  nvcc=$(oldest_nvcc)
  build_module -DCMAKE_CXX_COMPILER=g++-11 -DGRIDSTRIDE_CUDA=ON -DCMAKE_CUDA_COMPILER="$nvcc" \
    -DCMAKE_CUDA_HOST_COMPILER=g++-11 -DCMAKE_CUDA_ARCHITECTURES=90-real
  check_digests
}

with_clang() {
  scripts/need.sh clang-14 libomp-14-dev
  build_module -DCMAKE_CXX_COMPILER=clang++-14
  check_digests
}

# A later GCC, with a later Highway. The wheel has GCC 14.
with_gcc-13() {
  scripts/conda-toolchain.sh gcc-13 gxx=13 libhwy=1.4
  build_module -DCMAKE_CXX_COMPILER="$tools/gcc-13/bin/g++" -DCMAKE_PREFIX_PATH="$tools/gcc-13"
  check_digests
}

with_aarch64() {
  scripts/need.sh g++-aarch64-linux-gnu qemu-user
  scripts/debian-files.sh arm64 arm64 python3 libpython3-dev libhwy-dev libgtest-dev libmpfr-dev \
    libgomp1 libstdc++6
  export QEMU_LD_PREFIX=$tools/arm64
  local packages=$tools/arm64-python emulated=$tools/arm64/python version
  printf '#!/bin/sh\nPYTHONPATH=%q exec qemu-aarch64 %q "$@"\n' "$packages" \
    "$tools/arm64/usr/bin/python3" > "$emulated"
  chmod +x "$emulated"
  if [[ ! -f $packages/ready ]]; then
    echo "Installing PyTorch for aarch64 into ${packages#"$PWD"/} (4.4 GB)"
    version=$("$emulated" -c 'import platform; print(platform.python_version())')
    "$python" -m pip install --quiet --no-compile --no-warn-conflicts --target "$packages" \
      --platform=manylinux{2014,_2_{18..28}}_aarch64 --python-version "$version" --only-binary :all: \
      torch==2.11.0 numpy ml_dtypes pytest hypothesis
    touch "$packages/ready"
  fi
  build_module --toolchain cmake/aarch64-qemu.cmake -DGRIDSTRIDE_TESTS=ON \
    -DPython_EXECUTABLE="$emulated" -DPython_INCLUDE_DIR="$(echo "$tools"/arm64/usr/include/python3.*)"
  cmake --build "$build" --target gridstride_tests

  # One processor has only NEON, and the other also SVE, with longer vectors.
  for processor in neoverse-n1 max,sve256=on,pauth=off; do
    echo "On $processor"
    QEMU_CPU=$processor check_digests "$emulated"
  done
  # The digests hold no special values, and no caller's rounding or flush mode. These tests do.
  QEMU_CPU=neoverse-n1 GRIDSTRIDE_FEW_CASES=1 OMP_WAIT_POLICY=passive qemu-aarch64 \
    "$build/tests/gridstride_tests" --gtest_brief=1 --gtest_filter='-Large*:*DeathTest*'
}

for name in "$@"; do
  echo "== $name"
  build=$PWD/build/with-$name
  "with_$name"
done
