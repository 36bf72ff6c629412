// The CPU's fast pass, over one contiguous chunk.
#pragma once

#include <cstdint>

#include "gridstride/dtype.hpp"

namespace gridstride::detail {

/// Longer chunks cost less to merge; shorter ones have tighter error bounds.
inline constexpr int chunk_size = 2048;

/// `b` is null in a sum.
struct Chunk {
  const void* a;
  const void* b;
  int count;
};

/// The true sum is within `error` of head + tail. If any of the three is not finite, nothing is
/// known.
struct Estimate {
  double head;
  double tail;
  double error;
};

using Estimator = Estimate (*)(const Chunk&);
using IntegerSummer = std::uint64_t (*)(const Chunk&);

/// The kernel for the best instruction set here. float64 inputs or results need `compensated`.
Estimator find_estimator(DType dtype, bool products, bool compensated);
IntegerSummer find_integer_summer(DType dtype);

}  // namespace gridstride::detail
