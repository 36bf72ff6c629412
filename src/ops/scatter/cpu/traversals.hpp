// The CPU's two ways to scatter. Both need valid indices. Each calls `copy_input` only after
// allocating its scratch memory, so that a failed allocation leaves the output untouched.
#pragma once

#include <cstdint>

#include "exact/cpu/tile.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail::cpu {

/// For rows that are contiguous in the source: groups the entries by key, and sums each group.
void scatter_rows(const Scatter& scatter, const Summation& summation,
                  FunctionRef<void()> copy_input);

/// For every other layout: adds each term to a running sum for its destination.
void scatter_cells(const Scatter& scatter, const Summation& summation,
                   FunctionRef<void()> copy_input);

/// Calls `visit` with the indices, as a pointer of their type.
template <class Visit>
void with_indices(const Scatter& scatter, Visit visit) {
  if (scatter.index_dtype == DType::int32)
    return visit(static_cast<const std::int32_t*>(scatter.index_data));
  visit(static_cast<const std::int64_t*>(scatter.index_data));
}

}  // namespace gridstride::detail::cpu
