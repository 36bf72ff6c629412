// The cells in which a warp adds up its tile of a max's gradient. The top of tiles.cu describes the
// algorithm.
#pragma once

#include "gridstride/kit/pack.cuh"
#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/box.cuh"
#include "ops/pool/cuda/plan_tiles.hpp"
#include "traverse/lanes.cuh"

namespace gridstride::detail {

/// One gradient, ready to be added.
template <class Sum>
struct Addend {
  /// In bytes. Negative if the winner is not in this tile.
  int cell;
  Sum value;
};

/// Whether there is a lane `lanes` before this one, and it has the same value. The shuffle itself
/// tells the first, which saves a comparison. Every lane must call it.
__device__ inline bool equals_earlier_lane(int value, int lanes) {
  int is_equal;
  asm volatile(
      "{ .reg .pred p; .reg .b32 earlier;"
      "  shfl.sync.up.b32 earlier|p, %1, %2, 0, 0xffffffff;"
      "  setp.eq.and.s32 p, earlier, %1, p;"
      "  selp.s32 %0, 1, 0, p; }"
      : "=r"(is_equal)
      : "r"(value), "r"(lanes));
  return is_equal != 0;
}

/// Every lane of the warp must make each call.
template <class T>
class TileRing {
  using Sum = SumOf<T>;
  static constexpr int width = cells_per_pack(sizeof(T));
  static constexpr int cell_bytes = sizeof(Sum);

 public:
  __device__ TileRing(const Pooling& pooling, const TilePlan& plan, Sum* cells)
      : pooling_(pooling), plan_(plan), cells_(cells) {
#pragma unroll 1
    for (int i = lane_of_warp() * width; i < plan.ring_cells; i += kit::warp_size * width)
      *reinterpret_cast<uint4*>(cells + i) = {};
  }

  /// Begins a segment, whose layer `first` starts at `corner`. All cells must be clear.
  __device__ void start(T* corner, int first, int end) {
    corner_ = corner;
    first_layer_ = first;
    end_layer_ = end;
    first_cell_ = misalignment<width>(corner) * cell_bytes;
  }

  /// The first layer that is not yet written, and how many the ring holds from there on.
  __device__ int first_layer() const { return first_layer_; }
  __device__ unsigned layers() const { return kit::min(plan_.ring, end_layer_ - first_layer_); }

  /// The cell that lies `offset` bytes after the start of `first_layer()`.
  __device__ int cell_at(unsigned offset) const {
    const unsigned cell = first_cell_ + offset;
    return static_cast<int>(kit::min<unsigned>(cell, cell + minus_ring_bytes_));
  }

  /// Adds the first `items` addends of every lane, in the order of items and then of lanes.
  __device__ void add(const Addend<Sum> (&addends)[tile_items], int items) const {
    // The usual numbers of neighbours are unrolled.
    if (plan_.neighbours == 0) return add_among(0, addends, items);
    if (plan_.neighbours == 1) return add_among(1, addends, items);
    if (plan_.neighbours == 2) return add_among(2, addends, items);
    if (plan_.neighbours == 4) return add_among(4, addends, items);
    add_among(plan_.neighbours, addends, items);
  }

  /// Writes the layers before `end`, and clears their cells for reuse.
  __device__ void write_up_to(int end) {
    using Sums = kit::Pack<kit::Wide<T>, width>;
#pragma unroll 1
    for (; first_layer_ < kit::min(end, end_layer_); ++first_layer_) {
      for_each_pack<width>(
          plan_.layer, corner_, lane_of_warp(),
          [&](T* address, int offset) {
            auto& pack = *reinterpret_cast<uint4*>(&sum_in(cell_at(offset * cell_bytes)));
            const auto sums = kit::bit_cast<Sums>(uint4(pack));
            pack = {};
            kit::Pack<T, width>::narrowed([&](int i) { return sums[i]; }).store(address);
          },
          [&](T* address, int offset) {
            Sum& cell = sum_in(cell_at(offset * cell_bytes));
            *address = kit::narrow<T>(static_cast<kit::Wide<T>>(cell));
            cell = 0;
          });
      corner_ += pooling_.destination.strides[0];
      first_cell_ = cell_at(plan_.layer_step * cell_bytes);
      __syncwarp();
    }
  }

 private:
  __device__ Sum& sum_in(int cell) const { return *add_bytes(cells_, cell); }

  __device__ __forceinline__ void add_among(int neighbours,
                                            const Addend<Sum> (&addends)[tile_items],
                                            int items) const {
#pragma unroll
    for (int item = 0; item < tile_items; ++item) {
      if (item >= items) break;
      const auto [cell, value] = addends[item];
      Sum sum = 0;
      if (cell >= 0) sum = sum_in(cell);
      unsigned followed = 0;  // the lanes whose cell a later lane has too
#pragma unroll 4
      for (int neighbour = neighbours; neighbour > 0; --neighbour) {
        const int lanes = neighbour * plan_.neighbour_lanes;
        const bool shares = equals_earlier_lane(cell, lanes);
        const Sum earlier = __shfl_up_sync(all_lanes, value, lanes);
        if (shares) sum += earlier;
        followed |= __ballot_sync(all_lanes, shares) >> lanes;
      }
      if (neighbours > 0) __syncwarp();
      if (cell >= 0 && (followed & 1U << lane_of_warp()) == 0) sum_in(cell) = sum + value;
      __syncwarp();
    }
  }

  const Pooling& pooling_;
  const TilePlan& plan_;
  Sum* cells_;
  int minus_ring_bytes_ = pinned(-plan_.ring_cells * cell_bytes);
  /// The start of `first_layer_` in the destination and in the ring.
  T* corner_ = nullptr;
  int first_cell_ = 0;
  int first_layer_ = 0;
  int end_layer_ = 0;
};

}  // namespace gridstride::detail
