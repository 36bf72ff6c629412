// The elementwise operators: their checks, and the functor that each one is.
#include <array>
#include <initializer_list>
#include <span>

#include "core/checks.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/elementwise/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

void check_broadcast(const char* where, Argument input, const Dims& shape) {
  const Dims& own = input.view.shape();
  bool fits = own.size() <= shape.size();
  for (int back = 1; fits && back <= own.size(); ++back) {
    const std::int64_t size = own[own.size() - back];
    fits = size == 1 || size == shape[shape.size() - back];
  }
  if (!fits) {
    fail<ValueError>(where, "expected ", input.name, " to broadcast to the shape of out, ", shape,
                     ", got ", own);
  }
}

LoopNest check(const char* where, const ConstView& out, std::span<const Argument> inputs) {
  const Argument output{"out", out};
  std::array<const ConstView*, max_operands> views{&out};
  int count = 1;
  for (const Argument& input : inputs) {
    check_view(where, input.name, input.view);
    check_same_device(where, input, inputs[0]);
    check_same_dtype(where, input, inputs[0]);
    views[count++] = &input.view;
  }
  check_output(where, output.name, out);
  for (const Argument& input : inputs) {
    check_same_device(where, output, input);
    check_same_dtype(where, output, input);
    check_broadcast(where, input, out.shape());
  }
  for (const Argument& input : inputs) {
    if (!is_same_view(out, input.view)) check_disjoint(where, output, input);
  }
  return make_loop_nest(std::span(views.data(), count));
}

/// Checks, then runs the functor that `make(T{})` returns.
template <class Make>
void run(const char* where, const View& out, std::initializer_list<Argument> inputs, Stream stream,
         Make make) {
  const LoopNest nest = check(where, out, inputs);
  const AnyFunctor functor =
      dispatch(out.dtype(), [&](auto zero) -> AnyFunctor { return make(zero); });
  const Call call(where, out.device(), stream);
  if (out.device().is_cpu()) {
    elementwise_cpu(nest, functor);
  } else if constexpr (cuda::built) {
    elementwise_cuda(call, nest, functor);
  }
}

enum class Operation { add, subtract, multiply };

void run_with_scalar(const char* where, Operation operation, const Operand& a, const Operand& b,
                     const View& out, Stream stream) {
  const bool scalar_first = a.scalar() != nullptr;
  if (scalar_first && b.scalar() != nullptr) {
    fail<TypeError>(where, "expected a or b to be a tensor, got two scalars");
  }
  const Argument tensor = scalar_first ? Argument{"b", *b.tensor()} : Argument{"a", *a.tensor()};
  run(where, out, {tensor}, stream, [&]<class T>(T) -> Affine<T> {
    using Wide = kit::Wide<T>;
    const Wide scalar = scalar_first ? checked_scalar<T>(where, "a", *a.scalar())
                                     : checked_scalar<T>(where, "b", *b.scalar());
    if (operation == Operation::add) return {1, scalar};
    if (operation == Operation::multiply) return {scalar, -Wide{0}};
    if (scalar_first) return {-1, scalar};
    if constexpr (std::is_integral_v<T>) {
      return {1, multiply_add(T{-1}, scalar, T{0})};
    } else {
      return {1, -scalar};
    }
  });
}

void run_binary(const char* where, Operation operation, const Operand& a, const Operand& b,
                const View& out, Stream stream) {
  if (a.scalar() != nullptr || b.scalar() != nullptr) {
    run_with_scalar(where, operation, a, b, out, stream);
    return;
  }
  const Argument first{"a", *a.tensor()};
  const Argument second{"b", *b.tensor()};
  if (operation == Operation::multiply) {
    run(where, out, {first, second}, stream, []<class T>(T) { return Multiply<T>{}; });
  } else if (operation == Operation::add) {
    run(where, out, {first, second}, stream, []<class T>(T) { return Axpy<T>{1}; });
  } else {
    run(where, out, {second, first}, stream, []<class T>(T) { return Axpy<T>{-1}; });
  }
}

}  // namespace

LoopNest check_transform(DType dtype, const View& out, std::span<const ConstView> inputs) {
  const ConstView output = out;
  const auto argument = [&](std::size_t k, const char* name) {
    return Argument{name, k < inputs.size() ? inputs[k] : output};
  };
  const std::array<Argument, max_operands - 1> arguments{
      argument(0, "input 0"), argument(1, "input 1"), argument(2, "input 2"),
      argument(3, "input 3")};
  const LoopNest nest = check("transform", output, std::span(arguments).first(inputs.size()));
  check_dtype("transform", {"out", output}, dtype);
  return nest;
}

}  // namespace detail

void fill(const View& out, const Scalar& value, Stream stream) {
  detail::run("fill", out, {}, stream, [&]<class T>(T) {
    using Bits = detail::BitsOf<T>;
    const T element = kit::narrow<T>(detail::checked_scalar<T>("fill", "value", value));
    return detail::Constant<Bits>{kit::bit_cast<Bits>(element)};
  });
}

void copy(const ConstView& x, const View& out, Stream stream) {
  detail::run("copy", out, {{"x", x}}, stream,
              []<class T>(T) { return detail::Identity<detail::BitsOf<T>>{}; });
}

void add(const Operand& a, const Operand& b, const View& out, Stream stream) {
  detail::run_binary("add", detail::Operation::add, a, b, out, stream);
}

void subtract(const Operand& a, const Operand& b, const View& out, Stream stream) {
  detail::run_binary("subtract", detail::Operation::subtract, a, b, out, stream);
}

void multiply(const Operand& a, const Operand& b, const View& out, Stream stream) {
  detail::run_binary("multiply", detail::Operation::multiply, a, b, out, stream);
}

void axpy(const Scalar& alpha, const ConstView& x, const ConstView& y, const View& out,
          Stream stream) {
  detail::check_float("axpy", {"x", x});
  detail::run("axpy", out, {{"x", x}, {"y", y}}, stream, [&]<class T>(T) {
    return detail::Axpy<T>{detail::checked_scalar<T>("axpy", "alpha", alpha)};
  });
}

}  // namespace gridstride
