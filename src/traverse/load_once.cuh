// A load from global memory that will not be repeated, so its data leaves the caches first.
#pragma once

namespace gridstride::detail {

/// For an unsigned type of 2, 4 or 8 bytes. It is `__ldcs`, which clang's CUDA headers lack.
template <class Bits>
__device__ Bits load_once(const Bits* address) {
  Bits bits;
  if constexpr (sizeof(Bits) == 2) {
    asm volatile("ld.global.cs.u16 %0, [%1];" : "=h"(bits) : "l"(address));
  } else if constexpr (sizeof(Bits) == 4) {
    asm volatile("ld.global.cs.u32 %0, [%1];" : "=r"(bits) : "l"(address));
  } else {
    asm volatile("ld.global.cs.u64 %0, [%1];" : "=l"(bits) : "l"(address));
  }
  return bits;
}

}  // namespace gridstride::detail
