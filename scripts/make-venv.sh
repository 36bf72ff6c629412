#!/usr/bin/env bash
# Makes .venv, with what the Python tests and linters need.
set -euo pipefail
cd "$(dirname "$0")/.."

complete='import ensurepip, os, sysconfig; assert os.path.exists(sysconfig.get_path("include") + "/Python.h")'
python3 -c "$complete" 2> /dev/null || scripts/need.sh python3 python3-venv python3-dev
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "gridstride needs Python 3.11 or later as python3; this is $(python3 --version)" >&2
  exit 1
fi
echo "Installing requirements-dev.txt into .venv (PyTorch makes it a few gigabytes)"
python3 -m venv .venv
.venv/bin/pip install --quiet --no-compile --requirement requirements-dev.txt
if nvidia-smi > /dev/null 2>&1; then
  echo "Installing CuPy and JAX's CUDA plug-in, for this machine's GPU"
  .venv/bin/pip install --quiet --no-compile cupy-cuda13x 'jax[cuda13]'
fi
