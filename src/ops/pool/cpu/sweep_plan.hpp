// How a sweep cuts a pooling into tiles that fit a thread's scratch.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/pool/cpu/traversals.hpp"

namespace gridstride::detail::cpu {

/// A tile is `rows` rows of results, over a segment of the columns and a block of channels.
struct SweepPlan {
  /// Selects the size of the destination.
  AxisSize size;
  std::int64_t channels;
  /// This is 1, unless the channels are too few to fill a vector. Then it is the number of lanes.
  std::int64_t rows;
  /// The most leaves in a column of a window.
  std::int64_t layers;
  /// Whether no window has more than one line.
  bool has_single_lines;
  /// The most columns that a tile reads, and the most that it writes.
  std::int64_t columns;
  /// The rows of results, counted over all batches and blocks of channels.
  std::int64_t all_rows;
  /// Where rows are too few for the threads, each is cut into this many parts.
  std::int64_t parts;
};

/// What the vector loops and `LineReader` require of a plan.
struct SweepLimits {
  std::int64_t lanes;
  std::int64_t lane_bytes;
  std::int64_t reader_bytes;
  std::int64_t most_masked_channels;
};

/// Returns nothing if the windows are too large for a sweep, or too few to keep its threads busy.
std::optional<SweepPlan> plan_sweep(const Pooling& pooling, const Workers& workers,
                                    const SweepLimits& limits);

}  // namespace gridstride::detail::cpu
