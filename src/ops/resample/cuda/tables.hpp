// The matrices of a resampling, written out in GPU memory for the length of one call.
#pragma once

#include <array>
#include <optional>

#include "ops/resample/problem.hpp"
#include "runtime/scratch.hpp"

namespace gridstride::detail {

/// Kernels load this many weights at once.
inline constexpr int tap_group = 4;

/// The weights that a table keeps for each row. An odd number of groups lets a copy in shared
/// memory serve neighbouring rows from separate banks.
inline std::int64_t table_pitch(std::int64_t most_taps) {
  return (kit::ceil_div<std::int64_t>(most_taps, tap_group) | 1) * tap_group;
}

/// One matrix. The default is the identity.
struct TapTable {
  Band* bands = nullptr;
  /// `pitch` values of `Real` for each row, which are zero past its band.
  void* weights = nullptr;
  std::int64_t pitch = tap_group;

  GRIDSTRIDE_HOST_DEVICE Band band(std::int64_t row) const {
    return bands != nullptr ? bands[row] : Band{row, 1};
  }
};

/// Queues the kernels that write a table for each resized axis. Padding needs none.
class TapTables {
 public:
  TapTables(const Call& call, const Resampling& problem);

  /// The table of one of the problem's axes, or the identity for -1.
  TapTable of(int axis) const { return axis >= 0 ? tables_.at(axis) : TapTable(); }

 private:
  std::array<TapTable, max_rank> tables_;
  std::optional<Scratch> scratch_;
};

}  // namespace gridstride::detail
