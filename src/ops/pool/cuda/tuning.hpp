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

inline constexpr int line_threads = 128;
/// The blocks on a multiprocessor. More hide more of a thread's setup; fewer leave it more
/// registers.
inline constexpr int line_blocks = 4;
/// The columns whose loads are in flight together. More take more registers, and so do items that
/// each need an address.
GRIDSTRIDE_HOST_DEVICE constexpr int line_columns(bool is_packed) { return is_packed ? 8 : 4; }
/// The most columns of leaves. Each doubling takes a register for each item.
inline constexpr int most_line_columns = 64;

/// A thread's columns. Two share the work of each row, and one instruction of a 16-bit max.
inline constexpr int slide_items = 2;
inline constexpr int slide_threads = 128;
/// The blocks on a multiprocessor, which leaves a thread 64 registers.
inline constexpr int slide_blocks = 8;

/// The largest block of a staged kernel. Two of them leave a thread 64 registers.
inline constexpr int stage_threads = 512;
/// The places in a line that a thread keeps. A max compares two in one instruction. A mean does
/// less for each, so more of them share the cost of a row.
inline constexpr int staged_max_items = 2;
inline constexpr int staged_mean_items = 4;
/// The widest window for which a mean's second pass is unrolled. Each leaf takes a register.
inline constexpr int widest_staged_mean = 16;
/// The places that a thread keeps in that pass, if it is unrolled to `side`.
GRIDSTRIDE_HOST_DEVICE constexpr int joined_items(int side) {
  return side <= largest_unrolled_side ? staged_mean_items : 1;
}

/// Outputs that a lane takes in one step. More keep more loads in flight; fewer take fewer
/// registers. The ninth holds the halo, so that rows a little longer than a power of two do not
/// need twice the steps.
inline constexpr int tile_items = 9;
/// Warps on one multiprocessor. More hide more latency; fewer have more registers and larger tiles.
inline constexpr int tile_resident_warps = 16;

inline constexpr int mark_threads = 256;
/// The blocks on a multiprocessor, which leaves a thread 64 registers.
inline constexpr int mark_blocks = 4;
/// The planes in which a thread marks the winner of one output. They share its index arithmetic.
inline constexpr int mark_planes = 4;
/// Inputs whose marks a thread reads. Few are marked, so more of them give a block more boxes to
/// share out. Fewer make more blocks.
inline constexpr int mark_items = 16;
/// The lines of a leaf whose loads are in flight together. More idle on the many short leaves.
inline constexpr int mark_lines = 8;
/// An element's team has one lane for about this many of the outputs that chose it. Fewer idle more
/// lanes beside a small box; more read a large one in shorter pieces.
inline constexpr int outputs_per_mark_lane = 2;

inline constexpr int claim_threads = 512;
/// The indices that a thread loads at once. More hide more latency; fewer take fewer registers.
inline constexpr int claim_items = 8;
/// A tile's lists of chunks: one for each of those loads in each warp.
inline constexpr int claim_lists = claim_items * claim_threads / kit::warp_size;
/// The results that a thread stores at once, whose claims are 16 bytes of shared memory.
inline constexpr int claim_pack = 4;

/// What only the planner reads.
struct PoolTuning {
  /// The unit in which a GPU writes memory. A store that covers part of one costs a read as well.
  static constexpr int sector_bytes = 32;
  /// The shared memory that the driver takes for each block.
  static constexpr int driver_shared_bytes = 1024;

  /// If this many windows cover a position along one axis, it pays to share or cache their taps.
  static constexpr int least_overlap = 3;
  /// A max unrolls no smaller square than this, which saves compiling a kernel for one tap.
  static constexpr int least_max_side = 2;

  struct Boxes {
    /// What an end of a run costs, as if it were so many more bytes. A higher cost makes runs
    /// longer; a lower one leaves more room for the axes that have a halo.
    static constexpr float seam_bytes = 64;
    /// The share of that cost that remains if runs end where sectors do.
    static constexpr float aligned_seam_share = 0.25F;
    /// Once it cannot double, a tile grows by its extent divided by this. Larger steps plan faster;
    /// smaller ones fill shared memory more exactly.
    static constexpr int fine_growth_divisor = 6;
    /// A team is sized so that each thread copies about this many packs of a run. More share the
    /// cost of finding the run; fewer make longer accesses.
    static constexpr int packs_per_thread = 4;
    static constexpr int least_team = 8;
  };

  struct Stages {
    /// A smaller tensor is done sooner than staging is planned.
    static constexpr int least_elements_to_stage = 1 << 21;
    /// Staging is chosen only if the blocks load at most this much for each element. A float32 max
    /// has no bandwidth to spare, and the two passes over large windows save enough to allow more.
    static constexpr float most_overfetch = 2.25F;
    static constexpr float most_32_bit_overfetch = 1.05F;
    static constexpr float most_separable_overfetch = 4;
    /// Teams share a large window better than a block whose threads are less busy than this.
    static constexpr float least_busy_share = 0.12F;
    /// Up to this side, windows that hardly overlap cost fewer instructions in a direct kernel than
    /// in two passes.
    static constexpr int most_direct_side = 5;
    /// Deeper windows of small squares leave a tile too few results.
    static constexpr int most_square_layers = 4;
    /// With more int64 indices than this to store, a max is short of bandwidth in any type.
    static constexpr float most_indices_for_each_input = 0.4F;
    /// A max's shorter rows of wide results are written faster by threads in the order of memory.
    static constexpr int least_stored_row = 16;
    /// A mean's gradient is staged if it has this many results for each term.
    static constexpr int least_growth = 4;
    /// In channels-last, more channels would leave such a tile too few positions to share terms.
    static constexpr int most_gradient_channels = 128;

    /// The blocks that share a multiprocessor's memory. More hide more of each other's loads; fewer
    /// have larger tiles, with less halo and less setup for each result.
    static constexpr int usual_blocks = 3;
    /// A small plane fits whole in a smaller tile, and so has no halo to save.
    static constexpr int small_plane_bytes = 30 << 10;
    static constexpr int small_plane_blocks = 6;
    /// Nor has a gradient in channels-first whose source is small.
    static constexpr int small_source_blocks = 4;
    /// If the blocks would load more than this for each element, only so many share it.
    static constexpr float usual_overfetch = 2.25F;
    static constexpr int least_resident_blocks = 2;
    /// Shared memory for what the estimate of a tile omits, and for a block's static variables.
    static constexpr int unestimated_bytes = 1536;
    static constexpr int static_shared_bytes = 16;
    /// A small tensor is cut into this many tiles for each multiprocessor, but none gets fewer than
    /// `least_elements`, which repay a block's setup.
    static constexpr int least_blocks = 6;
    static constexpr int least_elements = 2048;
    /// The least threads on a multiprocessor. More hide more latency; fewer share their setup among
    /// more rows.
    static constexpr int resident_max_threads = 704;
    static constexpr int resident_mean_threads = 512;
    static constexpr int least_threads = 128;
    /// A thread's setup costs as much as this many rows.
    static constexpr int setup_turns = 3;
    /// In channels-last, a tile with no halo would be a few very long lines, too few to repay a
    /// thread's setup. So its rows count as having this halo. More gives shorter runs.
    static constexpr float disjoint_row_halo = 1;
    /// With fewer tiles along an axis, the planner measures their boxes instead of bounding them.
    static constexpr int most_measured_tiles = 32;
    /// With no more results in a row than this, a warp reads many rows of the box at once.
    static constexpr int narrow_line = 8;
  };

  struct Direct {
    /// Up to this width, a thread reads a window faster than a team could share it out.
    static constexpr int narrow_columns = 4;
    /// In channels-first, neighbouring threads read a window's step apart. Beyond this step their
    /// loads coalesce so badly that teams, which read along the window, are faster.
    static constexpr int longest_coalesced_step = 4;
    /// With fewer threads than the GPU holds, divided by this, too few warps hide the latency of a
    /// wide window's loads. Teams bring more threads to the same windows.
    static constexpr int underfill_divisor = 2;

    /// One thread scans a large fractional window only if there are this many results for each of
    /// its taps. With fewer, the threads are too few to hide so long a scan.
    static constexpr int least_results_for_each_tap = 256;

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
    /// Where windows overlap much, sharing columns repays the trip through shared memory if they
    /// are this wide, or have more than one leaf in a column.
    static constexpr int least_columns = 5;
    /// The most leaves in a column. More would leave each round too few columns for its threads.
    static constexpr int most_rounds = 8;
    /// The strips that a block should hold, even if that shortens them and so adds halo. In
    /// channels-last a warp reads across strips. In channels-first, neighbours share input rows.
    static constexpr int strips_channels_last = kit::warp_size;
    static constexpr int strips_channels_first = 4;
    /// A block takes more strips than that only while each multiprocessor gets this many blocks.
    static constexpr int blocks_per_multiprocessor = 4;
  };

  struct Sliding {
    /// In channels-first, a warp's stores of shorter rows split so many sectors that windows of 3
    /// are faster in a direct kernel.
    static constexpr int least_columns = 48;
    /// How far ahead a thread prefetches, in the bytes of its own column. More keep more loads in
    /// flight; fewer delay the first row less.
    static constexpr int bytes_ahead = 8;
    /// Strips are cut until the grid fills the GPU this many times over, if they keep `long_strip`
    /// rows. Shorter strips read more rows twice.
    static constexpr int waves = 8;
    static constexpr int long_strip = 32;
    /// To fill the GPU once, they are cut down to this.
    static constexpr int shortest_strip = 4;
  };

  struct Lines {
    /// With fewer threads than the GPU holds, divided by this, teams keep more loads in flight.
    static constexpr int underfill_divisor = 12;
    /// With fewer channels, and in channels-first, a warp's loads do not coalesce.
    static constexpr int least_channels = 32;
    /// Even so, with no more lines than this a team's threads would each load too little to repay
    /// their setup.
    static constexpr int most_uncoalesced_lines = 2;
    /// With more lines, teams are faster for all but a 16-bit mean of packed channels.
    static constexpr int few_lines = 4;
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
    /// Shared memory that a warp leaves for the driver, and for what the estimate of a tile omits.
    static constexpr int reserved_shared_bytes = 1536;
    /// A small tensor gets small tiles, which spread it over the GPU. Below this size a warp's
    /// setup would cost more than that gains.
    static constexpr int least_shared_bytes = 2048;

    /// A ring holds all the layers of a window. Windows deeper than this would leave too little
    /// shared memory for each layer, so they get shallow segments that fit in the ring whole.
    static constexpr int longest_ring = 16;
    static constexpr int shallow_ring = 8;
    /// With this many layers for each layer of outputs, it costs little to read the outputs again
    /// for each one, and the ring holds a single, larger layer.
    static constexpr int sparse_layers = 5;
    /// In channels-first, a step reads at least this many neighbouring indices of a small plane.
    /// Shorter pieces waste bandwidth; longer ones leave a tile fewer planes.
    static constexpr int least_neighbouring_indices = 32;
    /// Up to this many layers of fractional outputs, the planner measures their hulls.
    static constexpr int most_measured_hulls = 128;

    /// Extents are multiples of the stride, so that tiles start where windows do. For strides above
    /// this, the rounding would waste more than it saves.
    static constexpr int largest_aligned_stride = 4;
    /// A warp's setup costs as much as this many layers, in each of up to `most_waves` waves.
    static constexpr int setup_layers = 2;
    static constexpr int most_waves = 4;
  };

  struct Claims {
    /// The positions of a block. More read fewer chunks twice; fewer leave room for more blocks.
    static constexpr int most_cells = 26 << 10;
    /// A small tensor gets smaller tiles, down to this size.
    static constexpr int least_cells = 4 << 10;
    /// A survey reads all indices once more, and takes two launches. It pays only beyond these.
    static constexpr int most_unsurveyed_tiles = 2;
    static constexpr int most_unsurveyed_cells = 1 << 18;
  };
};

}  // namespace gridstride::detail
