// The pooling operators: the checks of their tensors, and the problem that each one is.
#include <algorithm>
#include <cstdlib>

#include "core/checks.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/pool/backends.hpp"
#include "ops/pool/compact.hpp"
#include "ops/pool/windows.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

bool is_mean(PoolPass pass) { return pass == PoolPass::mean || pass == PoolPass::mean_backward; }

bool writes_input(PoolPass pass) {
  return pass == PoolPass::max_backward || pass == PoolPass::mean_backward ||
         pass == PoolPass::unpool;
}

/// The tensors of a call. `input` is the one with the unpooled size.
struct Tensors {
  const char* where;
  int rank;
  Argument input;
  Argument output;
  const std::optional<Winners>& winners;
  const ConstView* samples;
};

void check_samples(const Tensors& tensors) {
  const Argument samples{"random_samples", *tensors.samples};
  const Dims& shape = tensors.input.view.shape();
  const bool batched = shape.size() == tensors.rank + 2;
  check_view(tensors.where, samples.name, samples.view);
  check_same_device(tensors.where, samples, tensors.input);
  check_float(tensors.where, samples);
  check_shape(tensors.where, samples,
              {batched ? shape[0] : 1, shape[batched ? 1 : 0], tensors.rank});
}

void check_tensors(const Tensors& tensors, const Pooling& pooling) {
  const char* const where = tensors.where;
  const Argument& read = writes_input(pooling.pass) ? tensors.output : tensors.input;
  const Argument& written = writes_input(pooling.pass) ? tensors.input : tensors.output;
  const Dims shape = output_shape(pooling.geometry, tensors.input.view.shape(), tensors.rank);
  check_view(where, read.name, read.view);
  check_output(where, written.name, written.view);
  check_same_device(where, written, read);
  check_same_dtype(where, written, read);
  check_shape(where, tensors.output, shape);
  check_disjoint(where, written, read);
  if (is_mean(pooling.pass)) check_float(where, read);
  if (tensors.samples != nullptr) {
    check_samples(tensors);
    check_disjoint(where, written, {"random_samples", *tensors.samples});
  }
  if (!tensors.winners) return;

  const Argument indices{"indices", tensors.winners->view};
  check_same_device(where, indices, read);
  check_shape(where, indices, shape);
  if (pooling.format ==
      WinnerFormat::offsets) {  // only autograd makes these, as tensors of their own
    if (!pooling.geometry.allows_offsets())
      fail<ValueError>(where, "windows too large for offsets");
    return;
  }
  check_view(where, indices.name, indices.view);
  check_dtype(where, indices, DType::int64);
  check_disjoint(where, written, indices);
  if (pooling.pass != PoolPass::max) return;
  check_output(where, indices.name, indices.view);
  check_disjoint(where, indices, read);
  if (tensors.samples != nullptr)
    check_disjoint(where, indices, {"random_samples", *tensors.samples});
}

/// The stride of the axis that is `back` from the end; 0 if it has size 1, or is not there.
std::int64_t stride_from_end(const ConstView& view, int back) {
  const int axis = view.rank() - back;
  return axis >= 0 && view.shape()[axis] > 1 ? view.strides()[axis] : 0;
}

PoolTensor describe(const ConstView& view, int rank) {
  PoolTensor tensor{const_cast<void*>(view.data()), stride_from_end(view, rank + 2),
                    stride_from_end(view, rank + 1)};
  for (int back = 1; back <= rank; ++back) tensor.strides[3 - back] = stride_from_end(view, back);
  return tensor;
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
void settle_planes(Pooling& pooling) {
  const auto merge_if_even = [&](auto&... tensors) {
    if (pooling.channels == 1) {
      ((tensors.channel_stride = tensors.batch_stride), ...);
    } else if (!((tensors.batch_stride == tensors.channel_stride * pooling.channels) && ...)) {
      return;
    }
    ((tensors.batch_stride = 0), ...);
    pooling.channels *= std::exchange(pooling.batches, 1);
  };
  const std::int64_t* const strides = pooling.input.strides;
  const std::int64_t channel_step = std::abs(pooling.input.channel_stride);
  pooling.channels_last =
      channel_step != 0 && std::all_of(strides, strides + 3, [&](std::int64_t stride) {
        return stride == 0 || std::abs(stride) > channel_step;
      });
  if (!pooling.channels_last)
    merge_if_even(pooling.input, pooling.output, pooling.winners, pooling.samples);
}

void run(PoolPass pass, const Tensors& tensors, const Geometry& geometry,
         const FractionalWindows* fractional, Stream stream) {
  const ConstView& input = tensors.input.view;
  Pooling pooling{.pass = pass,
                  .dtype = input.dtype(),
                  .format = tensors.winners ? tensors.winners->format : WinnerFormat::none,
                  .geometry = geometry};
  check_tensors(tensors, pooling);
  const Call call(tensors.where, input.device(), stream);
  if (tensors.output.view.count() == 0) {
    if (!writes_input(pass)) return;
    fill(View(const_cast<void*>(input.data()), input.dtype(), input.shape(), input.strides(),
              input.device()),
         0, stream);
    return;
  }
  pooling.batches = input.rank() == tensors.rank + 2 ? input.shape()[0] : 1;
  pooling.channels = input.shape()[input.rank() - tensors.rank - 1];
  pooling.input = describe(input, tensors.rank);
  pooling.output = describe(tensors.output.view, tensors.rank);
  if (tensors.winners) pooling.winners = describe(tensors.winners->view, tensors.rank);
  if (fractional != nullptr) pooling.samples = describe_samples(*fractional, pooling.channels);
  settle_planes(pooling);
  if (input.device().is_cpu()) {
    pool_cpu(call, pooling);
  } else if constexpr (cuda::built) {
    pool_cuda(call, pooling);
  }
}

void unpool(PoolPass pass, Argument large, Argument small, const ConstView& indices, int rank,
            Stream stream) {
  const std::string name =
      "max_unpool" + std::to_string(rank) + (pass == PoolPass::unpool ? "d" : "d_backward");
  check_pooled_axes(name.c_str(), small.name, small.view.shape(), rank);
  check_pooled_axes(name.c_str(), large.name, large.view.shape(), rank);
  Geometry geometry;
  for (int back = 1; back <= rank; ++back) {
    geometry.axes[3 - back].input = large.view.shape()[large.view.rank() - back];
    geometry.axes[3 - back].output = small.view.shape()[small.view.rank() - back];
  }
  run(pass, {name.c_str(), rank, large, small, Winners{indices, WinnerFormat::indices}, nullptr},
      geometry, nullptr, stream);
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

bool allows_offsets(const Dims& input_shape, const Windows& windows) {
  const std::string name = operator_name(PoolPass::max, windows);
  return make_geometry(name.c_str(), false, input_shape, windows).allows_offsets();
}

Dims pooled_shape(PoolPass pass, const Dims& input_shape, const Windows& windows) {
  const std::string name = operator_name(pass, windows);
  return output_shape(make_geometry(name.c_str(), is_mean(pass), input_shape, windows), input_shape,
                      spatial_rank(windows));
}

void pool(PoolPass pass, const ConstView& input, const Windows& windows, const ConstView& output,
          const std::optional<Winners>& winners, Stream stream) {
  const std::string name = operator_name(pass, windows);
  const auto* const fractional =
      pass == PoolPass::max ? std::get_if<FractionalWindows>(&windows) : nullptr;
  const bool backward = writes_input(pass);
  const Tensors tensors{
      name.c_str(),
      spatial_rank(windows),
      {backward ? "grad_input" : "input", input},
      {backward ? "grad_output" : "output", output},
      winners,
      fractional != nullptr && fractional->samples ? &*fractional->samples : nullptr};
  run(pass, tensors, make_geometry(name.c_str(), is_mean(pass), input.shape(), windows), fractional,
      stream);
}

}  // namespace detail

using detail::PoolPass;

Dims pooled_shape(const Dims& input_shape, const Windows& windows) {
  return detail::pooled_shape(PoolPass::max, input_shape, windows);
}

void max_pool(const ConstView& input, const Windows& windows, const View& output,
              const std::optional<View>& indices, Stream stream) {
  std::optional<detail::Winners> winners;
  if (indices) winners = {*indices, detail::WinnerFormat::indices};
  detail::pool(PoolPass::max, input, windows, output, winners, stream);
}

void max_pool_backward(const ConstView& grad_output, const ConstView& indices,
                       const Windows& windows, const View& grad_input, Stream stream) {
  detail::pool(PoolPass::max_backward, grad_input, windows, grad_output,
               detail::Winners{indices, detail::WinnerFormat::indices}, stream);
}

void avg_pool(const ConstView& input, const Windows& windows, const View& output, Stream stream) {
  detail::pool(PoolPass::mean, input, windows, output, {}, stream);
}

void avg_pool_backward(const ConstView& grad_output, const Windows& windows, const View& grad_input,
                       Stream stream) {
  detail::pool(PoolPass::mean_backward, grad_input, windows, grad_output, {}, stream);
}

void max_unpool(const ConstView& input, const ConstView& indices, int spatial_rank,
                const View& output, Stream stream) {
  detail::unpool(PoolPass::unpool, {"output", output}, {"input", input}, indices, spatial_rank,
                 stream);
}

void max_unpool_backward(const ConstView& grad_output, const ConstView& indices, int spatial_rank,
                         const View& grad_input, Stream stream) {
  detail::unpool(PoolPass::unpool_backward, {"grad_output", grad_output},
                 {"grad_input", grad_input}, indices, spatial_rank, stream);
}

}  // namespace gridstride
