// Runs a pooling on the GPU: cuts it into parts, plans each part, and launches that plan.
#include "ops/pool/backends.hpp"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/parts.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

FaultReporter reporter_for(const Call& call, const Pooling& pooling) {
  switch (pooling.pass) {
    case PoolPass::max:
      if (pooling.samples.data == nullptr) return {};
      return fault_reporter(call, bad_sample);
    case PoolPass::max_backward:
    case PoolPass::max_select:
    case PoolPass::unpool:
    case PoolPass::unpool_backward: return fault_reporter(call, winner_fault(pooling.pass));
    default: return {};
  }
}

void execute(const PoolLaunch& launch, const SlidePlan& plan) { launch_sliding(launch, plan); }

void execute(const PoolLaunch& launch, const StagePlan& plan) {
  (launch.pooling.pass == PoolPass::max ? launch_staged_max : launch_staged_mean)(launch, plan);
}

void execute(const PoolLaunch& launch, const DirectPlan& plan) {
  (launch.pooling.pass == PoolPass::max ? launch_direct_max : launch_direct_mean)(launch, plan);
}

void execute(const PoolLaunch& launch, const LinePlan& plan) { launch_lines(launch, plan); }

void execute(const PoolLaunch& launch, const StripPlan& plan) { launch_strips(launch, plan); }

template <class Int>
void execute(const PoolLaunch& launch, const TeamPlan<Int>& plan) {
  launch_teams(launch, plan);
}

void execute(const PoolLaunch& launch, const TilePlan& plan) {
  if (!plan.swaps_axes) return launch_tiles(launch, plan);
  launch_tiles({launch.call, swap_axes(launch.pooling), launch.fault}, plan);
}

void execute(const PoolLaunch& launch, const MarkPlan& plan) { launch_marks(launch, plan); }

void execute(const PoolLaunch& launch, const ClaimPlan& plan) { launch_claims(launch, plan); }

void execute(const PoolLaunch& launch, const PointwisePlan& plan) {
  launch_pointwise(launch, plan);
}

}  // namespace

void pool_cuda(const Call& call, const Pooling& pooling) {
  const FaultReporter fault = reporter_for(call, pooling);
  const kit::DeviceLimits device = cuda::limits();
  for_each_part(pooling, [&](const Pooling& part) {
    const PoolLaunch launch{call, part, fault};
    std::visit([&](const auto& plan) { execute(launch, plan); },
               plan_pooling(part, device, ForcePoolStrategy::current()));
  });
}

}  // namespace gridstride::detail
