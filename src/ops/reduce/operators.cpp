// dot, vecdot, sum, mean and norm: their checks, and the nests that their axes make.
#include <array>
#include <limits>

#include "core/checks.hpp"
#include "gridstride/elementwise.hpp"
#include "gridstride/reduce.hpp"
#include "ops/reduce/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

/// Bit i stands for axis i.
using AxisSet = unsigned;

AxisSet checked_axes(const char* where, const Dims& axes, const Dims& shape) {
  AxisSet set = 0;
  for (const std::int64_t axis : axes) {
    const AxisSet bit = 1U << checked_axis(where, axis, shape);
    if ((set & bit) != 0) fail<ValueError>(where, "expected each axis once, got ", axes);
    set |= bit;
  }
  return set;
}

/// The entries of `dims` at the axes in `set`.
Dims select(const Dims& dims, AxisSet set) {
  Dims chosen;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if ((set >> axis & 1) != 0) chosen.push_back(dims[axis]);
  }
  return chosen;
}

ConstView select(const ConstView& view, AxisSet set, const void* data) {
  return {data, view.dtype(), select(view.shape(), set), select(view.strides(), set),
          view.device()};
}

/// Checks the shape of `out`, and returns it without the axes that are summed.
ConstView kept_axes_of(const char* where, const ConstView& out, const Dims& shape, AxisSet summed) {
  Dims with_ones = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((summed >> axis & 1) != 0) with_ones[axis] = 1;
  }
  if (out.shape() == with_ones) return select(out, ~summed, out.data());
  if (out.shape() != select(shape, ~summed)) {
    fail<ValueError>(where, "expected out to have shape ", select(shape, ~summed), " or ",
                     with_ones, ", got ", out.shape());
  }
  return out;
}

/// The number of elements that a view has in memory.
std::int64_t stored_count(const ConstView& view) {
  std::int64_t count = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides()[axis] != 0) count *= view.shape()[axis];
  }
  return count;
}

AxisReduction along_axes(const Terms& terms, AxisSet summed, const ConstView& kept_out,
                         const Rounding& rounding) {
  // The nests follow their first operand's memory, so that should be the larger.
  const ConstView* a = &terms.a;
  const ConstView* b = terms.b ? &*terms.b : a;
  if (stored_count(*b) > stored_count(*a)) std::swap(a, b);
  const ConstView kept_a = select(*a, ~summed, a->data());
  const ConstView kept_b = select(*b, ~summed, b->data());
  LoopNest outputs = make_loop_nest(std::array{&kept_a, &kept_b, &kept_out});
  Terms first{select(*a, summed, outputs.data[0])};
  if (terms.b) first.b = select(*b, summed, outputs.data[1]);
  const LoopNest nest = nest_of(first);
  outputs.data[0] = nest.data[0];
  outputs.data[1] = nest.data[nest.operands - 1];
  return {outputs, nest, a->dtype(), rounding};
}

/// The view with `axis` last, and its other axes broadcast to `rest`.
ConstView lined_up(const ConstView& view, int axis, const Dims& rest) {
  const ConstView others = select(view, ~(1U << axis), view.data());
  Dims shape = rest;
  Dims strides;
  for (int i = others.rank() - rest.size(); i < others.rank(); ++i)
    strides.push_back(i >= 0 && others.shape()[i] != 1 ? others.strides()[i] : 0);
  shape.push_back(view.shape()[axis]);
  strides.push_back(view.strides()[axis]);
  return {view.data(), view.dtype(), shape, strides, view.device()};
}

}  // namespace

std::array<const char*, 2> check_terms(const char* where, const Terms& terms, Statistic statistic) {
  const bool two = terms.b && statistic != Statistic::norm;
  const Argument a{two ? "a" : "x", terms.a};
  check_view(where, a.name, a.view);
  if (two) {
    const Argument b{"b", *terms.b};
    check_view(where, b.name, b.view);
    check_same_device(where, b, a);
    check_same_dtype(where, b, a);
    check_shape(where, b, a.view.shape());
  }
  return {a.name, two ? "b" : a.name};
}

void check_result_type(const char* where, DType input, Statistic statistic, DType result) {
  if (statistic > Statistic::norm) {
    fail<ValueError>(where, "expected a statistic, got ", static_cast<int>(statistic));
  }
  if (is_float(input)) {
    if (!is_float(result))
      fail<TypeError>(where, "expected out to have a float type, got ", result);
  } else if (statistic != Statistic::sum) {
    fail<TypeError>(where, "expected a float type for a mean or a norm, got ", input);
  } else if (result != DType::int64) {
    fail<TypeError>(where, "expected out to be int64, got ", result);
  }
}

LoopNest nest_of(const Terms& terms) {
  const std::array operands{&terms.a, terms.b ? &*terms.b : nullptr};
  return make_loop_nest(std::span(operands).first(terms.b ? 2 : 1));
}

void run(const Call& call, const Reduction& reduction) {
  if (call.device().is_cpu()) {
    reduce_cpu(reduction);
  } else if constexpr (cuda::built) {
    reduce_cuda(call, reduction);
  }
}

void reduce(const char* where, const Terms& terms, Statistic statistic, const Dims* axes,
            const View& out, Stream stream) {
  const auto names = check_terms(where, terms, statistic);
  const Dims& shape = terms.a.shape();
  const AxisSet summed = axes != nullptr ? checked_axes(where, *axes, shape) : ~AxisSet{0};
  const ConstView result = out;
  check_output(where, "out", result);
  check_same_device(where, {"out", result}, {names[0], terms.a});
  check_result_type(where, terms.a.dtype(), statistic, out.dtype());
  if (axes == nullptr) check_single(where, {"out", result});
  const ConstView kept_out = axes != nullptr ? kept_axes_of(where, out, shape, summed) : result;
  check_disjoint(where, {"out", result}, {names[0], terms.a});
  if (terms.b) check_disjoint(where, {"out", result}, {names[1], *terms.b});

  const Rounding rounding{out.dtype(), statistic, select(terms.a, summed, nullptr).count()};
  const Call call(where, out.device(), stream);
  if (out.count() == 1) {
    run(call, {nest_of(terms), terms.a.dtype(), rounding, {.out = out.data()}});
  } else if (terms.a.count() == 0) {
    const Scalar nan = std::numeric_limits<double>::quiet_NaN();
    fill(out, statistic == Statistic::mean ? nan : Scalar(0), stream);
  } else if (out.device().is_cpu()) {
    reduce_axes_cpu(along_axes(terms, summed, kept_out, rounding));
  } else if constexpr (cuda::built) {
    reduce_axes_cuda(call, along_axes(terms, summed, kept_out, rounding));
  }
}

}  // namespace detail

void dot(const ConstView& a, const ConstView& b, const View& out, Stream stream) {
  if (a.rank() != 1) {
    detail::fail<ValueError>("dot", "expected a to have one axis, got shape ", a.shape(),
                             "; flatten it first");
  }
  detail::reduce("dot", {a, b}, Statistic::sum, nullptr, out, stream);
}

void vecdot(const ConstView& a, const ConstView& b, int axis, const View& out, Stream stream) {
  using namespace detail;
  constexpr const char* where = "vecdot";
  check_view(where, "a", a);
  check_view(where, "b", b);
  const int of_a = checked_axis(where, axis, a.shape());
  const int of_b = checked_axis(where, axis, b.shape());
  const auto rest =
      try_broadcast(select(a.shape(), ~(1U << of_a)), select(b.shape(), ~(1U << of_b)));
  if (!rest || a.shape()[of_a] != b.shape()[of_b]) {
    fail<ValueError>(where, "expected a and b to have one length along axis ", axis,
                     " and to broadcast along the others, got ", a.shape(), " and ", b.shape());
  }
  check_shape(where, {"out", out}, *rest);
  const Dims last{-1};
  reduce(where, {lined_up(a, of_a, *rest), lined_up(b, of_b, *rest)}, Statistic::sum, &last, out,
         stream);
}

void sum(const ConstView& x, const View& out, Stream stream) {
  detail::reduce("sum", {x}, Statistic::sum, nullptr, out, stream);
}

void sum(const ConstView& x, const Dims& axes, const View& out, Stream stream) {
  detail::reduce("sum", {x}, Statistic::sum, &axes, out, stream);
}

void mean(const ConstView& x, const View& out, Stream stream) {
  detail::reduce("mean", {x}, Statistic::mean, nullptr, out, stream);
}

void mean(const ConstView& x, const Dims& axes, const View& out, Stream stream) {
  detail::reduce("mean", {x}, Statistic::mean, &axes, out, stream);
}

void norm(const ConstView& x, const View& out, Stream stream) {
  detail::reduce("norm", {x, x}, Statistic::norm, nullptr, out, stream);
}

void norm(const ConstView& x, const Dims& axes, const View& out, Stream stream) {
  detail::reduce("norm", {x, x}, Statistic::norm, &axes, out, stream);
}

}  // namespace gridstride
