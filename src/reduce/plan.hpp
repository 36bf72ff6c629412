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

/// What the kernel allows on the device at hand.
struct ReductionKernelLimits {
  int blocks_per_multiprocessor;
  int cluster_blocks;
};

/// A small input gets one cluster, which meets in shared memory and so needs no scratch. Any other
/// gets a cooperative grid. `loads` counts packs or single elements, over all operands.
inline kit::LaunchPlan plan_reduction(std::int64_t loads, const kit::DeviceLimits& device,
                                      ReductionKernelLimits kernel) {
  const auto blocks_at = [&](int loads_per_thread) {
    return std::max<std::int64_t>(
        kit::ceil_div<std::int64_t>(loads, std::int64_t{loads_per_thread} * reduction_threads), 1);
  };
  // Up to here, going round again costs less than scratch memory and a grid barrier.
  constexpr int small_loads = 2 * reduction_loads;
  if (blocks_at(small_loads) <= kernel.cluster_blocks) {
    const int blocks = blocks_at(2) == 1 ? 1 : kernel.cluster_blocks;
    return {.blocks = blocks, .threads = reduction_threads, .cluster_blocks = blocks};
  }
  const std::int64_t resident =
      std::int64_t{device.multiprocessors} * kernel.blocks_per_multiprocessor;
  return {.blocks = std::min(blocks_at(reduction_loads), resident),
          .threads = reduction_threads,
          .cooperative = true};
}

}  // namespace gridstride::detail
