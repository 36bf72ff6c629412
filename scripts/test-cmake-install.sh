#!/usr/bin/env bash
# Installs the given build, and a fresh one without nvcc, and builds an outside project on each. Then
# builds a project in CUDA alone, on the kit by itself.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

consume() {
  cmake --install "$1" --prefix "$work/$2" > /dev/null
  cmake -S tests/consumer -B "$work/$2-consumer" -G Ninja -DCMAKE_PREFIX_PATH="$work/$2" > /dev/null
  cmake --build "$work/$2-consumer"
  ctest --test-dir "$work/$2-consumer" --output-on-failure --no-tests=error
}

consume "$1" given
cmake --preset cpu | grep 'CPU-only build'
cmake --build --preset cpu > /dev/null
consume build/cpu cpu

# The kit's own configuration must look for no compiler, so it is given none that works.
CXX=false CUDACXX=false cmake -S . -B "$work/kit-build" -G Ninja -DGRIDSTRIDE_LIBRARY=OFF > /dev/null
cmake --install "$work/kit-build" --prefix "$work/kit" > /dev/null
grep --quiet '^CMAKE_CUDA_COMPILER:' "$1/CMakeCache.txt" || exit 0
nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:.*=//p' "$1/CMakeCache.txt")

consume_kit() {
  echo "Taking the kit: $*"
  cmake -S tests/consumer/kit -B "$work/$1-$2" -G Ninja -DWAY="$1" \
    -DCMAKE_PREFIX_PATH="$work/$2" -DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_ARCHITECTURES=75 > /dev/null
  cmake --build "$work/$1-$2" > "$work/log" || { cat "$work/log"; exit 1; }
  test "$(grep --count Building "$work/log")" = 1
  "$work/$1-$2/first_kernel"
}
consume_kit package kit
consume_kit package given
consume_kit subdirectory source
consume_kit fetch source
