// The records of a scatter's lists, which a grouping writes and the sums read. list_plan.hpp
// defines lists, tiers and pieces.
#pragma once

#include <cstdint>

#include "ops/scatter/cuda/list_plan.hpp"
#include "runtime/scratch.hpp"
#include "traverse/lanes.cuh"

namespace gridstride::detail {

/// A list's payloads are those from `first` on. Its key counts from the grouping's first.
struct alignas(list_record_bytes) ListRecord {
  std::int64_t first;
  std::uint32_t entries;
  std::uint32_t key;
};
static_assert(sizeof(ListRecord) == list_record_bytes);

struct DividedRecord {
  std::int64_t first;
  std::int64_t entries;
  /// The number of pieces in the records before this one.
  std::int64_t first_piece;
  std::uint32_t key;
};
static_assert(sizeof(DividedRecord) == divided_record_bytes);

/// A list that a grouping has found. There is none if it has no entries.
struct FoundList {
  std::int64_t first;
  std::int64_t entries;
  std::uint32_t key;
};

/// The lists that a thread looks for. More spread the cost of the block's barriers and atomics, and
/// take more registers.
inline constexpr int found_items = 4;
inline constexpr int found_per_block = found_items * scatter_threads;

/// The records of each tier. Their order varies between runs, though neighbouring keys mostly stay
/// together.
struct ListRecords {
  ListRule rule;
  ListRecord* whole[divided_tier];
  DividedRecord* divided;
  /// The number of lists in each tier. That of the divided ones is in the upper half of its word,
  /// and the number of their pieces in the lower.
  unsigned long long* counts;

  void place(ScratchLayout& layout, const ListPlan& plan) {
    rule = plan.rule;
    for (int tier = 0; tier < divided_tier; ++tier)
      layout.place(whole[tier], plan.most_lists[tier]);
    layout.place(divided, plan.most_lists[divided_tier]);
    layout.place(counts, list_tiers);
  }

  __device__ std::int64_t divided_count() const { return counts[divided_tier] >> 32; }
  __device__ std::int64_t piece_count() const { return counts[divided_tier] & UINT32_MAX; }

  /// For all threads of a kernel that runs before any `append`.
  __device__ void clear() const {
    if (blockIdx.x == 0 && threadIdx.x < list_tiers) counts[threadIdx.x] = 0;
  }

  /// Every thread of the block must call it.
  __device__ void append(const FoundList (&found)[found_items]) const {
    __shared__ unsigned in_block[divided_tier];
    __shared__ unsigned long long before_block[divided_tier];
    if (threadIdx.x < divided_tier) in_block[threadIdx.x] = 0;
    __syncthreads();

    // 1. Number the block's lists of each tier. Those of a warp stay in order.
    int tiers[found_items];
    unsigned ranks[found_items];
#pragma unroll
    for (int item = 0; item < found_items; ++item) {
      tiers[item] = found[item].entries > 0 ? rule.tier_of(found[item].entries) : list_tiers;
      const unsigned peers = __match_any_sync(all_lanes, tiers[item]);
      const int earlier = __popc(peers & ((1U << lane_of_warp()) - 1));
      unsigned first = 0;
      if (earlier == 0 && tiers[item] < divided_tier)
        first = atomicAdd(&in_block[tiers[item]], __popc(peers));
      ranks[item] = __shfl_sync(all_lanes, first, __ffs(static_cast<int>(peers)) - 1) + earlier;
    }
    __syncthreads();

    // 2. Reserve their records, with one atomic addition for each tier.
    if (threadIdx.x < divided_tier && in_block[threadIdx.x] > 0)
      before_block[threadIdx.x] = atomicAdd(&counts[threadIdx.x], in_block[threadIdx.x]);
    __syncthreads();

    // 3. Write them.
#pragma unroll
    for (int item = 0; item < found_items; ++item) {
      const auto [first, entries, key] = found[item];
      if (tiers[item] < divided_tier) {
        whole[tiers[item]][before_block[tiers[item]] + ranks[item]] = {
            first, static_cast<std::uint32_t>(entries), key};
      } else if (tiers[item] == divided_tier) {
        const std::int64_t pieces = ((entries * rule.repeats - 1) >> rule.piece_row_bits) + 1;
        const std::uint64_t before = atomicAdd(&counts[divided_tier], (1ULL << 32) + pieces);
        divided[before >> 32] = {first, entries, static_cast<std::uint32_t>(before), key};
      }
    }
  }
};

}  // namespace gridstride::detail
