// The first half of a tile's work: a counting sort of its entries by slot, in shared memory.
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>

#include "ops/scatter/cuda/tile.cuh"

namespace gridstride::detail {

inline constexpr std::uint16_t no_slot = 0xffff;
inline constexpr std::uint32_t no_key = 0xffffffff;

/// The slot of a key in the hash table, which gives it one if it has none, or `no_slot` if another
/// block owns the key.
__device__ inline unsigned hashed_slot(const Tile& tile, unsigned key) {
  // Fibonacci hashing. The leading bits choose the part, and the following ones the slot.
  const std::uint64_t hash = std::uint64_t{key * 0x9e3779b9U} * tile.tiling.parts.value();
  if (hash >> 32 != tile.place.part) return no_slot;
  const TileMemory memory{tile.tiling.layout};
  unsigned slot = __umulhi(static_cast<unsigned>(hash), tile.tiling.slots);
  unsigned owner = atomicCAS(&memory.keys()[slot], no_key, key);
  while (owner != no_key && owner != key) {
    if (++slot == tile.tiling.slots) slot = 0;
    owner = atomicCAS(&memory.keys()[slot], no_key, key);
  }
  if (owner == no_key) memory.used()[atomicAdd(&memory.counts().used, 1)] = slot;
  return slot;
}

/// Reads the entries, and counts them in their slots.
template <class T, bool HasRows>
__device__ void count_entries(const Tile& tile) {
  constexpr int items = 4;  // more hide more latency, and take more registers
  const Tiling& tiling = tile.tiling;
  const TileMemory memory{tiling.layout};
  std::int64_t bad = 0;
  for (unsigned first = threadIdx.x; first < tiling.entries; first += items * blockDim.x) {
    unsigned first_keys[items];
    std::uint64_t indices[items];
    [[maybe_unused]] T terms[items];
#pragma unroll
    for (int item = 0; item < items; ++item) {
      // A point that is past the last entry, or past the tensor's end, reads the tile's first.
      TilePoint point = tiling.entry_box.point(first + item * blockDim.x);
      const bool exists = tile.has_fiber(point);
      first_keys[item] = exists ? tiling.key_box.number({point.outer, 0, point.inner}) : no_key;
      if (!exists) point = {};
      indices[item] = tiling.indices.load_at(tile.at<void>(Scatter::index, point));
      if constexpr (!HasRows) terms[item] = *tile.at<T>(Scatter::source, point);
    }
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const unsigned entry = first + item * blockDim.x;
      if (entry >= tiling.entries) break;
      const auto along =
          static_cast<unsigned>(tiling.indices.resolve(indices[item], bad) - tile.place.first);
      unsigned slot = no_slot;
      if (first_keys[item] != no_key && along < static_cast<unsigned>(tile.place.extent.along)) {
        slot = first_keys[item] + (along << tiling.key_box.inner_bits);
        if (tiling.is_hashed) slot = hashed_slot(tile, slot);
      }
      if (slot != no_slot) atomicAdd(&memory.lists()[slot], 1);
      memory.slots()[entry] = slot;
      if constexpr (!HasRows) memory.terms<T>()[entry] = terms[item];
    }
  }
  if (tile.place.part == 0) tiling.indices.report(bad);
}

/// Gives each list its start, with a prefix sum over four slots a lane. The warps' runs of lists
/// follow each other in any order.
__device__ inline void start_lists(const Tiling& tiling) {
  namespace cg = cooperative_groups;
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
  const unsigned quads = kit::ceil_div(tiling.slots, 4U);
  auto* const lists = reinterpret_cast<uint4*>(TileMemory::lists());
  for (unsigned quad = threadIdx.x; quad - warp.thread_rank() < quads; quad += blockDim.x) {
    const uint4 own = quad < quads ? lists[quad] : uint4{};
    const unsigned length = own.x + own.y + own.z + own.w;
    if (!warp.any(length != 0)) continue;
    const unsigned up_to_own = cg::inclusive_scan(warp, length);
    unsigned start = 0;
    if (warp.thread_rank() == kit::warp_size - 1)
      start = atomicAdd(&TileMemory::counts().members, up_to_own);
    start = warp.shfl(start, kit::warp_size - 1) + up_to_own - length;
    const auto started = [&](unsigned list) {
      start += list;
      return (start - list) << 16 | list;
    };
    if (quad < quads)
      lists[quad] = {started(own.x), started(own.y), started(own.z), started(own.w)};
  }
}

/// Fills `lists` and `members`. Every thread of the block must call it.
template <class T, bool HasRows>
__device__ void make_lists(const Tile& tile) {
  const Tiling& tiling = tile.tiling;
  const TileMemory memory{tiling.layout};

  // 1. Empty the slots, four at a time.
  for (unsigned quad = threadIdx.x; 4 * quad < tiling.slots; quad += blockDim.x) {
    reinterpret_cast<uint4*>(memory.lists())[quad] = {};
    if (tiling.is_hashed)
      reinterpret_cast<uint4*>(memory.keys())[quad] = {no_key, no_key, no_key, no_key};
  }
  if (threadIdx.x == 0) memory.counts().members = memory.counts().used = memory.counts().heavy = 0;
  __syncthreads();

  // 2. Count, and find where each list starts.
  count_entries<T, HasRows>(tile);
  __syncthreads();
  start_lists(tiling);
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
