// Plans the kernel in lines.cu.
#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Lines;

/// Each column of a window must be a single leaf.
bool can_run(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const auto window = leaves_of(planning.window);
  return planning.is_32_bit && is_forward(pooling.pass) &&
         (pooling.pass == PoolPass::mean || is_tuned(pooling.dtype)) && !pooling.is_fractional() &&
         !pooling.geometry.is_dilated() && window.lines() <= Leaves<int>::most_lines &&
         window.columns() <= most_line_columns;
}

}  // namespace

bool prefers_lines(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const std::int64_t threads = pooling.batches *
                               kit::ceil_div<std::int64_t>(pooling.channels, pool_items) *
                               extents_of(pooling.geometry, &AxisRule::output).count();
  if (!can_run(planning) || threads < planning.resident_threads() / Tuning::underfill_divisor)
    return false;
  const std::int64_t lines = leaves_of(planning.window).lines();
  if (!pooling.channels_last || pooling.channels < Tuning::least_channels)
    return lines <= Tuning::most_uncoalesced_lines;
  const bool is_packed_16_bit_mean = pooling.pass == PoolPass::mean &&
                                     size_of(pooling.dtype) == 2 && has_packs(pooling, pool_items);
  return is_packed_16_bit_mean ||
         planning.window.depths * planning.window.rows <= Tuning::few_lines;
}

std::optional<LinePlan> plan_lines(const PoolPlanning& planning) {
  if (!can_run(planning)) return {};
  const Pooling& pooling = planning.pooling;
  const auto groups = kit::ceil_div<std::int64_t>(pooling.channels, pool_items);
  return LinePlan{
      .item_kind = has_packs(pooling, pool_items) ? ItemKind::packed : ItemKind::spread,
      .groups = static_cast<int>(groups),
      .sites = number_sites<std::int32_t>(pooling, pooling.batches, groups,
                                          extents_of(pooling.geometry, &AxisRule::output))};
}

}  // namespace gridstride::detail
