// Fractional windows in a sweep. Each plane has its own windows, so the lanes of a vector disagree
// on their taps. All lanes therefore visit the hull, which holds every possible window, and each
// skips the taps outside its own.
#pragma once

#include <cstdint>
#include <utility>

#include "ops/pool/cpu/traversals.hpp"

namespace gridstride::detail::cpu {

/// For windows that are not fractional it holds nothing, and its tables are null.
template <class Wide>
class SampleLanes {
 public:
  /// For tiles of `rows` rows, each of up to `channels` channels and `capacity` elements.
  SampleLanes(const Pooling& pooling, const Kernels<Wide>& kernels, std::int64_t rows,
              std::int64_t channels, std::int64_t capacity)
      : pooling_(pooling),
        kernels_(kernels),
        rows_(rows),
        most_channels_(pooling.is_fractional() ? channels : 0),
        samples_(3 * most_channels_),
        lane_samples_(rows * most_channels_),
        line_starts_(2 * most_channels_),
        column_starts_(pooling.is_fractional() ? rows * capacity : 0),
        skipped_(most_channels_ > 1 ? most_lines * channels : 0) {}

  /// Sets the columns of the next tiles. The starts of their windows will count from `origin`.
  void set_segment(Run<std::int64_t> outputs, std::int64_t origin, std::int64_t channels) {
    outputs_ = outputs;
    origin_ = origin;
    channels_ = channels;
    is_stale_ = true;
  }

  /// Begins row `index` of the tile, which is at `point`. With a single channel no lane needs to
  /// skip lines, and `hulls` shrink to the windows themselves.
  void begin_row(std::int64_t index, const Point& point, Run<std::int64_t> (&hulls)[2]) {
    if (point.batch != batch_ || point.channel != channel_) read_samples(point);
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      double& held = lane_samples_[channel * rows_ + index];
      const double sample = samples_[2 * channels_ + channel];
      is_stale_ |= held != sample;
      held = sample;
    }
    for (int axis = 0; axis < 2; ++axis) {
      const double* const samples = &samples_[axis * channels_];
      if (most_channels_ == 1) {
        hulls[axis] = fractional_window(pooling_, axis, point.position[axis], *samples);
      } else {
        kernels_.find_starts(pooling_.geometry.axes[axis], {point.position[axis], 1}, samples,
                             channels_, pooling_.samples.dtype, 0, &line_starts_[axis * channels_]);
      }
    }
  }

  /// Marks the channels whose windows do not hold line number `line`, at (d, h). Returns the masks
  /// of all lines.
  const Code<Wide>* mask_line(int line, std::int64_t d, std::int64_t h) {
    if (most_channels_ <= 1) return nullptr;
    using Unsigned = std::make_unsigned_t<Code<Wide>>;
    const auto depth = static_cast<Unsigned>(pooling_.geometry.axes[0].kernel);
    const auto height = static_cast<Unsigned>(pooling_.geometry.axes[1].kernel);
    const std::int64_t channels = channels_;
    const Code<Wide>* const starts = line_starts_.data();
    Code<Wide>* const masks = &skipped_[line * channels];
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const bool is_outside = (static_cast<Unsigned>(d - starts[channel]) >= depth) |
                              (static_cast<Unsigned>(h - starts[channels + channel]) >= height);
      masks[channel] = is_outside ? -1 : 0;
    }
    return skipped_.data();
  }

  /// Where each lane's window starts, for each output of the segment. Call it once all rows of the
  /// tile have begun.
  const Code<Wide>* column_starts() {
    if (most_channels_ > 0 && std::exchange(is_stale_, false)) {
      kernels_.find_starts(pooling_.geometry.axes[2], outputs_, lane_samples_.data(),
                           channels_ * rows_, pooling_.samples.dtype, origin_,
                           column_starts_.data());
    }
    return column_starts_.data();
  }

 private:
  void read_samples(const Point& point) {
    batch_ = point.batch;
    channel_ = point.channel;
    for (int axis = 0; axis < 3; ++axis) {
      for (std::int64_t i = 0; i < channels_; ++i)
        samples_[axis * channels_ + i] = read_sample(pooling_.samples, batch_, channel_ + i, axis);
    }
  }

  const Pooling& pooling_;
  const Kernels<Wide>& kernels_;
  const std::int64_t rows_;
  const std::int64_t most_channels_;

  Run<std::int64_t> outputs_{};
  std::int64_t origin_ = 0;
  std::int64_t channels_ = 0;
  /// The block of channels that `samples_` are from.
  std::int64_t batch_ = -1;
  std::int64_t channel_ = -1;
  bool is_stale_ = true;

  Buffer<double> samples_;
  /// The samples for W, in the order of the lanes.
  Buffer<double> lane_samples_;
  Buffer<Code<Wide>> line_starts_;
  Buffer<Code<Wide>> column_starts_;
  Buffer<Code<Wide>> skipped_;
};

}  // namespace gridstride::detail::cpu
