// The checked calls of this family, and the back ends that run them. No tensor of a problem is
// empty. On the CPU, indices and batch indices have been checked; a GPU records a bad one, and
// drops its terms.
//
// Most passes are one computation, a weighted gather: each row of a `destination` is the exact sum
// of some rows of a `source`, each times a weight. A row is the channels of one pixel, point or
// bin. The exceptions are a grid's samples, the gradient of a grid or of a sparse matrix's values,
// and `RowExpansion`.
#pragma once

#include <optional>

#include "exact/force_exact.hpp"
#include "gridstride/detail/call.hpp"
#include "ops/sample/box_arithmetic.hpp"
#include "ops/sample/grid_arithmetic.hpp"
#include "runtime/cuda.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// The points of `grid_sample`, and the rule by which they read the input.
struct Grid {
  /// (N, spatial..., rank).
  ConstView points;
  /// 2 or 3.
  int rank;
  SampleMode mode;
  SamplePadding padding;
  bool align_corners;
  /// The input's size and the order of the derivative, along x, y and z.
  std::int64_t sizes[3] = {1, 1, 1};
  int orders[3] = {};

  bool has_derivatives() const { return orders[0] + orders[1] + orders[2] > 0; }

  /// `Real` is float or double.
  template <class Real>
  GridAxis<Real> axis(int number) const;
};

/// `grid_sample`, from the input to the output.
struct GridSampling {
  Grid grid;
  ConstView source;
  View destination;
};

/// Its transpose, from the output's gradient to the input's.
struct TransposedGridSampling {
  Grid grid;
  ConstView source;
  View destination;
  bool force_exact = ForceExactPass::current();
};

/// The gradient of the grid, in any mode but the nearest.
struct GridGradient {
  Grid grid;
  ConstView grad_output;
  ConstView input;
  View destination;
};

/// `roi_align`, from the input to the bins or, transposed, from the bins' gradient to the input's.
struct BinSampling {
  Boxes boxes;
  bool is_transposed;
  ConstView source;
  View destination;
  bool force_exact = ForceExactPass::current();
};

/// `source` and `destination` are matrices. A term whose value is zero still counts, so that it
/// passes on a NaN.
///
/// If it `is_compressed`, `rows` holds *offsets*: where each row's terms start, and where the last
/// row's end. Each back end checks those itself. A GPU leaves a row with a bad offset empty.
struct SparseProduct {
  ConstView rows;
  ConstView columns;
  std::optional<ConstView> values;
  ConstView source;
  View destination;
  bool is_compressed = false;
  bool force_exact = ForceExactPass::current();
};

/// Offsets start at 0, never fall, and end at the number of terms.
GRIDSTRIDE_HOST_DEVICE inline bool is_good_offset(std::int64_t position, std::int64_t offset,
                                                  std::int64_t previous, std::int64_t rows,
                                                  std::int64_t terms) {
  return offset >= (position == rows ? terms : previous) && offset <= (position == 0 ? 0 : terms);
}

/// Writes the row of each term of a compressed matrix, as int64. With bad offsets, a GPU writes any
/// of the rows.
struct RowExpansion {
  ConstView offsets;
  View rows;
};

/// `destination[i]` is the exact dot product of the rows `left[rows[i]]` and `right[columns[i]]`.
struct SparseDots {
  ConstView rows;
  ConstView columns;
  ConstView left;
  ConstView right;
  View destination;
  bool force_exact = ForceExactPass::current();
};

/// A box's batch index that is not in [0, high). `value` holds the bits of a double.
extern const FaultKind bad_batch_index;

GRIDSTRIDE_HOST_DEVICE inline BadData bad_box(const Boxes& boxes, std::int64_t box) {
  return {kit::bit_cast<std::int64_t>(boxes.field<double>(box, 0)), 0, boxes.images};
}

/// An index of a sparse matrix that is not in [0, high). `axis` is 0 for a row, and 1 for a column.
/// With `offsets_axis`, it is the bad offset at position `low`, in a matrix of `high` terms.
extern const FaultKind bad_sparse_index;
inline constexpr int offsets_axis = 2;

void sample_cpu(const Call& call, const GridSampling& problem);
void sample_cpu(const Call& call, const TransposedGridSampling& problem);
void sample_cpu(const Call& call, const GridGradient& problem);
void sample_cpu(const Call& call, const BinSampling& problem);
void sample_cpu(const Call& call, const SparseProduct& problem);
void sample_cpu(const Call& call, const RowExpansion& problem);
void sample_cpu(const Call& call, const SparseDots& problem);

void sample_cuda(const Call& call, const GridSampling& problem);
void sample_cuda(const Call& call, const TransposedGridSampling& problem);
void sample_cuda(const Call& call, const GridGradient& problem);
void sample_cuda(const Call& call, const BinSampling& problem);
void sample_cuda(const Call& call, const SparseProduct& problem);
void sample_cuda(const Call& call, const RowExpansion& problem);
void sample_cuda(const Call& call, const SparseDots& problem);

/// Runs a problem on the call's device.
template <class Problem>
void run_sampling(const Call& call, const Problem& problem) {
  if (!call.device().is_cuda()) return sample_cpu(call, problem);
  if constexpr (cuda::built) sample_cuda(call, problem);
}

}  // namespace gridstride::detail
