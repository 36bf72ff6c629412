// divmod and unravel_index: their checks, and the splitter that each one is.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "gridstride/index.hpp"
#include "index/splits.hpp"
#include "runtime/checks.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

bool have_same_steps(const ConstView& a, const ConstView& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

bool is_same_view(const ConstView& a, const ConstView& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && have_same_steps(a, b);
}

void check(const char* where, Argument input, std::span<const Argument> outputs, DType dtype) {
  check_view(where, input.name, input.view);
  if (is_float(input.view.dtype())) {
    fail<TypeError>(where, "expected ", input.name, " to be int32 or int64, got ",
                    input.view.dtype());
  }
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
  // A nest has one element size, so it gets the smaller, and its addresses are read as offsets.
  const std::array views{ConstView(model.data(), DType::int32, model.shape(), model.strides()),
                         ConstView(input.data(), DType::int32, input.shape(), input.strides())};
  const std::array operands{&views[0], &views[1]};
  for_each_part(make_loop_nest(operands), std::int64_t{1} << 31, [&](const LoopNest& part) {
    const auto start = [&](const ConstView& view, int operand) {
      const std::int64_t offset =
          (part.data[operand] - static_cast<const std::byte*>(views[operand].data())) / 4;
      return static_cast<std::byte*>(const_cast<void*>(view.data())) +
             offset * size_of(view.dtype());
    };
    Split split{part, start(input, 1), {}};
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (have_same_steps(outputs[k].view, model)) split.outputs[k] = start(outputs[k].view, 0);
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

}  // namespace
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
