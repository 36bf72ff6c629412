// A fixed-point number that holds any sum of products of float64 values exactly.
#pragma once

#include <cstdint>

#include "reduce/float_format.hpp"

namespace gridstride::detail {

/// Limb i has weight 2^(32 * i + lowest_exponent). Limbs are 64 bits wide so that carries can wait,
/// which makes merging two sums plain integer addition, word by word. `ExactSum{}` is zero.
struct ExactSum {
  static constexpr int limb_bits = 32;
  static constexpr std::int64_t limb_mask = 0xffffffff;
  /// Below 2^-2148, the smallest product, and a multiple of `limb_bits`.
  static constexpr int lowest_exponent = -2176;
  /// Up to 2^2048, the largest product, times 2^64 terms, and a sign.
  static constexpr int limbs = 136;
  /// After the limbs come counts of the terms that are not finite.
  enum Count { nans = limbs, positive_infinities, negative_infinities, words_in_all };

  std::int64_t words[words_in_all];

  template <class Significand>
  GRIDSTRIDE_HOST_DEVICE static int count_for(const Term<Significand>& term) {
    return term.kind == Kind::nan ? nans
           : term.negative        ? negative_infinities
                                  : positive_infinities;
  }

  /// Call `carry` at least once in 2^30 additions.
  template <class Significand>
  GRIDSTRIDE_HOST_DEVICE void add(const Term<Significand>& term) {
    if (term.kind != Kind::finite) {
      ++words[count_for(term)];
      return;
    }
    constexpr int pieces = sizeof(Significand) * 8 / limb_bits;
    const auto position = static_cast<unsigned>(term.exponent - lowest_exponent);
    std::int64_t* const limb = words + position / limb_bits;
    const std::int64_t sign = term.negative ? -1 : 1;
    std::uint64_t shifted = 0;
    for (int i = 0; i < pieces; ++i) {
      const std::uint64_t piece = static_cast<std::uint32_t>(term.significand >> limb_bits * i);
      shifted = (shifted >> limb_bits) + (piece << position % limb_bits);
      limb[i] += sign * static_cast<std::int64_t>(shifted & limb_mask);
    }
    limb[pieces] += sign * static_cast<std::int64_t>(shifted >> limb_bits);
  }

  GRIDSTRIDE_HOST_DEVICE void merge(const ExactSum& other) {
    for (int i = 0; i < words_in_all; ++i) words[i] += other.words[i];
  }

  /// Multiplies by `sign`, 1 or -1, and brings every limb but the last into [0, 2^32).
  GRIDSTRIDE_HOST_DEVICE void carry(int sign = 1) {
    std::int64_t pending = 0;
    GRIDSTRIDE_NO_UNROLL  // it would take every register of the kernel around it
    for (int i = 0; i < limbs - 1; ++i) {
      pending += sign * words[i];
      words[i] = pending & limb_mask;
      pending >>= limb_bits;
    }
    words[limbs - 1] = sign * words[limbs - 1] + pending;
  }

  /// The bits of the nearest value of `format`. It works in place, and leaves the magnitude behind.
  GRIDSTRIDE_HOST_DEVICE std::uint64_t take_rounded(FloatFormat format) {
    const bool rises = words[positive_infinities] != 0;
    const bool falls = words[negative_infinities] != 0;
    if (words[nans] != 0 || (rises && falls)) return format.nan();
    if (rises || falls) return format.sign(falls) | format.infinity();

    carry();
    const bool negative = words[limbs - 1] < 0;
    if (negative) carry(-1);
    int top = limbs - 1;
    while (top > 2 && words[top] == 0) --top;
    // The leading 64 bits, and whether any bit below them is set.
    const auto word = [&](int i) { return static_cast<std::uint64_t>(words[i]); };
    const int spare = limb_bits - kit::bit_width(word(top));
    const std::uint64_t third = word(top - 2) << spare;
    bool inexact = (third & limb_mask) != 0;
    GRIDSTRIDE_NO_UNROLL
    for (int i = 0; i < top - 2; ++i) inexact |= words[i] != 0;
    const std::uint64_t leading =
        (word(top) << limb_bits | word(top - 1)) << spare | third >> limb_bits;
    const int exponent = lowest_exponent + limb_bits * (top - 1) - spare;
    return round_term({leading, exponent, negative, Kind::finite}, format, inexact);
  }
};

/// a + b = sum + error exactly, when rounding to nearest and short of overflow (Knuth's TwoSum).
struct TwoSum {
  double sum;
  double error;

  GRIDSTRIDE_HOST_DEVICE TwoSum(double a, double b)
      : sum(a + b), error((a - (sum - (sum - a))) + (b - (sum - a))) {}
};

}  // namespace gridstride::detail
