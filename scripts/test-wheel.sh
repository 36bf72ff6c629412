#!/usr/bin/env bash
# Tests the wheels in dist/: in a root folder that holds only Python and glibc 2.17, and then beside
# the PyTorch of the given Python. Further arguments name other tests to run with the wheel.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift
tools=$PWD/build/toolchains
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# It has no shell, compiler, CUDA, Highway or OpenMP.
test_bare() {
  local root=$work/bare-$1
  scripts/conda-toolchain.sh "bare-$1" "python=$1" pip libstdcxx sysroot_linux-64=2.17
  mkdir -p "$root"/{lib64,proc,tmp,wheels}
  cp --archive "$tools/bare-$1" "$root/python"
  mv "$root"/python/*-conda-linux-gnu/sysroot/lib64/*.so* "$root/lib64"
  rm -r "$root"/python/*-conda-linux-gnu "$root"/python/lib/libgomp*
  cp dist/*manylinux*.whl "$root/wheels"
  "$python" -m pip download --quiet --dest "$root/wheels" --only-binary :all: \
    --platform "manylinux2014_$(uname -m)" --python-version "$1" numpy
  inside() {
    env -i "$(command -v unshare)" --map-root-user --mount --pid --fork --mount-proc --root "$root" "$@"
  }
  inside /python/bin/python -c 'import platform as p; print("== Python", p.python_version(), *p.libc_ver())'
  inside /python/bin/python -m pip install --quiet --no-index --root-user-action ignore \
    --find-links /wheels gridstride
  inside /python/bin/gridstride
  inside /python/bin/python - < tests/wheel/bare.py
  rm -rf "$root"
}
# NumPy has no wheel for so old a glibc after Python 3.13.
for version in 3.11 3.12 3.13; do test_bare "$version"; done

"$python" -m pip install --quiet --no-deps --no-index --find-links dist --only-binary :all: \
  --target "$work/site" gridstride
(($# > 0)) || set -- tests/python/test_release.py tests/python/frameworks \
  tests/python/pytorch/test_{differential,replay,switch}.py
"$python" -m pytest -o pythonpath="$work/site tests/python" tests/wheel "$@"
