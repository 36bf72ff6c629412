// The vector loop that writes a table's exact sums straight to a contiguous part of the output.
// Where a cell gets only a few terms, nearly every sum is exact, and writing is most of the work.
#pragma once

#include <type_traits>

#include "exact/cpu/loops.hpp"

namespace gridstride::detail::cpu {

/// The head of a cell of floats that has got no term. No term is -0, so no sum of terms is.
inline constexpr double untouched_head = -0.0;

/// Which of the three arrays of `Estimates` a table has in use. Each includes those before it. The
/// others count as zero, whatever they hold.
enum class CellParts : std::uint8_t { heads, tails, errors };

/// The parts that sums of T need when no addition rounds.
template <class T>
inline constexpr CellParts plain_parts =
    std::is_same_v<T, double> ? CellParts::tails : CellParts::heads;

/// Adds cell i to `out[i]` with one rounding, wherever the total is exact and does not overflow,
/// and makes that cell untouched again. It writes no other element. Returns whether every cell is
/// now untouched. `count` is at least `max_double_lanes`.
using WriteExactCells = bool (*)(Estimates cells, CellParts parts, void* out, int count);

/// It is null for integers.
WriteExactCells find_write_exact_cells(DType dtype);

}  // namespace gridstride::detail::cpu
