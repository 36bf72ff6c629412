// Plans the kernel in lines.cu.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Lines;

/// Each column of a window must be a single leaf.
bool can_run(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const auto window = leaves_of(planning.window);
  const auto is_strided = [](const AxisRule& axis) { return axis.kind == AxisRule::Kind::strided; };
  if (!is_forward(pooling.pass) && !std::ranges::all_of(pooling.geometry.axes, is_strided))
    return false;
  return planning.is_32_bit && reduces_boxes(pooling.pass) &&
         (pooling.pass != PoolPass::max || is_tuned(pooling.dtype)) && !pooling.is_fractional() &&
         !pooling.geometry.is_dilated() && window.lines() <= Leaves<int>::most_lines &&
         window.columns() <= most_line_columns;
}

}  // namespace

bool prefers_lines(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const std::int64_t threads = pooling.batches *
                               kit::ceil_div<std::int64_t>(pooling.channels, pool_items) *
                               extents_of(pooling.geometry, pooling.destination_size()).count();
  if (!can_run(planning)) return false;
  // Teams take no gradient, so the other choice is a slow kernel with 64-bit indices.
  if (!is_forward(pooling.pass)) return true;
  if (threads < resident_threads(planning.device) / Tuning::underfill_divisor) return false;
  if (!pooling.channels_last || pooling.channels < Tuning::least_channels) {
    // Neighbours that overlap do coalesce. A folded window gives a team many leaves to read along.
    const auto window = leaves_of(planning.window);
    return window.is_folded() ? planning.has_much_overlap()
                              : window.lines() <= Tuning::most_uncoalesced_lines;
  }
  const bool is_packed_16_bit_mean = pooling.pass == PoolPass::mean &&
                                     size_of(pooling.dtype) == 2 && has_packs(pooling, pool_items);
  return is_packed_16_bit_mean ||
         planning.window.depths * planning.window.rows <= Tuning::few_lines;
}

bool prefers_lines_to_strips(const PoolPlanning& planning) {
  // A single line has no sums down its columns for strips to share, only the divisions of a
  // gradient whose windows differ in their divisors.
  const Pooling& pooling = planning.pooling;
  const bool is_plain_sum =
      pooling.pass == PoolPass::mean ||
      (pooling.pass == PoolPass::mean_backward && pooling.geometry.common_divisor != 0);
  return is_plain_sum && leaves_of(planning.window).lines() == 1 &&
         !suits_one_thread(planning.window) && prefers_lines(planning);
}

std::optional<LinePlan> plan_lines(const PoolPlanning& planning) {
  if (!can_run(planning)) return {};
  const Pooling& pooling = planning.pooling;
  const auto groups = kit::ceil_div<std::int64_t>(pooling.channels, pool_items);
  return LinePlan{.item_kind = has_packs(pooling, pool_items) ? ItemKind::packed : ItemKind::spread,
                  .groups = static_cast<int>(groups),
                  .sites = number_sites<std::int32_t>(
                      pooling, pooling.batches, groups,
                      extents_of(pooling.geometry, pooling.destination_size()))};
}

}  // namespace gridstride::detail
