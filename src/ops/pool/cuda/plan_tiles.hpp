// How a max's gradient is cut into tiles. Plain C++, so it can be tested without a GPU.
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

/// Neighbouring cells that a thread writes at once.
GRIDSTRIDE_HOST_DEVICE constexpr int slot_width(int element_size) {
  return element_size == 8 ? 2 : 4;
}

/// The axis of a layer that comes `place`-th in memory, fastest first.
GRIDSTRIDE_HOST_DEVICE constexpr int axis_at(int place, bool channels_last) {
  return channels_last ? channel_axis - place : (place == 2 ? channel_axis : 2 - place);
}

/// What a block works out once about each layer of the outputs that reach its tile.
struct OutputLayer {
  /// The layer's share of its first tap's stored winner.
  std::uint32_t first_code;
  /// Its hull: where it starts in the tile and in the ring, and its length.
  int start;
  int ring_start;
  std::uint32_t length;
  /// Neither it nor a later layer reaches the tile's layers before this one.
  int complete;
};

struct TilePlan {
  /// Of every tile. The last along an axis is moved back to fit, and so repeats some results.
  int extents[4] = {1, 1, 1, 1};
  /// Shared memory holds a ring of this many layers, each in memory order.
  int ring = 1;
  int layer_cells = 1;
  int cell_steps[4] = {};

  /// Bounds on the outputs that reach a tile along each axis, and a numbering of one layer of them.
  int reached[4] = {1, 1, 1, 1};
  kit::IndexSpace<std::uint32_t, 3> outputs;
  /// The threads that take outputs.
  int workers = 1;
  /// Bounds on the outputs that reach one position: in a row, and in a layer.
  int row_phases = 1;
  int phases = 1;
  bool dilated = false;
  kit::Divisor<std::uint32_t> dilations[3];
  kit::Divisor<std::uint32_t> radix_h;
  kit::Divisor<std::uint32_t> radix_w;

  /// A layer is written as runs, which merge as many of its axes as they can. `packed` says that
  /// each slot of a run is one aligned store.
  bool packed = false;
  int run = 1;
  int run_stride = 1;
  kit::Divisor<std::uint32_t> run_slots;
  int layer_slots = 1;
  kit::Divisor<std::uint32_t> lines;
  int line_strides[2] = {};

  /// A block keeps to one place in the plane, and takes `repeats` sets of planes in turn. The axes
  /// of `blocks` are channels (in channels-last; else the sets go through them), W, H, D and sets.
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
