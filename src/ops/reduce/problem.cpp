// From a reduction's checked views to the loop nests that the back ends run.
#include "ops/reduce/problem.hpp"

#include <array>
#include <limits>

#include "gridstride/elementwise.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

ConstView select(const ConstView& view, AxisSet set, const void* data) {
  return {data, view.dtype(), select_axes(view.shape(), set), select_axes(view.strides(), set),
          view.device()};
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

}  // namespace

Dims select_axes(const Dims& dims, AxisSet set) {
  Dims chosen;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if ((set >> axis & 1) != 0) chosen.push_back(dims[axis]);
  }
  return chosen;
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

void reduce(const Call& call, const Terms& terms, Statistic statistic, AxisSet summed,
            const View& out) {
  const Rounding rounding{out.dtype(), statistic, select(terms.a, summed, nullptr).count()};
  if (out.count() == 1) {
    return run(call, {nest_of(terms), terms.a.dtype(), rounding, {.out = out.data()}});
  }
  if (terms.a.count() == 0) {
    const Scalar nan = std::numeric_limits<double>::quiet_NaN();
    return fill(out, statistic == Statistic::mean ? nan : Scalar(0), call.stream());
  }
  const AxisSet kept = out.rank() == terms.a.rank() ? ~summed : all_axes;
  const AxisReduction reduction =
      along_axes(terms, summed, select(out, kept, out.data()), rounding);
  if (call.device().is_cpu()) {
    reduce_axes_cpu(reduction);
  } else if constexpr (cuda::built) {
    reduce_axes_cuda(call, reduction);
  }
}

void check_result_type(const char* where, DType input, Statistic statistic, DType result) {
  if (is_float(input) || statistic != Statistic::sum) {
    if (!is_float(result))
      fail<TypeError>(where, "expected dtype, the result's type, to be a float type for ",
                      is_float(input) ? to_string(input) + " terms" : "a mean or a norm", ", got ",
                      result);
  } else if (result != DType::int64) {
    fail<TypeError>(where, "expected dtype, the result's type, to be int64 for ", input,
                    " terms, got ", result);
  }
}

}  // namespace gridstride::detail
