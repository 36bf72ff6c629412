// Each strategy's launcher, which only carries out its plan. They are in separate files so that
// they compile in parallel.
#pragma once

#include "gridstride/detail/call.hpp"
#include "ops/pool/cuda/plan.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

struct PoolLaunch {
  const Call& call;
  const Pooling& pooling;
  FaultReporter fault;
};

void launch_sliding(const PoolLaunch& launch, const SlidePlan& plan);
void launch_staged_max(const PoolLaunch& launch, const StagePlan& plan);
void launch_staged_mean(const PoolLaunch& launch, const StagePlan& plan);
void launch_direct_max(const PoolLaunch& launch, const DirectPlan& plan);
void launch_direct_mean(const PoolLaunch& launch, const DirectPlan& plan);
void launch_lines(const PoolLaunch& launch, const LinePlan& plan);
void launch_strips(const PoolLaunch& launch, const StripPlan& plan);
template <class Int>
void launch_teams(const PoolLaunch& launch, const TeamPlan<Int>& plan);
/// If `plan.swaps_axes`, the pooling must be the result of `swap_axes`.
void launch_tiles(const PoolLaunch& launch, const TilePlan& plan);
void launch_marks(const PoolLaunch& launch, const MarkPlan& plan);
void launch_claims(const PoolLaunch& launch, const ClaimPlan& plan);
void launch_pointwise(const PoolLaunch& launch, const PointwisePlan& plan);

}  // namespace gridstride::detail
