// What pooling asks of each back end.
#pragma once

#include "gridstride/detail/call.hpp"
#include "gridstride/pool.hpp"
#include "ops/pool/problem.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// The checked tensors of one pass. Winners are int64 indices, or offsets of type `byte_dtype`.
struct PoolViews {
  ConstView source;
  View destination;
  /// The winners that the pass reads, if any.
  std::optional<ConstView> winners;
  /// Where a max's forward pass writes its winners, if they are wanted.
  std::optional<View> new_winners;
  /// The samples or the seed, in the forward pass of a fractional max.
  const FractionalWindows* fractional = nullptr;
};

/// Runs a pass over the last `rank` axes, on the call's device.
void run_pooling(const Call& call, PoolPass pass, const Geometry& geometry, int rank,
                 const PoolViews& views);

/// The fault for a sample outside [0, 1]. Its value holds the bits of the sample as a float64.
extern const FaultKind bad_sample;

/// The fault for an invalid winner. `bad_winner` in pointwise.hpp gives its data.
const FaultKind& winner_fault(PoolPass pass);

/// Throws `ValueError` for a bad sample, before it writes, and `IndexError` for a bad index.
void pool_cpu(const Call& call, const Pooling& pooling);

/// Records the same faults on the device, and a later call raises them.
void pool_cuda(const Call& call, const Pooling& pooling);

}  // namespace gridstride::detail
