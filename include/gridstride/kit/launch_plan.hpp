// Grid sizes within a device's limits. Plain C++, so plans can be tested without a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gridstride/kit/config.hpp"
#include "gridstride/kit/error.hpp"

namespace gridstride::kit {

inline constexpr int warp_size = 32;
inline constexpr int max_block_threads = 1024;
inline constexpr std::int64_t max_grid_blocks = 0x7fffffff;

/// What a plan needs to know of a GPU. `device_limits()` in launch.cuh reads it from a real one.
struct DeviceLimits {
  int multiprocessors = 1;
  int threads_per_multiprocessor = 1024;
  /// The most that a kernel can ask for.
  int shared_bytes_per_block = 48 * 1024;
  /// 90 for sm_90.
  int compute_capability = 75;
};

/// A one-dimensional launch: the y and z axes of a grid stop at 65535, so the kit has none.
struct LaunchPlan {
  std::int64_t blocks = 0;
  int threads = 256;
  std::size_t shared_bytes = 0;
  /// Blocks in a cluster, from sm_90 on; 1 for no clusters.
  int cluster_blocks = 1;
  /// Whether all blocks must be resident at once, as grid-wide synchronisation needs.
  bool cooperative = false;
};

/// A launch for a `grid_stride(count)` loop: one thread for each item, up to `waves` times as many
/// threads as the device holds. More waves balance uneven work. Fewer start fewer blocks, so pass 1
/// if each block has work of its own to do at its start or end, such as flushing a `BlockAdder`.
inline LaunchPlan plan_grid_stride(std::int64_t count, const DeviceLimits& limits,
                                   int threads = 256, int waves = 32) {
  if (count < 0 || threads < 1 || threads > max_block_threads || waves < 1) {
    gridstride::detail::fail<ValueError>(
        "plan_grid_stride", "expected count >= 0, threads from 1 to 1024 and waves >= 1, got ",
        count, ", ", threads, " and ", waves);
  }
  const std::int64_t resident = std::int64_t{limits.multiprocessors} *
                                kit::max(limits.threads_per_multiprocessor / threads, 1);
  const std::int64_t most = kit::min(resident * waves, max_grid_blocks);
  return {.blocks = kit::min(ceil_div<std::int64_t>(count, threads), most), .threads = threads};
}

}  // namespace gridstride::kit
