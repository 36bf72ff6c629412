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

void run(PoolPass pass, const Tensors& tensors, const Geometry& geometry,
         const FractionalWindows* fractional, Stream stream) {
  const ConstView& input = tensors.input.view;
  Pooling pooling{.pass = pass,
                  .dtype = input.dtype(),
                  .format = tensors.winners ? tensors.winners->format : WinnerFormat::none,
                  .geometry = geometry};
  check_tensors(tensors, pooling);
  const Call call(tensors.where, input.device(), stream);
  const auto writable = [](const ConstView& view) {
    return View(const_cast<void*>(view.data()), view.dtype(), view.shape(), view.strides(),
                view.device());
  };
  PoolViews views{writes_input(pass) ? tensors.output.view : input,
                  writable(writes_input(pass) ? input : tensors.output.view)};
  views.fractional = fractional;
  if (tensors.winners && pass == PoolPass::max) {
    views.new_winners = writable(tensors.winners->view);
  } else if (tensors.winners) {
    views.winners = tensors.winners->view;
  }
  run_pooling(call, pass, geometry, tensors.rank, views);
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

}  // namespace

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
