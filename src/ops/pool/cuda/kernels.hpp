// The pooling kernels' launchers, each in a file of its own so that they compile side by side.
#pragma once

#include "gridstride/detail/call.hpp"
#include "ops/pool/cuda/plan.hpp"
#include "ops/pool/cuda/plan_tiles.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

struct PoolLaunch {
  const Call& call;
  const Pooling& pooling;
  FaultReporter fault;
};

void launch_direct_max(const PoolLaunch& launch, const DirectPlan& plan);
void launch_direct_mean(const PoolLaunch& launch, const DirectPlan& plan);
void launch_strips(const PoolLaunch& launch, const StripPlan& plan);
template <class Int>
void launch_teams(const PoolLaunch& launch, const TeamPlan<Int>& plan);
void launch_tiles(const PoolLaunch& launch, const TilePlan& plan);

/// Any pass but the two forward ones, at any size, a thread a result.
void launch_pointwise(const PoolLaunch& launch, const kit::DeviceLimits& device);

}  // namespace gridstride::detail
