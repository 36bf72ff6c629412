// The lanes of a warp.
#pragma once

#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::detail {

inline constexpr unsigned all_lanes = ~0U;

__device__ inline int lane_of_warp() { return static_cast<int>(threadIdx.x % kit::warp_size); }

/// Applies a shuffle of one `Word` to each word of a larger value.
template <class Word, class Value, class Shuffle>
__device__ Value shuffle_words(const Value& value, Shuffle shuffle) {
  struct Words {
    Word of[sizeof(Value) / sizeof(Word)];
  };
  auto words = kit::bit_cast<Words>(value);
#pragma unroll
  for (Word& word : words.of) word = shuffle(word);
  return kit::bit_cast<Value>(words);
}

/// The value of the lane whose number differs from this one's in the bits of `mask`. Every lane of
/// the warp must call it.
template <class Value>
__device__ Value shuffle_xor(const Value& value, int mask) {
  return shuffle_words<unsigned>(
      value, [=](unsigned word) { return __shfl_xor_sync(all_lanes, word, mask); });
}

}  // namespace gridstride::detail
