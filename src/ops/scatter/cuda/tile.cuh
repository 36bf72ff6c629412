// A block's tile of a scatter: where it lies in the tensors, and its arrays in shared memory.
// tile_plan.hpp defines fibers, tiles, parts and rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/scatter/cuda/indices.cuh"
#include "ops/scatter/cuda/tile_plan.hpp"
#include "traverse/nest_map.hpp"
#include "traverse/opaque.cuh"

namespace gridstride::detail {

/// A point in a tile. `along` is a position for an entry, and an index for a destination.
struct TilePoint {
  int outer;
  int along;
  int inner;
};

/// Numbers the points of a box, with `inner` changing fastest.
struct PointBox {
  kit::Divisor<std::uint32_t> along;
  int inner_bits;

  __device__ unsigned number(const TilePoint& point) const {
    return ((point.outer * along.value() + point.along) << inner_bits) + point.inner;
  }
  __device__ TilePoint point(unsigned number) const {
    const auto [outer, middle] = along.divmod(number >> inner_bits);
    return {static_cast<int>(outer), static_cast<int>(middle),
            static_cast<int>(number & ((1U << inner_bits) - 1))};
  }
};

/// How a block's threads walk a box: 2^inner_bits of them lie along `inner`, 2^along_bits such
/// groups along `along`, and the rest take different "strips". A strip is the fibers of one such
/// group, and each value of `outer` has 2^strip_bits of them.
struct BoxWalk {
  int inner_bits;
  int along_bits;
  int strip_bits;

  __device__ int first_strip() const {
    return static_cast<int>(threadIdx.x) >> (inner_bits + along_bits);
  }
  __device__ int strip_step() const {
    return static_cast<int>(blockDim.x) >> (inner_bits + along_bits);
  }
  /// This thread's first point in a strip.
  __device__ TilePoint point(int strip) const {
    const auto low = [](int value, int bits) { return value & ((1 << bits) - 1); };
    const auto thread = static_cast<int>(threadIdx.x);
    return {strip >> strip_bits, low(thread >> inner_bits, along_bits),
            low(strip, strip_bits) << inner_bits | low(thread, inner_bits)};
  }
};

/// A `ScatterTilePlan` as a kernel's argument. All its strides are in bytes.
struct Tiling {
  IndexReader indices;
  /// The operands' addresses. `input` is null for zeros.
  std::byte* data[Scatter::operands];
  TilePoint strides[Scatter::operands];
  NestMap<Scatter::operands> rest;
  /// A block's number is split by these in turn, and what remains is a point of `rest`.
  kit::Divisor<std::uint32_t> parts;
  kit::Divisor<std::uint32_t> inner_tiles;
  kit::Divisor<std::uint32_t> outer_tiles;
  std::int64_t inner_size;
  std::int64_t outer_size;
  int limit;
  int tile_inner;
  int tile_outer;
  int lane_bits;
  /// These two have no inner axis if the entries are rows. A destination's number is its key. In a
  /// range, the key is also its slot.
  PointBox entry_box;
  PointBox key_box;
  BoxWalk entry_walk;
  unsigned entries;
  unsigned slots;
  TileLayout layout;
  bool is_hashed;
  bool copies_input;
};

/// Where this block's tile lies.
struct ScatterTilePlace {
  /// The addresses of its first point.
  std::byte* origins[Scatter::operands];
  /// How far it reaches before the tensor ends.
  TilePoint extent;
  unsigned part;
  /// The index of its first destination.
  int first;

  __device__ void find(const Tiling& tiling) {
    const auto [after_parts, own_part] = tiling.parts.divmod(blockIdx.x);
    const auto [after_inner, inner_tile] = tiling.inner_tiles.divmod(after_parts);
    const auto [rest, outer_tile] = tiling.outer_tiles.divmod(after_inner);
    part = own_part;
    const auto range = static_cast<int>(tiling.key_box.along.value());
    first = tiling.is_hashed ? 0 : static_cast<int>(part) * range;
    const std::int64_t inner = std::int64_t{inner_tile} * tiling.tile_inner;
    const std::int64_t outer = std::int64_t{outer_tile} * tiling.tile_outer;
    extent = {
        static_cast<int>(kit::min<std::int64_t>(tiling.outer_size - outer, tiling.tile_outer)),
        kit::min(tiling.limit - first, range),
        static_cast<int>(kit::min<std::int64_t>(tiling.inner_size - inner, tiling.tile_inner))};
    const auto of_rest = tiling.rest.locate(rest);
#pragma unroll
    for (int k = 0; k < Scatter::operands; ++k) {
      const TilePoint& strides = tiling.strides[k];
      const std::int64_t along = k == Scatter::out || k == Scatter::input ? first : 0;
      origins[k] = tiling.data[k] + of_rest.of[k] + outer * strides.outer + along * strides.along +
                   inner * strides.inner;
    }
  }
};

/// A block's shared memory.
class TileMemory {
 public:
  struct Counts {
    /// The number of members in the high half, and that of used slots in the low.
    unsigned listed;
    unsigned heavy;
    std::uint16_t heavy_slots[max_heavy_lists];
  };

  /// The compiler would otherwise work out the base address again before each access.
  __device__ explicit TileMemory(const TileLayout& layout) : layout_(layout) {
    extern __shared__ uint4 tile_bytes[];
    base_ = opaque(static_cast<int>(__cvta_generic_to_shared(tile_bytes)));
  }

  __device__ static Counts& counts() {
    __shared__ Counts own;
    return own;
  }
  /// For each slot: its list's length in the low half and, once placed, its end in the high half.
  __device__ unsigned* lists() const { return at<unsigned>(0); }
  /// For a hash table: each slot's key.
  __device__ unsigned* keys() const { return at<unsigned>(layout_.keys); }
  /// Unless the tile copies its input: the slots that have a list.
  __device__ std::uint16_t* used() const { return at<std::uint16_t>(layout_.used); }
  /// The lists, end to end. A member is the position of a row, or else the number of an entry.
  __device__ std::uint16_t* members() const { return at<std::uint16_t>(layout_.members); }
  /// Each entry's term, unless the entries are rows.
  template <class T>
  __device__ T* terms() const {
    return at<T>(layout_.terms);
  }
  /// Each entry's slot. Once the entries are placed, the warps post their sums here.
  __device__ std::uint16_t* slots() const { return at<std::uint16_t>(layout_.slots); }
  template <class Sum>
  __device__ Sum* posted() const {
    return at<Sum>(layout_.slots);
  }

 private:
  template <class T>
  __device__ T* at(int offset) const {
    return static_cast<T*>(__cvta_shared_to_generic(static_cast<unsigned>(base_ + offset)));
  }

  const TileLayout& layout_;
  int base_;
};

/// This block's tile. Its place is in shared memory, where it takes no registers.
struct Tile {
  const Tiling& tiling;
  const ScatterTilePlace& place;
  TileMemory memory;

  __device__ bool has_fiber(const TilePoint& point) const {
    return point.outer < place.extent.outer && point.inner < place.extent.inner;
  }

  /// The address of a fiber's first position or destination.
  __device__ std::byte* fiber(Scatter::Operand operand, const TilePoint& point) const {
    const TilePoint& strides = tiling.strides[operand];
    return opaque(place.origins[operand] +
                  (point.outer * strides.outer + point.inner * strides.inner));
  }

  template <class T>
  __device__ T* at(Scatter::Operand operand, std::byte* fiber, int along) const {
    // Left to itself, the compiler widens the stride once, and then multiplies in 64 bits.
    std::int64_t offset = 0;
    asm("mul.wide.s32 %0, %1, %2;" : "=l"(offset) : "r"(along), "r"(tiling.strides[operand].along));
    return reinterpret_cast<T*>(fiber + offset);
  }

  __device__ std::byte* destination(Scatter::Operand operand, const TilePoint& point) const {
    return at<std::byte>(operand, fiber(operand, point), point.along);
  }
};

}  // namespace gridstride::detail
