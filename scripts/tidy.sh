#!/usr/bin/env bash
# Runs clang-tidy on every C++ and CUDA source, or on those named after the Python interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The newest on offer: old ones cannot read CUDA's headers, and are several times slower.
newest() { apt-cache search --names-only '^clang-tidy-[0-9]+$' | grep -oP '^clang-tidy-\K\d+' | sort -n | tail -1; }
version=$(newest)
scripts/need.sh "clang-tidy-$version" "clang-$version" "libomp-$version-dev" libopenmpi-dev

flags=(-std=c++20 -fopenmp -Iinclude -Isrc -Itests -Ipython/binding -Iadapters
       -DGRIDSTRIDE_WITH_CUDA=1 -DHWY_COMPILE_ONLY_STATIC
       '-DGRIDSTRIDE_VERSION=""' '-DGRIDSTRIDE_CUDA_ARCHITECTURES=""' -DOMPI_SKIP_MPICXX
       -isystem "$(mpicxx.openmpi --showme:incdirs | cut -d' ' -f1)"
       -isystem "$("$python" -m nanobind --include_dir)"
       -isystem "$("$python" -c 'import jaxlib; print(*jaxlib.__path__)')/include"
       -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
       -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/include")

# Most of a source's time would go to parsing these, which are not checked. They are parsed once.
printf '#include <%s>\n' algorithm array chrono cmath deque functional future map memory mutex numeric \
  optional random span string thread variant vector immintrin.h gtest/gtest.h > "$work/common.hpp"
[[ $(uname -m) == x86_64 ]] || sed -i /immintrin/d "$work/common.hpp"

tidy() {
  local chosen language=$2
  chosen=$(printf '%s\n' "${sources[@]}" | grep "$1") || return 0
  shift 2
  "clang++-$version" "${flags[@]}" "$@" -x "$language" -S -Xclang -emit-pch -fpch-instantiate-templates \
    "$work/common.hpp" -o "$work/common.pch"
  xargs -P "$(nproc)" -I {} "clang-tidy-$version" --quiet {} -- "${flags[@]}" "$@" -x "$language" \
    -include-pch "$work/common.pch" <<< "$chosen"
}
sources=("$@")
(($# > 0)) || mapfile -t sources < <(git ls-files '*.cpp' '*.cu')

tidy '\.cpp$' c++
if nvcc=$(command -v nvcc); then
  cuda=$(dirname "$(dirname "$(realpath "$nvcc")")")
  tidy '\.cu$' cuda -fno-openmp --cuda-host-only --cuda-path="$cuda" -nocudalib \
    -Wno-unknown-cuda-version -isystem "$cuda/include/cccl"
else
  echo "There is no nvcc, so clang-tidy leaves out the CUDA sources."
fi
