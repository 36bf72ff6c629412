#include "ops/pool/cuda/parts.hpp"

#include <algorithm>
#include <cstdlib>

namespace gridstride::detail {
namespace {

/// The spare bit is for threads past the end of a band or a block, whose indices must not overflow.
constexpr std::int64_t most_elements = std::int64_t{1} << 30;
constexpr std::int64_t offset_limit = std::int64_t{1} << 31;

/// Whether 32 bits can index so many batches and channels of each tensor.
bool planes_fit(const Pooling& pooling, std::int64_t batches, std::int64_t channels) {
  const auto fits = [&](const PoolStrides& tensor, AxisSize size) {
    std::int64_t count = batches * channels;
    std::int64_t farthest = std::abs(tensor.batch_stride) * (batches - 1) +
                            std::abs(tensor.channel_stride) * (channels - 1);
    for (int axis = 0; axis < 3; ++axis) {
      count *= pooling.geometry.axes[axis].*size;
      farthest += std::abs(tensor.strides[axis]) * (pooling.geometry.axes[axis].*size - 1);
    }
    return count <= most_elements && farthest < offset_limit;
  };
  return fits(pooling.source, pooling.source_size()) &&
         fits(pooling.destination, pooling.destination_size()) &&
         (pooling.pass == PoolPass::max ? fits(pooling.new_winners, &AxisRule::output)
                                        : fits(pooling.winners, &AxisRule::output));
}

bool has_small_axes(const Pooling& pooling) {
  return std::ranges::all_of(pooling.geometry.axes, &AxisRule::is_small);
}

/// Drops the planes before (batch, channel).
void skip_planes(Pooling& pooling, std::int64_t batch, std::int64_t channel) {
  const auto move = [&](auto& tensor, int size) {
    tensor.data = tensor.address(tensor.plane_offset(batch, channel), size);
  };
  move(pooling.source, size_of(pooling.dtype));
  move(pooling.destination, size_of(pooling.dtype));
  move(pooling.winners, winner_bytes(pooling.format));
  move(pooling.new_winners, winner_bytes(pooling.format));
  Samples& samples = pooling.samples;
  samples.origin += batch * samples.batch_stride + channel * samples.channel_stride;
  pooling.batches -= batch;
  pooling.channels -= channel;
}

}  // namespace

bool fits_32_bits(const Pooling& pooling) {
  return has_small_axes(pooling) && planes_fit(pooling, pooling.batches, pooling.channels);
}

void for_each_part(const Pooling& pooling, FunctionRef<void(const Pooling&)> visit) {
  const bool is_too_large = !planes_fit(pooling, pooling.batches, pooling.channels);
  if (!is_too_large || !has_small_axes(pooling) || !planes_fit(pooling, 1, 1))
    return visit(pooling);
  Pooling front = pooling;
  Pooling back = pooling;
  if (pooling.batches > 1) {
    front.batches /= 2;
    skip_planes(back, front.batches, 0);
  } else {
    front.channels /= 2;
    skip_planes(back, 0, front.channels);
  }
  for_each_part(front, visit);
  for_each_part(back, visit);
}

}  // namespace gridstride::detail
