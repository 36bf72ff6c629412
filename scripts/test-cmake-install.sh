#!/usr/bin/env bash
# Installs the given build, and a fresh one without nvcc, and builds an outside project on each.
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
