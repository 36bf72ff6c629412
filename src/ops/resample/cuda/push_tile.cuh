// A push's tile: its place in the tensor, and the filters that run within it in shared memory.
#pragma once

#include <limits>

#include "ops/resample/cuda/common.cuh"

namespace gridstride::detail {

/// An axis of the slice, cut into tiles.
struct TiledAxis : SliceAxis<> {
  TiledAxis(const Slices::Axis& axis, const PushPlan::Tiling& tile, const TapTables& tables)
      : SliceAxis(axis, tables),
        results(divisor_of(tile.results)),
        tiles(divisor_of(tile.count)),
        pitch(static_cast<int>(table_pitch(tile.taps))),
        taps(tile.taps) {}

  Divisor results;
  Divisor tiles;
  int pitch;
  int taps;
};

/// A block's results along one axis, and the source that they read.
struct TileRange {
  int first;
  int count;
  int source_first;
  int source_end;
};

__device__ inline TileRange range_of(const TapTable& table, int first, int most, int size) {
  const int count = kit::min(most, size - first);
  return {first, count, static_cast<int>(table.band(first).first),
          static_cast<int>(table.band(first + count - 1).end())};
}

/// Takes this axis's part off the number of a block.
__device__ inline TileRange split_tile(int& block, const TiledAxis& axis) {
  const auto most = static_cast<int>(axis.results.value());
  return range_of(axis.table, split_off(block, axis.tiles) * most, most, axis.sizes[other]);
}

/// The slices of a batch in shared memory take turns after every 32 elements, so that one address
/// finds an element in all of them. Each such group starts one bank later than the last, which
/// spreads accesses at strides of 2, 4 or 8 over all banks. This is an element's place in the first
/// slice, in bytes.
template <class Real>
__device__ int place_of(int element) {
  constexpr int size = sizeof(Real);
  return element * size + (element >> 5) * ((push_batch - 1) * kit::warp_size + 1) * size;
}

/// One result of a filter within the tile. The block lists them once, for all its batches.
struct alignas(4) TileItem {
  /// Its first tap among the elements of a slice, and the number of its first group of weights.
  std::uint16_t element;
  std::uint16_t group;
};

struct alignas(8) RowItem {
  TileItem item;
  /// Its offset in the destination, or `nowhere` if the tile reaches past the tensor there.
  int target;
};

inline constexpr int nowhere = std::numeric_limits<int>::min();

/// A filter from shared memory. The members that are integers are offsets into it, in bytes.
template <class Real>
struct TileFilter {
  using Group = Weights<Real, tap_group>;

  unsigned char* shared;
  int source;
  int weights;
  int zeros;
  /// The elements from one tap to the next.
  int step;

  /// All threads of the block call it.
  __device__ void copy_weights(const TiledAxis& axis, const TileRange& range) const {
    const auto* const groups =
        reinterpret_cast<const Group*>(weights_of<Real>(axis.table, range.first));
#pragma unroll 1
    for (auto k = static_cast<int>(threadIdx.x); k < range.count * axis.pitch / tap_group;
         k += static_cast<int>(blockDim.x))
      reinterpret_cast<Group*>(shared + weights)[k] = groups[k];
  }

  /// For a result of the tile, whose line of the source starts at `element`.
  __device__ TileItem item_of(const TiledAxis& axis, const TileRange& range, int result,
                              int element) const {
    const Band band = axis.table.band(range.first + result);
    return {static_cast<std::uint16_t>(element +
                                       (static_cast<int>(band.first) - range.source_first) * step),
            static_cast<std::uint16_t>(result * axis.pitch / tap_group)};
  }

  /// Adds the item's taps in each slice of the batch. Every item takes as many as any has, in whole
  /// groups and perhaps a half. A tap of weight zero reads zeros instead.
  __device__ void add(const TiledAxis& axis, TileItem item, Real (&sums)[push_batch]) const {
    const Group* group = reinterpret_cast<const Group*>(shared + weights) + item.group;
    int element = item.element;
    const auto add_group = [&](const auto loaded) {
#pragma unroll
      for (const Real weight : loaded.of) {
        const auto* const values = reinterpret_cast<const Real*>(
            shared + source + (weight != 0 ? place_of<Real>(element) : zeros - source));
#pragma unroll
        for (int slot = 0; slot < push_batch; ++slot)
          sums[slot] = fma(weight, values[slot * kit::warp_size], sums[slot]);
        element += step;
      }
    };
    int left = axis.taps;
#pragma unroll 1
    for (; left > tap_group / 2; left -= tap_group) add_group(*group++);
    if (left > 0) add_group(*reinterpret_cast<const Weights<Real, tap_group / 2>*>(group));
  }
};

}  // namespace gridstride::detail
