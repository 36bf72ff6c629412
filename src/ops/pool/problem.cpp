// From a pooling's checked views to the problem that the back ends run.
#include <algorithm>
#include <cstdlib>

#include "gridstride/elementwise.hpp"
#include "ops/pool/backends.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

/// The stride of the `back`-th axis from the end, or 0 if that axis is missing or has size 1.
std::int64_t stride_from_end(const ConstView& view, int back) {
  const int axis = view.rank() - back;
  return axis >= 0 && view.shape()[axis] > 1 ? view.strides()[axis] : 0;
}

PoolStrides strides_of(const ConstView& view, int rank) {
  PoolStrides tensor{stride_from_end(view, rank + 2), stride_from_end(view, rank + 1)};
  for (int back = 1; back <= rank; ++back) tensor.strides[3 - back] = stride_from_end(view, back);
  return tensor;
}

WinnerFormat format_of_winners(DType dtype) {
  return dtype == byte_dtype ? WinnerFormat::offsets : WinnerFormat::indices;
}

Samples describe_samples(const FractionalWindows& windows, std::int64_t channels) {
  const int rank = windows.kernel_size.size();
  Samples samples{
      .seed = Samples::mix(windows.seed), .batch_stride = channels * rank, .channel_stride = rank};
  std::int64_t step = 1;
  if (windows.samples) {
    const ConstView& view = *windows.samples;
    samples = {view.data(), view.dtype(), 0, 0, stride_from_end(view, 3), stride_from_end(view, 2)};
    step = stride_from_end(view, 1);
  }
  // PyTorch's order is W, H for two axes, but D, H, W for three.
  samples.axis_offsets[1] = step;
  samples.axis_offsets[2] = rank == 3 ? 2 * step : 0;
  return samples;
}

/// Finds the layout, and makes channels-first tensors one batch where their strides allow.
void merge_planes(Pooling& pooling) {
  const auto merge_if_even = [&](auto&... tensors) {
    if (pooling.channels == 1) {
      ((tensors.channel_stride = tensors.batch_stride), ...);
    } else if (!((tensors.batch_stride == tensors.channel_stride * pooling.channels) && ...)) {
      return;
    }
    ((tensors.batch_stride = 0), ...);
    pooling.channels *= std::exchange(pooling.batches, 1);
  };
  const std::int64_t* const strides = pooling.unpooled().strides;
  const std::int64_t channel_step = std::abs(pooling.unpooled().channel_stride);
  pooling.channels_last =
      channel_step != 0 && std::all_of(strides, strides + 3, [&](std::int64_t stride) {
        return stride == 0 || std::abs(stride) > channel_step;
      });
  if (!pooling.channels_last)
    merge_if_even(pooling.source, pooling.destination, pooling.winners, pooling.new_winners,
                  pooling.samples);
}

std::string describe_sample(const BadData& data) {
  return "expected random_samples to lie in [0, 1], got " +
         shortest_text(kit::bit_cast<double>(data.value));
}

std::string describe_winner(const BadData& data) {
  return "expected each of indices to lie in its output's window, got " +
         std::to_string(data.value) + " for a window with taps from " + std::to_string(data.low) +
         " to " + std::to_string(data.high);
}

std::string describe_position(const BadData& data) {
  return "expected each of indices to lie in the unpooled plane, which has " +
         std::to_string(data.high + 1) + " elements, got " + std::to_string(data.value);
}

}  // namespace

const FaultKind bad_sample{FaultKind::value_error, describe_sample};

const FaultKind& winner_fault(PoolPass pass) {
  static constexpr FaultKind in_window{FaultKind::index_error, describe_winner};
  static constexpr FaultKind in_plane{FaultKind::index_error, describe_position};
  return is_unpooling(pass) ? in_plane : in_window;
}

void run_pooling(const Call& call, PoolPass pass, const Geometry& geometry, int rank,
                 const PoolViews& views) {
  if (views.source.count() == 0 || views.destination.count() == 0) {
    return fill(views.destination, 0, call.stream());
  }
  const ConstView destination = views.destination;
  const ConstView& unpooled = writes_input(pass) ? destination : views.source;
  Pooling pooling{.pass = pass, .dtype = unpooled.dtype(), .geometry = geometry};
  pooling.batches = unpooled.rank() == rank + 2 ? unpooled.shape()[0] : 1;
  pooling.channels = unpooled.shape()[unpooled.rank() - rank - 1];
  pooling.source = {strides_of(views.source, rank), views.source.data()};
  pooling.destination = {strides_of(destination, rank), views.destination.data()};
  if (views.new_winners) {
    pooling.format = format_of_winners(views.new_winners->dtype());
    pooling.new_winners = {strides_of(*views.new_winners, rank), views.new_winners->data()};
  } else if (views.winners) {
    pooling.format = format_of_winners(views.winners->dtype());
    pooling.winners = {strides_of(*views.winners, rank), views.winners->data()};
  }
  if (views.fractional != nullptr) {
    pooling.samples = describe_samples(*views.fractional, pooling.channels);
  }
  merge_planes(pooling);
  if (call.device().is_cpu()) {
    pool_cpu(call, pooling);
  } else if constexpr (cuda::built) {
    pool_cuda(call, pooling);
  }
}

}  // namespace gridstride::detail
