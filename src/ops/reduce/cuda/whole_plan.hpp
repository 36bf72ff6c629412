// The launch of a whole-tensor reduction. Plain C++, so it can be tested without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::detail {

/// More threads make the final combination shorter; fewer fit beside other kernels.
inline constexpr int reduction_threads = 512;

/// Loads that a thread issues before it adds. More hide more latency, and take more registers.
inline constexpr int reduction_loads = 8;

/// The same for a small input. Its time is one memory latency, so it is spread over more blocks.
inline constexpr int small_reduction_loads = 2;

/// A sum with at most this many blocks needs no scratch memory. More make each stream slot's
/// workspace larger.
inline constexpr int small_reduction_blocks = 16;

/// `loads` counts packs or single elements, over all operands. No plan has clusters: a cluster can
/// wait for a kernel on another stream while half of the GPU is idle.
inline kit::LaunchPlan plan_reduction(std::int64_t loads, const kit::DeviceLimits& device,
                                      int blocks_per_multiprocessor) {
  const auto blocks_at = [&](int loads_per_thread) {
    return std::max<std::int64_t>(
        kit::ceil_div<std::int64_t>(loads, std::int64_t{loads_per_thread} * reduction_threads), 1);
  };
  const std::int64_t wanted =
      std::max(std::min<std::int64_t>(blocks_at(small_reduction_loads), small_reduction_blocks),
               blocks_at(reduction_loads));
  const std::int64_t resident = std::int64_t{device.multiprocessors} * blocks_per_multiprocessor;
  return {.blocks = std::min(wanted, resident), .threads = reduction_threads};
}

}  // namespace gridstride::detail
