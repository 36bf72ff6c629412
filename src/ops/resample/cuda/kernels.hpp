// The kernels of a resampling. Each function queues one on the call's stream.
#pragma once

#include "ops/resample/cuda/plan.hpp"
#include "ops/resample/cuda/tables.hpp"

namespace gridstride::detail {

void launch_sweep(const Call& call, const PullPlan& plan, const Tables& tables);
void launch_sweep(const Call& call, const PushPlan& plan, const Tables& tables);
void launch_moves(const Call& call, const MovePlan& plan, const Resampling& problem);

/// One of `Passes`.
void launch_pass(const Call& call, const Resampling& pass, const Tables& tables);

}  // namespace gridstride::detail
