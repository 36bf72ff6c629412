// The plans of the GPU's kernels. Plain C++, so they can be tested without a GPU.
//
// In most kernels a *team* of neighbouring lanes takes one row of the result, and shares out its
// channels or, if those are few, its terms.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/detail/function_ref.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/sample/cuda/layout.hpp"
#include "ops/sample/cuda/tuning.hpp"
#include "ops/sample/problem.hpp"

namespace gridstride::detail::sample {

/// The most scratch memory for each point, bin or term, and the most of that which grouping takes.
inline constexpr int item_bytes = 32;
inline constexpr int grouped_item_bytes = 24;
/// What grouping takes for a term of a sparse product whose value and column have 32 bits each.
inline constexpr int small_term_bytes = 12;
/// The most for a row or a column of a box's bins, in the table of their weights.
inline constexpr int line_bytes = 112;
/// The same in the gradient's tiles, with its share of what each patch takes.
inline constexpr int tiled_line_bytes = 64;
/// The bounds of one sum in a heavy row.
constexpr int heavy_bounds_bytes(int element_size) { return element_size == 8 ? 32 : 24; }
/// The most for each pixel, or each row of a sparse product.
inline constexpr int cell_bytes = 8;

/// Calls `visit(first, count)` for slices of a batch whose images take `image_bytes` of scratch
/// memory each. Where it can, a slice fits narrow indices in all of `views`.
void for_each_slice(std::int64_t image_bytes, std::initializer_list<ConstView> views,
                    const kit::DeviceLimits& limits,
                    FunctionRef<void(std::int64_t, std::int64_t)> visit);

/// The grid of some of the images.
Grid slice_of(Grid grid, std::int64_t first, std::int64_t count);

/// Deals out a result's rows to warps, in runs. The warps of a block take runs that lie below each
/// other in an image, so they read much the same memory, which the L1 cache then holds.
class WarpTiling {
 public:
  WarpTiling() = default;
  /// A run has `run_rows` rows, and a block `warps` warps.
  WarpTiling(const ConstView& result, int run_rows, int warps);

  std::int64_t blocks() const { return blocks_; }

  template <class Index>
  GRIDSTRIDE_HOST_DEVICE Index run_of(std::uint32_t block, int warp) const {
    const kit::DivMod<std::uint32_t> at = line_runs_.divmod_small(block);
    return (static_cast<Index>(at.quotient) * warps_ + warp) *
               static_cast<Index>(line_runs_.value()) +
           static_cast<Index>(at.remainder);
  }

 private:
  /// The runs from one warp to the next.
  kit::Divisor<std::uint32_t> line_runs_;
  int warps_ = 1;
  std::int64_t blocks_ = 0;
};

// The grid's own kernels.

/// Whether to sample a channels-last copy of the input. `output` may be the output's gradient.
bool copies_input(const ConstView& input, const ConstView& output);

struct PointPlan {
  /// The lanes of a point's team, which is a power of two.
  int lanes;
  /// The blocks that share out the channels of the same points.
  int parts;
};

/// A lane takes `width` channels at a time. Only `has_independent_channels` allows several parts.
PointPlan plan_points(const ConstView& input, const ConstView& output, int width,
                      bool has_independent_channels, const kit::DeviceLimits& limits);

// The weighted gather.

/// The channels that a lane loads from a row at a time: as packs, or one by one.
constexpr int packed_loads(int element_size) { return element_size == 2 ? 1 : 2; }
inline constexpr int single_loads = 4;
/// The same for a lane that reads many planes by itself. It finds its terms again for each group.
inline constexpr int planar_loads = 8;

/// What the host knows of a sparse matrix before the GPU has seen it.
struct TermCounts {
  /// The sum of the lengths of all lists. If the data decides it, this is a guess.
  std::int64_t terms;
  /// Whether neighbouring rows of the result read unrelated rows of the source. The `Terms` must
  /// then let a team share a list.
  bool is_random = false;
  /// Whether it is a smooth warp of an image.
  bool is_warp = false;
  /// The most scratch memory for divided lists, and for a copy of the source.
  std::int64_t heavy_bytes;
  std::int64_t copy_bytes;
};

TermCounts count_terms(const TransposedGridSampling& problem);
TermCounts count_terms(const BinSampling& problem);
TermCounts count_terms(const SparseProduct& problem);

/// Whether narrow indices can address the matrix's vectors, and hold its columns' stride in bytes.
bool has_narrow_terms(const SparseProduct& problem);

/// How a warp's lanes share the channels. Each team takes them in `groups`, one after another.
struct TeamPlan {
  int lanes;
  std::int64_t groups;
};

struct GatherPlan {
  bool is_narrow;
  /// If this is not 0, the source is copied to channels-last, so many channels at a time.
  std::int64_t copied_channels;
  bool loads_packs;
  /// Whether lanes take `planar_loads` channels.
  bool reads_many_planes;
  /// Whether the lanes of a light team share out its list, and not its channels.
  bool shares_lists;
  TeamPlan light;
  TeamPlan heavy;
  /// The groups of one block. Other blocks take the rest.
  std::int64_t groups_per_block;
  /// A longer list is heavy, and goes to a whole warp.
  std::int64_t heavy_terms;
  /// The same limit in a warp where many lists exceed that one.
  std::int64_t crowded_terms;
  /// A longer list is also divided into pieces, if there is room for their bounds.
  std::int64_t piece_terms;
  int most_pieces;
  /// The words of 32 bits that mark the heavy rows.
  std::int64_t mark_words;
  int prefetched_lines;
  /// The waves of blocks that share the heavy rows.
  int heavy_waves;
};

/// `is_narrow` says whether the matrix itself allows narrow indices.
GatherPlan plan_gather(const ConstView& source, const ConstView& destination,
                       const TermCounts& counts, bool is_narrow, const kit::DeviceLimits& limits);

/// Whether a grid's weights are those of `LinearPoints`, as the nearest mode's are too.
bool is_plainly_linear(const Grid& grid);

struct StripPlan {
  /// Whether a thread takes a strip of pixels, and not just one.
  bool is_used;
  /// A cell is 2^cell_bits pixels wide.
  int cell_bits;
};

StripPlan plan_strips(const TransposedGridSampling& problem);

struct BandPlan {
  /// The image rows of a band.
  int rows;
  int threads;
  /// Whether a band of the result is one run of memory in each channel. If not, it is one in all.
  bool is_planar;
};

/// A plan, if the input's gradient should be computed in bands.
std::optional<BandPlan> plan_bands(const TransposedGridSampling& problem,
                                   const kit::DeviceLimits& limits);

// Boxes.

/// The rows and columns of all boxes' bins if a table should hold their weights, or else 0.
std::int64_t tabled_lines(const BinSampling& problem);

/// The pixels along each side of a tile, and the most bins along each side of a patch.
inline constexpr int box_tile_side = 32;

struct BoxTilePlan {
  /// Along x and y: the tiles of an image, and the patches of a box.
  kit::Divisor<std::uint32_t> image_tiles[2];
  kit::Divisor<std::uint32_t> box_patches[2];
  /// The tiles of all images, and the patches of all boxes.
  std::int64_t tiles;
  int patches;
  /// A patch that covers at most this many pixels has room for their sums.
  int summed_pixels;
};

/// A plan, if this is a gradient that should be computed in tiles.
std::optional<BoxTilePlan> plan_box_tiles(const BinSampling& problem);

}  // namespace gridstride::detail::sample
