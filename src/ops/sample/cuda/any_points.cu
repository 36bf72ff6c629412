// The gradient of a grid's input, in any mode and at any size.
#include "ops/sample/cuda/gather.cuh"
#include "ops/sample/cuda/kernels.hpp"
#include "ops/sample/cuda/points.cuh"

namespace gridstride::detail::sample {

void gather_any_points(const Call& call, const TransposedGridSampling& problem) {
  const auto run = [&]<class T, class Index>(const GatherPlan& plan, T, Index) {
    run_gather<T, Index>(
        call, plan, problem.source, problem.destination, problem.force_exact,
        [&](const Dims& strides) { return Grouped(AnyPoints<T, Index>(problem, strides)); });
  };
  const Grid& grid = problem.grid;
  const bool is_narrow = grid.mode == SampleMode::cubic && !grid.has_derivatives() &&
                         fit_narrow_indices({grid.points});
  with_gather_plan(problem.source, problem.destination, count_terms(problem), is_narrow, run);
}

}  // namespace gridstride::detail::sample
