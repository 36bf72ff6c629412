// Carries out a scatter's plan.
#include "ops/scatter/cuda/launch.hpp"

#include "runtime/cuda.hpp"

namespace gridstride::detail {

void scatter_cuda(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) {
  const kit::DeviceLimits device = cuda::limits();
  const ScatterPlan plan = plan_scatter(scatter, device, ForceScatterStrategy::current());
  if (const auto* const tiles = std::get_if<ScatterTilePlan>(&plan))
    return scatter_in_tiles(call, scatter, *tiles, copy_input);
  if (const auto* const atomics = std::get_if<AtomicPlan>(&plan))
    return scatter_by_atomics(call, scatter, *atomics, device, copy_input);
  scatter_by_lists(call, scatter, std::get<GroupingMethod>(plan), device, copy_input);
}

}  // namespace gridstride::detail
