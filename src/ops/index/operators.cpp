// divmod and unravel_index: their arguments, and the splitter that each one is.
#include <algorithm>
#include <array>
#include <vector>

#include "core/table.hpp"
#include "gridstride/index.hpp"
#include "ops/index/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

/// Writes the outputs that have the strides of `model`, which may be the input if there are none.
void split_like(const Call& call, const ConstView& input, std::span<const Output> outputs,
                const ConstView& model, const AnySplitter& splitter) {
  const std::array operands{&model, &input};
  for_each_part(make_loop_nest(operands), std::int64_t{1} << 31, [&](const LoopNest& part) {
    const std::ptrdiff_t start = part.data[0] - static_cast<const std::byte*>(model.data());
    Split split{part, part.data[1], {}};
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const View& output = *outputs[k].view;
      if (!have_same_steps(output, model)) continue;
      split.outputs[k] = static_cast<std::byte*>(output.data()) +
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
void split(const Call& call, const ConstView& input, std::span<const Output> outputs,
           const AnySplitter& splitter) {
  bool any_like_input = outputs.empty();
  for (const Output& output : outputs) {
    const auto is_alike = [&](const Output& other) {
      return have_same_steps(*other.view, *output.view);
    };
    if (have_same_steps(*output.view, input)) {
      any_like_input = true;
    } else if (std::none_of(outputs.data(), &output, is_alike)) {
      split_like(call, input, outputs, *output.view, splitter);
    }
  }
  // These come last, since one of them may be the input.
  if (any_like_input) split_like(call, input, outputs, input, splitter);
}

struct Divmod {
  static constexpr Signature signature{
      .name = "divmod",
      .inputs = {indices("x")},
      .outputs = {tensor("quotient").may_alias("x"), tensor("remainder").may_alias("x")},
      .attributes = {attribute::integer("divisor")}};

  static Specs infer(const Arguments& in) {
    const ConstView& x = in.input("x").view;
    const auto divisor = in.get<std::int64_t>("divisor");
    if (divisor == 0) fail<ValueError>(in.where, "expected a divisor other than 0");
    check_scalar(in.where, "divisor", divisor, x.dtype());
    return Specs(2, {x.shape(), x.dtype()});
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& x = in.input("x").view;
    const auto make = x.dtype() == DType::int32 ? splitter<std::int32_t> : splitter<std::int64_t>;
    split(call, x, in.outputs, make(in.get<std::int64_t>("divisor")));
  }

  template <class T>
  static AnySplitter splitter(std::int64_t divisor) {
    return FloorDivision<T>{kit::Divisor<T>(static_cast<T>(divisor))};
  }
};

struct UnravelIndex {
  static constexpr Signature signature{
      .name = "unravel_index",
      .inputs = {indices("indices")},
      .outputs = {tensor("coordinates").may_alias("indices").repeated()},
      .attributes = {attribute::integers("shape")}};

  static Specs infer(const Arguments& in) {
    const Dims shape(in.get<Integers>("shape"));
    std::int64_t product = 1;
    for (const std::int64_t size : shape) {
      if (size < 0 || __builtin_mul_overflow(product, std::max<std::int64_t>(size, 1), &product)) {
        fail<ValueError>(
            in.where, "expected a shape with no negative size and fewer than 2^63 elements, got ",
            shape);
      }
    }
    return Specs(shape.size(), {in.input("indices").view.shape(), DType::int64});
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& flat = in.input("indices").view;
    const auto make =
        flat.dtype() == DType::int32 ? splitter<std::int32_t> : splitter<std::int64_t>;
    // The splitter numbers its outputs from the last axis.
    const std::vector<Output> outputs(in.outputs.rbegin(), in.outputs.rend());
    split(call, flat, outputs, make(Dims(in.get<Integers>("shape"))));
  }

  template <class T>
  static AnySplitter splitter(const Dims& shape) {
    Unravelling<T> unravelling{.count = 1};
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      unravelling.space.add_axis(std::max<std::int64_t>(shape[axis], 1));
      unravelling.count *= shape[axis];
    }
    return unravelling;
  }
};

std::string describe_flat_index(const BadData& data) {
  return "expected each of indices to lie in the shape, which has " + std::to_string(data.high) +
         " elements, got " + std::to_string(data.value);
}

}  // namespace

const FaultKind bad_flat_index{FaultKind::value_error, describe_flat_index};

Operators index_operators() { return operators_of<Divmod, UnravelIndex>(); }

}  // namespace detail

void divmod(const ConstView& x, std::int64_t divisor, const View& quotient, const View& remainder,
            Stream stream) {
  detail::invoke<detail::Divmod>({x}, {quotient, remainder}, {divisor}, stream);
}

void unravel_index(const ConstView& indices, const Dims& shape, std::span<const View> coordinates,
                   Stream stream) {
  if (std::ssize(coordinates) != shape.size()) {
    detail::fail<ValueError>("unravel_index", "expected coordinates for each axis of ", shape,
                             ", got ", coordinates.size());
  }
  const std::vector<detail::Output> outputs(coordinates.begin(), coordinates.end());
  detail::invoke<detail::UnravelIndex>({indices}, outputs, {detail::Integers(shape)}, stream);
}

}  // namespace gridstride
