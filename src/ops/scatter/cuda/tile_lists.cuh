// The first half of a tile's work: a counting sort of its entries by slot, in shared memory.
#pragma once

#include "ops/scatter/cuda/key_table.cuh"
#include "ops/scatter/cuda/places.cuh"
#include "ops/scatter/cuda/tile.cuh"

namespace gridstride::detail {

inline constexpr std::uint16_t no_slot = 0xffff;

__device__ inline KeyTable keys_of(const Tile& tile) {
  return {tile.memory.keys(), tile.tiling.slots};
}

/// The slot of a key in the hash table, which gives it one if it has none, or `no_slot` if another
/// block owns the key.
__device__ inline unsigned hashed_slot(const Tile& tile, unsigned key) {
  // The hash's leading bits choose the part, and the following ones the slot.
  const std::uint64_t hash = std::uint64_t{hash_of(key)} * tile.tiling.parts.value();
  if (hash >> 32 != tile.place.part) return no_slot;
  return keys_of(tile).claim(key, static_cast<std::uint32_t>(hash)).slot;
}

/// Reads the entries, and counts them in their slots.
template <class T, bool HasRows, bool IsHashed>
__device__ void count_entries(const Tile& tile) {
  constexpr int items = 4;  // more hide more latency, and take more registers
  const Tiling& tiling = tile.tiling;
  const TileMemory& memory = tile.memory;
  const auto positions = static_cast<int>(tiling.entry_box.along.value());
  const BoxWalk& walk = tiling.entry_walk;
  const int step = 1 << walk.along_bits;
  const int inner_bits = tiling.entry_box.inner_bits;
  const int first_index = tile.place.first;
  std::int64_t bad = 0;
  for (int strip = walk.first_strip(); strip < tiling.tile_outer << walk.strip_bits;
       strip += walk.strip_step()) {
    const TilePoint point = walk.point(strip);
    // A fiber past the tensor's end reads the tile's first, and has no destinations.
    const bool exists = tile.has_fiber(point);
    const unsigned destinations = exists ? tile.place.extent.along : 0;
    std::byte* const index = tile.fiber(Scatter::index, exists ? point : TilePoint{});
    [[maybe_unused]] std::byte* const source =
        HasRows ? nullptr : tile.fiber(Scatter::source, exists ? point : TilePoint{});
    const unsigned first_key = tiling.key_box.number({point.outer, 0, point.inner});
    const unsigned first_entry = tiling.entry_box.number({point.outer, 0, point.inner});
    for (int first = point.along; first < positions; first += items * step) {
      std::uint64_t indices[items];
      [[maybe_unused]] T terms[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const int position = kit::min(first + item * step, positions - 1);
        indices[item] = tiling.indices.load_at(tile.at<void>(Scatter::index, index, position));
        if constexpr (!HasRows) terms[item] = *tile.at<T>(Scatter::source, source, position);
      }
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const int position = first + item * step;
        if (position >= positions) break;
        const auto along =
            static_cast<unsigned>(tiling.indices.resolve(indices[item], bad) - first_index);
        unsigned slot = along < destinations ? first_key + (along << inner_bits) : no_slot;
        if (IsHashed && along < destinations) slot = hashed_slot(tile, slot);
        if (slot != no_slot) atomicAdd(&memory.lists()[slot], 1);
        const unsigned entry = first_entry + (position << inner_bits);
        memory.slots()[entry] = slot;
        if constexpr (!HasRows) memory.terms<T>()[entry] = terms[item];
      }
    }
  }
  if (tile.place.part == 0) tiling.indices.report(bad);
}

/// Gives each list its start, and notes the used slots, with one prefix sum over four slots a lane.
__device__ inline void start_lists(const Tile& tile) {
  const unsigned quads = kit::ceil_div(tile.tiling.slots, 4U);
  auto* const lists = reinterpret_cast<uint4*>(tile.memory.lists());
  for (unsigned quad = threadIdx.x; quad - lane_of_warp() < quads; quad += blockDim.x) {
    const uint4 own = quad < quads ? lists[quad] : uint4{};
    const auto listed_by = [](unsigned length) { return length << 16 | kit::min(length, 1U); };
    const unsigned listed =
        listed_by(own.x) + listed_by(own.y) + listed_by(own.z) + listed_by(own.w);
    if (!__any_sync(all_lanes, listed != 0)) continue;
    unsigned before = take_places(&TileMemory::counts().listed, listed);
    const auto start = [&](unsigned slot, unsigned length) {
      if (length > 0 && !tile.tiling.copies_input) tile.memory.used()[before % 0x10000] = slot;
      const unsigned list = (before & 0xffff0000) | length;
      before += listed_by(length);
      return list;
    };
    if (listed != 0) {
      lists[quad] = {start(4 * quad, own.x), start(4 * quad + 1, own.y), start(4 * quad + 2, own.z),
                     start(4 * quad + 3, own.w)};
    }
  }
}

/// Fills `lists` and `members`. Every thread of the block must call it.
template <class T, bool HasRows>
__device__ void make_lists(const Tile& tile) {
  const Tiling& tiling = tile.tiling;
  const TileMemory& memory = tile.memory;

  // 1. Empty the slots, four at a time.
  for (unsigned quad = threadIdx.x; 4 * quad < tiling.slots; quad += blockDim.x) {
    reinterpret_cast<uint4*>(memory.lists())[quad] = {};
    if (tiling.is_hashed) reinterpret_cast<uint4*>(memory.keys())[quad] = {};
  }
  if (threadIdx.x == 0) memory.counts().listed = memory.counts().heavy = 0;
  __syncthreads();

  // 2. Count, and find where each list starts.
  tiling.is_hashed ? count_entries<T, HasRows, true>(tile) : count_entries<T, HasRows, false>(tile);
  __syncthreads();
  start_lists(tile);
  __syncthreads();

  // 3. Place each entry in its list.
  for (unsigned entry = threadIdx.x; entry < tiling.entries; entry += blockDim.x) {
    const unsigned slot = memory.slots()[entry];
    if (slot == no_slot) continue;
    memory.members()[atomicAdd(&memory.lists()[slot], 1U << 16) >> 16] =
        HasRows ? tiling.entry_box.point(entry).along : entry;
  }
  __syncthreads();
}

}  // namespace gridstride::detail
