// A hint to the GPU's cache.
#pragma once

namespace gridstride::detail {

/// Asks the L2 cache for the memory at `address`, and does not wait for it.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace gridstride::detail
