// The vector loop that writes a table's exact sums straight to a contiguous part of the output.
// Where a cell gets only a few terms, nearly every sum is exact, and writing is most of the work.
#pragma once

#include <type_traits>

#include "exact/cpu/loops.hpp"

namespace gridstride::detail::cpu {

/// The head of a cell of floats that has got no term. No term is -0, so no sum of terms is.
inline constexpr double untouched_head = -0.0;

/// Where a table keeps its sums. The parts that a form lacks count as zero.
enum class CellForm : std::uint8_t {
  /// In the array of heads.
  heads,
  /// In the array of pairs, for float64. An untouched cell has `untouched_head` twice.
  pairs,
  /// In the three arrays of `Estimates`.
  tracked,
};

/// The form for sums of T in which no addition rounds.
template <class T>
inline constexpr CellForm plain_form =
    std::is_same_v<T, double> ? CellForm::pairs : CellForm::heads;

struct Cells : Estimates {
  /// Each cell's head beside its tail. They take the memory of the tails and the errors.
  double* pairs;

  Cells operator+(std::int64_t offset) const {
    return {Estimates::operator+(offset), pairs + 2 * offset};
  }
};

/// Adds cell i to `out[i]` with one rounding, wherever the total is exact and does not overflow,
/// and makes that cell untouched again. It writes no other element. Returns whether every cell is
/// now untouched. `count` is at least `max_double_lanes`.
using WriteExactCells = bool (*)(Cells cells, CellForm form, void* out, int count);

/// The loop for the best instruction set, or null for an integer type.
WriteExactCells find_write_exact_cells(DType dtype);

}  // namespace gridstride::detail::cpu
