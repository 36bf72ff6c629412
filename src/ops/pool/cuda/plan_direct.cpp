// Plans the direct kernels, direct_max.cu and direct_mean.cu.
#include <algorithm>
#include <cstdlib>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Direct;

bool can_run(const PoolPlanning& planning) {
  const PoolPass pass = planning.pooling.pass;
  return planning.is_32_bit && reduces_boxes(pass) &&
         (pass == PoolPass::max || suits_one_thread(planning.window));
}

/// The channels in one pack, if the tensors have packs.
int pack_width(const Pooling& pooling) {
  return pooling.pass == PoolPass::max ? pool_items : packed_mean_items(size_of(pooling.dtype));
}

/// Deals `count` channels or rows out to groups of items, and returns the number of groups. The
/// items of a group are either neighbours, or as far apart as they can be.
std::int64_t assign_items(DirectPlan& plan, std::int64_t count, bool neighbouring) {
  const std::int64_t groups = kit::ceil_div<std::int64_t>(count, pool_items);
  const std::int64_t last_first =
      neighbouring ? std::max<std::int64_t>(count - pool_items, 0) : groups - 1;
  plan.group_step = neighbouring ? pool_items : 1;
  plan.last_first = static_cast<int>(last_first);
  for (int item = 0; item < pool_items; ++item) {
    plan.item_steps[item] =
        static_cast<int>(std::min(item * (neighbouring ? 1 : groups), count - 1 - last_first));
  }
  return groups;
}

int choose_side(const Pooling& pooling, PlaneExtents window) {
  const auto side = static_cast<int>(std::max(window.rows, window.columns));
  if (!is_tuned(pooling.dtype) || side > largest_unrolled_side) return 0;
  const int unrolled =
      pooling.pass == PoolPass::max ? std::max(side, PoolTuning::least_max_side) : side;
  // The unrolled fractional kernels load the whole square, with no test for missing taps.
  const bool fills_square = window.rows == unrolled && window.columns == unrolled;
  return pooling.is_fractional() && !fills_square ? 0 : unrolled;
}

std::int64_t row_bytes(const Pooling& pooling) {
  return std::abs(pooling.unpooled().strides[1]) * size_of(pooling.dtype);
}

/// In a mean's gradient, the rows from one window's start to the next mostly have the same value. A
/// thread takes all of them, unless its warp's stores would then split too many sectors.
int choose_site_rows(const Pooling& pooling) {
  const std::int64_t bytes = row_bytes(pooling);
  const int least_sectors = pooling.geometry.common_divisor == 0
                                ? Tuning::least_weighted_row_sectors
                                : Tuning::least_row_sectors;
  if (bytes % PoolTuning::sector_bytes != 0 && bytes / PoolTuning::sector_bytes < least_sectors)
    return 1;
  const AxisRule& rule = pooling.geometry.axes[1];
  const std::int64_t step =
      rule.kind == AxisRule::Kind::strided ? rule.stride : kit::ceil_div(rule.input, rule.output);
  const std::int64_t threads = kit::ceil_div<std::int64_t>(step, Tuning::most_site_rows);
  return static_cast<int>(kit::ceil_div(step, threads));
}

/// How many times a thread uses its window, given the threads that one use each would need.
std::int64_t choose_iterations(const PoolPlanning& planning, int site_rows, std::int64_t sites) {
  const Pooling& pooling = planning.pooling;
  // If rows end inside a sector, a thread that visits other planes between two of its rows leaves
  // that sector half written for a long time. Only 16-bit channels-last, whose speed is bound by
  // instructions, gains more from iterating than that costs.
  const bool is_16_bit_channels_last = pooling.channels_last && size_of(pooling.dtype) == 2;
  if (site_rows > 1 && row_bytes(pooling) % PoolTuning::sector_bytes != 0 &&
      !is_16_bit_channels_last)
    return 1;
  const int most =
      pooling.pass == PoolPass::max ? Tuning::most_max_iterations : Tuning::most_mean_iterations;
  return std::clamp<std::int64_t>(sites / (Tuning::least_waves * resident_threads(planning.device)),
                                  1, most);
}

ItemSteps steps_in(const PoolStrides& tensor, const DirectPlan& plan) {
  // A group is not scaled by its pack's width here: packs need channels-last, which advances by
  // batches.
  ItemSteps steps{.iteration = static_cast<int>(
                      tensor.plane_offset<std::int64_t>(plan.batch_advance, plan.group_advance))};
  const std::int64_t stride =
      plan.item_kind == ItemKind::rows ? tensor.strides[1] : tensor.channel_stride;
  for (int item = 0; item < pool_items; ++item)
    steps.items[item] = static_cast<int>(plan.item_steps[item] * stride);
  return steps;
}

}  // namespace

bool prefers_direct(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  // For a gradient and for fractional windows, the other choice is a slow kernel with 64-bit
  // indices.
  if (!is_forward(pooling.pass)) return true;
  const bool has_small_windows = suits_one_thread(planning.window);
  const auto& [d, h, w] = pooling.geometry.axes;
  if (pooling.is_fractional()) {
    const std::int64_t results =
        pooling.batches * pooling.channels * d.output * h.output * w.output;
    return has_small_windows ||
           results >= Tuning::least_results_for_each_tap * planning.window.count();
  }
  // A max can scan any window, and if they overlap much the cache serves most of its taps. Lines
  // do the same with more loads in flight.
  const bool scans_well =
      pooling.pass == PoolPass::max && planning.has_much_overlap() && !prefers_lines(planning);
  if (!has_small_windows && !scans_well) return false;
  if (has_small_windows && planning.window.columns <= Tuning::narrow_columns) return true;
  if (!pooling.channels_last && w.input > Tuning::longest_coalesced_step * w.output) return false;
  const int items = has_packs(pooling, pack_width(pooling)) ? pack_width(pooling) : pool_items;
  const std::int64_t threads = pooling.batches *
                               kit::ceil_div<std::int64_t>(pooling.channels, items) * d.output *
                               h.output * w.output;
  return threads >= resident_threads(planning.device) / Tuning::underfill_divisor;
}

std::optional<DirectPlan> plan_direct(const PoolPlanning& planning) {
  if (!can_run(planning)) return {};
  const Pooling& pooling = planning.pooling;
  const Geometry& geometry = pooling.geometry;

  DirectPlan plan;
  plan.side = choose_side(pooling, planning.window);
  plan.adjacent_taps = pooling.source.strides[2] * geometry.axes[2].dilation == 1;
  if (pooling.pass == PoolPass::mean_backward && shares_rows(plan.side))
    plan.site_rows = choose_site_rows(pooling);
  PlaneExtents size = extents_of(geometry, pooling.destination_size());
  size.rows = kit::ceil_div<std::int64_t>(size.rows, plan.site_rows);

  // Choose a thread's items.
  std::int64_t groups = pooling.channels;
  if (pooling.is_fractional()) {
    plan.item_kind = ItemKind::rows;
    size.rows = assign_items(plan, size.rows, pooling.channels_last);
  } else if (has_packs(pooling, pack_width(pooling))) {
    plan.item_kind = ItemKind::packed;
    groups /= pack_width(pooling);
  } else {
    groups = assign_items(plan, groups, false);
  }
  plan.groups = static_cast<int>(groups);

  // The grid covers the first iteration. Later ones go along whichever of batches and channels is
  // outermost in memory.
  std::int64_t batches = pooling.batches;
  const std::int64_t iterations = choose_iterations(
      planning, plan.site_rows, batches * groups * size.depths * size.rows * size.columns);
  std::int64_t& outermost = pooling.channels_last ? batches : groups;
  outermost = kit::ceil_div(outermost, iterations);
  (pooling.channels_last ? plan.batch_advance : plan.group_advance) = static_cast<int>(outermost);
  plan.source = steps_in(pooling.source, plan);
  plan.destination = steps_in(pooling.destination, plan);
  plan.winners = steps_in(pooling.new_winners, plan);

  // Bands help only if windows overlap, and along H only if a thread has a single row.
  const bool overlaps = geometry.most_overlaps() > 1;
  const bool has_row_bands = overlaps && plan.site_rows == 1 && plan.item_kind != ItemKind::rows;
  plan.sites = number_sites<std::int32_t>(pooling, batches, groups, size,
                                          has_row_bands ? Tuning::band_row_bits : 0,
                                          overlaps ? Tuning::band_depth_bits : 0);
  return plan;
}

}  // namespace gridstride::detail
