#include "ops/pool/cpu/sweep_plan.hpp"

#include <algorithm>

namespace gridstride::detail::cpu {
namespace {

/// Tiles of this many elements stay in the first-level cache. They grow beyond it only to hold
/// `windows_per_tile` windows, since neighbouring tiles reduce the columns they share twice.
constexpr std::int64_t preferred_elements = 2048;
constexpr std::int64_t windows_per_tile = 8;

/// Windows of this many taps are worth sharing among threads, if there are too few for them all.
constexpr std::int64_t large_window = 4096;

/// A bound on the terms of one result along each axis, and on the columns that they span.
struct TermBounds {
  std::int64_t terms[3];
  std::int64_t span;
};

TermBounds term_bounds(const Pooling& pooling) {
  const AxisRule* const axes = pooling.geometry.axes;
  if (pooling.pass == PoolPass::mean_backward) {
    const std::int64_t columns = axes[2].most_reached();
    return {{axes[0].most_reached(), axes[1].most_reached(), columns}, columns};
  }
  return {{axes[0].most_taps(), axes[1].most_taps(), axes[2].most_taps()},
          std::min(axes[2].span, axes[2].input)};
}

/// Whether some sum may be a single line so long that it is folded.
bool may_fold(const Pooling& pooling, const TermBounds& bounds) {
  if (pooling.pass == PoolPass::max || bounds.terms[2] <= fold_columns) return false;
  const auto has_single_tap = [](const AxisRule& rule) {
    // If any window has a single tap, then the first or the last has.
    return std::min(rule.hull(std::int64_t{0}).count, rule.hull(rule.output - 1).count) == 1;
  };
  return pooling.pass == PoolPass::mean_backward ||
         (has_single_tap(pooling.geometry.axes[0]) && has_single_tap(pooling.geometry.axes[1]));
}

/// The most columns that the buffers of `Sweep` have room for.
std::int64_t affordable_columns(const Pooling& pooling, const SweepPlan& plan,
                                const SweepLimits& limits, std::int64_t bytes) {
  const std::int64_t partials = (plan.layers + 1) * plan.rows * (plan.rows > 1 ? 2 : 1) *
                                (pooling.pass == PoolPass::max ? 2 : 1);
  const std::int64_t tables = 2 + (pooling.is_fractional() ? plan.rows : 0);
  const std::int64_t element_bytes = (partials + tables) * limits.lane_bytes;
  // Fractional windows add masks, which are as large as the reader's copies, and samples, which are
  // smaller.
  bytes -=
      limits.reader_bytes * (pooling.is_fractional() ? 3 : 1) + 2 * limits.lanes * element_bytes;
  return bytes / (element_bytes * plan.channels + std::int64_t{sizeof(Run<std::int32_t>)});
}

}  // namespace

std::optional<SweepPlan> plan_sweep(const Pooling& pooling, const Workers& workers,
                                    const SweepLimits& limits) {
  const AxisRule* const axes = pooling.geometry.axes;
  const bool is_backward = pooling.pass == PoolPass::mean_backward;
  const TermBounds bounds = term_bounds(pooling);
  const std::int64_t lines = bounds.terms[0] * bounds.terms[1];
  if (may_fold(pooling, bounds) && (lines > 1 || bounds.terms[2] > most_folded)) return {};

  SweepPlan plan{.size = pooling.destination_size(), .has_single_lines = lines == 1};
  plan.layers = pooling.pass == PoolPass::max ? 1 : kit::ceil_div<std::int64_t>(lines, most_lines);
  if (plan.layers > workers.bytes()) return {};
  const std::int64_t whole_row = std::max(axes[2].input, axes[2].output);
  const std::int64_t least_columns =
      axes[2].output == 1 ? bounds.span : std::min(2 * bounds.span, whole_row);
  std::int64_t most_channels = pooling.is_fractional() ? limits.most_masked_channels : 2048;
  for (;; most_channels = plan.channels / 2) {
    plan.channels = channel_block(pooling, most_channels);
    plan.all_rows = block_count(pooling, plan.channels) * axes[0].*plan.size * axes[1].*plan.size;
    const bool is_narrow =
        plan.channels < limits.lanes && plan.all_rows > 2 && pooling.channels % plan.channels == 0;
    plan.rows = is_narrow ? limits.lanes : 1;
    plan.columns = affordable_columns(pooling, plan, limits, workers.bytes());
    if (plan.columns >= least_columns) break;
    if (plan.channels >= 2 * most_vector_bytes / 4) continue;
    if (plan.columns < bounds.span) return {};
    break;
  }
  const std::int64_t preferred = preferred_elements / (plan.channels * plan.rows);
  plan.columns =
      std::min({plan.columns, whole_row, std::max(preferred, windows_per_tile * bounds.span)});

  const std::int64_t tiles = kit::ceil_div(plan.all_rows, plan.rows);
  plan.parts = tiles < workers.enough_tasks() ? std::min(workers.count(), axes[2].*plan.size) : 1;
  const bool leaves_threads_idle = tiles * plan.parts < workers.count();
  if (!is_backward && leaves_threads_idle && lines * bounds.terms[2] >= large_window) return {};
  return plan;
}

}  // namespace gridstride::detail::cpu
