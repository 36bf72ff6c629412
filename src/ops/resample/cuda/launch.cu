// Carries out the plan of a resampling on the GPU.
#include "ops/resample/cuda/kernels.hpp"

namespace gridstride::detail {

void resample_cuda(const Call& call, const Resampling& problem) {
  std::visit(
      [&]<class Plan>(const Plan& plan) {
        if constexpr (std::is_same_v<Plan, MovePlan>) {
          (problem.folds() ? launch_fold : launch_pick)(call, plan, problem);
        } else if constexpr (std::is_same_v<Plan, DirectResizingPlan>) {
          launch_direct(call, plan, problem);
        } else if constexpr (std::is_same_v<Plan, PassesPlan>) {
          const Passes passes(problem);
          const Scratch between(call, passes.scratch_bytes());
          const TapTables tables(call, problem);
          for (const Resampling& pass : passes.place(between.as<void>()))
            launch_pass(call, pass, tables);
        } else {
          const TapTables tables(call, problem);
          for (const auto& part : plan) launch_sweep(call, part, tables);
        }
      },
      plan_resampling(problem, cuda::limits()));
}

}  // namespace gridstride::detail
