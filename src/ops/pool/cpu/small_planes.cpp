// Channels-first planes so small that their rows fill no vector. A thread copies many of them into
// scratch as channels-last, pools them there, and copies the results back.
#include <algorithm>

#include "ops/pool/cpu/traversals.hpp"

namespace gridstride::detail::cpu {
namespace {

/// For longer rows than this, a sweep is faster, because they repay its setup for each row.
constexpr std::int64_t longest_row = 20;
constexpr std::int64_t plane_multiple = most_vector_bytes / 4;

/// The elements of a plane, padded so that a transposition can take them.
std::int64_t padded_size(const Pooling& pooling, AxisSize size) {
  return round_up(plane_size(pooling, size), plane_multiple);
}

/// One thread's scratch, and its work on one block of planes after another.
template <class Wide>
class Regrouper {
 public:
  static std::int64_t bytes_per_plane(const Pooling& pooling) {
    const std::int64_t inputs = padded_size(pooling, &AxisRule::input);
    const std::int64_t outputs = padded_size(pooling, &AxisRule::output);
    return (inputs + outputs + std::max(inputs, outputs)) * std::int64_t{sizeof(Wide)} +
           (pooling.format == WinnerFormat::none ? 0 : 8 * outputs);
  }

  Regrouper(const Pooling& pooling, const Kernels<Wide>& kernels, std::int64_t planes)
      : pooling_(pooling),
        kernels_(kernels),
        planes_(planes),
        element_bytes_(size_of(pooling.dtype)),
        sources_(planes * padded_size(pooling, pooling.source_size())),
        results_(planes * padded_size(pooling, pooling.destination_size())),
        by_plane_(planes * std::max(padded_size(pooling, &AxisRule::input),
                                    padded_size(pooling, &AxisRule::output))),
        winners_(pooling.format == WinnerFormat::none
                     ? 0
                     : planes * plane_size(pooling, &AxisRule::output)),
        part_(pooling) {
    part_.dtype = dtype_of<Wide>;
    part_.channels_last = true;
    part_.batches = 1;
    part_.source = {channels_last(pooling.source_size()), sources_.data()};
    part_.destination = {channels_last(pooling.destination_size()), results_.data()};
    part_.new_winners = {channels_last(&AxisRule::output), winners_.data()};
  }

  void run(const Call& call, const Workers& worker, std::int64_t block) {
    first_ = point_at(pooling_, &AxisRule::input, planes_,
                      block * plane_size(pooling_, &AxisRule::input));
    part_.channels = std::min(planes_, pooling_.channels - first_.channel);
    const Samples& samples = pooling_.samples;
    part_.samples.origin = samples.origin + first_.batch * samples.batch_stride +
                           first_.channel * samples.channel_stride;
    load(pooling_.source, pooling_.source_size(), sources_.data());
    run_pooling(call, part_, worker);
    store(results_.data(), pooling_.destination_size(), pooling_.destination);
    if (pooling_.format == WinnerFormat::indices) store_winners<std::int64_t>();
    if (pooling_.format == WinnerFormat::offsets) store_winners<std::uint8_t>();
  }

 private:
  PoolStrides channels_last(AxisSize size) const {
    const std::int64_t row = pooling_.geometry.axes[2].*size * planes_;
    return {0, 1, {pooling_.geometry.axes[1].*size * row, row, planes_}};
  }

  Block whole_plane(const PoolStrides& tensor, AxisSize size) const {
    const AxisRule* const axes = pooling_.geometry.axes;
    return {{axes[0].*size, axes[1].*size, axes[2].*size},
            {tensor.strides[0], tensor.strides[1], tensor.strides[2]}};
  }

  template <class Side>
  auto* plane_address(const Side& tensor, std::int64_t plane, std::int64_t bytes) const {
    return tensor.address(tensor.plane_offset(first_.batch, first_.channel + plane), bytes);
  }

  /// Planes lie in scratch with no padding, so that contiguous ones are copied as one run.
  void load(const PoolSource& tensor, AxisSize size, Wide* values) {
    const std::int64_t pitch = plane_size(pooling_, size);
    Block block = whole_plane(tensor, size);
    const std::int64_t together = block.counts[0] == 1 ? part_.channels : 1;
    if (together > 1) {
      block.counts[0] = together;
      block.strides[0] = tensor.channel_stride;
    }
    for (std::int64_t plane = 0; plane < part_.channels; plane += together)
      kernels_.load(plane_address(tensor, plane, element_bytes_), block, &by_plane_[plane * pitch]);
    kernels_.transpose({by_plane_.data(), nullptr}, planes_, pitch, {values, nullptr});
  }

  void store(Wide* values, AxisSize size, const PoolDestination& tensor) {
    const std::int64_t pitch = padded_size(pooling_, size);
    const Block block = whole_plane(tensor, size);
    kernels_.transpose({values, nullptr}, pitch, planes_, {by_plane_.data(), nullptr});
    for (std::int64_t plane = 0; plane < part_.channels; ++plane)
      kernels_.store(&by_plane_[plane * pitch], block,
                     plane_address(tensor, plane, element_bytes_));
  }

  template <class Stored>
  void store_winners() const {
    const Block block = whole_plane(pooling_.new_winners, &AxisRule::output);
    const std::int64_t planes = planes_;
    const auto* const source = static_cast<const Stored*>(part_.new_winners.data);
    for (std::int64_t plane = 0; plane < part_.channels; ++plane) {
      auto* const target =
          static_cast<Stored*>(plane_address(pooling_.new_winners, plane, sizeof(Stored)));
      for_runs(block,
               [=](std::int64_t to, std::int64_t from, std::int64_t count, std::int64_t stride) {
                 for (std::int64_t i = 0; i < count; ++i)
                   target[to + i * stride] = source[(from + i) * planes + plane];
               });
    }
  }

  const Pooling& pooling_;
  const Kernels<Wide>& kernels_;
  const std::int64_t planes_;
  const std::int64_t element_bytes_;
  Buffer<Wide> sources_;
  Buffer<Wide> results_;
  Buffer<Wide> by_plane_;
  Buffer<std::int64_t> winners_;
  /// The pooling of the block in scratch, and where the block begins.
  Pooling part_;
  Point first_{};
};

template <class Wide>
bool regroup(const Call& call, const Pooling& pooling, const Kernels<Wide>& kernels,
             const Workers& workers) {
  const Workers worker = workers.one_with_less();
  const std::int64_t room =
      (workers.bytes() - worker.bytes()) / Regrouper<Wide>::bytes_per_plane(pooling);
  const std::int64_t share = kit::ceil_div(pooling.channels, workers.count());
  const std::int64_t planes =
      std::min(room, round_up(share, plane_multiple)) / plane_multiple * plane_multiple;
  if (planes == 0) return false;
  workers.share(block_count(pooling, planes), [&](std::int64_t begin, std::int64_t end) {
    Regrouper<Wide> regrouper(pooling, kernels, planes);
    for (std::int64_t block = begin; block < end; ++block) regrouper.run(call, worker, block);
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
