// The fast pooling kernels index with 32 bits, so a larger pooling is first cut into parts.
#pragma once

#include "gridstride/detail/function_ref.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

/// Whether 32 bits can hold every position, offset and element count of the pooling.
bool fits_32_bits(const Pooling& pooling);

/// Cuts a pooling, by batches and channels, into parts that `fits_32_bits` accepts. If even one
/// plane is too large for that, the whole pooling is the only part.
void for_each_part(const Pooling& pooling, FunctionRef<void(const Pooling&)> visit);

}  // namespace gridstride::detail
