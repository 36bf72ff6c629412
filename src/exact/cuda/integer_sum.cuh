// The GPU's accumulator for means of integers, and for sums of the types that only reductions read.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exact/cuda/bounds.cuh"
#include "exact/integers.hpp"
#include "gridstride/kit/pack.cuh"

namespace gridstride::detail {

/// The exact sum of integers, modulo 2^64 or 2^128.
template <class Word>
struct IntegerSum {
  Word value;

  template <class T>
  __device__ void add(T x) {
    value += static_cast<Word>(+x);
  }
  __device__ IntegerSum operator+(const IntegerSum& other) const { return {value + other.value}; }

  __device__ Verdict verdict(const Rounding& rounding) const {
    if (rounding.statistic == Statistic::sum) return {true, static_cast<std::uint64_t>(value)};
    using Signed = std::conditional_t<sizeof(Word) == 8, std::int64_t, __int128_t>;
    return {true, round_mean(static_cast<Signed>(value), rounding)};
  }
};

/// The narrowest one that does not wrap in a mean of T.
template <class T>
using IntegerSumOf =
    IntegerSum<std::conditional_t<is_narrow_integer<T>, std::uint64_t, __uint128_t>>;

/// The sum of a pack of narrow integers. Each word takes one instruction: a dot product with ones.
template <class T>
__device__ int total_of(const kit::Pack<T>& pack) {
  using Word = std::conditional_t<std::is_signed_v<T>, int, unsigned>;
  constexpr Word ones = 0x01010101;
  Word total = 0;
#pragma unroll
  for (const std::uint32_t bits : pack.words) {
    const auto word = static_cast<Word>(std::is_same_v<T, Truth> ? __vsetne4(bits, 0) : bits);
    total = sizeof(T) == 1 ? __dp4a(word, ones, total) : __dp2a_lo(word, ones, total);
  }
  return static_cast<int>(total);
}

}  // namespace gridstride::detail
