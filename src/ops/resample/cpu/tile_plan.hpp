// How a filter's results are cut into tiles.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>

#include "ops/resample/problem.hpp"

namespace gridstride::detail::cpu {

/// How many times as many positions as it has taps a tile may read along an axis, in order to read
/// them as one run. Beyond that it lists them. Only near neighbours can share a vector.
inline std::int64_t allowed_waste(const Resampling::Axis& axis, std::int64_t lanes) {
  return std::abs(axis.source_stride) < lanes ? 8 : 1;
}

struct TilePlan {
  /// Each axis is cut into so many even pieces, and a tile is one piece of each.
  std::array<std::int64_t, max_rank> pieces{};
  /// Whether a thread keeps the taps of all of an axis's pieces, or only those of the latest.
  std::array<bool, max_rank> keeps_taps{};
  /// The axes in the order in which a tile's number counts their pieces, fastest first.
  Dims digits;
  std::int64_t tiles = 1;
  /// As `parallel_for` takes it.
  double effort = 0;
};

/// The arguments are those of `filter_tiles`, with the number of chunks, or 0.
TilePlan plan_tiles(const Resampling& problem, const Dims& order, std::int64_t chunks,
                    std::int64_t lanes);

}  // namespace gridstride::detail::cpu
