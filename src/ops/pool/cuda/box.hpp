// A *box* is a range of each of a tensor's four axes: D, H, W and channels. This file says how to
// choose one, and how it lies in shared memory.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/detail/function_ref.hpp"
#include "gridstride/kit/divisor.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

inline constexpr int channel_axis = 3;

/// The axis that comes `place`-th in memory, fastest first.
GRIDSTRIDE_HOST_DEVICE constexpr int axis_at(int place, bool channels_last) {
  return channels_last ? channel_axis - place : (place == channel_axis ? place : 2 - place);
}

struct Extents {
  int along[4] = {1, 1, 1, 1};

  GRIDSTRIDE_HOST_DEVICE int& operator[](int axis) { return along[axis]; }
  GRIDSTRIDE_HOST_DEVICE int operator[](int axis) const { return along[axis]; }
  std::int64_t count() const { return std::int64_t{along[0]} * along[1] * along[2] * along[3]; }
};

/// A box consists of *runs* of evenly spaced elements, which merge as many of its axes as they can.
/// Its strides in shared memory equal the tensor's, modulo the elements of a pack. So if the first
/// element has the same place in its pack on both sides, all have, and whole packs can be copied at
/// any size. With packs of 4, and rows of 6 that lie 9 apart:
///
///   global   | . a a a | a a a . | . . b b | b b b b |
///   shared   | . a a a | a a a . | . . b b | b b b b |    or any multiple of 4 closer
struct BoxLayout {
  /// The strides in shared memory, by axis.
  int steps[4] = {};
  /// The elements of shared memory to reserve: whole packs, wherever the first element lies.
  int size = 0;

  int run = 1;
  int run_stride = 1;
  /// The runs are numbered along up to three more axes, with these sizes and strides.
  int runs = 1;
  kit::Divisor<std::uint32_t> outer_sizes[2];
  int outer_strides[3] = {};
  int outer_steps[3] = {};

  /// So many threads copy each run together, and there are `teams` of them.
  kit::Divisor<std::uint32_t> team;
  int teams = 1;
};

struct BoxOptions {
  /// The elements in one copy, a power of two.
  int pack;
  /// Whether no two runs may share a pack, so that a copy can overshoot the ends of its run.
  bool separates_runs = false;
  /// Whether the rows of a plane stay runs of their own, which moves them to different banks.
  bool separates_rows = false;
};

BoxLayout lay_out_box(const Extents& extents, const PoolStrides& tensor, bool channels_last,
                      BoxOptions options);

/// Deals the box's runs out to `threads` threads, a multiple of a warp.
void assign_teams(BoxLayout& box, int pack, int threads);

/// What cutting one axis into tiles costs.
struct TileAxis {
  std::int64_t size = 1;
  /// The work that two neighbouring tiles both do, in positions.
  float halo = 0;
  /// The cost of each end of a run, in positions, if this is the fastest axis that is cut.
  float seam = 0;
  /// Extents above 1 are multiples of this, unless they are the whole size.
  int multiple = 1;
};

/// The largest tile that `fits`, in a shape that wastes little and divides each axis evenly.
/// Returns nothing if not even one element fits.
std::optional<Extents> grow_tile(const TileAxis (&axes)[4], bool channels_last,
                                 FunctionRef<bool(const Extents&)> fits);

/// Sets the seams and the channels' multiple. The axes count results, and `scales` gives for each
/// the elements of the unpooled tensor that one result stands for.
void describe_seams(TileAxis (&axes)[4], const Pooling& pooling, const float (&scales)[4]);

}  // namespace gridstride::detail
