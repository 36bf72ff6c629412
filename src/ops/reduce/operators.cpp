// dot, vecdot, sum, mean and norm: their arguments, and the terms and axes that each one adds.
#include "core/table.hpp"
#include "exact/integers.hpp"
#include "gridstride/reduce.hpp"
#include "ops/reduce/problem.hpp"

namespace gridstride {
namespace detail {
namespace {

/// The type that the attribute "dtype" asks for, if it can hold a statistic of `terms`.
DType result_type(const Arguments& in, const ConstView& terms, Statistic statistic) {
  const DType result = in.get<DType>("dtype");
  const bool is_unsigned_sum =
      statistic == Statistic::sum && is_unsigned(terms.dtype()) && result == uint64_dtype;
  if (!is_unsigned_sum) check_result_type(in.where, terms.dtype(), statistic, result);
  return result;
}

/// `sum`, `mean` or `norm`. Without "axes" it reduces all of them, into any shape of one element.
template <Statistic Chosen>
struct AlongAxes {
  static constexpr Signature signature{
      .name = std::array{"sum", "mean", "norm"}[static_cast<int>(Chosen)],
      .inputs = {Chosen == Statistic::norm ? floats("x") : tensor("x", Types::summable)},
      .outputs = {tensor("out", Types::summable)},
      .attributes = {attribute::axes("axes"), attribute::flag("keepdims"),
                     attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    const ConstView& x = in.input("x").view;
    const AxisSet summed = summed_axes(in);
    const DType dtype = result_type(in, x, Chosen);
    if (Chosen == Statistic::mean && !is_float(x.dtype()) && size_of(x.dtype()) <= 2 &&
        checked_count(in.where, "x", select_axes(x.shape(), summed)) > narrow_terms_in_int64) {
      fail<ValueError>(in.where, "expected at most 2^47 terms in each mean of ", x.dtype());
    }
    if (!in.has("axes")) return {{in.shape_of_single("out"), dtype}};
    if (!in.get<bool>("keepdims")) return {{select_axes(x.shape(), ~summed), dtype}};
    Dims shape = x.shape();
    for (int axis = 0; axis < shape.size(); ++axis) {
      if ((summed >> axis & 1) != 0) shape[axis] = 1;
    }
    return {{shape, dtype}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& x = in.input("x").view;
    const Terms terms = Chosen == Statistic::norm ? Terms{x, x} : Terms{x};
    // A sum wraps at 64 bits, so an unsigned result has the bits of a signed one.
    const View& out = in.output("out");
    const DType dtype = is_float(out.dtype()) ? out.dtype() : DType::int64;
    reduce(call, terms, Chosen, summed_axes(in),
           {out.data(), dtype, out.shape(), out.strides(), out.device()});
  }

  static AxisSet summed_axes(const Arguments& in) {
    if (!in.has("axes")) return all_axes;
    AxisSet set = 0;
    for (const std::int64_t axis : in.get<Integers>("axes")) {
      const AxisSet bit = 1U << checked_axis(in.where, "axis", axis, in.input("x").view.rank());
      if ((set & bit) != 0) {
        fail<ValueError>(in.where, "expected axis to name each axis once, got ", axis, " again");
      }
      set |= bit;
    }
    return set;
  }

  /// For the C++ API, where `out` shows the result's type and whether it keeps the summed axes.
  static void call(const ConstView& x, const Attribute& axes, const View& out, Stream stream) {
    invoke<AlongAxes>({x}, {out}, {axes, out.rank() == x.rank(), out.dtype()}, stream);
  }
};

using Sum = AlongAxes<Statistic::sum>;
using Mean = AlongAxes<Statistic::mean>;
using Norm = AlongAxes<Statistic::norm>;

struct Dot {
  static constexpr Signature signature{.name = "dot",
                                       .inputs = {tensor("a"), tensor("b").like("a")},
                                       .outputs = {tensor("out")},
                                       .attributes = {attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    const ConstView& a = in.input("a").view;
    if (a.rank() != 1) {
      fail<ValueError>(in.where, "expected a to have one axis, got shape ", a.shape(),
                       "; flatten it first");
    }
    check_shape(in.where, in.input("b"), a.shape());
    const DType dtype = result_type(in, a, Statistic::sum);
    return {{in.shape_of_single("out"), dtype}};
  }

  static void run(const Call& call, const Arguments& in) {
    reduce(call, {in.input("a").view, in.input("b").view}, Statistic::sum, all_axes,
           in.output("out"));
  }
};

struct Vecdot {
  static constexpr Signature signature{
      .name = "vecdot",
      .inputs = {tensor("a"), tensor("b").like("a")},
      .outputs = {tensor("out")},
      .attributes = {attribute::axis("axis"), attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    const Dims& a = in.input("a").view.shape();
    const Dims& b = in.input("b").view.shape();
    const int of_a = in.axis("axis", a.size());
    const int of_b = in.axis("axis", b.size());
    const auto rest = try_broadcast(select_axes(a, ~(1U << of_a)), select_axes(b, ~(1U << of_b)));
    if (!rest || a[of_a] != b[of_b]) {
      fail<ValueError>(in.where, "expected a and b to have one length along axis ",
                       in.get<std::int64_t>("axis"), " and to broadcast along the others, got ", a,
                       " and ", b);
    }
    Dims terms = *rest;
    terms.push_back(a[of_a]);
    checked_count(in.where, "the products of a and b", terms);
    return {{*rest, result_type(in, in.input("a").view, Statistic::sum)}};
  }

  static void run(const Call& call, const Arguments& in) {
    const View& out = in.output("out");
    reduce(call, {lined_up(in, "a"), lined_up(in, "b")}, Statistic::sum, 1U << out.rank(), out);
  }

  /// An operand with the summed axis last, and its other axes broadcast to the shape of `out`.
  static ConstView lined_up(const Arguments& in, const char* name) {
    const ConstView& view = in.input(name).view;
    const int axis = in.axis("axis", view.rank());
    const Dims sizes = select_axes(view.shape(), ~(1U << axis));
    const Dims steps = select_axes(view.strides(), ~(1U << axis));
    Dims shape = in.output("out").shape();
    Dims strides;
    for (int i = sizes.size() - shape.size(); i < sizes.size(); ++i)
      strides.push_back(i >= 0 && sizes[i] != 1 ? steps[i] : 0);
    shape.push_back(view.shape()[axis]);
    strides.push_back(view.strides()[axis]);
    return {view.data(), view.dtype(), shape, strides, view.device()};
  }
};

}  // namespace

Operators reduce_operators() { return operators_of<Sum, Mean, Norm, Dot, Vecdot>(); }

}  // namespace detail

using detail::Integers;

void dot(const ConstView& a, const ConstView& b, const View& out, Stream stream) {
  detail::invoke<detail::Dot>({a, b}, {out}, {out.dtype()}, stream);
}

void vecdot(const ConstView& a, const ConstView& b, int axis, const View& out, Stream stream) {
  detail::invoke<detail::Vecdot>({a, b}, {out}, {std::int64_t{axis}, out.dtype()}, stream);
}

void sum(const ConstView& x, const View& out, Stream stream) {
  detail::Sum::call(x, {}, out, stream);
}

void sum(const ConstView& x, const Dims& axes, const View& out, Stream stream) {
  detail::Sum::call(x, Integers(axes), out, stream);
}

void mean(const ConstView& x, const View& out, Stream stream) {
  detail::Mean::call(x, {}, out, stream);
}

void mean(const ConstView& x, const Dims& axes, const View& out, Stream stream) {
  detail::Mean::call(x, Integers(axes), out, stream);
}

void norm(const ConstView& x, const View& out, Stream stream) {
  detail::Norm::call(x, {}, out, stream);
}

void norm(const ConstView& x, const Dims& axes, const View& out, Stream stream) {
  detail::Norm::call(x, Integers(axes), out, stream);
}

}  // namespace gridstride
