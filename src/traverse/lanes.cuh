// The lanes of a warp.
#pragma once

#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::detail {

inline constexpr unsigned all_lanes = ~0U;

__device__ inline int lane_of_warp() { return static_cast<int>(threadIdx.x % kit::warp_size); }

/// The value of the lane whose number differs from this one's in the bits of `mask`. Every lane of
/// the warp must call it.
template <class Value>
__device__ Value shuffle_xor(const Value& value, int mask) {
  struct Words {
    unsigned of[sizeof(Value) / sizeof(unsigned)];
  };
  auto words = kit::bit_cast<Words>(value);
#pragma unroll
  for (unsigned& word : words.of) word = __shfl_xor_sync(all_lanes, word, mask);
  return kit::bit_cast<Value>(words);
}

}  // namespace gridstride::detail
