// Operators that split each integer into several, and the back ends that run them.
#pragma once

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "ops/index/arithmetic.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// A flat index outside the shape. The fault's `high` is the number of positions in the shape.
extern const FaultKind bad_flat_index;

/// An input, and a set of outputs that have the same strides. Operand 0 of the nest stands for all
/// those outputs, and operand 1 for the input. Only the nest's axes are used, not its pointers.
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
