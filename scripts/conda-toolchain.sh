#!/usr/bin/env bash
# Installs conda-forge's packages into build/toolchains/NAME, unless they are there already.
# Usage: conda-toolchain.sh NAME PACKAGE...
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/build/toolchains/$1
shift
[[ $(cat "$prefix/packages" 2> /dev/null) != "$*" ]] || exit 0

if ! command -v micromamba > /dev/null; then
  echo "This needs micromamba, to install $* from conda-forge." >&2
  echo "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
  exit 1
fi
echo "Installing into ${prefix#"$PWD"/}: $*"
rm -rf "$prefix"
log=$(micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" 2>&1) ||
  { echo "$log" >&2; exit 1; }
echo "$*" > "$prefix/packages"
