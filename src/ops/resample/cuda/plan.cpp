// The choice of a kernel.
#include "ops/resample/cuda/plan.hpp"

#include <algorithm>

#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::detail {
namespace {

/// A bound on the terms of any result of a fold.
std::int64_t most_terms(const Resampling& problem) {
  std::int64_t terms = 1;
  for (const Resampling::Axis& axis : std::span(problem.axes).first(problem.rank)) {
    if (axis.matrix.is_identity()) continue;
    const AxisFilter& filter = axis.matrix.filter;
    terms *= filter.kind != Filter::replicate
                 ? 3
                 : std::max(filter.pickers<std::int64_t>(0, 1).count,
                            filter.pickers(filter.input_size - 1, 1).count);
  }
  return terms;
}

template <class Plan>
ResamplingPlan plan_sweeps(const Resampling& problem, const kit::DeviceLimits& limits,
                           std::optional<Plan> (*plan_part)(const Slices&,
                                                            const kit::DeviceLimits&)) {
  std::vector<Plan> plans;
  for (const Slices& slices : make_slices(problem, limits)) {
    const std::optional<Plan> plan = plan_part(slices, limits);
    if (!plan) return PassesPlan{};
    plans.push_back(*plan);
  }
  if (plans.empty()) return PassesPlan{};
  return plans;
}

}  // namespace

ResamplingPlan plan_resampling(const Resampling& problem, const kit::DeviceLimits& limits) {
  if (problem.only_moves()) return plan_moves(problem);
  if (problem.has_long_axis()) return PassesPlan{};
  if (problem.folds()) {
    if (most_terms(problem) > most_fold_terms) return PassesPlan{};
    return plan_moves(problem);
  }
  return problem.is_outermost_first() ? plan_sweeps(problem, limits, plan_push)
                                      : plan_sweeps(problem, limits, plan_pull);
}

}  // namespace gridstride::detail
