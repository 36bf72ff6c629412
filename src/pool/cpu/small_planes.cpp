// Channels-first planes so small that their rows fill no vector. A thread copies many of them into
// scratch as channels-last, pools them there, and copies the results back.
#include <algorithm>

#include "pool/cpu/traversals.hpp"

namespace gridstride::detail::cpu {
namespace {

/// Longer rows repay the work that a sweep does for each.
constexpr std::int64_t longest_row = 20;
constexpr std::int64_t plane_multiple = most_vector_bytes / 4;

/// A channels-last tensor of `channels` channels in `data`.
PoolTensor dense_tensor(const Pooling& pooling, Size size, std::int64_t channels, void* data) {
  const std::int64_t row = pooling.geometry.axes[2].*size * channels;
  return {data, 0, 1, {pooling.geometry.axes[1].*size * row, row, channels}};
}

/// Calls `move(offset, block, scratch_offset)` on each depth of some planes from `first` on.
template <class Move>
void for_sheets(const Pooling& pooling, const PoolTensor& tensor, Size size, const Point& first,
                std::int64_t planes, Move move) {
  const AxisRule* const axes = pooling.geometry.axes;
  const Block block = block_of(tensor, axes[1].*size, axes[2].*size, planes);
  for (std::int64_t d = 0; d < axes[0].*size; ++d)
    move(offset_of(tensor, first.at(d, 0, 0)), block, d * axes[1].*size * axes[2].*size * planes);
}

template <class Stored>
void copy_winners(const Pooling& pooling, const Pooling& part, const Point& first) {
  const auto copy = [&](std::int64_t offset, Block block, std::int64_t at) {
    const auto [rows, columns, planes] = block.counts;
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      const Stored* source = static_cast<const Stored*>(part.winners.data) + at + plane;
      Stored* const target =
          static_cast<Stored*>(pooling.winners.data) + offset + plane * block.strides[2];
      for (std::int64_t h = 0, done = 0; h < rows; ++h) {
        for (std::int64_t w = 0; w < columns; ++w, done += planes)
          target[h * block.strides[0] + w * block.strides[1]] = source[done];
      }
    }
  };
  for_sheets(pooling, pooling.winners, &AxisRule::output, first, part.channels, copy);
}

/// Each block has `planes` planes, or what is left of its batch.
template <class Wide>
void pool_blocks(const Call& call, const Pooling& pooling, const Kernels<Wide>& kernels,
                 const Workers& worker, std::int64_t planes, Run<std::int64_t> blocks) {
  constexpr Size inputs = &AxisRule::input;
  constexpr Size outputs = &AxisRule::output;
  const bool is_backward = pooling.pass == PoolPass::mean_backward;
  const std::int64_t bytes = size_of(pooling.dtype);
  const Buffer<Wide> input(planes * plane_size(pooling, inputs));
  const Buffer<Wide> output(planes * plane_size(pooling, outputs));
  const Buffer<std::int64_t> winners(
      pooling.format == WinnerFormat::none ? 0 : planes * plane_size(pooling, outputs));
  const PoolTensor& source = is_backward ? pooling.output : pooling.input;
  const PoolTensor& target = is_backward ? pooling.input : pooling.output;

  Pooling part = pooling;
  part.dtype = bytes == 2 ? DType::float32 : pooling.dtype;
  part.channels_last = true;
  part.batches = 1;
  for (std::int64_t index = blocks.first; index < blocks.first + blocks.count; ++index) {
    const Point first = point_at(pooling, inputs, planes, index * plane_size(pooling, inputs));
    part.channels = std::min(planes, pooling.channels - first.channel);
    part.input = dense_tensor(pooling, inputs, part.channels, input.data());
    part.output = dense_tensor(pooling, outputs, part.channels, output.data());
    part.winners = dense_tensor(pooling, outputs, part.channels, winners.data());
    part.samples.origin = pooling.samples.origin + first.batch * pooling.samples.batch_stride +
                          first.channel * pooling.samples.channel_stride;
    for_sheets(pooling, source, is_backward ? outputs : inputs, first, part.channels,
               [&](std::int64_t offset, const Block& block, std::int64_t at) {
                 kernels.load(address(source, offset, bytes), block,
                              &(is_backward ? output : input)[at]);
               });
    run_pooling(call, part, worker);
    for_sheets(pooling, target, is_backward ? inputs : outputs, first, part.channels,
               [&](std::int64_t offset, const Block& block, std::int64_t at) {
                 kernels.store(&(is_backward ? input : output)[at], block,
                               address(target, offset, bytes));
               });
    if (pooling.format == WinnerFormat::indices) copy_winners<std::int64_t>(pooling, part, first);
    if (pooling.format == WinnerFormat::offsets) copy_winners<std::uint8_t>(pooling, part, first);
  }
}

template <class Wide>
bool regroup(const Call& call, const Pooling& pooling, const Kernels<Wide>& kernels,
             const Workers& workers) {
  const Workers worker = workers.one_with_less();
  const std::int64_t outputs = plane_size(pooling, &AxisRule::output);
  const std::int64_t plane_bytes =
      (plane_size(pooling, &AxisRule::input) + outputs) * std::int64_t{sizeof(Wide)} +
      (pooling.format == WinnerFormat::none ? 0 : 8 * outputs);
  const std::int64_t room = (workers.bytes() - worker.bytes()) / plane_bytes;
  const std::int64_t planes =
      std::min(room, round_up(pooling.channels, plane_multiple)) / plane_multiple * plane_multiple;
  if (planes == 0) return false;
  workers.share(block_count(pooling, planes), [&](std::int64_t begin, std::int64_t end) {
    pool_blocks(call, pooling, kernels, worker, planes, {begin, end - begin});
  });
  return true;
}

}  // namespace

bool regroup_small_planes(const Call& call, const Pooling& pooling, const AnyKernels& kernels,
                          const Workers& workers) {
  if (pooling.channels_last || pooling.channels < plane_multiple ||
      pooling.geometry.axes[2].input > longest_row) {
    return false;
  }
  return std::visit([&](const auto& typed) { return regroup(call, pooling, typed, workers); },
                    kernels);
}

}  // namespace gridstride::detail::cpu
