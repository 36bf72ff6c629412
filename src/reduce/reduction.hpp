// A checked whole-tensor reduction, and the back ends that run it.
#pragma once

#include <optional>

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "reduce/float_format.hpp"

namespace gridstride::detail {

/// Ways to reach the same bits by another road, for tests.
struct ReductionOverrides {
  /// Distrust the fast pass, so that the exact pass gives the result.
  bool force_exact = false;
  /// Plan for this GPU in place of the real one.
  std::optional<kit::DeviceLimits> limits;
};

/// The sum of one operand's elements, or of the products of two operands'.
struct Reduction {
  LoopNest nest;
  DType dtype;
  Result result;
  ReductionOverrides overrides;
};

/// `dot`, or `sum` where `b` is null.
void reduce(const ConstView& a, const ConstView* b, const View& out, Stream stream,
            const ReductionOverrides& overrides = {});

void reduce_cpu(const Reduction& reduction);
void reduce_cuda(const Call& call, const Reduction& reduction);

}  // namespace gridstride::detail
