// The kernels of a resampling. Each function queues one on the call's stream.
#pragma once

#include "ops/resample/cuda/plan.hpp"
#include "ops/resample/cuda/tables.hpp"

namespace gridstride::detail {

void launch_sweep(const Call& call, const PullPlan& plan, const TapTables& tables);
void launch_sweep(const Call& call, const PushPlan& plan, const TapTables& tables);
void launch_direct(const Call& call, const DirectResizingPlan& plan, const Resampling& problem);
void launch_pick(const Call& call, const MovePlan& plan, const Resampling& problem);
void launch_fold(const Call& call, const MovePlan& plan, const Resampling& problem);

/// Filters one axis. `pass` is one of the resamplings that `Passes::place` returns.
void launch_pass(const Call& call, const Resampling& pass, const TapTables& tables);

}  // namespace gridstride::detail
