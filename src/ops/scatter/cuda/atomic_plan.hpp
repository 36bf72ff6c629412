// The plan for a scatter by integer atomics. Plain C++, so it can be tested without a GPU.
//
// A "cell" is an element of `out`, numbered by its distance from the lowest one that an index can
// reach. A float term is cut into "digits", and each "plane" has a 64-bit word for each cell, which
// adds up the digits of one weight. atomics.cu has the algorithm.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

/// The threads of a block that adds, and how many such blocks a multiprocessor has. More blocks
/// hide more latency; fewer have fewer caches to flush.
inline constexpr int atomic_threads = 512;
inline constexpr int atomic_blocks = 2;

/// The terms that a thread loads before it adds. More hide more latency, and take more registers.
inline constexpr int atomic_items = 4;

/// The cells that one sweep adds to. Their words take 16 MiB, and an H100 keeps two copies of them.
inline constexpr std::int64_t sweep_cells = 1 << 21;

struct AtomicPlan {
  /// From a term to its place in `source` and `index`, and to the place in `out` for index 0. It
  /// has its operands' addresses.
  LoopNest terms;
  /// The elements of `out` that an index can reach. Its only operand is `out`.
  LoopNest reached;
  /// The offset in `out` of cell 0, and the number of cells, gaps included.
  std::int64_t lowest_offset;
  std::int64_t cells;
  /// So few that a word cannot overflow, even if a whole fiber goes to one cell.
  int digit_bits;
  /// Enough for the type's whole range. Integers have none, and are added to `out` itself.
  int planes;
  /// Scattered atomics are fast only while their words stay in the L2 cache. So the terms are read
  /// in "sweeps", each of which adds those for this many values of the index.
  std::int64_t sweep_indices;

  /// The planes, and a word of flags for each cell.
  std::int64_t scratch_bytes() const { return planes == 0 ? 0 : cells * (8 * planes + 4); }
};

/// None for float64, for means, for an `alpha` that is not finite, for an `out` whose axes
/// interleave, and where the words would break the promise on scratch memory or could not be
/// numbered in 32 bits.
std::optional<AtomicPlan> plan_atomics(const Scatter& scatter);

/// The launch that adds this many terms.
kit::LaunchPlan plan_adding(std::int64_t terms, const kit::DeviceLimits& device);

}  // namespace gridstride::detail
