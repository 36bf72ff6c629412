// The gradient of a grid's input, in the linear mode.
#include "ops/sample/cuda/kernels.hpp"
#include "ops/sample/cuda/strips.cuh"

namespace gridstride::detail::sample {

void gather_linear_points(const Call& call, const TransposedGridSampling& problem) {
  const StripPlan strips = plan_strips(problem);
  const auto run = [&]<class T, class Index>(const GatherPlan& plan, T, Index) {
    const auto with_rank = [&]<int Rank>() {
      const auto make_terms = [&](const Dims& strides) {
        return Grouped(LinearPoints<T, Rank>(problem, strides, strips.cell_bits));
      };
      const auto launch_own = [&](const auto& args, const kit::LaunchPlan&) {
        if (strips.is_used) launch_strips<T, Rank>(call, args);
        return strips.is_used;
      };
      run_gather<T, std::int32_t>(call, plan, problem.source, problem.destination,
                                  problem.force_exact, make_terms, launch_own);
    };
    problem.grid.rank == 2 ? with_rank.template operator()<2>()
                           : with_rank.template operator()<3>();
  };
  with_gather_plan(problem.source, problem.destination, count_terms(problem), true, run);
}

}  // namespace gridstride::detail::sample
