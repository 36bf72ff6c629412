#!/usr/bin/env bash
# Runs the GPU tests of the given test program under each of compute-sanitizer's tools, side by side.
set -euo pipefail
tests=$1
filter=${2:-'*gpu:*Gpu*:Streams.*:-Large*:*NearTheMaximum:*EveryDividend*:*AMissingBlock*:*RunningOutOfMemory*:*WithoutWaiting:*DeathTest*'}
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# The tools keep a core busy, so each gets its share of them.
export GTEST_TOTAL_SHARDS=$((($(nproc) + 3) / 4)) GTEST_BRIEF=${GTEST_BRIEF:-1}
export GRIDSTRIDE_REQUIRE_GPU=1 GRIDSTRIDE_FEW_CASES=1 OMP_NUM_THREADS=1
declare -A jobs
for tool in memcheck racecheck initcheck synccheck; do
  # initcheck itself crashes on a green context. The other tools run those tests.
  own_filter=$filter
  if [[ $tool == initcheck ]]; then
    [[ $filter == *:-* ]] || own_filter+=:-
    own_filter+=':*GreenContext'
  fi
  for ((shard = 0; shard < GTEST_TOTAL_SHARDS; ++shard)); do
    GTEST_SHARD_INDEX=$shard compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 5 \
      "$tests" --gtest_filter="$own_filter" > "$logs/$tool-$shard" 2>&1 &
    jobs[$tool-$shard]=$!
  done
done
failed=0
for job in $(printf '%s\n' "${!jobs[@]}" | sort); do
  wait "${jobs[$job]}" || failed=1
  echo "== $job"
  cat "$logs/$job"
done
exit $failed
