// Plans the kernels in claims.cu.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Claims;

/// The survey has one bit for each tile of a plane.
constexpr std::int64_t most_tiles = 64;

/// The distance between consecutive elements of a plane, if it is the same throughout.
std::optional<int> even_stride(const PoolStrides& tensor, const Geometry& geometry, AxisSize size) {
  std::int64_t stride = 0;
  std::int64_t count = 1;
  for (int axis = 2; axis >= 0; count *= geometry.axes[axis--].*size) {
    if (geometry.axes[axis].*size == 1) continue;
    if (count == 1) stride = tensor.strides[axis];
    if (tensor.strides[axis] != count * stride) return {};
  }
  return static_cast<int>(stride);
}

}  // namespace

std::optional<ClaimPlan> plan_claims(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const Geometry& geometry = pooling.geometry;
  if (pooling.pass != PoolPass::unpool || !planning.is_32_bit) return {};
  const auto value_stride = even_stride(pooling.source, geometry, &AxisRule::output);
  const auto index_stride = even_stride(pooling.winners, geometry, &AxisRule::output);
  const auto position_stride = even_stride(pooling.destination, geometry, &AxisRule::input);
  if (!value_stride || !index_stride || !position_stride) return {};
  const std::int64_t positions = extents_of(geometry, &AxisRule::input).count();
  const std::int64_t values = extents_of(geometry, &AxisRule::output).count();

  // A block takes whole planes if it can. In channels-last it takes at least a sector's channels.
  const std::int64_t all_positions = pooling.batches * pooling.channels * positions;
  const std::int64_t most_cells =
      planning.device.shared_bytes_per_block / std::int64_t{sizeof(int)};
  const std::int64_t usual_cells =
      std::clamp<std::int64_t>(all_positions / planning.device.multiprocessors, Tuning::least_cells,
                               std::min<std::int64_t>(Tuning::usual_cells, most_cells));
  const int least_channels =
      pooling.channels_last ? PoolTuning::sector_bytes / size_of(pooling.dtype) : 1;
  const std::int64_t channels =
      std::min(std::max<std::int64_t>(usual_cells / positions / least_channels, 1) * least_channels,
               pooling.channels);

  // Tiles grow beyond the usual size only to keep their number down, and start on sectors.
  const std::int64_t wanted_tiles =
      std::min(kit::ceil_div(positions * channels, usual_cells), most_tiles);
  constexpr std::int64_t multiple = PoolTuning::sector_bytes / 2;
  const std::int64_t extent = std::min(
      kit::ceil_div(kit::ceil_div(positions, wanted_tiles), multiple) * multiple, positions);
  if (extent * channels > most_cells) return {};
  const std::int64_t tiles = kit::ceil_div(positions, extent);
  const std::int64_t batch_groups = kit::ceil_div(pooling.channels, channels);
  const std::int64_t groups = pooling.batches * batch_groups;
  const auto chunks = kit::ceil_div<std::int64_t>(values * channels, claim_items * kit::warp_size);
  const bool is_surveyed =
      tiles > Tuning::most_unsurveyed_tiles && all_positions > Tuning::most_unsurveyed_positions;

  using Divisor = kit::Divisor<std::uint32_t>;
  return ClaimPlan{.positions = static_cast<int>(positions),
                   .values = Divisor(values),
                   .position_stride = *position_stride,
                   .value_stride = *value_stride,
                   .index_stride = *index_stride,
                   .channels = Divisor(channels),
                   .batch_groups = Divisor(batch_groups),
                   .groups = static_cast<int>(groups),
                   .extent = Divisor(extent),
                   .tiles = Divisor(tiles),
                   .chunks = Divisor(chunks),
                   .surveyed_chunks = is_surveyed ? static_cast<int>(groups * chunks) : 0};
}

}  // namespace gridstride::detail
