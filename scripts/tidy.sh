#!/usr/bin/env bash
# Runs clang-tidy on every C++ and CUDA source, or on those named after the Python interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift

# The newest on offer: old ones cannot read CUDA's headers, and are several times slower.
newest() { apt-cache search --names-only '^clang-tidy-[0-9]+$' | grep -oP '^clang-tidy-\K\d+' | sort -n | tail -1; }
version=$(newest)
scripts/need.sh "clang-tidy-$version" "libomp-$version-dev"

flags=(-std=c++20 -fopenmp -Iinclude -Isrc -Itests -DGRIDSTRIDE_WITH_CUDA=1 -DHWY_COMPILE_ONLY_STATIC
       '-DGRIDSTRIDE_VERSION=""' '-DGRIDSTRIDE_CUDA_ARCHITECTURES=""'
       -isystem "$("$python" -m nanobind --include_dir)"
       -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
       -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/include")
tidy() {
  local pattern=$1
  shift
  printf '%s\n' "${sources[@]}" | { grep "$pattern" || true; } |
    xargs -P "$(nproc)" -I {} "clang-tidy-$version" --quiet {} -- "${flags[@]}" "$@"
}
sources=("$@")
(($# > 0)) || mapfile -t sources < <(git ls-files '*.cpp' '*.cu')

tidy '\.cpp$'
if nvcc=$(command -v nvcc); then
  cuda=$(dirname "$(dirname "$(realpath "$nvcc")")")
  tidy '\.cu$' -fno-openmp -x cuda --cuda-host-only --cuda-path="$cuda" -nocudalib \
    -Wno-unknown-cuda-version -isystem "$cuda/include/cccl"
else
  echo "There is no nvcc, so clang-tidy leaves out the CUDA sources."
fi
