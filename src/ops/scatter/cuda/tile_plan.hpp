// The plan for a scatter whose blocks own their destinations. Plain C++, so it can be tested
// without a GPU.
//
// A "fiber" fixes every coordinate along which the index changes, except that of the scatter's own
// axis. It has one entry at each "position" along that axis, and `limit` destinations that no other
// fiber reaches. A "tile" is a box of whole fibers, some of their columns, and one "part" of their
// destinations. tiles.cu has the algorithm.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

/// A block has at most this many threads. More shorten a small call; fewer let the phases of
/// different tiles overlap.
inline constexpr int max_tile_threads = 512;

/// The most entries of a tile. They and its slots, of which there are up to twice as many, are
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

struct TilePlan {
  /// Whether a destination's slot comes from a hash table, and not from its place in a range.
  bool is_hashed;
  /// Whether the kernel reads `input` and writes all of `out`, so that no copy comes first.
  bool copies_input;
  /// Whether each entry is a single term, which is loaded into shared memory beside its index.
  bool stages_terms;

  /// The fibers' axes: one that lies inside the scatter's own axis in `out`, a second, and the
  /// rest. A tile has up to `tile_inner` by `tile_outer` fibers.
  LoopNest::Axis inner;
  LoopNest::Axis outer;
  LoopNest rest;
  int tile_inner;
  int tile_outer;
  /// A tile has 2^column_bits columns, and a "team" of as many threads takes each destination.
  int column_bits;
  /// The blocks that share each fiber's destinations. Unless hashed, each has `range` of them.
  std::int64_t parts;
  int range;

  /// Of a full tile.
  int entries;
  int slots;
  TileLayout layout;
  kit::LaunchPlan launch;
};

/// None if a fiber does not fit in a block, or a stride or a count in 32 bits.
std::optional<TilePlan> plan_tiles(const Scatter& scatter, bool is_hashed,
                                   const kit::DeviceLimits& device);

}  // namespace gridstride::detail
