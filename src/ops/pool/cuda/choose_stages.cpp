// Decides whether the staged kernels should run a pooling that they can.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Stages;

/// The share of a block's threads that have work, over both passes of a separable max. It is low if
/// a few threads scan very long rows, or join very many.
float busy_share(const StagePlan& plan, PlaneExtents window) {
  std::int64_t work = 0;
  std::int64_t time = 0;
  const auto add_pass = [&](const Crews& crews, int rows, std::int64_t taps) {
    const std::int64_t tasks = std::int64_t{crews.threads.value()} * rows;
    work += tasks * taps;
    time += kit::ceil_div<std::int64_t>(tasks, plan.launch.threads) * taps;
  };
  add_pass(plan.first_pass, plan.box[0] * plan.box[1], window.columns);
  add_pass(plan.last_pass, plan.results[0] * plan.results[1], window.depths * window.rows);
  return static_cast<float>(work) / static_cast<float>(time * plan.launch.threads);
}

// These give the overfetch up to which staging beats the other strategies, or 0 if it never does.

float allowed_for_max(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const std::int64_t side = std::max(planning.window.rows, planning.window.columns);
  if (side > largest_unrolled_side) {
    const bool pays =
        side > Tuning::most_direct_side || pooling.is_fractional() || prefers_strips(planning);
    return pays ? Tuning::most_separable_overfetch : 0;
  }
  // A thread goes down a column of results, and reads a square in each layer of a window.
  const PlaneExtents results = extents_of(pooling.geometry, &AxisRule::output);
  const auto [depths, rows, columns] = planning.window;
  if (results.depths * results.rows == 1 || rows == 1 || columns == 1 ||
      depths > Tuning::most_square_layers)
    return 0;
  // The direct kernel stores in the order of memory, which matters where the stores are much of the
  // traffic, or where rows are so short that they split many sectors.
  const bool is_16_bit = size_of(pooling.dtype) == 2;
  const bool has_indices = pooling.format == WinnerFormat::indices;
  const std::int64_t inputs = extents_of(pooling.geometry, &AxisRule::input).count();
  if (has_indices && static_cast<float>(results.count()) >
                         Tuning::most_indices_for_each_input * static_cast<float>(inputs))
    return 0;
  const bool has_short_rows = !pooling.channels_last && results.columns < Tuning::least_stored_row;
  if (has_short_rows && (has_indices || !is_16_bit || !pooling.is_fractional())) return 0;
  // That kernel is short of instructions only for 16-bit floats.
  if (is_16_bit) return Tuning::most_overfetch;
  return pooling.channels_last ? 0 : Tuning::most_32_bit_overfetch;
}

float allowed_for_mean(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const bool is_gradient = pooling.pass == PoolPass::mean_backward;
  const PlaneExtents inputs = extents_of(pooling.geometry, &AxisRule::input);
  if (inputs.depths * inputs.rows == 1 &&
      (is_gradient || planning.window.columns <= direct_columns))
    return 0;
  // A gradient that is mostly stores gains from their alignment.
  const std::int64_t growth =
      inputs.count() / extents_of(pooling.geometry, &AxisRule::output).count();
  if (is_gradient && growth >= Tuning::least_growth)
    return !pooling.channels_last || pooling.channels <= Tuning::most_gradient_channels
               ? Tuning::most_overfetch
               : 0;
  // The others gain from sharing leaves, unless each term must first be divided.
  if (pooling.channels_last || (is_gradient && pooling.geometry.common_divisor == 0)) return 0;
  const auto [depths, rows, columns] = planning.window;
  if (columns > largest_unrolled_side && !can_slide(planning)) {
    if (depths * rows > Leaves<int>::most_lines) return 0;
    // Among windows that overlap, strips lose only to the unrolled second pass down many rows.
    const bool pays = prefers_strips(planning)
                          ? columns <= widest_staged_mean && inputs.depths * inputs.rows > 1
                          : columns > Tuning::most_direct_side || size_of(pooling.dtype) == 4;
    return pays ? Tuning::most_separable_overfetch : 0;
  }
  // Where float32 rows end inside a sector, aligned stores beat even sliding.
  const bool splits_sectors =
      size_of(pooling.dtype) == 4 && inputs.columns * 4 % PoolTuning::sector_bytes != 0;
  return splits_sectors && can_slide(planning) && inputs.columns >= Tuning::least_stored_row
             ? Tuning::most_overfetch
             : 0;
}

}  // namespace

std::optional<StagePlan> plan_stages_if_faster(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const std::int64_t elements =
      pooling.batches * pooling.channels * extents_of(pooling.geometry, &AxisRule::input).count();
  if (elements < Tuning::least_elements_to_stage || !planning.is_32_bit) return {};
  // The direct kernels already move aligned channels in packs, unless their windows differ.
  if (has_packs(pooling, pool_items) && !pooling.is_fractional()) return {};
  // A box would also hold the rows that lie between windows.
  const auto has_gaps = [](const AxisRule& axis) { return axis.stride > axis.kernel; };
  if (is_forward(pooling.pass) && std::ranges::any_of(pooling.geometry.axes, has_gaps)) return {};
  // Sliding takes a max in fewer instructions.
  if (pooling.pass == PoolPass::max && can_slide(planning) && prefers_sliding(planning)) return {};
  const float allowed =
      pooling.pass == PoolPass::max ? allowed_for_max(planning) : allowed_for_mean(planning);
  if (allowed < 1) return {};
  const auto plan = plan_stages(planning);
  if (!plan || plan->overfetch > allowed || plan->source.run_stride != 1) return {};
  if (plan->is_separable && busy_share(*plan, planning.window) < Tuning::least_busy_share)
    return {};
  return plan;
}

}  // namespace gridstride::detail
