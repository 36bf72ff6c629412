// The numbers that decide how fast a resampling runs on a GPU. None of them changes a result.
#pragma once

#include <cstdint>

#include "gridstride/kit/config.hpp"

namespace gridstride::detail {

// Slices.

/// With runs shorter than this, the sweep goes through planes. Sweeping a filtered axis saves
/// arithmetic, but short runs waste sectors.
inline constexpr int least_run_bytes = 64;
/// A plane with more rows than this is swept by its rows even so, since the runs of a sweep then
/// join up.
inline constexpr int most_plane_rows = 64;
/// The most steps of a sweep through planes. More share a block's setup; fewer make more blocks.
inline constexpr int most_plane_steps = 32;
/// A small call takes fewer steps, so that a slice has this many elements for each resident thread.
inline constexpr int least_slice_items = 16;

// The pull.

/// Larger blocks share the sweep's table more widely; smaller ones fit their registers better.
inline constexpr int pull_threads = 128;
/// A thread's places, where they are not a pack of channels. More share the loop's overhead, and
/// each takes 6 to 20 registers.
inline constexpr int pull_places = 4;
/// The rows of a segment, whose table is in shared memory.
inline constexpr int most_pull_rows = 128;
/// How many slices ahead to prefetch. More hide more latency, and crowd the L2 cache.
inline constexpr int pull_prefetch_slices = 2;

/// What starting a segment costs, in rows. Short segments keep the writes of all blocks close
/// together, which suits the memory. Long ones save instructions, which 16-bit types and wide
/// curves are short of.
constexpr double pull_setup_rows(int element_size, int slice_taps) {
  return (slice_taps <= 2 ? 0.4 : 3) * (element_size == 2 ? 8 : 1);
}

// The push.

/// The elements of a slice that a thread loads. Each takes a register for each open result.
GRIDSTRIDE_HOST_DEVICE constexpr int push_items(int element_size) {
  return element_size == 8 ? 4 : 8;
}

/// The finished slices that are filtered together. More share more index arithmetic, and take more
/// shared memory. It must be a multiple of the number of open results.
inline constexpr int push_batch = 4;
/// A larger block has a tile with less halo, but fewer blocks overlap each other's barriers.
inline constexpr int usual_push_threads = 256;
inline constexpr int most_push_threads = 512;
inline constexpr double large_block_cost = 1.2;
/// What it costs to break a run of the source, as bytes loaded. It trades long runs against small
/// halos.
inline constexpr int run_overhead_bytes = 64;
/// The most channels, and results along the middle axis, that the planner tries for a tile. Larger
/// ones would leave room for few columns.
inline constexpr int most_tile_channels = 512;
inline constexpr int most_tile_lines = 64;
/// The row's weights in shared memory. More allow wider tiles; fewer leave room for more blocks.
inline constexpr int most_row_weights = 2048;
/// The slices of a segment, whose weights are in shared memory.
inline constexpr int most_push_slices = 512;
/// What starting a segment costs, in slices.
inline constexpr int push_setup_slices = 16;
/// How far ahead a thread prefetches. Twice as far evicts lines from the L2 cache before they are
/// used.
inline constexpr int push_prefetch_bytes = 64;

// Moves.

inline constexpr int move_threads = 128;

/// The steps that a thread loads at once. More keep more loads in flight, and take more registers,
/// of which a fold needs two for each word.
GRIDSTRIDE_HOST_DEVICE constexpr int move_round(int word_bytes, bool folds) {
  return word_bytes == 2 && !folds ? 4 : 2;
}

/// The steps that a thread takes. More share its index arithmetic, of which padding has the least.
/// Fewer even out the blocks.
constexpr int move_steps(int word_bytes, bool only_pads) {
  return word_bytes == 2 ? 8 : only_pads ? 2 : 4;
}

/// A corner with more terms than this keeps the whole kernel waiting, unless its thread loads a
/// batch of them at once. That takes registers, and so leaves room for fewer blocks.
inline constexpr std::int64_t most_shallow_terms = 64;
inline constexpr int deep_fold_batch = 8;
inline constexpr int deep_fold_blocks = 5;

/// One thread adds all the terms of a corner. With more than this, the axes are folded one at a
/// time.
inline constexpr std::int64_t most_fold_terms = 4096;

// The direct kernel.

/// The block size. A third of the threads write the tables of each axis.
inline constexpr int direct_resizing_threads = 384;
/// The blocks for each multiprocessor. More hide more latency, and each writes the tables again.
inline constexpr int direct_blocks = 2;
/// The sizes of the tables, for all axes together. Larger ones take longer to write than a launch.
inline constexpr int most_direct_positions = 512;
inline constexpr int most_direct_weights = 2048;
/// One thread adds all the terms of a result. More would keep the GPU waiting for it.
inline constexpr int most_direct_terms = 128;
/// The terms for each thread that the GPU can hold, with the cost of locating a result as terms.
/// With more, the sweeps make up for their second launch.
inline constexpr int direct_work_per_thread = 10;
inline constexpr int direct_result_cost = 4;

// Passes.

/// The block size, which is also the most threads that can share one result.
inline constexpr int pass_threads = 256;

}  // namespace gridstride::detail
