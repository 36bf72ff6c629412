// Chooses the kernel for a pooling.
#include "ops/pool/backends.hpp"
#include "ops/pool/cuda/kernels.hpp"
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

bool is_forward(PoolPass pass) { return pass == PoolPass::max || pass == PoolPass::mean; }

void launch_general(const PoolLaunch& launch, const kit::DeviceLimits& device) {
  if (is_forward(launch.pooling.pass)) {
    launch_teams(launch, plan_teams<std::int64_t>(launch.pooling, device));
  } else {
    launch_pointwise(launch, device);
  }
}

void launch_part(const PoolLaunch& launch, const kit::DeviceLimits& device) {
  const Pooling& part = launch.pooling;
  if (part.pass == PoolPass::max_backward) {
    const Pooling swapped = swap_axes(part);
    if (const auto plan = plan_tiles(swapped, device))
      return launch_tiles({launch.call, swapped, launch.fault}, *plan);
  } else if (is_forward(part.pass) || part.pass == PoolPass::mean_backward) {
    if (const auto plan = plan_strips(part, device)) return launch_strips(launch, *plan);
    if (const auto plan = plan_direct(part, device)) {
      return (part.pass == PoolPass::max ? launch_direct_max : launch_direct_mean)(launch, *plan);
    }
    if (is_forward(part.pass) && !part.is_fractional()) {
      return launch_teams(launch, plan_teams<std::int32_t>(part, device));
    }
  }
  launch_general(launch, device);
}

}  // namespace

void pool_cuda(const Call& call, const Pooling& pooling) {
  const FaultReporter fault = reporter_for(call, pooling);
  const kit::DeviceLimits device = cuda::limits();
  if (!has_small_planes(pooling)) return launch_general({call, pooling, fault}, device);
  for_each_part(pooling, [&](const Pooling& part) { launch_part({call, part, fault}, device); });
}

}  // namespace gridstride::detail
