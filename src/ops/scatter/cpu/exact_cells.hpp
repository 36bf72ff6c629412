// The vector loop that writes a table's exact sums straight to a contiguous part of the output.
// Where a cell gets only a few terms, nearly every sum is exact, and writing is most of the work.
#pragma once

#include "exact/cpu/loops.hpp"

namespace gridstride::detail::cpu {

/// The head of a cell of floats that has got no term. No term is -0, so no sum of terms is.
inline constexpr double untouched_head = -0.0;

/// Adds cell i to `out[i]` with one rounding, wherever the total is exact and does not overflow,
/// and makes that cell untouched again. It writes no other element. Returns whether every cell is
/// now untouched. `count` is at least `max_double_lanes`. Without `has_tails` it reads only the
/// heads.
using WriteExactCells = bool (*)(Estimates cells, bool has_tails, void* out, int count);

/// It is null for integers.
WriteExactCells find_write_exact_cells(DType dtype);

}  // namespace gridstride::detail::cpu
