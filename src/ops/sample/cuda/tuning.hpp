// The numbers that decide how fast sampling runs on a GPU. None of them changes a result.
#pragma once

namespace gridstride::detail::sample {

// Slices and copies.

/// The scratch memory of one slice of a batch, for each multiprocessor. More saves launches, and
/// less saves memory.
inline constexpr int slice_kib_per_multiprocessor = 2048;
/// With fewer channels than this, a source is read where it lies. A channels-last copy costs a pass
/// over the source, and saves a sector for each channel of each scattered read.
inline constexpr int least_copied_channels = 8;
/// A grid's input is copied if it has this many points for each pixel, or more. With fewer, the
/// copy would cost a smooth grid too much.
inline constexpr int least_points_per_copied_pixel = 2;

// Teams.

/// The lanes that share a row. More read longer pieces of a source row. Fewer write longer pieces
/// of a result's plane, and repeat less of a row's setup.
inline constexpr int team_lanes = 4;
/// The most lanes for a row of a sparse product. Its lists differ more, and a warp waits for its
/// longest.
inline constexpr int random_lanes = 32;
/// If the mean list is this long, teams are twice the size, so that each has room in the queue.
inline constexpr int long_list_terms = 32;
/// If the mean list is shorter than this, writing planes costs most, so teams are half the size.
inline constexpr int short_list_terms = 2;
/// Where a team shares out a list, each lane gets about this many of a mean list's terms. More
/// leave fewer sums to join, and fewer read longer runs of the terms.
inline constexpr int shared_list_terms = 8;
/// Such a list is heavy only if each lane would get more terms than this.
inline constexpr int most_shared_list_terms = 32;
/// A launch with fewer threads than this many times what the GPU holds spreads its channels wider.
inline constexpr int least_waves = 2;

// The grid's own kernels.

/// The warps of a block take neighbouring lines of points, so more share more of the L1 cache.
inline constexpr int point_threads = 256;

// Grouping.

/// A larger block sets the flag for rows out of order less often.
inline constexpr int grouping_threads = 256;
/// The items of a thread. More keep more atomic additions in flight.
inline constexpr int grouping_items = 4;

// The weighted gather.

/// A small block frees its registers sooner when one of its warps has long lists.
inline constexpr int gather_threads = 128;
/// The terms that a warp's queue holds. More let longer lists be found once for all channels, and
/// take more shared memory.
inline constexpr int queue_terms = 512;
/// A list is heavy if it is longer than this, and than `heavy_means` times the mean length. Lower
/// values leave fewer lanes idle; higher ones pay less often for joining a whole warp's sums.
inline constexpr int least_heavy_terms = 48;
inline constexpr int heavy_means = 3;
/// The limit is this many times higher in a warp of long lists, if the GPU stays busy that long.
inline constexpr int crowded_factor = 4;
/// The fewest terms of one piece of a divided list. More leave fewer pieces to join, and fewer
/// share the work more evenly. A piece is shorter where that would give each team more than
/// `team_piece_terms`.
inline constexpr int least_piece_terms = 256;
inline constexpr int team_piece_terms = 16;
/// The most scratch memory for the pieces' bounds. With less, pieces are longer.
inline constexpr int most_pieces_mib = 64;
/// The cache lines of a source row that are prefetched when its term is found. More hide the
/// latency of later groups of channels, and cost requests to the L2 cache.
inline constexpr int most_prefetched_lines = 8;
/// A source that is larger than this, and read at random, is gathered one group of channels after
/// another, so that the group's part of it stays in the L2 cache.
inline constexpr int cached_source_mib = 32;
/// The waves of blocks that share the heavy rows. More balance them better, and cost more when
/// there are none. Where teams share lists, heavy rows are quick to add, and one wave takes them.
inline constexpr int heavy_waves = 2;
/// The host cannot see the boxes, so it plans for bins that each read this many pixels.
inline constexpr int typical_bin_pixels = 12;
/// The most that it guesses for the bins of an image. A higher guess leaves longer lists to one
/// lane.
inline constexpr int most_guessed_bin_pixels = 512;
/// The columns of a bin whose weights one lane keeps. More find each row's weight less often, and
/// take more registers.
inline constexpr int bin_strip_columns = 4;

/// The slots of a row or column of bins whose weights a table holds. These are all that two samples
/// have. More serve larger bins, and take longer to write.
inline constexpr int tabled_slots = 4;
/// The most scratch memory for each bin that the table of weights may take. Boxes of few bins would
/// need more, and would read each weight too seldom to gain.
inline constexpr int tabled_bin_bytes = 16;

// Tiles of the gradient of boxes.

/// Each channel repeats all of a tile's work, whereas grouping the bins serves all channels.
inline constexpr int most_tiled_channels = 8;
/// The most patches for each tile. A block takes those that reach it one after another, so a few
/// tiles under many boxes would leave the GPU idle.
inline constexpr int most_tile_patches = 8;
/// Each tile tests every patch. This many tests cost about as much as grouping one bin or pixel.
inline constexpr int tests_per_grouped_item = 512;
/// The most patches in all. A tile lists them in 16 bits.
inline constexpr int most_patches = 1 << 16;

// Strips.

/// The pixels of a thread. More open fewer lists, and weigh each point at more pixels in vain.
inline constexpr int strip_pixels = 4;
/// The most terms for each pixel. With more, weighing them in vain costs what the strips save.
inline constexpr double most_strip_terms = 2;
/// With up to this many, a cell is as wide as a strip. That leaves fewer keys, and longer lists.
inline constexpr double most_wide_cell_terms = 1.25;

// Bands.

/// The points, or the pixels, for each warp of a block. With more, fewer warps repeat the block's
/// setup; with fewer, its steps take less time.
inline constexpr int band_warp_points = 48;
inline constexpr int band_warp_pixels = 1024;
/// A larger block waits longer at its barriers.
inline constexpr int most_band_threads = 128;
/// The most points of an image that a block groups in shared memory. Each band reads them all.
inline constexpr int most_band_points = 1536;
/// The most cells of a band. More read the points fewer times, and fewer let more blocks be
/// resident.
inline constexpr int most_band_cells = 4096;

}  // namespace gridstride::detail::sample
