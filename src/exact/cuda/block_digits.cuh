// The accumulator of the GPU's exact pass over a whole tensor.
#pragma once

#include <cstdint>

#include "exact/accumulators.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "gridstride/kit/range.hpp"

namespace gridstride::detail {

/// A block's exact sum of T values (`Factors` = 1) or products (2), in shared memory. It holds
/// 16-bit digits in 32-bit words, because only 32-bit shared atomics are native. Each lane of a
/// warp adds into its own copy of the digits (a column), in its own bank, so the time does not
/// depend on the data.
template <class T, int Factors>
class BlockDigits {
  static constexpr int digit_bits = 16;
  static constexpr FloatFormat format = format_for<T>();
  static constexpr int term_bits = Factors * format.precision;
  static constexpr int digits_per_term = kit::ceil_div(term_bits + digit_bits - 1, digit_bits);
  static constexpr int first_limb =
      (Factors * format.lowest_exponent() - WidestSum::lowest_exponent) / WidestSum::limb_bits;
  static constexpr int lowest_exponent =
      WidestSum::lowest_exponent + first_limb * WidestSum::limb_bits;
  static constexpr int limbs =
      (Factors * format.ceiling_exponent() - lowest_exponent) / WidestSum::limb_bits + 2;
  /// float64 has so many digits that lanes share columns. A column for each would take too much
  /// shared memory from the L1 cache.
  static constexpr int columns = sizeof(T) == 8 ? 16 / Factors : kit::warp_size;

 public:
  /// How many terms the block may add between two flushes.
  static constexpr int capacity = columns << (31 - digit_bits);

  /// Every thread of the block must call it.
  __device__ void clear() {
    for (const int i : kit::block_stride(2 * limbs * columns))
      digits_[i / columns][i % columns] = 0;
    if (threadIdx.x == 0) seen_ = 0;
    __syncthreads();
  }

  __device__ void add(const Term<term_bits>& term) {
    if (term.kind != FloatKind::finite) {
      atomicOr(&seen_, 1U << (WidestSum::count_for(term) - WidestSum::limbs));
      return;
    }
    using Shifted =
        std::conditional_t<(digits_per_term > 4), __uint128_t,
                           std::conditional_t<(digits_per_term > 2), std::uint64_t, std::uint32_t>>;
    const auto position = static_cast<unsigned>(term.exponent - lowest_exponent);
    const Shifted shifted = Shifted{term.significand} << position % digit_bits;
    const int sign = term.negative ? -1 : 1;
#pragma unroll
    for (int i = 0; i < digits_per_term; ++i) {
      atomicAdd(&digits_[position / digit_bits + i][threadIdx.x % columns],
                sign * static_cast<std::uint16_t>(shifted >> digit_bits * i));
    }
  }

  /// Adds the sum to `total` atomically, and clears the digits. Every thread of the block must call
  /// it.
  __device__ void flush(WidestSum& total) {
    const auto add_word = [&](int word, std::int64_t value) {
      if (value == 0) return;
      atomicAdd(reinterpret_cast<unsigned long long*>(&total.words[word]), value);
    };
    __syncthreads();
    for (const int limb : kit::block_stride(limbs)) {
      std::int64_t value = 0;
      for (int i = 0; i < columns; ++i) {
        const int column = (i + limb) % columns;
        value += digits_[2 * limb][column] + digits_[2 * limb + 1][column] * std::int64_t{65536};
      }
      add_word(first_limb + limb, value & WidestSum::limb_mask);
      add_word(first_limb + limb + 1, value >> WidestSum::limb_bits);
    }
    if (threadIdx.x < WidestSum::words_in_all - WidestSum::limbs) {
      add_word(WidestSum::limbs + threadIdx.x, seen_ >> threadIdx.x & 1);
    }
    __syncthreads();
    clear();
  }

 private:
  static_assert(first_limb + limbs < WidestSum::limbs);

  int digits_[2 * limbs][columns];
  unsigned seen_;  // a bit for each of WidestSum's counts
};

}  // namespace gridstride::detail
