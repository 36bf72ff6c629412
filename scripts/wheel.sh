#!/usr/bin/env bash
# Builds the manylinux wheels into dist/, with tools that it installs under build/toolchains.
# Usage: wheel.sh ARCHITECTURES PYTHONS [CMAKE_OPTION...], where the first two are lists with spaces.
set -euo pipefail
cd "$(dirname "$0")/.."
architectures=$1 pythons=$2
shift 2
tools=$PWD/build/toolchains
platform=manylinux_2_17_$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# CUDA 12.9 knows Blackwell, and runs on older drivers than CUDA 13.
scripts/conda-toolchain.sh wheel gxx=14 sysroot_linux-64=2.17 cuda-version=12.9 cuda-nvcc-impl \
  cuda-cudart-static cuda-nvtx-dev cuda-cuobjdump cmake ninja patchelf
# Highway is built from source, since a packaged library needs a recent libgcc.
scripts/debian-files.sh highway source highway

# Nothing of this machine's compilers and flags may reach the wheel. A compiler cache should know
# the compilers by their versions, since each checkout has its own copies.
unset CFLAGS CXXFLAGS CUDAFLAGS LDFLAGS CUDAHOSTCXX CMAKE_ARGS NVCC_{PREPEND,APPEND}_FLAGS
unset CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH CMAKE_PREFIX_PATH CUDA_HOME CUDA_PATH
export PATH=$tools/wheel/bin:$PATH CC=gcc CXX=g++ CUDACXX=$tools/wheel/bin/nvcc
export CCACHE_COMPILERCHECK='%compiler% --version'

options=(-DGRIDSTRIDE_MANYLINUX=ON "-DCMAKE_CUDA_ARCHITECTURES=${architectures// /;}"
         # This makes the wheel 2.5 times smaller, and needs driver 550.
         "-DCMAKE_CUDA_FLAGS=--compress-mode=size -Xfatbin=--compress-all"
         -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON "-DFETCHCONTENT_SOURCE_DIR_HIGHWAY=$tools/highway" "$@")

# From 3.12 on, one wheel serves all versions. For another Python only the binding is compiled again.
for version in $pythons; do
  scripts/conda-toolchain.sh "python-$version" "python=$version" pip
  python=$tools/python-$version/bin/python
  "$python" -m pip install --quiet --root-user-action ignore auditwheel build nanobind \
    scikit-build-core jaxlib==0.8.0
  "$python" -m build --wheel --no-isolation --outdir "$work/$version" -Cwheel.py-api=cp312 \
    -Cbuild-dir=build/manylinux "${options[@]/#/-Ccmake.args=}"
  "$python" -m auditwheel repair --plat "$platform" --only-plat --wheel-dir "$work/repaired" \
    "$work/$version"/*.whl
done
mkdir -p dist
rm -f dist/gridstride-*manylinux*.whl
mv "$work"/repaired/*.whl dist
du --si dist/*manylinux*.whl
