// Expands a sparse matrix's compressed rows. A thread checks one offset, and finds one term's row
// by binary search, so rows of very different lengths cost no more than equal ones. Neighbouring
// threads probe the same offsets.
#include <algorithm>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/sample/cuda/sparse_index.cuh"

namespace gridstride::detail {
namespace sample {
namespace {

__global__ void expand_kernel(IndexVector<> offsets, std::int64_t height, std::int64_t* rows,
                              std::int64_t row_step, std::int64_t terms, FaultReporter faults) {
  for (const std::int64_t i : kit::grid_stride(kit::max(terms, height + 1))) {
    if (i <= height && !is_good_offset(i, offsets[i], i > 0 ? offsets[i - 1] : 0, height, terms))
      faults.report({offsets[i], i, terms, offsets_axis});
    if (i >= terms) continue;
    // The last row that starts at or before the term. Bad offsets still give one of the rows.
    std::int64_t row = 0;
    for (std::int64_t count = height; count > 1; count -= count / 2)
      row += offsets[row + count / 2] <= i ? count / 2 : 0;
    rows[i * row_step] = row;
  }
}

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const RowExpansion& problem) {
  const std::int64_t height = problem.offsets.count() - 1;
  const std::int64_t terms = problem.rows.count();
  kit::launch(call.name(), sample::expand_kernel,
              kit::plan_grid_stride(std::max(terms, height + 1), cuda::limits()),
              call.stream().handle, sample::IndexVector<>::of(problem.offsets), height,
              static_cast<std::int64_t*>(problem.rows.data()), problem.rows.strides()[0], terms,
              fault_reporter(call, bad_sparse_index));
}

}  // namespace gridstride::detail
