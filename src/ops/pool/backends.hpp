// What pooling asks of each back end.
#pragma once

#include "gridstride/detail/call.hpp"
#include "ops/pool/problem.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// Its value is the bits of a float64.
extern const FaultKind bad_sample;

/// For the winners that a pass reads. `bad_winner` in pointwise.hpp gives the data.
const FaultKind& winner_fault(PoolPass pass);

/// Throws `ValueError` for a bad sample, before it writes, and `IndexError` for a bad index.
void pool_cpu(const Call& call, const Pooling& pooling);

/// Records the same faults, for a later call to raise.
void pool_cuda(const Call& call, const Pooling& pooling);

}  // namespace gridstride::detail
