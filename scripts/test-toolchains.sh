#!/usr/bin/env bash
# Builds the Python module with other toolchains than the usual one, each in build/with-NAME, and
# checks its results: against the digests that the releases pinned, and for later operators against
# the usual build.
# Usage: test-toolchains.sh PYTHON NAME..., where each name is one of the functions `with_NAME`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/$1
shift
tools=$PWD/build/toolchains
nanobind=$("$python" -m nanobind --cmake_dir)
xla=$("$python" -c 'import jaxlib; print(*jaxlib.__path__)')/include

# Builds the module, into a copy of the package that is made of links. The arguments are CMake's.
build_module() {
  cmake -S . -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli -DGRIDSTRIDE_CUDA=OFF \
    -DGRIDSTRIDE_PYTHON=ON -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$nanobind" \
    -DGRIDSTRIDE_XLA_INCLUDE="$xla" -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$build/module" "$@"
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
  PYTHONPATH=python:tests/python "$python" -m release.unpinned > "$build/wanted"
  PYTHONPATH=$build:tests/python "${1:-$python}" -m release.unpinned | diff "$build/wanted" -
  echo "$(wc -l < "$build/wanted") more digests agree with the usual build's"
}

oldest=(-DCMAKE_CXX_COMPILER=g++-11 -DGRIDSTRIDE_CUDA=ON -DCMAKE_CUDA_HOST_COMPILER=g++-11
        -DCMAKE_CUDA_COMPILER="$tools/cuda-12.0/bin/nvcc")
install_oldest() {
  scripts/need.sh g++-11
  scripts/conda-toolchain.sh cuda-12.0 cuda-version=12.0 cuda-nvcc-impl cuda-cudart-static cuda-cccl
  scripts/conda-toolchain.sh nvtx cuda-nvtx-dev=12.4  # headers, which it lacks for 12.0
  cp --recursive --update "$tools"/nvtx/targets/*/include/nvtx3 "$tools"/cuda-12.0/targets/*/include
}

# Debian keeps one libomp-dev at a time, so this and `make lint` cannot run side by side.
install_clang() { scripts/need.sh clang-14 libomp-14-dev; }

install_aarch64() {
  scripts/need.sh g++-aarch64-linux-gnu
  scripts/debian-files.sh arm64 arm64 python3 libpython3-dev libhwy-dev libgtest-dev libmpfr-dev \
    libgomp1 libstdc++6
}

with_oldest() {
  install_oldest
  build_module "${oldest[@]}" -DCMAKE_CUDA_ARCHITECTURES=90-real
  check_digests
}

with_clang() {
  install_clang
  build_module -DCMAKE_CXX_COMPILER=clang++-14
  check_digests
}

# A later GCC, with a later Highway. The wheel has GCC 14.
with_gcc-13() {
  scripts/conda-toolchain.sh gcc-13 gxx=13 libhwy=1.4
  build_module -DCMAKE_CXX_COMPILER="$tools/gcc-13/bin/g++" -DCMAKE_PREFIX_PATH="$tools/gcc-13"
  LD_PRELOAD=$tools/gcc-13/lib/libstdc++.so.6 check_digests  # or NumPy loads the system's older one
}

# A wheel is built with the oldest JAX's headers, and must work with that JAX and with the newest.
with_oldest-jax() {
  local packages=$tools/oldest-jax
  [[ -d $packages ]] ||
    "$python" -m pip install --quiet --no-compile --no-deps --target "$packages" {jax,jaxlib}==0.8.0
  build_module -DGRIDSTRIDE_XLA_INCLUDE="$packages/jaxlib/include"
  for first in "$packages:" ""; do
    PYTHONPATH=$first$build "$python" -m pytest -o pythonpath="$build tests/python" \
      -p no:cacheprovider tests/python/frameworks -k 'jax and not cuda'
  done
}

with_aarch64() {
  install_aarch64
  scripts/need.sh qemu-user
  export QEMU_LD_PREFIX=$tools/arm64
  local packages=$tools/arm64-python emulated=$tools/arm64/python version
  printf '#!/bin/sh\nPYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}%q exec qemu-aarch64 %q "$@"\n' "$packages" \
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
    "$build/tests/gridstride_tests" --gtest_brief=1 --gtest_filter='-Large*:*gpu:*Gpu.*'
}

# Takes the library's sources through a compiler's front end. The arguments are a name, and CMake's.
parse() {
  local folder=$build/$1 commands first
  echo "Parsing with $1"
  shift
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING --no-warn-unused-cli -DGRIDSTRIDE_CUDA=OFF \
    -DCMAKE_BUILD_TYPE=None -DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER= "$@" > /dev/null
  commands=$(ninja -C "$folder" -t commands gridstride | sed -n 's/ -MD .* -c \([^ ]*\).*/ -c \1/p')
  # Most of a source's time would go to these headers, so they are parsed once.
  printf '#include <%s>\n' algorithm array cmath functional map memory mutex numeric optional span \
    sstream string variant vector > "$folder/common.hpp"
  first=$(grep --max-count 1 '\.cpp$' <<< "$commands")
  sh -c "${first% -c *} -x c++-header $folder/common.hpp -o $folder/common.hpp.gch"
  sed "s|\.cpp$|& -fsyntax-only -include $folder/common.hpp|; s|\.cu$|& -o /dev/null|" <<< "$commands" |
    xargs --delimiter '\n' --max-args 1 --max-procs "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" sh -c
}

# The cheap part, which finds what does not compile. It optimises nothing, and runs nothing.
with_front-ends() {
  unset CUDAFLAGS
  install_oldest
  install_aarch64
  install_clang
  parse oldest "${oldest[@]}" -DCMAKE_CUDA_ARCHITECTURES=75-virtual -DCMAKE_CUDA_FLAGS=-Xcicc=-O0
  parse clang -DCMAKE_CXX_COMPILER=clang++-14
  parse aarch64 --toolchain cmake/aarch64-qemu.cmake
}

for name in "$@"; do
  echo "== $name"
  build=$PWD/build/with-$name
  "with_$name"
done
