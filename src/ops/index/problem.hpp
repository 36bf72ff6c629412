// Operators that split each integer into several, and the back ends that run them.
#pragma once

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "ops/index/arithmetic.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// Its `high` is the number of positions in the shape.
extern const FaultKind bad_flat_index;

/// Outputs that share their strides, and their input. Operand 0 of the nest stands for all those
/// outputs, and operand 1 for the input. Only its axes count.
struct Split {
  LoopNest nest;
  const void* input;
  /// Null for an output that is left to another `Split`.
  void* outputs[max_rank];
};

/// The nest is not empty, and 32 bits can index it.
void split_cpu(const Call& call, const Split& split, const AnySplitter& splitter);
void split_cuda(const Call& call, const Split& split, const AnySplitter& splitter);

}  // namespace gridstride::detail
