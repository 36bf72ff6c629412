// interpolate and its gradient: their arguments, and the filter that they give each axis.
#include <cmath>

#include "gridstride/resample.hpp"
#include "ops/resample/operators.hpp"

namespace gridstride {
namespace detail {
namespace {

/// In the order of `Interpolation`.
constexpr std::array mode_names{"nearest", "nearest-exact", "linear", "cubic", "area"};

Interpolation mode_of(const Arguments& in) {
  return static_cast<Interpolation>(in.get<std::int64_t>("mode"));
}

bool is_nearest(Interpolation mode) { return mode <= Interpolation::nearest_exact; }

/// The shape of `source` with the spatial sizes `size`, after a check of every attribute.
Dims resized_shape(const Arguments& in, Argument source) {
  const Dims& shape = source.view.shape();
  const auto sizes = in.get<Integers>("size");
  const auto factors = in.get<Reals>("scale_factors");
  if (shape.size() < 3 || shape.size() > 5) {
    fail<ValueError>(in.where, "expected ", source.name,
                     " to be (N, C, spatial...) with 1 to 3 spatial axes, got shape ", shape);
  }
  const std::size_t rank = shape.size() - 2;
  if (sizes.size() != rank) {
    fail<ValueError>(in.where, "expected a size for each of the ", rank, " spatial axes of ",
                     source.name, ", got ", sizes.size());
  }
  if (!factors.empty() && factors.size() != rank) {
    fail<ValueError>(in.where, "expected a scale factor for each of the ", rank,
                     " spatial axes, or none, got ", factors.size());
  }
  for (const double factor : factors) {
    // Beyond these, a coordinate could overflow float32. No sizes have such a ratio.
    if (std::isnan(factor) || factor > 0x1p62 || (factor > 0 && factor < 0x1p-62)) {
      fail<ValueError>(in.where, "expected scale factors from 2^-62 to 2^62, got ", factor);
    }
  }
  const Interpolation mode = mode_of(in);
  for (const char* const flag : {"align_corners", "antialias"}) {
    if (in.get<bool>(flag) && (is_nearest(mode) || mode == Interpolation::area)) {
      fail<ValueError>(in.where, "expected ", flag, " only with a linear or cubic mode, got ",
                       mode_names[static_cast<int>(mode)]);
    }
  }
  Dims resized{shape[0], shape[1]};
  for (const std::int64_t size : sizes) resized.push_back(size);
  for (int axis = 2; axis < shape.size(); ++axis) {
    if (shape[axis] < 1 || resized[axis] < 1) {
      fail<ValueError>(in.where, "expected spatial sizes of at least 1, got ", source.name,
                       " of shape ", shape, " and size ", Dims(sizes));
    }
  }
  checked_count(in.where, "the result", resized);
  return resized;
}

/// The inputs from one output to the next, in the very arithmetic of PyTorch.
template <class Real>
double scale_of(const AxisFilter& filter, double factor) {
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return static_cast<Real>(a) / static_cast<Real>(b);
  };
  if (filter.align_corners)
    return filter.output_size > 1 ? ratio(filter.input_size - 1, filter.output_size - 1) : 0;
  return factor > 0 ? static_cast<Real>(1 / factor) : ratio(filter.input_size, filter.output_size);
}

Filters filters_of(const Arguments& in, const ConstView& input, const ConstView& output) {
  constexpr std::array kinds{Filter::nearest, Filter::nearest_exact, Filter::linear, Filter::cubic,
                             Filter::area};
  const Interpolation mode = mode_of(in);
  const auto factors = in.get<Reals>("scale_factors");
  const bool is_area = mode == Interpolation::area;
  const bool is_precise = is_area || (input.dtype() == DType::float64 && !is_nearest(mode));
  Filters filters;
  for (int axis = 2; axis < input.rank(); ++axis) {
    AxisFilter filter{.kind = kinds.at(static_cast<int>(mode)),
                      .align_corners = in.get<bool>("align_corners"),
                      .antialias = in.get<bool>("antialias") || is_area,
                      .input_size = input.shape()[axis],
                      .output_size = output.shape()[axis]};
    const double factor = factors.empty() || is_area ? 0 : factors[axis - 2];
    filter.scale = is_precise ? scale_of<double>(filter, factor) : scale_of<float>(filter, factor);
    // Where sizes stay, PyTorch's GPU kernels copy in these cases, whatever the scale factor is.
    const bool copies = is_nearest(mode)
                            ? input.rank() == 4 && filter.input_size == filter.output_size
                            : input.shape() == output.shape() && !filter.antialias;
    if (copies) filter.scale = 1;
    filters.push_back(filter);
  }
  return filters;
}

template <bool IsGradient>
void resize(const Call& call, const Arguments& in, const ConstView& source,
            const View& destination) {
  if (destination.count() == 0) return;
  const ConstView result = destination;
  const ConstView& input = IsGradient ? result : source;
  const ConstView& output = IsGradient ? source : result;
  run_resampling(
      call, source, [&] { return filters_of(in, input, output); }, IsGradient, 0, destination);
}

/// `size` is that of the pass's own result.
constexpr Parameters<AttributeParameter> resizing_attributes{
    attribute::integers("size"), attribute::choice("mode", mode_names),
    attribute::flag("align_corners"), attribute::flag("antialias"),
    attribute::reals("scale_factors")};

struct Interpolate {
  static constexpr Signature signature{.name = "interpolate",
                                       .inputs = {tensor("input")},
                                       .outputs = {tensor("output")},
                                       .attributes = resizing_attributes};

  static Specs infer(const Arguments& in) {
    const Argument input = in.input("input");
    if (!is_nearest(mode_of(in))) check_types(in.where, input, Types::floats);
    return {{resized_shape(in, input), input.view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    resize<false>(call, in, in.input("input").view, in.output("output"));
  }
};

struct InterpolateBackward {
  static constexpr Signature signature{.name = "interpolate_backward",
                                       .inputs = {floats("grad_output")},
                                       .outputs = {tensor("grad_input")},
                                       .attributes = resizing_attributes};

  static Specs infer(const Arguments& in) {
    const Argument gradient = in.input("grad_output");
    return {{resized_shape(in, gradient), gradient.view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    resize<true>(call, in, in.input("grad_output").view, in.output("grad_input"));
  }
};

template <class Definition>
void invoke_resizing(const ConstView& source, const Resizing& resizing, const View& destination,
                     Stream stream) {
  const Dims& shape = destination.shape();
  const Integers size(shape.begin() + std::min(shape.size(), 2), shape.end());
  invoke<Definition>({source}, {destination},
                     {size, static_cast<std::int64_t>(resizing.mode), resizing.align_corners,
                      resizing.antialias, Reals(resizing.scale_factors)},
                     stream);
}

}  // namespace

Operators resizing_operators() { return operators_of<Interpolate, InterpolateBackward>(); }

}  // namespace detail

void interpolate(const ConstView& input, const Resizing& resizing, const View& output,
                 Stream stream) {
  detail::invoke_resizing<detail::Interpolate>(input, resizing, output, stream);
}

void interpolate_backward(const ConstView& grad_output, const Resizing& resizing,
                          const View& grad_input, Stream stream) {
  detail::invoke_resizing<detail::InterpolateBackward>(grad_output, resizing, grad_input, stream);
}

}  // namespace gridstride
