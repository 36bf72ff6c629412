// The choice of a kernel.
#include "ops/resample/cuda/plan.hpp"

#include <algorithm>
#include <utility>

#include "core/sizes.hpp"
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

/// Empty unless the resizing is small.
std::optional<DirectResizingPlan> plan_direct(const Resampling& problem,
                                              const kit::DeviceLimits& limits) {
  DirectResizingPlan plan;
  const Dims order = problem.order();
  int positions = 0;
  int weights = 0;
  int terms = 1;
  for (int k = 0; k < DirectResizingPlan::level_count; ++k) {
    DirectResizingPlan::Level& level = plan.levels[k];
    if (k < order.size()) {
      level.axis = static_cast<int>(order[k]);
      level.matrix = problem.axes[level.axis].matrix;
      level.source_stride = problem.axes[level.axis].source_stride;
    }
    const std::int64_t longer = std::max(level.matrix.rows(), level.matrix.columns());
    if (longer > most_direct_positions - positions) return {};
    level.taps = static_cast<int>(level.matrix.most_taps());
    level.first_position = std::exchange(positions, positions + static_cast<int>(longer));
    level.first_weight =
        std::exchange(weights, weights + static_cast<int>(level.matrix.rows()) * level.taps);
    terms *= level.taps;
  }
  const std::int64_t results = problem.destination_count();
  const std::int64_t resident = resident_threads(limits);
  if (weights > most_direct_weights || terms > most_direct_terms ||
      results > resident * direct_work_per_thread / (terms + direct_result_cost)) {
    return {};
  }
  plan.launch = {.blocks = std::min(kit::ceil_div<std::int64_t>(results, direct_resizing_threads),
                                    std::int64_t{limits.multiprocessors} * direct_blocks),
                 .threads = direct_resizing_threads};
  return plan;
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
    const std::int64_t terms = most_terms(problem);
    if (terms > most_fold_terms) return PassesPlan{};
    MovePlan plan = plan_moves(problem);
    plan.has_deep_corners = terms > most_shallow_terms;
    return plan;
  }
  if (!AvoidDirectResizing::current()) {
    if (const std::optional<DirectResizingPlan> plan = plan_direct(problem, limits)) return *plan;
  }
  return problem.is_outermost_first() ? plan_sweeps(problem, limits, plan_push)
                                      : plan_sweeps(problem, limits, plan_pull);
}

}  // namespace gridstride::detail
