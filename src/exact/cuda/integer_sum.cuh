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
  // Not a `Word`, because a 128-bit member crashes nvcc 12.0 when it does not optimize.
  alignas(Word) std::uint64_t parts[sizeof(Word) / 8];

  __device__ Word value() const { return kit::bit_cast<Word>(*this); }

  template <class T>
  __device__ void add(T x) {
    *this = kit::bit_cast<IntegerSum>(value() + static_cast<Word>(+x));
  }
  __device__ IntegerSum operator+(const IntegerSum& other) const {
    return kit::bit_cast<IntegerSum>(value() + other.value());
  }

  __device__ Verdict verdict(const Rounding& rounding) const {
    if (rounding.statistic == Statistic::sum) return {true, static_cast<std::uint64_t>(value())};
    using Signed = std::conditional_t<sizeof(Word) == 8, std::int64_t, __int128_t>;
    return {true, round_mean(static_cast<Signed>(value()), rounding)};
  }
};

/// The narrowest one that does not wrap in a mean of T.
template <class T>
using IntegerSumOf =
    IntegerSum<std::conditional_t<is_narrow_integer<T>, std::uint64_t, __uint128_t>>;

/// `total` plus those narrow integers in one word of a pack whose byte in `weights` is 1. It is one
/// instruction, a dot product.
template <class T>
__device__ int add_weighted(int total, std::uint32_t word, std::uint32_t weights) {
  using Word = std::conditional_t<std::is_signed_v<T>, int, unsigned>;
  const auto a = static_cast<Word>(std::is_same_v<T, Truth> ? __vsetne4(word, 0) : word);
  const auto b = static_cast<Word>(weights);
  const auto c = static_cast<Word>(total);
  return static_cast<int>(sizeof(T) == 1 ? __dp4a(a, b, c) : __dp2a_lo(a, b, c));
}

/// The sum of a pack of narrow integers.
template <class T>
__device__ int total_of(const kit::Pack<T>& pack) {
  int total = 0;
#pragma unroll
  for (const std::uint32_t word : pack.words) total = add_weighted<T>(total, word, 0x01010101);
  return total;
}

/// `total` plus element `i` of such a pack.
template <class T>
__device__ int add_one(int total, const kit::Pack<T>& pack, int i) {
  constexpr int per_word = 4 / sizeof(T);
  return add_weighted<T>(total, pack.words[i / per_word], 1U << 8 * (i % per_word));
}

}  // namespace gridstride::detail
