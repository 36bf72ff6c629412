// The ways to traverse a pooling on the CPU. One that returns false does not suit the pooling, and
// has written nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gridstride/detail/call.hpp"
#include "ops/pool/cpu/kernels.hpp"
#include "ops/pool/cpu/workers.hpp"
#include "ops/pool/pointwise.hpp"

namespace gridstride::detail::cpu {

/// Chooses one of the traversals below, and runs it.
void run_pooling(const Call& call, const Pooling& pooling, const Workers& workers);

/// Runs `max`, `mean` or `mean_backward` on small channels-first planes, by making them
/// channels-last.
bool regroup_small_planes(const Call& call, const Pooling& pooling, const AnyKernels& kernels,
                          const Workers& workers);

/// Runs `max`, `mean` or `mean_backward` by whole rows of results.
bool sweep_rows(const Pooling& pooling, const AnyKernels& kernels, const Workers& workers);

/// Runs `max` or `mean` one window at a time. Several threads can share a window.
void reduce_large_windows(const Pooling& pooling, const AnyKernels& kernels,
                          const Workers& workers);

/// Runs `max_backward` by tiles of the input's gradient.
bool scatter_gradients(const Call& call, const Pooling& pooling, const AnyKernels& kernels,
                       const Workers& workers);

/// Runs any pass, one result at a time.
void run_pointwise(const Call& call, const Pooling& pooling, const Workers& workers);

/// Reads a sample as a double, which holds every sample type exactly.
inline double read_sample(const Samples& samples, std::int64_t batch, std::int64_t channel,
                          int axis) {
  return samples.dtype == DType::float64 ? samples.read<double>(batch, channel, axis)
                                         : samples.read<float>(batch, channel, axis);
}

inline Run<std::int64_t> fractional_window(const Pooling& pooling, int axis, std::int64_t output,
                                           double sample) {
  const AxisRule& rule = pooling.geometry.axes[axis];
  return {pooling.samples.dtype == DType::float64
              ? rule.fractional_start(output, sample)
              : rule.fractional_start(output, static_cast<float>(sample)),
          rule.kernel};
}

/// The taps of `output` along one axis.
inline Run<std::int64_t> window(const Pooling& pooling, const Point& output, int axis) {
  const AxisRule& rule = pooling.geometry.axes[axis];
  if (rule.kind != AxisRule::Kind::fractional) return rule.hull(output.position[axis]);
  return fractional_window(pooling, axis, output.position[axis],
                           read_sample(pooling.samples, output.batch, output.channel, axis));
}

/// How many channels to take at once, up to `most`. The blocks are about equal, and fill whole
/// vectors where they can.
inline std::int64_t channel_block(const Pooling& pooling, std::int64_t most) {
  constexpr std::int64_t vector = most_vector_bytes / 4;
  if (!pooling.channels_last) return 1;
  if (pooling.channels <= most || most < vector) return std::min(pooling.channels, most);
  const std::int64_t blocks = kit::ceil_div(pooling.channels, most / vector * vector);
  return round_up(kit::ceil_div(pooling.channels, blocks), vector);
}

/// The point with number `index`, counting by batch, block of `channels` channels, D, H and W.
inline Point point_at(const Pooling& pooling, AxisSize size, std::int64_t channels,
                      std::int64_t index) {
  Point point{};
  for (int axis = 2; axis >= 0; --axis) {
    point.position[axis] = index % pooling.geometry.axes[axis].*size;
    index /= pooling.geometry.axes[axis].*size;
  }
  const std::int64_t blocks = kit::ceil_div(pooling.channels, channels);
  point.batch = index / blocks;
  point.channel = index % blocks * channels;
  return point;
}

/// Moves `point` on in the order of `point_at`, taking `steps` along the first `Axes` axes.
template <int Axes>
void advance(const Pooling& pooling, AxisSize size, std::int64_t channels,
             const std::int64_t (&steps)[Axes], Point& point) {
  for (int axis = Axes - 1; axis >= 0; --axis) {
    point.position[axis] += steps[axis];
    if (point.position[axis] < pooling.geometry.axes[axis].*size) return;
    point.position[axis] = 0;
  }
  point.channel += channels;
  if (point.channel < pooling.channels) return;
  point.channel = 0;
  ++point.batch;
}

/// How many blocks of `channels` channels all batches have.
inline std::int64_t block_count(const Pooling& pooling, std::int64_t channels) {
  return pooling.batches * kit::ceil_div(pooling.channels, channels);
}

/// The element count of a tensor that has positive strides and no gaps. For any other it is 0.
inline std::int64_t dense_count(const Pooling& pooling, const PoolStrides& tensor, AxisSize size) {
  const AxisRule* const axes = pooling.geometry.axes;
  std::pair<std::int64_t, std::int64_t> steps[] = {{tensor.batch_stride, pooling.batches},
                                                   {tensor.channel_stride, pooling.channels},
                                                   {tensor.strides[0], axes[0].*size},
                                                   {tensor.strides[1], axes[1].*size},
                                                   {tensor.strides[2], axes[2].*size}};
  std::ranges::sort(steps);
  std::int64_t dense = 1;
  for (const auto& [stride, count] : steps) {
    if (count > 1) dense = stride == dense ? dense * count : 0;
  }
  return dense;
}

/// Where a max stores the winner of `output`.
inline void* new_winner_address(const Pooling& pooling, const Point& output) {
  const PoolDestination& winners = pooling.new_winners;
  return winners.address(output.offset_in(winners), winner_bytes(pooling.format));
}

inline Block block_of(const PoolStrides& tensor, std::int64_t rows, std::int64_t columns,
                      std::int64_t channels) {
  return {{rows, columns, channels}, {tensor.strides[1], tensor.strides[2], tensor.channel_stride}};
}

}  // namespace gridstride::detail::cpu
