#!/usr/bin/env bash
# Runs the GPU tests of the given test program under each of compute-sanitizer's tools, side by side.
set -euo pipefail
tests=$1
filter=${2:-'*gpu:*Gpu*:Streams.*:-Large*:*NearTheMaximum:*EveryDividend*:*AMissingBlock*:*RunningOutOfMemory*:*WithoutWaiting'}
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

tools=(memcheck racecheck initcheck synccheck)
declare -A jobs
for tool in "${tools[@]}"; do
  GRIDSTRIDE_REQUIRE_GPU=1 GRIDSTRIDE_FEW_CASES=1 compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 5 \
    "$tests" --gtest_brief=1 --gtest_filter="$filter" > "$logs/$tool" 2>&1 &
  jobs[$tool]=$!
done
failed=0
for tool in "${tools[@]}"; do
  wait "${jobs[$tool]}" || failed=1
  echo "== $tool"
  cat "$logs/$tool"
done
exit $failed
