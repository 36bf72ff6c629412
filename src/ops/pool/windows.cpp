#include "ops/pool/windows.hpp"

#include "core/checks.hpp"

namespace gridstride::detail {
namespace {

/// Bounds each argument, so that no sum or product of them overflows.
constexpr std::int64_t max_argument = std::int64_t{1} << 56;

/// One axis of one call, for reading its arguments.
struct AxisArguments {
  const char* where;
  int rank;
  int axis;
  std::int64_t input;
  bool is_mean;

  std::int64_t read(const char* name, const Dims& values, std::int64_t least,
                    std::optional<std::int64_t> fallback = {}) const {
    if (values.empty() && fallback) return *fallback;
    if (values.size() != rank || values[axis] < least || values[axis] > max_argument) {
      fail<ValueError>(where, "expected ", name, " to be ", rank, " sizes from ", least,
                       " to 2^56, got ", values);
    }
    return values[axis];
  }
};

AxisRule make_rule(const AxisArguments& in, const StridedWindows& windows) {
  const std::int64_t kernel = in.read("kernel_size", windows.kernel_size, 1);
  const std::int64_t stride = in.read("stride", windows.stride, 1, kernel);
  const std::int64_t padding = in.read("padding", windows.padding, 0, 0);
  const std::int64_t dilation = in.read("dilation", windows.dilation, 1, 1);
  if (padding > kernel / 2) {
    fail<ValueError>(in.where, "expected padding to be at most half of kernel_size, ",
                     windows.kernel_size, ", got ", windows.padding);
  }
  if (in.is_mean && dilation != 1) {
    fail<ValueError>(in.where, "expected no dilation for a mean, got ", windows.dilation);
  }
  const __int128_t room = in.input + 2 * padding - __int128_t{dilation} * (kernel - 1) - 1 +
                          (windows.ceil_mode ? stride - 1 : 0);
  if (room < 0) {
    fail<ValueError>(in.where, "expected a window to fit in the padded input, got kernel_size ",
                     kernel, " with dilation ", dilation, " and padding ", padding,
                     " on an axis of size ", in.input);
  }
  std::int64_t output = static_cast<std::int64_t>(room) / stride + 1;
  if (windows.ceil_mode && (output - 1) * stride >= in.input + padding) --output;
  return AxisRule::strided(in.input, output, kernel, stride, padding, dilation);
}

AxisRule make_rule(const AxisArguments& in, const AdaptiveWindows& windows) {
  return AxisRule::adaptive(in.input, in.read("output_size", windows.output_size, 0));
}

AxisRule make_rule(const AxisArguments& in, const FractionalWindows& windows) {
  if (in.is_mean || in.rank < 2) {
    fail<ValueError>(in.where, "expected fractional windows only for a max over 2 or 3 axes");
  }
  const std::int64_t kernel = in.read("kernel_size", windows.kernel_size, 1);
  const std::int64_t output = in.read("output_size", windows.output_size, 0);
  if (output + kernel - 1 > in.input) {
    fail<ValueError>(in.where, "expected output_size + kernel_size - 1 to be at most the input's ",
                     in.input, ", got ", output, " + ", kernel, " - 1");
  }
  return AxisRule::fractional(in.input, output, kernel);
}

/// 0 unless all windows have one divisor, and int64 holds it.
std::int64_t common_divisor(const Geometry& geometry) {
  std::int64_t product = 1;
  for (const AxisRule& axis : geometry.axes) {
    if (axis.kind != AxisRule::Kind::strided || axis.output == 0) return 0;
    const std::int64_t first = axis.mean_size(std::int64_t{0}, geometry.count_padding);
    const std::int64_t last = axis.mean_size(axis.output - 1, geometry.count_padding);
    const bool constant = axis.output == 1 || (first == axis.kernel && last == axis.kernel);
    if (!constant || __builtin_mul_overflow(product, first, &product)) return 0;
  }
  return product;
}

}  // namespace

int spatial_rank(const Windows& windows) {
  return std::visit(
      []<class Kind>(const Kind& kind) {
        if constexpr (std::is_same_v<Kind, AdaptiveWindows>) {
          return kind.output_size.size();
        } else {
          return kind.kernel_size.size();
        }
      },
      windows);
}

std::string operator_name(PoolPass pass, const Windows& windows) {
  constexpr const char* prefixes[] = {"", "adaptive_", "fractional_"};
  std::string name = prefixes[windows.index()];
  name.append(pass == PoolPass::mean || pass == PoolPass::mean_backward ? "avg_pool" : "max_pool");
  name.append(std::to_string(spatial_rank(windows))).append("d");
  return name.append(pass == PoolPass::max || pass == PoolPass::mean ? "" : "_backward");
}

void check_pooled_axes(const char* where, const char* name, const Dims& shape, int rank) {
  if (rank < 1 || rank > 3) fail<ValueError>(where, "expected 1, 2 or 3 spatial axes, got ", rank);
  if (shape.size() != rank + 1 && shape.size() != rank + 2) {
    fail<ValueError>(where, "expected ", name, " to have ", rank + 1, " or ", rank + 2,
                     " axes, got shape ", shape);
  }
  checked_count(where, name, shape);
  if (std::find(shape.end() - rank, shape.end(), 0) != shape.end()) {
    fail<ValueError>(where, "expected ", name, " to have no empty spatial axis, got shape ", shape);
  }
}

Geometry make_geometry(const char* where, bool is_mean, const Dims& input_shape,
                       const Windows& windows) {
  const int rank = spatial_rank(windows);
  check_pooled_axes(where, "input", input_shape, rank);
  Geometry geometry;
  for (int axis = 0; axis < rank; ++axis) {
    const AxisArguments in{where, rank, axis, input_shape[input_shape.size() - rank + axis],
                           is_mean};
    geometry.axes[3 - rank + axis] =
        std::visit([&](const auto& kind) { return make_rule(in, kind); }, windows);
  }
  checked_count(where, "output", output_shape(geometry, input_shape, rank));
  if (!is_mean) return geometry;
  const auto* const strided = std::get_if<StridedWindows>(&windows);
  geometry.count_padding = strided != nullptr && strided->count_include_pad;
  geometry.common_divisor = common_divisor(geometry);
  if (strided != nullptr && strided->divisor_override) {
    geometry.common_divisor = *strided->divisor_override;
    if (geometry.common_divisor == 0)
      fail<ValueError>(where, "expected divisor_override not to be 0");
  }
  return geometry;
}

bool allows_offsets(const Dims& input_shape, const Windows& windows) {
  const std::string name = operator_name(PoolPass::max, windows);
  return make_geometry(name.c_str(), false, input_shape, windows).allows_offsets();
}

Dims output_shape(const Geometry& geometry, Dims input_shape, int rank) {
  for (int back = 1; back <= rank; ++back) {
    input_shape[input_shape.size() - back] = geometry.axes[3 - back].output;
  }
  return input_shape;
}

}  // namespace gridstride::detail
