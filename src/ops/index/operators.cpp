// divmod and unravel_index: their checks, and the splitter that each one is.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "core/checks.hpp"
#include "gridstride/index.hpp"
#include "ops/index/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

void check(const char* where, Argument input, std::span<const Argument> outputs, DType dtype) {
  check_view(where, input.name, input.view);
  check_integer(where, input);
  for (const Argument& output : outputs) {
    check_output(where, output.name, output.view);
    check_same_device(where, output, input);
    check_dtype(where, output, dtype);
    check_shape(where, output, input.view.shape());
    if (!is_same_view(output.view, input.view)) check_disjoint(where, output, input);
    for (const Argument* other = outputs.data(); other != &output; ++other)
      check_disjoint(where, output, *other);
  }
}

/// Writes the outputs that have the strides of `model`, which may be the input if there are none.
void split_like(const Call& call, const ConstView& input, std::span<const Argument> outputs,
                const ConstView& model, const AnySplitter& splitter) {
  const std::array operands{&model, &input};
  for_each_part(make_loop_nest(operands), std::int64_t{1} << 31, [&](const LoopNest& part) {
    const std::ptrdiff_t start = part.data[0] - static_cast<const std::byte*>(model.data());
    Split split{part, part.data[1], {}};
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const ConstView& output = outputs[k].view;
      if (!have_same_steps(output, model)) continue;
      split.outputs[k] = static_cast<std::byte*>(const_cast<void*>(output.data())) +
                         start / part.element_sizes[0] * size_of(output.dtype());
    }
    if (call.device().is_cpu()) {
      split_cpu(call, split, splitter);
    } else if constexpr (cuda::built) {
      split_cuda(call, split, splitter);
    }
  });
}

/// Outputs nearly always share their strides, and then this is one pass.
void split(const char* where, const ConstView& input, std::span<const Argument> outputs,
           const AnySplitter& splitter, Stream stream) {
  const Call call(where, input.device(), stream);
  bool any_like_input = outputs.empty();
  for (const Argument& output : outputs) {
    const auto is_alike = [&](const Argument& other) {
      return have_same_steps(other.view, output.view);
    };
    if (have_same_steps(output.view, input)) {
      any_like_input = true;
    } else if (std::none_of(outputs.data(), &output, is_alike)) {
      split_like(call, input, outputs, output.view, splitter);
    }
  }
  // These come last, since one of them may be the input.
  if (any_like_input) split_like(call, input, outputs, input, splitter);
}

template <class T>
AnySplitter floor_division(std::int64_t divisor) {
  if (divisor == 0) fail<ValueError>("divmod", "expected a divisor other than 0");
  return FloorDivision<T>{kit::Divisor<T>(checked_scalar<T>("divmod", "divisor", divisor))};
}

template <class T>
AnySplitter unravelling(const Dims& shape) {
  Unravelling<T> splitter{.count = 1};
  std::int64_t product = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const std::int64_t size = std::max<std::int64_t>(shape[axis], 1);
    if (shape[axis] < 0 || __builtin_mul_overflow(product, size, &product)) {
      fail<ValueError>("unravel_index",
                       "expected a shape with no negative size and fewer than 2^63 elements, got ",
                       shape);
    }
    splitter.space.add_axis(size);
    splitter.count *= shape[axis];
  }
  return splitter;
}

std::string describe_flat_index(const BadData& data) {
  return "expected each of indices to lie in the shape, which has " + std::to_string(data.high) +
         " elements, got " + std::to_string(data.value);
}

}  // namespace

const FaultKind bad_flat_index{FaultKind::value_error, describe_flat_index};

}  // namespace detail

void divmod(const ConstView& x, std::int64_t divisor, const View& quotient, const View& remainder,
            Stream stream) {
  const std::array<ConstView, 2> views{quotient, remainder};
  const std::array<detail::Argument, 2> outputs{{{"quotient", views[0]}, {"remainder", views[1]}}};
  detail::check("divmod", {"x", x}, outputs, x.dtype());
  const auto make = x.dtype() == DType::int32 ? detail::floor_division<std::int32_t>
                                              : detail::floor_division<std::int64_t>;
  detail::split("divmod", x, outputs, make(divisor), stream);
}

void unravel_index(const ConstView& indices, const Dims& shape, std::span<const View> coordinates,
                   Stream stream) {
  constexpr const char* where = "unravel_index";
  if (std::ssize(coordinates) != shape.size()) {
    detail::fail<ValueError>(where, "expected coordinates for each axis of ", shape, ", got ",
                             coordinates.size());
  }
  const std::vector<ConstView> views(coordinates.rbegin(), coordinates.rend());
  std::vector<detail::Argument> outputs;
  outputs.reserve(views.size());
  for (const ConstView& view : views) outputs.push_back({"coordinates", view});
  detail::check(where, {"indices", indices}, outputs, DType::int64);
  const auto make = indices.dtype() == DType::int32 ? detail::unravelling<std::int32_t>
                                                    : detail::unravelling<std::int64_t>;
  detail::split(where, indices, outputs, make(shape), stream);
}

}  // namespace gridstride
