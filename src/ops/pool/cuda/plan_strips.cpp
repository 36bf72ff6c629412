// Plans the kernel in strips.cu.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Strips;

/// The windows of a row must have the same lines and consecutive columns, and must not be folded.
bool can_run(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const bool has_kernel = pooling.pass != PoolPass::max || is_tuned(pooling.dtype);
  return planning.is_32_bit && reduces_boxes(pooling.pass) && has_kernel &&
         !pooling.is_fractional() && !pooling.geometry.is_dilated() &&
         planning.window.columns <= Leaves<int>::fold_columns;
}

std::int64_t leaves_per_column(PlaneExtents window) {
  return kit::ceil_div<std::int64_t>(window.depths * window.rows, Leaves<int>::most_lines);
}

/// A bound on the source columns that so many consecutive results read, in whole groups of items.
std::int64_t columns_under(const Pooling& pooling, std::int64_t results) {
  const AxisRule& row = pooling.geometry.axes[2];
  std::int64_t columns = 0;
  if (pooling.pass == PoolPass::mean_backward) {
    columns = row.most_reached(results);
  } else if (row.kind == AxisRule::Kind::strided) {
    columns = (results - 1) * row.stride + row.span;
  } else {
    columns = kit::ceil_div((results - 1) * row.input, row.output) + row.span;
  }
  columns = std::clamp<std::int64_t>(columns, 1, row.*pooling.source_size());
  return kit::ceil_div<std::int64_t>(columns, pool_items) * pool_items;
}

}  // namespace

bool prefers_strips(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const std::int64_t rounds = leaves_per_column(planning.window);
  const bool is_large = planning.window.columns >= Tuning::least_columns || rounds > 1;
  if (!is_large || rounds > Tuning::most_rounds) return false;
  if (is_forward(pooling.pass)) return planning.has_much_overlap();
  // If windows are narrow, as where a pooling enlarges an image, few inputs share each column.
  const bool shares_little = pooling.geometry.axes[2].kernel < PoolTuning::least_overlap;
  return !(shares_little && pooling.channels_last && suits_one_thread(planning.window));
}

std::optional<StripPlan> plan_strips(const PoolPlanning& planning) {
  if (!can_run(planning)) return {};
  const Pooling& pooling = planning.pooling;
  const PlaneExtents size = extents_of(pooling.geometry, pooling.destination_size());
  const std::int64_t rounds = leaves_per_column(planning.window);

  // Halve a strip until shared memory holds the leaves of enough of them.
  const std::int64_t wanted_strips =
      pooling.channels_last ? Tuning::strips_channels_last : Tuning::strips_channels_first;
  std::int64_t results = size.columns;
  while (results > planning.window.columns &&
         wanted_strips * rounds * columns_under(pooling, results) > most_strip_leaves)
    results = kit::ceil_div<std::int64_t>(results, 2);
  const std::int64_t columns = columns_under(pooling, results);
  if (rounds * columns > most_strip_leaves) return {};

  StripPlan plan{.sites = number_sites<std::int32_t>(pooling, pooling.batches, pooling.channels,
                                                     {size.depths, size.rows, 1}),
                 .row_results = static_cast<int>(size.columns),
                 .row_columns = static_cast<int>(pooling.geometry.axes[2].*pooling.source_size()),
                 .results = static_cast<int>(results),
                 .column_tiles = kit::Divisor<std::uint32_t>(kit::ceil_div(size.columns, results)),
                 .rounds = static_cast<int>(rounds),
                 .item_step = static_cast<int>(columns / pool_items)};
  const std::int64_t to_fill_device =
      std::int64_t{plan.sites.count} * plan.column_tiles.value() /
      (std::int64_t{Tuning::blocks_per_multiprocessor} * planning.device.multiprocessors);
  plan.strips = static_cast<int>(
      std::min({most_strip_leaves / (rounds * columns), std::max(to_fill_device, wanted_strips),
                std::int64_t{most_strips}}));

  // Shared memory and the block's loops follow the order of global memory: strips run fastest in
  // channels-last, and columns in channels-first.
  plan.column_step = pooling.channels_last ? plan.strips : 1;
  plan.round_step = plan.column_step * static_cast<int>(columns);
  plan.strip_step = pooling.channels_last ? 1 : plan.round_step * plan.rounds;
  plan.leaf_loop =
      kit::Divisor<std::uint32_t>(pooling.channels_last ? plan.strips : plan.item_step);
  plan.result_loop =
      kit::Divisor<std::uint32_t>(pooling.channels_last ? plan.strips : plan.results);
  return plan;
}

}  // namespace gridstride::detail
