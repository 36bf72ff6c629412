// Plans the kernels in sliding.cu.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Sliding;

/// A max numbers the taps of a strip in 16 bits.
constexpr std::int64_t longest_strip = 1 << 13;

}  // namespace

bool can_slide(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const auto& [d, h, w] = pooling.geometry.axes;
  const auto slides = [side = w.kernel](const AxisRule& axis) {
    return axis.kind == AxisRule::Kind::strided && axis.kernel == side && axis.stride == 1 &&
           axis.dilation == 1;
  };
  return planning.is_32_bit && is_tuned(pooling.dtype) && reduces_boxes(pooling.pass) &&
         d.input == 1 && d.output == 1 && d.kernel == 1 && (w.kernel == 3 || w.kernel == 5) &&
         slides(h) && slides(w);
}

bool prefers_sliding(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const AxisRule& row = pooling.geometry.axes[2];
  if (row.kernel > largest_unrolled_side) return true;
  if (!pooling.channels_last) return row.input >= Tuning::least_columns;
  // A direct mean loads eight aligned 16-bit channels at once, which saves more than sliding does.
  return pooling.pass == PoolPass::max || size_of(pooling.dtype) != 2 ||
         !has_packs(pooling, packed_mean_items(2));
}

std::optional<SlidePlan> plan_sliding(const PoolPlanning& planning) {
  if (!can_slide(planning)) return {};
  const Pooling& pooling = planning.pooling;
  const PlaneExtents sources = extents_of(pooling.geometry, pooling.source_size());
  const PlaneExtents results = extents_of(pooling.geometry, pooling.destination_size());
  const auto side = static_cast<int>(pooling.geometry.axes[2].kernel);
  const auto lead = [&](int axis) {
    const auto padding = static_cast<int>(pooling.geometry.axes[axis].padding);
    return is_forward(pooling.pass) ? padding : side - 1 - padding;
  };
  SlidePlan plan{
      .side = side,
      .sites = number_sites<std::int32_t>(pooling, pooling.batches, pooling.channels,
                                          {1, 1, results.columns}),
      .source_rows = static_cast<int>(sources.rows),
      .source_columns = static_cast<int>(sources.columns),
      .result_rows = static_cast<int>(results.rows),
      .row_lead = lead(1),
      .column_lead = lead(2),
      .winner_size = pooling.format == WinnerFormat::none ? 0 : winner_bytes(pooling.format),
      .rows_ahead = Tuning::bytes_ahead / size_of(pooling.dtype)};

  // Strips are cut to even out the end of the kernel while they stay long, and otherwise only to
  // fill the GPU once.
  const auto blocks = kit::ceil_div<std::int64_t>(plan.sites.count, slide_threads * slide_items);
  const std::int64_t resident = std::int64_t{planning.device.multiprocessors} * slide_blocks;
  const std::int64_t strips = std::max(
      {std::min(kit::ceil_div(Tuning::waves * resident, blocks), results.rows / Tuning::long_strip),
       std::min(resident / blocks, results.rows / Tuning::shortest_strip),
       kit::ceil_div(results.rows, longest_strip)});
  plan.strip_rows = static_cast<int>(kit::ceil_div(results.rows, strips));
  plan.strip_blocks = kit::Divisor<std::uint32_t>(blocks);
  return plan;
}

}  // namespace gridstride::detail
