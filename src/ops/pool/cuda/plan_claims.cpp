// Plans the kernels in claims.cu.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Claims;
using Divisor = kit::Divisor<std::uint32_t>;

GroupMap map_group(const Pooling& pooling, std::int64_t channels, const PoolStrides& tensor,
                   AxisSize size) {
  GroupMap map;
  std::int64_t count = 1;
  std::int64_t extent_so_far = 0;  // where the faster axes end in the tensor
  for (int place = 0; place < 4; ++place) {
    const int axis = axis_at(place, pooling.channels_last);
    const std::int64_t extent = axis == channel_axis ? channels : pooling.geometry.axes[axis].*size;
    const std::int64_t stride = axis == channel_axis ? tensor.channel_stride : tensor.strides[axis];
    if (place > 0) map.counts[place - 1] = Divisor(count);
    if (extent == 1) continue;
    map.is_dense = map.is_dense && stride == count;
    map.jumps[place] = static_cast<std::uint32_t>(stride - extent_so_far);
    extent_so_far = extent * stride;
    count *= extent;
  }
  return map;
}

}  // namespace

std::optional<ClaimPlan> plan_claims(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  if (pooling.pass != PoolPass::unpool || !planning.is_32_bit) return {};
  const std::int64_t positions = extents_of(pooling.geometry, &AxisRule::input).count();
  const std::int64_t plane_values = extents_of(pooling.geometry, &AxisRule::output).count();

  // A group is as many planes as fit in a tile, or in channels-last all those of a batch.
  const std::int64_t all_cells = pooling.batches * pooling.channels * positions;
  const std::int64_t fitting_cells =
      planning.device.shared_bytes_per_block / std::int64_t{sizeof(unsigned)} - 2 * claim_pack;
  const std::int64_t most_cells =
      std::clamp<std::int64_t>(all_cells / planning.device.multiprocessors, Tuning::least_cells,
                               std::min<std::int64_t>(Tuning::most_cells, fitting_cells));
  const std::int64_t channels =
      pooling.channels_last ? pooling.channels
                            : std::clamp<std::int64_t>(most_cells / positions, 1, pooling.channels);
  const std::int64_t batch_groups = kit::ceil_div(pooling.channels, channels);
  const std::int64_t values = channels * plane_values;
  const std::int64_t tiles = kit::ceil_div(channels * positions, most_cells);

  return ClaimPlan{
      .positions = static_cast<std::uint32_t>(positions),
      .channels = static_cast<std::uint32_t>(channels),
      .values = static_cast<std::uint32_t>(values),
      .fastest = Divisor(pooling.channels_last ? channels : plane_values),
      .batch_groups = Divisor(batch_groups),
      .groups = static_cast<std::uint32_t>(pooling.batches * batch_groups),
      .source = map_group(pooling, channels, pooling.source, &AxisRule::output),
      .winners = map_group(pooling, channels, pooling.winners, &AxisRule::output),
      .destination = map_group(pooling, channels, pooling.destination, &AxisRule::input),
      .tiles = Divisor(tiles),
      .extent = Divisor(kit::ceil_div(channels * positions, tiles)),
      .is_surveyed =
          tiles > Tuning::most_unsurveyed_tiles && all_cells > Tuning::most_unsurveyed_cells,
      .survey_warps = Divisor(kit::ceil_div<std::int64_t>(values, claim_items * kit::warp_size))};
}

}  // namespace gridstride::detail
