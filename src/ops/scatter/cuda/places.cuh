// How the threads of a counting sort take places from counters in shared memory. Every lane of the
// warp must call these.
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>

#include <cstdint>

#include "traverse/lanes.cuh"

namespace gridstride::detail {

/// Takes `amount` places from one counter, and returns the first. The lanes' places follow each
/// other in order, and the warps' in any order.
__device__ inline std::uint32_t take_places(std::uint32_t* counter, std::uint32_t amount) {
  namespace cg = cooperative_groups;
  constexpr int last = kit::warp_size - 1;
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
  const std::uint32_t up_to_own = cg::inclusive_scan(warp, amount);
  const std::uint32_t before = lane_of_warp() == last ? atomicAdd(counter, up_to_own) : 0;
  return warp.shfl(before, last) + up_to_own - amount;
}

inline constexpr std::uint32_t no_counter = 0xffffffff;

/// Takes one place from this lane's counter, if it has one. Neighbouring lanes with the same
/// counter share an atomic addition, or sorted indices would make them all wait for each other.
__device__ inline std::uint32_t take_place(std::uint32_t* counters, std::uint32_t counter) {
  const int lane = lane_of_warp();
  const unsigned last_lanes =
      __ballot_sync(all_lanes, __shfl_down_sync(all_lanes, counter, 1) != counter) | 1U << 31;
  const int before = lane - (kit::warp_size - __clz(last_lanes & ((1U << lane) - 1)));
  const int after = __ffs(static_cast<int>(last_lanes >> lane)) - 1;
  const std::uint32_t first =
      after == 0 && counter != no_counter ? atomicAdd(&counters[counter], before + 1) : 0;
  return __shfl_sync(all_lanes, first, lane + after) + before;
}

}  // namespace gridstride::detail
