#!/usr/bin/env bash
# Installs a wheel, the sdist and the last commit, each in a fresh environment outside the
# checkout, and runs a dot product. Only the wheel has CUDA, for one architecture, to save time.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/$1
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each isolated build has its own copy of nanobind, at a new path, which defeats a compiler cache.
nanobind=-Dnanobind_DIR=$("$python" -m nanobind --cmake_dir)

try() {
  echo "Installing $2"
  "$python" -m venv "$work/$1"
  CMAKE_ARGS="-DGRIDSTRIDE_CUDA=OFF $nanobind" \
    "$work/$1/bin/pip" install --quiet --no-cache-dir "$2"
  (cd "$work" && "$1/bin/gridstride" && "$1/bin/python" -c '
import os
import gridstride as gs
assert os.path.isfile(gs.get_include() + "/gridstride/kit/detail/fixed_sum.hpp")
assert gs.dot([1e200, 1e200, 1.0], [1e200, -1e200, 5.0]) == 5')
}

CMAKE_ARGS=$nanobind CUDAARCHS=${CUDAARCHS:-90-real} \
  "$python" -m build --wheel --sdist --outdir "$work" > "$work/log" 2>&1 ||
  { cat "$work/log"; exit 1; }
try wheel "$work"/gridstride-*.whl
try sdist "$work"/gridstride-*.tar.gz
try git "git+file://$checkout"
