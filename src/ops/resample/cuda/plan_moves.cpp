// The plan of a pick or a fold: its words, and the steps that a thread takes.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "gridstride/kit/pack_plan.hpp"
#include "ops/resample/cuda/plan.hpp"
#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::detail {
namespace {

/// The axes in the destination's memory order, with neighbouring identities merged.
std::vector<MovePlan::Axis> merged_axes(const Resampling& problem) {
  std::vector<MovePlan::Axis> sorted;
  int level = 0;
  for (const Resampling::Axis& axis : std::span(problem.axes).first(problem.rank)) {
    if (axis.matrix.is_identity() && axis.matrix.rows() == 1) continue;
    sorted.push_back({axis.matrix, axis.source_stride, axis.destination_stride,
                      axis.matrix.is_identity() ? -1 : level++});
  }
  std::ranges::reverse(sorted);
  std::ranges::stable_sort(
      sorted, {}, [](const MovePlan::Axis& axis) { return std::abs(axis.destination_stride); });

  std::vector<MovePlan::Axis> axes;
  for (const MovePlan::Axis& axis : sorted) {
    if (!axes.empty() && axes.back().level < 0 && axis.level < 0) {
      MovePlan::Axis& inner = axes.back();
      const std::int64_t size = inner.matrix.rows();
      if (axis.source_stride == inner.source_stride * size &&
          axis.destination_stride == inner.destination_stride * size) {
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
  for (const MovePlan::Axis& axis : std::span(plan.axes).subspan(1))
    all_bits |= axis.source_stride | axis.destination_stride;
  const auto addresses = reinterpret_cast<std::uintptr_t>(problem.source) |
                         reinterpret_cast<std::uintptr_t>(problem.destination);
  if (inner.level >= 0 || inner.source_stride != 1 || inner.destination_stride != 1 ||
      all_bits % width != 0 || addresses % kit::pack_bytes != 0)
    return;
  inner.matrix = identity_matrix(inner.matrix.rows() / width);
  for (MovePlan::Axis& axis : std::span(plan.axes).subspan(1)) {
    axis.source_stride /= width;
    axis.destination_stride /= width;
  }
  plan.word_bytes = kit::pack_bytes;
}

}  // namespace

MovePlan plan_moves(const Resampling& problem) {
  MovePlan plan{.axes = merged_axes(problem),
                .word_bytes = size_of(problem.source_type),
                .launch = {.threads = move_threads}};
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
    const bool only_pads = std::ranges::all_of(plan.axes, [](const MovePlan::Axis& axis) {
      return axis.level < 0 || (axis.matrix.filter.pads() && !axis.matrix.is_transposed);
    });
    const std::int64_t steps = move_steps(plan.word_bytes, only_pads);
    const std::int64_t unit = pack_words / std::gcd<std::int64_t>(inner_count, pack_words);
    const std::int64_t most =
        offset_limit / 2 / std::max(inner_count, std::abs(outer.source_stride));
    const std::int64_t wanted =
        std::max<std::int64_t>(std::min(kit::ceil_div(run, steps), most), 1);
    run = std::min(run, kit::ceil_div(wanted, unit) * unit);
  }

  // The packed kernels work in 32 bits, and a fold takes differences of offsets too. They also read
  // the first word of the source in the place of one that they lack, so there must be one.
  double reach = 0;
  bool has_short_axes = true;
  for (const MovePlan::Axis& axis : plan.axes) {
    const std::int64_t size = &axis == &outer && outer.level < 0 ? run : axis.matrix.columns();
    reach += static_cast<double>(size) * static_cast<double>(std::abs(axis.source_stride));
    has_short_axes = has_short_axes &&
                     std::max({size, axis.level < 0 ? 0 : axis.matrix.rows(),
                               std::abs(axis.matrix.filter.before)}) < offset_limit / 2 &&
                     size > 0;
  }
  plan.is_packed = is_dense && has_short_axes && run * inner_count < offset_limit &&
                   reach < (problem.folds() ? 0.5 : 2) * offset_limit;
  plan.count = plan.is_packed ? run * inner_count : plan.total;
  plan.source_step = run * outer.source_stride;
  const std::int64_t blocks = kit::ceil_div<std::int64_t>(
      plan.count, std::int64_t{plan.is_packed ? pack_words : 1} * move_threads);
  plan.launch.blocks = std::min(blocks, kit::max_grid_blocks);
  return plan;
}

}  // namespace gridstride::detail
