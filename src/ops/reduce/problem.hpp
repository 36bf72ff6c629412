// Checked reductions, and the back ends that run them.
#pragma once

#include "exact/force_exact.hpp"
#include "gridstride/detail/call.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/reduce/arithmetic.hpp"

namespace gridstride::detail {

/// Where the one sum of a reduction goes: rounded to `out`, or as it is to `partial`.
struct Destination {
  void* out = nullptr;
  Partial* partial = nullptr;
  /// Whether the partial sum must be exact. If not, it gets the fast pass's bounds.
  bool exact = false;
  /// A flag on the device, or null. If it holds 0, no term is read, and the partial sum is marked
  /// as unknown.
  const std::int32_t* wanted = nullptr;
};

/// One sum, of one operand's elements or of the products of two operands'.
struct Reduction {
  LoopNest nest;
  DType dtype;
  Rounding rounding;
  Destination destination;
  bool force_exact = ForceExactPass::current();
};

/// Sums along axes: at least two of them, each with at least one term.
struct AxisReduction {
  /// The operands of the nest `outputs`. Without products, `b` is the same as `a`.
  enum Operand { a, b, out };

  /// From each result to its first term.
  LoopNest outputs;
  /// From the first term of the first result to its other terms. It has an operand for each factor.
  LoopNest terms;
  DType dtype;
  Rounding rounding;
  bool force_exact = ForceExactPass::current();
};

/// Bit i stands for axis i.
using AxisSet = unsigned;

inline constexpr AxisSet all_axes = ~AxisSet{0};

/// The entries of `dims` at the axes in `set`.
Dims select_axes(const Dims& dims, AxisSet set);

/// Reduces checked terms along the axes in `summed`. `out` has the other axes, and either none of
/// these or all of them with size 1.
void reduce(const Call& call, const Terms& terms, Statistic statistic, AxisSet summed,
            const View& out);

/// Checks that type `result` can hold the statistic of terms of type `input`.
void check_result_type(const char* where, DType input, Statistic statistic, DType result);

/// The nest of checked terms.
LoopNest nest_of(const Terms& terms);

/// Runs a reduction on the call's device.
void run(const Call& call, const Reduction& reduction);

void reduce_cpu(const Reduction& reduction);
void reduce_cuda(const Call& call, const Reduction& reduction);
void reduce_axes_cpu(const AxisReduction& reduction);
void reduce_axes_cuda(const Call& call, const AxisReduction& reduction);
void round_partial_cuda(const Call& call, const PartialRounding& rounding);

}  // namespace gridstride::detail
