// How a gradient's kernel reports an invalid winner, once it suspects one.
#pragma once

#include "ops/pool/pointwise.hpp"

namespace gridstride::detail {

/// Reports the winner of `output` and returns false, if it is invalid. It is not inlined, or its
/// 64-bit arithmetic would raise the register count of the whole kernel.
static __device__ __noinline__ bool check_winner(const Pooling& pooling, Point output,
                                                 const FaultReporter& fault) {
  if (find_winner(pooling, output).status != Winner::Status::invalid) return true;
  fault.report(bad_winner(pooling, output));
  return false;
}

}  // namespace gridstride::detail
