// The choice of a kernel, and the plans of the pull and of the moves.
#include "ops/resample/cuda/plan.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "gridstride/kit/pack_plan.hpp"
#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::detail {
namespace {

constexpr std::int64_t index_limit = std::int64_t{1} << 30;

/// A bound on the terms of any result of a fold.
std::int64_t most_terms(const Resampling& problem) {
  std::int64_t terms = 1;
  for (const Resampling::Axis& axis : std::span(problem.axes).first(problem.rank)) {
    if (axis.matrix.is_identity()) continue;
    const AxisFilter& filter = axis.matrix.filter;
    terms *= filter.kind != Filter::replicate
                 ? 3
                 : std::max(filter.pickers<std::int64_t>(0, 1).count, filter.pickers(filter.input_size - 1, 1).count);
  }
  return terms;
}

template <class Plan>
ResamplingPlan plan_sweeps(const Resampling& problem, const kit::DeviceLimits& limits,
                           std::optional<Plan> (*plan_part)(const Slices&, const kit::DeviceLimits&)) {
  std::vector<Plan> plans;
  for (const Slices& slices : make_slices(problem, limits)) {
    const std::optional<Plan> plan = plan_part(slices, limits);
    if (!plan) return PassesPlan{};
    plans.push_back(*plan);
  }
  if (plans.empty()) return PassesPlan{};
  return plans;
}

/// The axes in the destination's memory order, with neighbouring identities merged.
std::vector<MovePlan::Axis> merged_axes(const Resampling& problem) {
  std::vector<MovePlan::Axis> sorted;
  int level = 0;
  for (const Resampling::Axis& axis : std::span(problem.axes).first(problem.rank)) {
    if (axis.matrix.is_identity() && axis.matrix.rows() == 1) continue;
    sorted.push_back({axis.matrix, axis.source_stride, axis.destination_stride, axis.matrix.is_identity() ? -1 : level++});
  }
  std::ranges::reverse(sorted);
  std::ranges::stable_sort(sorted, {}, [](const MovePlan::Axis& axis) { return std::abs(axis.destination_stride); });

  std::vector<MovePlan::Axis> axes;
  for (const MovePlan::Axis& axis : sorted) {
    if (!axes.empty() && axes.back().level < 0 && axis.level < 0) {
      MovePlan::Axis& inner = axes.back();
      const std::int64_t size = inner.matrix.rows();
      if (axis.source_stride == inner.source_stride * size && axis.destination_stride == inner.destination_stride * size) {
        inner.matrix = identity_matrix(size * axis.matrix.rows());
        continue;
      }
    }
    axes.push_back(axis);
  }
  if (axes.empty()) axes.push_back({identity_matrix(1)});
  return axes;
}

/// Makes each word a pack of the innermost axis, if both tensors consist of such packs.
void widen_words(const Resampling& problem, MovePlan& plan) {
  const int width = kit::pack_bytes / plan.word_bytes;
  MovePlan::Axis& inner = plan.axes.front();
  std::int64_t all_bits = inner.matrix.rows();
  for (const MovePlan::Axis& axis : std::span(plan.axes).subspan(1)) all_bits |= axis.source_stride | axis.destination_stride;
  const auto addresses = reinterpret_cast<std::uintptr_t>(problem.source) | reinterpret_cast<std::uintptr_t>(problem.destination);
  if (inner.level >= 0 || inner.source_stride != 1 || inner.destination_stride != 1 || all_bits % width != 0 || addresses % kit::pack_bytes != 0) return;
  inner.matrix = identity_matrix(inner.matrix.rows() / width);
  for (MovePlan::Axis& axis : std::span(plan.axes).subspan(1)) {
    axis.source_stride /= width;
    axis.destination_stride /= width;
  }
  plan.word_bytes = kit::pack_bytes;
}

}  // namespace

std::optional<PullPlan> plan_pull(const Slices& slices, const kit::DeviceLimits& limits) {
  const std::int64_t swept_taps = slices.sweep.matrix.most_taps();
  const std::int64_t inner_taps = std::max(slices.middle.matrix.most_taps(), slices.row.matrix.most_taps());
  if (swept_taps > 4 || slices.count(lead) > 3 * index_limit / 2) return {};
  PullPlan plan{.slices = slices, .taps = std::max(swept_taps, inner_taps) <= 2 ? 2 : 4, .unrolled_axes = slices.has_middle() ? 2 : 1};
  if (inner_taps > (slices.has_middle() ? 2 : 4) || (slices.has_middle() && plan.taps > 2)) plan.unrolled_axes = 0;

  // The unrolled kernels load every tap, so an axis must have room for them or else not move.
  const std::int64_t row_size = slices.row.sizes[other];
  if (row_size > 1 && row_size < plan.taps) plan.unrolled_axes = 0;

  const int width = kit::pack_bytes / size_of(slices.dtype);
  plan.packs_channels = plan.unrolled_axes > 0 && slices.has_packs(lead, width, 1) && slices.has_packs(other, width, 1);
  plan.packs_stores = plan.packs_channels || (plan.unrolled_axes > 0 && slices.has_packs(lead, pull_places, max_rank + 3));
  const std::int64_t threads = kit::ceil_div<std::int64_t>(slices.count(lead), plan.packs_channels ? width : pull_places);
  plan.launch.threads = static_cast<int>(std::min<std::int64_t>(kit::ceil_div<std::int64_t>(threads, kit::warp_size) * kit::warp_size, pull_threads));
  const std::int64_t tiles = kit::ceil_div<std::int64_t>(threads, plan.launch.threads);

  const std::int64_t rows = slices.sweep.sizes[lead];
  // Where the sweep shrinks, a row takes the time of several.
  const double ratio = static_cast<double>(rows) / static_cast<double>(slices.sweep.sizes[other]);
  const double setup = pull_setup_rows / 4.0 * (plan.taps == 2 && !slices.has_middle() ? 0.7 : 3) * (size_of(slices.dtype) == 2 ? 7 : 1);
  const double overhead = setup * std::min(ratio, 1.0);
  plan.prefetch_distance = std::max(pull_prefetch, static_cast<int>(std::lround(1 / ratio)));
  const std::int64_t resident = std::int64_t{limits.multiprocessors} * kit::max_block_threads / plan.launch.threads;
  plan.segment_rows = std::min<std::int64_t>(kit::ceil_div(rows, choose_segments(rows, tiles, resident, overhead)), most_pull_rows);
  plan.segments = kit::ceil_div(rows, plan.segment_rows);
  plan.launch.blocks = tiles * plan.segments;
  return plan;
}

MovePlan plan_moves(const Resampling& problem, const kit::DeviceLimits& limits) {
  MovePlan plan{.axes = merged_axes(problem), .word_bytes = size_of(problem.source_type), .launch = {.threads = move_threads}};
  widen_words(problem, plan);
  const int pack_words = kit::pack_bytes / plan.word_bytes;
  bool is_dense = reinterpret_cast<std::uintptr_t>(problem.destination) % kit::pack_bytes == 0;
  plan.total = 1;
  for (const MovePlan::Axis& axis : plan.axes) {
    is_dense = is_dense && (axis.destination_stride == plan.total || axis.matrix.rows() == 1);
    plan.total *= axis.matrix.rows();
  }

  // A step is a run of the outermost axis, if that is an identity. It must be whole packs.
  const MovePlan::Axis& outer = plan.axes.back();
  const std::int64_t inner_count = plan.total / outer.matrix.rows();
  std::int64_t run = outer.matrix.rows();
  if (outer.level < 0) {
    // Fewer steps leave more threads, which a small call needs.
    const std::int64_t per_step = std::int64_t{limits.multiprocessors} * least_move_threads * pack_words;
    const int most_steps = plan.word_bytes == kit::pack_bytes ? move_round : (plan.word_bytes == 2 ? narrow_steps : most_move_steps) * (problem.folds() ? fold_steps : 1);
    const std::int64_t steps = std::clamp<std::int64_t>(plan.total / per_step / move_round * move_round, move_round, most_steps);
    const std::int64_t unit = pack_words / std::gcd<std::int64_t>(inner_count, pack_words);
    const std::int64_t most = index_limit / 2 / std::max(inner_count, std::abs(outer.source_stride));
    const std::int64_t wanted = std::max<std::int64_t>(std::min(kit::ceil_div(run, steps), most), 1);
    run = std::min(run, kit::ceil_div(wanted, unit) * unit);
  }
  double reach = 0;
  bool has_short_axes = true;
  for (const MovePlan::Axis& axis : plan.axes) {
    const std::int64_t size = &axis == &outer && outer.level < 0 ? run : axis.matrix.columns();
    reach += static_cast<double>(size) * static_cast<double>(std::abs(axis.source_stride));
    has_short_axes = has_short_axes && std::max(size, std::abs(axis.matrix.filter.before)) < index_limit / 2 && size > 0;
  }
  plan.is_packed = is_dense && has_short_axes && run * inner_count < index_limit && reach < (problem.folds() ? 0.5 : 2) * index_limit;
  plan.count = plan.is_packed ? run * inner_count : plan.total;
  plan.source_step = run * outer.source_stride;
  const std::int64_t blocks = kit::ceil_div<std::int64_t>(plan.count, std::int64_t{plan.is_packed ? pack_words : 1} * move_threads);
  plan.launch.blocks = std::min(blocks, kit::max_grid_blocks);
  return plan;
}

ResamplingPlan plan_resampling(const Resampling& problem, const kit::DeviceLimits& limits) {
  if (problem.only_moves()) return plan_moves(problem, limits);
  if (problem.has_long_axis()) return PassesPlan{};
  if (problem.folds()) {
    if (most_terms(problem) > most_fold_terms) return PassesPlan{};
    return plan_moves(problem, limits);
  }
  return problem.is_outermost_first() ? plan_sweeps(problem, limits, plan_push) : plan_sweeps(problem, limits, plan_pull);
}

}  // namespace gridstride::detail
