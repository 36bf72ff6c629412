// The elementwise operators: their arguments, and the functor that each one is.
#include <array>

#include "core/table.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/elementwise/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

void check_broadcast(const char* where, Argument input, const Dims& shape) {
  if (try_broadcast(input.view.shape(), shape) == shape) return;
  fail<ValueError>(where, "expected ", input.name, " to broadcast to the shape of out, ", shape,
                   ", got ", input.view.shape());
}

/// The inputs broadcast to the shape of `out`, or if the caller gives none, to each other.
Specs infer_broadcast(const Arguments& in) {
  const View* const out = in.find_output("out");
  std::optional<Spec> result;
  for (std::size_t k = 0; k < in.inputs.size(); ++k) {
    const ConstView* const input = in.inputs[k].view;
    if (input == nullptr) continue;
    if (!result) result = {out != nullptr ? out->shape() : input->shape(), input->dtype()};
    if (out != nullptr) {
      check_broadcast(in.where, {in.signature.inputs[k].name, *input}, out->shape());
    } else if (const auto shape = try_broadcast(result->shape, input->shape())) {
      result->shape = *shape;
    } else {
      fail<ValueError>(in.where, "expected shapes that broadcast, got ", result->shape, " and ",
                       input->shape());
    }
  }
  if (!result) fail<TypeError>(in.where, "expected a or b to be a tensor, got two scalars");
  return {*result};
}

/// Runs the functor that `make(T{})` returns, for the element type T of `out`.
template <class Make>
void run_functor(const Call& call, const Arguments& in, List<const ConstView*> inputs, Make make) {
  const ConstView out = in.output("out");
  std::array<const ConstView*, max_operands> views{&out};
  std::ranges::copy(inputs, views.begin() + 1);
  const LoopNest nest = make_loop_nest(std::span(views).first(inputs.size() + 1));
  const AnyFunctor functor =
      dispatch(out.dtype(), [&](auto zero) -> AnyFunctor { return make(zero); });
  if (call.device().is_cpu()) {
    elementwise_cpu(nest, functor);
  } else if constexpr (cuda::built) {
    elementwise_cuda(call, nest, functor);
  }
}

struct Fill {
  static constexpr Signature signature{
      .name = "fill", .outputs = {tensor("out")}, .attributes = {attribute::scalar("value")}};

  static Specs infer(const Arguments& in) {
    const View* const out = in.find_output("out");
    if (out == nullptr) fail<TypeError>(in.where, "expected out to be a tensor, got none");
    check_scalar(in.where, "value", in.get<Scalar>("value"), out->dtype());
    return {{out->shape(), out->dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    run_functor(call, in, {}, [&]<class T>(T) {
      const auto value = checked_scalar<T>(in.where, "value", in.get<Scalar>("value"));
      return Constant<BitsOf<T>>{kit::bit_cast<BitsOf<T>>(kit::narrow<T>(value))};
    });
  }
};

struct Copy {
  static constexpr Signature signature{
      .name = "copy", .inputs = {tensor("x")}, .outputs = {tensor("out").may_alias("x")}};

  static Specs infer(const Arguments& in) { return infer_broadcast(in); }

  static void run(const Call& call, const Arguments& in) {
    run_functor(call, in, {&in.input("x").view}, []<class T>(T) { return Identity<BitsOf<T>>{}; });
  }
};

enum class Operation : std::uint8_t { add, subtract, multiply };

template <Operation Chosen>
struct Binary {
  static constexpr Signature signature{
      .name = std::array{"add", "subtract", "multiply"}[static_cast<int>(Chosen)],
      .inputs = {tensor("a").or_scalar(), tensor("b").like("a").or_scalar()},
      .outputs = {tensor("out").may_alias("a", "b")}};

  static Specs infer(const Arguments& in) {
    Specs specs = infer_broadcast(in);
    for (const char* const name : {"a", "b"}) {
      const Scalar* const scalar = in.find_input(name).scalar;
      if (scalar != nullptr) check_scalar(in.where, name, *scalar, specs[0].dtype);
    }
    return specs;
  }

  static void run(const Call& call, const Arguments& in) {
    const Input& a = in.find_input("a");
    const Input& b = in.find_input("b");
    if (a.scalar != nullptr) {
      run_functor(call, in, {b.view}, [&]<class T>(T) { return affine<T>(in, *a.scalar, true); });
    } else if (b.scalar != nullptr) {
      run_functor(call, in, {a.view}, [&]<class T>(T) { return affine<T>(in, *b.scalar, false); });
    } else if (Chosen == Operation::multiply) {
      run_functor(call, in, {a.view, b.view}, []<class T>(T) { return Multiply<T>{}; });
    } else if (Chosen == Operation::add) {
      run_functor(call, in, {a.view, b.view}, []<class T>(T) { return Axpy<T>{1}; });
    } else {
      run_functor(call, in, {b.view, a.view}, []<class T>(T) { return Axpy<T>{-1}; });
    }
  }

  /// The operation with a scalar, as a scale and a shift of the other operand.
  template <class T>
  static Affine<T> affine(const Arguments& in, const Scalar& given, bool is_first) {
    const kit::Wide<T> scalar = checked_scalar<T>(in.where, is_first ? "a" : "b", given);
    if (Chosen == Operation::add) return {1, scalar};
    if (Chosen == Operation::multiply) return {scalar, -kit::Wide<T>{0}};
    if (is_first) return {-1, scalar};
    if constexpr (std::is_integral_v<T>) {
      return {1, multiply_add(T{-1}, scalar, T{0})};  // the lowest value wraps
    } else {
      return {1, -scalar};
    }
  }
};

using Addition = Binary<Operation::add>;
using Subtraction = Binary<Operation::subtract>;
using Multiplication = Binary<Operation::multiply>;

struct ScaledAddition {
  static constexpr Signature signature{.name = "axpy",
                                       .inputs = {floats("x"), floats("y").like("x")},
                                       .outputs = {tensor("out").may_alias("x", "y")},
                                       .attributes = {attribute::scalar("alpha")}};

  static Specs infer(const Arguments& in) { return infer_broadcast(in); }

  static void run(const Call& call, const Arguments& in) {
    run_functor(call, in, {&in.input("x").view, &in.input("y").view}, [&]<class T>(T) {
      return Axpy<T>{checked_scalar<T>(in.where, "alpha", in.get<Scalar>("alpha"))};
    });
  }
};

/// The public `transform` runs the user's functor from its header, so this only checks.
struct Transform {
  static constexpr Signature signature{.name = "transform",
                                       .inputs = {tensor("input").like("input").repeated()},
                                       .outputs = {tensor("out").may_alias("input")},
                                       .attributes = {attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    const DType dtype = in.get<DType>("dtype");
    if (!in.inputs.empty()) {
      infer_broadcast(in);
      check_dtype(in.where, in.input("input"), dtype);
    }
    return {{in.output("out").shape(), dtype}};
  }

  static void run(const Call&, const Arguments&) {}
};

}  // namespace

LoopNest check_transform(DType dtype, const View& out, std::span<const ConstView> inputs) {
  const ConstView leader = out;
  std::array<Input, max_operands - 1> slots;
  std::array<const ConstView*, max_operands> views{&leader};
  for (std::size_t k = 0; k < inputs.size(); ++k) slots.at(k) = views.at(k + 1) = &inputs[k];
  const std::array<Attribute, 1> attributes{dtype};
  const std::array<Output, 1> outputs{out};
  check(operator_of<Transform>, {{Transform::signature, attributes},
                                 "transform",
                                 std::span(slots).first(inputs.size()),
                                 outputs});
  return make_loop_nest(std::span(views).first(inputs.size() + 1));
}

Operators elementwise_operators() {
  return operators_of<Fill, Copy, Addition, Subtraction, Multiplication, ScaledAddition>();
}

}  // namespace detail

using detail::invoke;

void fill(const View& out, const Scalar& value, Stream stream) {
  invoke<detail::Fill>({}, {out}, {value}, stream);
}

void copy(const ConstView& x, const View& out, Stream stream) {
  invoke<detail::Copy>({x}, {out}, {}, stream);
}

void add(const Operand& a, const Operand& b, const View& out, Stream stream) {
  invoke<detail::Addition>({a, b}, {out}, {}, stream);
}

void subtract(const Operand& a, const Operand& b, const View& out, Stream stream) {
  invoke<detail::Subtraction>({a, b}, {out}, {}, stream);
}

void multiply(const Operand& a, const Operand& b, const View& out, Stream stream) {
  invoke<detail::Multiplication>({a, b}, {out}, {}, stream);
}

void axpy(const Scalar& alpha, const ConstView& x, const ConstView& y, const View& out,
          Stream stream) {
  invoke<detail::ScaledAddition>({x, y}, {out}, {alpha}, stream);
}

}  // namespace gridstride
