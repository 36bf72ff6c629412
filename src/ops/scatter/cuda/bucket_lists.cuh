// The buckets in scratch memory, and the counting sort by which a block makes one bucket's lists.
// bucket_plan.hpp defines buckets and slots.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/bucket_plan.hpp"
#include "ops/scatter/cuda/places.cuh"

namespace gridstride::detail {

struct BucketMemory {
  /// Each bucket's size, and the blocks that have added to the sizes.
  std::uint32_t* sizes;
  std::uint32_t* finished;
  /// The key of each hot bucket, or `dropped_key`.
  std::uint32_t* hot_keys;
  /// Where each bucket's next run goes in the arrays below. In the end, that is where it ends.
  std::uint32_t* cursors;
  std::uint16_t* slots;
  /// The dealt payloads follow the grouped ones, so that a list's record can name either.
  std::byte* grouped_payloads;
  std::byte* dealt_payloads;
};

template <class T>
__device__ T* shared_array() {
  extern __shared__ uint4 bucket_bytes[];
  return reinterpret_cast<T*>(bucket_bytes);
}

/// One bucket's lists, as a block groups them.
template <class Word>
struct Bucket {
  std::uint32_t start;
  std::uint32_t size;
  /// For each slot: its list's length, then its start, and at last its end.
  std::uint32_t* ends;
  /// The slots that have a list.
  std::uint16_t* used;
  std::uint32_t used_count;
  /// In shared memory if they fit.
  Word* payloads;

  /// Every thread of the block must construct it.
  __device__ Bucket(const BucketPlan& plan, const BucketMemory& memory)
      : start(memory.cursors[blockIdx.x] - memory.sizes[blockIdx.x]),
        size(memory.sizes[blockIdx.x]),
        ends(shared_array<std::uint32_t>()),
        used(reinterpret_cast<std::uint16_t*>(ends + plan.slots)),
        payloads(size <= static_cast<std::uint32_t>(plan.capacity)
                     ? reinterpret_cast<Word*>(used + plan.slots)
                     : reinterpret_cast<Word*>(memory.grouped_payloads) + start) {
    const std::uint16_t* const slots = memory.slots + start;
    const Word* const dealt = reinterpret_cast<const Word*>(memory.dealt_payloads) + start;
    const auto slot_of = [&](std::uint32_t i) { return i < size ? slots[i] : no_counter; };
    constexpr int items = bucket_items;

    // 1. Count.
    for (const int quad : kit::block_stride(plan.slots / 4))
      reinterpret_cast<uint4*>(ends)[quad] = {};
    __syncthreads();
    for (std::uint32_t first = threadIdx.x; first < size; first += items * bucket_threads) {
      std::uint32_t own[items];
#pragma unroll
      for (int item = 0; item < items; ++item) own[item] = slot_of(first + item * bucket_threads);
#pragma unroll
      for (const std::uint32_t slot : own) {
        if (slot != no_counter) atomicAdd(&ends[slot], 1);
      }
    }
    __syncthreads();

    // 2. Find where each list starts.
    start_lists(plan.slots / 4);
    __syncthreads();

    // 3. Place each payload in its list. A warp stays in the loop as a whole.
    const std::uint32_t warp_end = size + lane_of_warp();
    for (std::uint32_t first = threadIdx.x; first < warp_end; first += items * bucket_threads) {
      std::uint32_t own[items];
      Word loaded[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        own[item] = slot_of(first + item * bucket_threads);
        loaded[item] = dealt[kit::min(first + item * bucket_threads, size - 1)];
      }
#pragma unroll
      for (int item = 0; item < items; ++item) {
        if (first + item * bucket_threads >= warp_end) break;
        const std::uint32_t place = take_place(ends, own[item]);
        if (own[item] != no_counter) payloads[place] = loaded[item];
      }
    }
    __syncthreads();
  }

 private:
  /// Turns the lengths into starts, and fills `used`. A thread takes consecutive slots.
  __device__ void start_lists(int quads) {
    using PairScan = cub::BlockScan<std::uint64_t, bucket_threads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ PairScan::TempStorage scan_storage;
    const int per_thread = kit::ceil_div(quads, bucket_threads);
    const int first = static_cast<int>(threadIdx.x) * per_thread;
    const int end = kit::min(first + per_thread, quads);
    auto* const lists = reinterpret_cast<uint4*>(ends);
    std::uint32_t entries = 0;
    std::uint32_t count = 0;
    for (int quad = first; quad < end; ++quad) {
      const uint4 own = lists[quad];
      entries += own.x + own.y + own.z + own.w;
      count +=
          kit::min(own.x, 1U) + kit::min(own.y, 1U) + kit::min(own.z, 1U) + kit::min(own.w, 1U);
    }
    std::uint64_t before = 0;
    std::uint64_t total = 0;
    PairScan(scan_storage).ExclusiveSum(std::uint64_t{entries} << 32 | count, before, total);
    used_count = static_cast<std::uint32_t>(total);
    entries = static_cast<std::uint32_t>(before >> 32);
    count = static_cast<std::uint32_t>(before);
    const auto started = [&](int slot, std::uint32_t length) {
      if (length > 0) used[count++] = static_cast<std::uint16_t>(slot);
      entries += length;
      return entries - length;
    };
    for (int quad = first; quad < end; ++quad) {
      const uint4 own = lists[quad];
      lists[quad] = {started(4 * quad, own.x), started(4 * quad + 1, own.y),
                     started(4 * quad + 2, own.z), started(4 * quad + 3, own.w)};
    }
  }
};

}  // namespace gridstride::detail
