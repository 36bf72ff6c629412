// The negative log likelihood of a class for each pixel, as the back ends take it.
#pragma once

#include <cstdint>

#include "exact/force_exact.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "ops/loss/arithmetic.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// A class that is neither ignored nor less than `high`.
extern const FaultKind bad_class;

/// What both passes know of a call.
struct Pixels {
  /// The operands of the nest. `scores` are those of class 0: the input, or its gradient.
  enum Operand { target, scores };

  LoopNest nest;
  Classes classes;
  DType dtype;
  bool force_exact = ForceExactPass::current();

  const std::int64_t* targets() const {
    return reinterpret_cast<const std::int64_t*>(nest.data[target]);
  }
};

/// The CPU raises a bad class at once. A GPU records it, and takes the pixel as ignored.
void loss_cpu(const Call& call, const Pixels& pixels, const LossResults& results);
void loss_cuda(const Call& call, const Pixels& pixels, const LossResults& results);

/// These call `clear` once they have their scratch memory, and then write one score of each pixel.
void loss_gradient_cpu(const Call& call, const Pixels& pixels, const MeanGradient& mean,
                       FunctionRef<void()> clear);
void loss_gradient_cuda(const Call& call, const Pixels& pixels, const MeanGradient& mean,
                        FunctionRef<void()> clear);

}  // namespace gridstride::detail
