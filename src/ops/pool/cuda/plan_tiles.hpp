// How a max's gradient is cut into tiles. The top of tiles.cu describes the algorithm and its
// words.
#pragma once

#include <cstdint>

#include "gridstride/kit/index_space.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/pool/cuda/box.hpp"
#include "ops/pool/cuda/tuning.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

/// The cells that a thread writes at once: 16 bytes of shared memory.
GRIDSTRIDE_HOST_DEVICE constexpr int cells_per_pack(int element_size) {
  return element_size == 8 ? 2 : 4;
}

/// An output's hull along one axis: where it starts in the tile, and its length.
struct alignas(8) TileHull {
  int start;
  std::uint32_t length;
};

/// An entry of `MaskDecoder`: a mask of digits, and a part of a cell's offset in bytes.
struct alignas(8) MaskedCell {
  std::uint32_t mask;
  std::uint32_t cell;
};

/// The most that a window's three spans can add up to, if half a mask is to hold them and one more
/// bit.
inline constexpr int most_masked_digits = 15;

/// Splits one digit off a stored winner.
struct WinnerDigit {
  kit::Divisor<std::uint32_t> radix;
  /// For a winner of one byte, `winner * byte_multiplier >> 16` is the same quotient.
  std::uint32_t byte_multiplier = 0;
};

struct TilePlan {
  /// The size of one layer of every tile. The last tile along an axis is moved back to fit, and so
  /// writes some results of its neighbour again.
  Extents extents;
  BoxLayout layer;
  /// The ring holds `ring` layers, `layer_step` cells apart, and wraps around at `ring_cells`.
  int ring = 1;
  int layer_step = 1;
  int ring_cells = 1;
  /// The most layers in one segment. It is `ring` if the ring cannot hold a whole window.
  int longest_segment = 1;

  /// A step takes `step_rows` rows of `step_columns` outputs, in each of the tile's channels. It
  /// has several rows only if it takes them whole. Each row takes `row_lanes` lanes.
  int step_rows = 1;
  int step_columns = 1;
  kit::Divisor<std::uint32_t> row_lanes;
  /// In channels-last the tile's channels, and in channels-first `step_columns`.
  kit::Divisor<std::uint32_t> fastest;
  /// An output can share its winner with so many earlier lanes, which lie `neighbour_lanes` apart.
  int neighbours = 0;
  int neighbour_lanes = 1;
  /// In channels-first, the lanes of a row that belong to the channels before the last.
  int other_lanes = 0;

  /// These decode a stored winner, and check that it is a tap.
  WinnerDigit digit_h;
  WinnerDigit digit_w;
  bool dilated = false;
  kit::Divisor<std::uint32_t> dilations[3];
  /// The offsets that a window can have, if `MaskDecoder` decodes them, and otherwise 0.
  int masked_offsets = 0;

  /// A warp's shared memory holds its ring, the entries of so many rows and columns of outputs,
  /// and then those of the masked offsets.
  int table_rows = 1;
  int table_columns = 1;
  int warp_bytes = 0;

  /// The layers of all *sets* of planes, one set after another, are cut into pieces of
  /// `piece_layers`. A set is a batch or, in channels-first, one of a batch's `batch_sets` tiles of
  /// channels. Each warp takes one piece of one tile: the axes of `warps` are channels, W, H and
  /// pieces.
  kit::IndexSpace<std::uint32_t, 4> warps;
  kit::Divisor<std::uint32_t> set_layers;
  kit::Divisor<std::uint32_t> batch_sets;
  int all_layers = 1;
  int piece_layers = 1;

  /// Whether all of the above describes `swap_axes(pooling)`, and not the pooling itself.
  bool swaps_axes = false;

  /// A block is one warp, which lets the compiler see that its lanes take the same branches.
  kit::LaunchPlan launch() const {
    return {.blocks = warps.count(),
            .threads = kit::warp_size,
            .shared_bytes = static_cast<std::size_t>(warp_bytes)};
  }
};

/// Exchanges D and H, so that the rows of an image become its layers. The pooling's D must have
/// size 1.
Pooling swap_axes(const Pooling& pooling);

}  // namespace gridstride::detail
