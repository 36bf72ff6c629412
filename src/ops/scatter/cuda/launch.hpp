// The GPU's ways to scatter. Each calls `copy_input`, if it needs to, only once nothing else can
// throw.
#pragma once

#include "ops/scatter/cuda/plan.hpp"

namespace gridstride::detail {

void scatter_in_tiles(const Call& call, const Scatter& scatter, const ScatterTilePlan& plan,
                      FunctionRef<void()> copy_input);
void scatter_by_atomics(const Call& call, const Scatter& scatter, const AtomicPlan& plan,
                        const kit::DeviceLimits& device, FunctionRef<void()> copy_input);
void scatter_by_lists(const Call& call, const Scatter& scatter, GroupingMethod method,
                      const kit::DeviceLimits& device, FunctionRef<void()> copy_input);

}  // namespace gridstride::detail
