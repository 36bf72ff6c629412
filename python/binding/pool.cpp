// Pooling. Every pass but `max_pool` is linear, and takes (source, winners, target, option).
#include <nanobind/stl/optional.h>

#include "operators.hpp"
#include "ops/pool/compact.hpp"

namespace gridstride::python {
namespace {

using detail::PoolPass;
using detail::WinnerFormat;
using detail::Winners;

/// Python's handle on a `Windows`.
struct HeldWindows {
  Windows value;
};

HeldWindows strided(const nb::tuple& kernel_size, const nb::tuple& stride, const nb::tuple& padding,
                    const nb::tuple& dilation, bool ceil_mode, bool count_include_pad,
                    std::optional<std::int64_t> divisor_override) {
  return {StridedWindows{dims_from(kernel_size), dims_from(stride), dims_from(padding),
                         dims_from(dilation), ceil_mode, count_include_pad, divisor_override}};
}

HeldWindows adaptive(const nb::tuple& output_size) {
  return {AdaptiveWindows{dims_from(output_size)}};
}

HeldWindows fractional(const nb::tuple& kernel_size, const nb::tuple& output_size,
                       std::uint64_t seed) {
  return {FractionalWindows{dims_from(kernel_size), dims_from(output_size), {}, seed}};
}

template <PoolPass Pass>
nb::tuple shape_after(const HeldWindows& windows, const nb::tuple& input_shape) {
  nb::list sizes;
  for (const std::int64_t size :
       detail::pooled_shape(Pass, dims_from(input_shape), windows.value)) {
    sizes.append(size);
  }
  return nb::tuple(sizes);
}

bool allows_offsets(const HeldWindows& windows, const nb::tuple& input_shape) {
  return detail::allows_offsets(dims_from(input_shape), windows.value);
}

std::optional<Winners> read_winners(Arguments& in, Object winners) {
  if (winners.is_none()) return {};
  if (const auto offsets = in.bytes("offsets", winners)) return {{*offsets, WinnerFormat::offsets}};
  return {{in.view("indices", winners), WinnerFormat::indices}};
}

void max_with_winners(Arguments& in, Object input, Object samples, Object output, Object winners,
                      Object held) {
  const View source = in.view("input", input);
  Windows windows = nb::cast<const HeldWindows&>(held).value;
  if (!samples.is_none()) {
    std::get<FractionalWindows>(windows).samples = in.view("random_samples", samples);
  }
  in.call(detail::pool, std::tuple{PoolPass::max, source, windows, in.view("output", output),
                                   read_winners(in, winners)});
}

void max_alone(Arguments& in, Object input, Object samples, Object output, Object held) {
  max_with_winners(in, input, samples, output, nb::none(), held);
}

template <PoolPass Pass>
void forward(Arguments& in, Object input, Object winners, Object output, Object held) {
  in.call(detail::pool,
          std::tuple{Pass, in.view("input", input), nb::cast<const HeldWindows&>(held).value,
                     in.view("output", output), read_winners(in, winners)});
}

template <PoolPass Pass>
void backward(Arguments& in, Object grad_output, Object winners, Object grad_input, Object held) {
  in.call(detail::pool, std::tuple{Pass, in.view("grad_input", grad_input),
                                   nb::cast<const HeldWindows&>(held).value,
                                   in.view("grad_output", grad_output), read_winners(in, winners)});
}

template <auto Function>
void unpool(Arguments& in, Object input, Object indices, Object output, Object rank) {
  in.call(Function, std::tuple{in.view("input", input), in.view("indices", indices),
                               nb::cast<int>(rank), in.view("output", output)});
}

}  // namespace

void define_pooling(nb::module_& module) {
  nb::class_<HeldWindows>(module, "Windows")
      .def_static("strided", strided, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
                  nb::arg(), nb::arg().none())
      .def_static("adaptive", adaptive)
      .def_static("fractional", fractional)
      .def("max_shape", shape_after<PoolPass::max>)
      .def("mean_shape", shape_after<PoolPass::mean>)
      .def("allows_offsets", allows_offsets);
  define(module, "max_pool", max_alone);
  define(module, "max_pool_with_winners", max_with_winners);
  define(module, "max_pool_select", forward<PoolPass::max_select>);
  define(module, "max_pool_backward", backward<PoolPass::max_backward>);
  define(module, "avg_pool", forward<PoolPass::mean>);
  define(module, "avg_pool_backward", backward<PoolPass::mean_backward>);
  define(module, "max_unpool", unpool<max_unpool>);
  define(module, "max_unpool_backward", unpool<max_unpool_backward>);
}

}  // namespace gridstride::python
