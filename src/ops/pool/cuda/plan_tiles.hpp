// How a max's gradient is cut into tiles. The top of tiles.cu describes the algorithm and its
// words.
#pragma once

#include <cstdint>

#include "gridstride/kit/index_space.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/pool/cuda/tuning.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

/// A tile is a box of four axes: D, H, W and channels. Its layers are its slices along D.
inline constexpr int channel_axis = 3;

/// The kernel's setup gives each of a tile's four axes a warp.
inline constexpr int least_tile_threads = 4 * kit::warp_size;

/// A *slot* is the cells that a thread writes at once: 16 bytes of shared memory.
GRIDSTRIDE_HOST_DEVICE constexpr int slot_width(int element_size) {
  return element_size == 8 ? 2 : 4;
}

/// The axis of a layer that comes `place`-th in memory, fastest first.
GRIDSTRIDE_HOST_DEVICE constexpr int axis_at(int place, bool channels_last) {
  return channels_last ? channel_axis - place : (place == 2 ? channel_axis : 2 - place);
}

/// What a block works out once about each layer of the outputs that reach its tile.
struct OutputLayer {
  /// What the layer's depth adds to the stored winner of a window's first tap.
  std::uint32_t first_code;
  /// Its hull along D: where it starts in the tile and in the ring, and its length.
  int start;
  int ring_start;
  std::uint32_t length;
  /// The tile's layers before this one are complete: neither these outputs nor later ones reach
  /// them.
  int complete;
};

struct TilePlan {
  /// The size of every tile. The last tile along an axis is moved back to fit, and so writes some
  /// results of its neighbour again.
  int extents[4] = {1, 1, 1, 1};
  /// Shared memory holds `ring` layers of `layer_cells` cells. A layer's axes are in the order of
  /// global memory, with strides `cell_steps`.
  int ring = 1;
  int layer_cells = 1;
  int cell_steps[4] = {};

  /// Bounds on the outputs that reach a tile along each axis, and a numbering of one layer of them.
  int reached[4] = {1, 1, 1, 1};
  kit::IndexSpace<std::uint32_t, 3> outputs;
  /// The threads that load and add outputs. All threads write.
  int workers = 1;
  /// The most outputs that reach one position: from one row of outputs, and from one layer.
  int row_phases = 1;
  int phases = 1;
  /// These decode a stored winner, and check that it is a tap.
  bool dilated = false;
  kit::Divisor<std::uint32_t> dilations[3];
  kit::Divisor<std::uint32_t> radix_h;
  kit::Divisor<std::uint32_t> radix_w;

  /// A layer is written as runs of evenly spaced elements, which merge as many of its axes as they
  /// can. `lines` and `line_strides` number the runs along the other axes. `packed` says that each
  /// slot of a run is one aligned store.
  bool packed = false;
  int run = 1;
  int run_stride = 1;
  kit::Divisor<std::uint32_t> run_slots;
  int layer_slots = 1;
  kit::Divisor<std::uint32_t> lines;
  int line_strides[2] = {};

  /// A block stays at one place in the plane, and sweeps `repeats` sets of planes, one after
  /// another. The axes of `blocks` are channels, W, H, D and sets. In channels-first, the first has
  /// size 1, and each batch has `batch_sets` sets that cover its channels.
  kit::IndexSpace<std::uint32_t, 5> blocks;
  kit::Divisor<std::uint32_t> batch_sets;
  int sets = 1;
  int repeats = 1;

  /// Whether all of the above describes `swap_axes(pooling)`, and not the pooling itself.
  bool swaps_axes = false;
  kit::LaunchPlan launch;
};

/// Exchanges D and H, so that the rows of an image become its layers. The pooling's D must have
/// size 1.
Pooling swap_axes(const Pooling& pooling);

}  // namespace gridstride::detail
