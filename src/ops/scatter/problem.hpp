// A checked scatter, and the back ends that run it.
//
// The scatter is described in rows. A row has the axes along which the index does not change: all
// but one in `index_add`, and often none in `scatter_add`. An entry is one index, together with the
// row of terms that it sends to a row of `out`. A key is the number of a row of `out`, in memory
// order, among the rows that an index can reach.
#pragma once

#include <cstdint>

#include "core/indexing.hpp"
#include "exact/force_exact.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/scalar.hpp"

namespace gridstride::detail {

/// The promise on scratch memory: this much for each entry and each output element, and a constant.
inline constexpr int scratch_bytes_per_item = 32;
inline constexpr int constant_scratch_bytes = 3 << 20;

struct Scatter {
  /// The operands of the nests. `key` has strides but no memory.
  enum Operand { source, out, index, key, input, operands };

  /// From an entry to its index, its row of `source`, and the key that index 0 would have there.
  LoopNest entries;
  /// Along a row, in `source` and `out`.
  LoopNest columns;
  /// From a key to its row of `out`.
  LoopNest keys;
  /// If the index is expanded along the scatter's own axis, each entry has `repeats` rows of terms,
  /// `repeat_stride` apart in `source`. Otherwise it has one.
  std::int64_t repeats = 1;
  std::int64_t repeat_stride = 0;
  /// Indices lie in [0, limit). Each step of one adds `key_step` to the key.
  std::int64_t limit = 0;
  std::int64_t key_step = 0;
  /// For messages.
  int axis = 0;

  /// The same terms by axis, with strides in `input` too. `along` is the scatter's own axis: a step
  /// is a position in `source` and `index`, but one more in the index's value in `out` and `input`.
  LoopNest::Axis along;
  LoopNest others;
  /// Whether `out` is `input`, and whether indices can reach every element of `out`.
  bool is_in_place = true;
  bool reaches_all = true;

  const void* index_data = nullptr;
  const void* source_data = nullptr;
  /// Null for an input of zeros.
  const void* input_data = nullptr;
  void* out_data = nullptr;
  DType index_dtype = DType::int64;
  DType dtype = DType::float32;
  /// Every term is multiplied by it. It has been checked against `dtype`.
  Scalar alpha = 1;
  bool force_exact = ForceExactPass::current();

  // Only the GPU's kernels know these three.
  /// Whether indices from -limit to -1 are valid too, and count from the back.
  bool wraps = false;
  /// An index whose terms are left out. None if it is negative.
  std::int64_t padding = -1;
  /// Whether each result is the `mean_of` its sum.
  bool averages = false;
};

/// `index` has the shape of the terms that are used, and is not empty.
Scatter make_scatter(const ConstView& input, int axis, const ConstView& index,
                     const ConstView& source, const View& target);

/// Runs it on the call's device. The back end calls `copy_input` once nothing else can throw, and
/// then adds into `out`, unless it writes all of `out` itself. On the CPU the indices must have
/// been checked; a GPU records a bad one, and drops its terms.
void run(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input);

void scatter_cpu(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input);
void scatter_cuda(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input);

/// Each row of the matrix `out` becomes the `mean_of` the rows of `source` that `index` sends to
/// it, or zero if there are none. The indices must have been checked.
void scatter_means_cpu(const Call& call, const ConstView& index, const ConstView& source,
                       const View& out);

}  // namespace gridstride::detail
