// The numbers that decide how fast a pooling runs on a GPU. None of them changes a result.
#pragma once

#include <cstdint>

#include "gridstride/dtype.hpp"
#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::detail {

// These are compiled into the kernels.

/// Only float32 and the 16-bit floats get packed and unrolled kernels, which bounds the build time.
constexpr bool is_tuned(DType dtype) { return dtype <= DType::float32; }

/// Results that a thread computes at once. More share more index arithmetic; fewer take fewer
/// registers.
inline constexpr int pool_items = 4;

/// The widest load or store of one thread.
inline constexpr int widest_access_bytes = 16;

/// A mean keeps no winners, so it has the registers for a whole 16-byte pack of channels.
GRIDSTRIDE_HOST_DEVICE constexpr int packed_mean_items(int element_size) {
  return widest_access_bytes / element_size;
}

inline constexpr int direct_threads = 256;
/// The widest window that the direct kernels take. Wider ones need more registers for column sums.
inline constexpr int direct_columns = 8;
/// The largest square of taps that they unroll. Each tap of each item takes a register.
inline constexpr int largest_unrolled_side = 3;

/// Whether a mean's gradient, unrolled to this side, sums once for all rows that the same outputs
/// reach. Where three outputs reach a row, neighbouring rows seldom share them.
GRIDSTRIDE_HOST_DEVICE constexpr bool shares_rows(int side) { return side < 3; }

inline constexpr int strip_threads = 256;
/// The strips and leaves that a block keeps in shared memory. More leaves make the halo a smaller
/// part of the work; fewer leave room for more resident blocks.
inline constexpr int most_strips = 128;
inline constexpr int most_strip_leaves = 4096;

inline constexpr int team_threads = 256;

/// Outputs of one layer that a thread takes. More make a tile wider; fewer take fewer registers.
inline constexpr int tile_items = 4;
inline constexpr int tile_threads = 384;

/// What only the planner reads.
struct PoolTuning {
  /// The unit in which a GPU writes memory. A store that covers part of one costs a read as well.
  static constexpr int sector_bytes = 32;

  struct Direct {
    /// Up to this width, a thread reads a window faster than a team could share it out.
    static constexpr int narrow_columns = 4;
    /// In channels-first, neighbouring threads read a window's step apart. Beyond this step their
    /// loads coalesce so badly that teams, which read along the window, are faster.
    static constexpr int longest_coalesced_step = 4;
    /// With fewer threads than the GPU holds, divided by this, too few warps hide the latency of a
    /// wide window's loads. Teams bring more threads to the same windows.
    static constexpr int underfill_divisor = 2;

    /// A max unrolls no smaller square than this, which saves compiling a kernel for one tap.
    static constexpr int least_max_side = 2;

    /// A thread takes more planes only while the grid still fills the GPU this many times over.
    /// More waves even out the end of the kernel; fewer let more planes share a window's setup.
    static constexpr int least_waves = 4;
    /// The most times that a thread moves on to other planes. A mean has more setup to share.
    static constexpr int most_max_iterations = 4;
    static constexpr int most_mean_iterations = 16;

    /// Rows of a mean's gradient that one thread writes. More share more sums; fewer leave a single
    /// plane more threads.
    static constexpr int most_site_rows = 16;
    /// Writing several rows splits a warp's stores at the rows' ends. If those lie inside sectors,
    /// it pays only for rows of this many sectors. Dividing each term makes sums dearer, and so
    /// makes it pay sooner.
    static constexpr int least_row_sectors = 32;
    static constexpr int least_weighted_row_sectors = 4;

    /// In channels-last, a block covers a band of 2^bits rows and depths. Thicker bands find more
    /// of their windows' overlap in the first-level cache, but idle more threads at an axis's end.
    static constexpr int band_row_bits = 2;
    static constexpr int band_depth_bits = 1;
    /// To bound that waste, an axis gets thicker bands only once it has this many of the thinner.
    static constexpr int least_bands = 8;
  };

  struct Strips {
    /// Sharing columns repays the trip through shared memory for windows this wide, or with more
    /// than one leaf in a column, if at least `least_overlap` of them cover each column.
    static constexpr int least_columns = 5;
    static constexpr int least_overlap = 3;
    /// The most leaves in a column. More would leave each round too few columns for its threads.
    static constexpr int most_rounds = 8;
    /// The strips that a block should hold, even if that shortens them and so adds halo. In
    /// channels-last a warp reads across strips. In channels-first, neighbours share input rows.
    static constexpr int strips_channels_last = kit::warp_size;
    static constexpr int strips_channels_first = 4;
    /// A block takes more strips than that only while each multiprocessor gets this many blocks.
    static constexpr int blocks_per_multiprocessor = 4;
  };

  struct Teams {
    /// Channel groups side by side in channels-last. More read longer runs of memory; fewer leave a
    /// team more leaves in each round.
    static constexpr int most_breadth = 16;
    /// The size that a team grows from. Smaller teams spend less time on their trees, but read
    /// shorter runs.
    static constexpr int least_size = 16;
    /// Teams grow, and then windows are split, until the grid fills the GPU this many times over.
    static constexpr int waves = 2;
    /// The most blocks that share a window. One thread adds all of their partial results.
    static constexpr int most_splits = 1024;
    /// The most partial results in all. Each takes up to 16 bytes of scratch memory.
    static constexpr int most_split_results = 1 << 15;
  };

  struct Tiles {
    /// Blocks on one multiprocessor. More hide each other's barriers; fewer have larger tiles.
    static constexpr int resident_blocks = 2;
    /// Shared memory that each block leaves for its static variables and for the driver.
    static constexpr int reserved_shared_bytes = 2048;
    /// A small tensor gets small tiles, which spread it over the GPU. Below this size a block's
    /// setup would cost more than that gains.
    static constexpr int least_shared_bytes = 8 << 10;

    /// The layers of a tile. Deeper tiles have less halo along D, but a longer table of layers.
    static constexpr int deepest_tile = 128;
    /// A ring holds all the layers of a window. Windows deeper than this would leave too little
    /// shared memory for each layer, so they get shallow tiles that fit in the ring whole.
    static constexpr int longest_ring = 16;
    static constexpr int shallow_tile = 8;

    /// The extent that a tile starts with along the fastest axis in memory. Long runs are written
    /// efficiently; short ones leave room to grow the axes that have a halo.
    struct ChannelRun {
      int whole_sectors;
      /// Where the channels end inside a sector, so does each run, and longer ones make up for it.
      int split_sectors;
    };
    static constexpr ChannelRun channels_without_row_halo{64, 128};
    static constexpr ChannelRun channels_with_row_halo{16, 48};
    static constexpr int columns_without_overlap = 1024;
    static constexpr int columns_with_overlap = 128;
    /// With more than `many_phases` overlapping windows the halo dominates, and squarer tiles win.
    static constexpr int many_phases = 32;
    static constexpr int columns_with_many_phases = 32;

    /// A tile grows by at least its extent divided by this. Larger steps plan faster; smaller ones
    /// fill shared memory more exactly.
    static constexpr int growth_divisor = 8;
    /// Extents along the fastest axis are multiples of this, so that tiles start on sectors.
    static constexpr int run_multiple = 8;
    /// Other extents are multiples of the stride, so that tiles start where windows do. For strides
    /// above this, the rounding would waste more than it saves.
    static constexpr int largest_aligned_stride = 4;

    /// The grid should fill the GPU this many times over. More waves balance the multiprocessors;
    /// fewer let longer sweeps share a block's setup.
    static constexpr int waves = 4;
    /// To make more blocks, a tile's depth is halved while it is at least this many rings. In
    /// shallower tiles the halo along D would cost too much.
    static constexpr int least_rings_to_halve = 8;
    /// A block gets enough threads that each writes at most this many slots of a layer. More
    /// threads write sooner, but idle while the others add.
    static constexpr int slots_per_writer = 4;
  };
};

}  // namespace gridstride::detail
