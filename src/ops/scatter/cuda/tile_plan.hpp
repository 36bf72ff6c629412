// The plan for a scatter whose blocks own their destinations. Plain C++, so it can be tested
// without a GPU.
//
// A "fiber" fixes every coordinate except that of the scatter's own axis. It has one entry at each
// "position" along that axis, and `limit` destinations that no other fiber reaches. A "tile" is a
// box of whole fibers, and one "part" of their destinations. If the index does not change along the
// innermost axis, the tile's fibers along it are the columns of "rows", and share their entries.
// tiles.cu has the algorithm.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

/// Up to this many elements, launches cost more than memory does. Beyond it, 16-byte accesses to
/// long rows, and a separate copy of the input, pay for theirs.
inline constexpr std::int64_t small_elements = 1 << 22;

/// A block has at most this many threads. More shorten a small call; fewer let the phases of
/// different tiles overlap.
inline constexpr int max_tile_threads = 512;

/// How many such blocks a multiprocessor holds. With two, rows would spill registers.
GRIDSTRIDE_HOST_DEVICE constexpr int tile_blocks(bool has_rows) { return has_rows ? 1 : 2; }

/// The columns of a row that a thread takes. More share the cost of finding the row, and take more
/// registers.
inline constexpr int tile_columns = 4;

/// The most entries of a tile. They and its slots, of which there are at most twice this many, are
/// numbered in 16 bits.
inline constexpr int max_tile_entries = 1 << 14;

/// The whole block takes about as long for one list as a thread takes for this many terms. So a
/// list is "heavy", and left to the block, if its length squared is more than this many times the
/// length of all lists.
inline constexpr int heavy_list_cost = 32;
inline constexpr int max_heavy_lists = 23;
static_assert(max_heavy_lists * max_heavy_lists * heavy_list_cost >= max_tile_entries);

/// The offsets in bytes of a block's arrays in shared memory. `TileMemory` says what they hold.
struct TileLayout {
  int keys;
  int used;
  int members;
  int terms;
  int slots;
};

struct ScatterTilePlan {
  /// Whether a destination's slot comes from a hash table, and not from its place in a range.
  bool is_hashed;
  /// Whether the kernel reads `input` and writes all of `out`, so that no copy comes first.
  bool copies_input;
  /// Whether entries are rows. If not, each term is loaded into shared memory beside its index.
  bool has_rows;

  /// The fibers' axes: the innermost if it lies inside the scatter's own axis in `out`, the next,
  /// and the rest.
  LoopNest::Axis inner;
  LoopNest::Axis outer;
  LoopNest rest;
  /// A tile has `tile_inner()` by `tile_outer` fibers, and 2^lane_bits neighbouring threads lie
  /// along `inner`.
  int lane_bits;
  int tile_outer;
  /// The blocks that share each fiber's destinations. Unless hashed, each has `range` of them.
  std::int64_t parts;
  int range;

  /// A thread reads one fiber while it can, since its addresses then only advance. 2 to this
  /// power of threads lie along a fiber's positions.
  int position_bits;

  /// The entries and the slots of a full tile.
  int entries;
  int slots;
  TileLayout layout;
  kit::LaunchPlan launch;

  int thread_bits() const { return kit::bit_width(launch.threads - 1); }
  int tile_inner() const { return (has_rows ? tile_columns : 1) << lane_bits; }
};

/// Whether a tile with a range of destinations should copy the input as it goes.
bool saves_copy(const Scatter& scatter);

/// None if a fiber does not fit in a block, or a stride or a count in 32 bits.
std::optional<ScatterTilePlan> plan_tiles(const Scatter& scatter, bool is_hashed,
                                          const kit::DeviceLimits& device);

}  // namespace gridstride::detail
