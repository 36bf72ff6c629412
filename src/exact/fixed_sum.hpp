// The accumulator of every exact pass: a fixed-point number that no sum of its terms outgrows.
#pragma once

#include <cstdint>

#include "exact/rounding.hpp"

namespace gridstride::detail {

/// For up to 2^57 terms that are multiples of 2^Lowest and below 2^Ceiling.
///
/// Limb i has weight 2^(32 * i + Lowest). Limbs are 64 bits wide so that carries can wait, which
/// makes merging two sums plain integer addition, word by word. `FixedSum{}` is zero.
template <int Lowest, int Ceiling>
struct FixedSum {
  static constexpr int limb_bits = 32;
  static constexpr std::int64_t limb_mask = 0xffffffff;
  static constexpr int lowest_exponent = Lowest;
  static constexpr int limbs = kit::ceil_div(Ceiling - Lowest + 58, limb_bits);
  /// After the limbs come counts of the terms that are not finite.
  enum Count { nans = limbs, positive_infinities, negative_infinities, words_in_all };

  /// On a GPU a short sum stays in registers, which have no index, so a term is offered to each.
#ifdef __CUDA_ARCH__
  static constexpr bool in_registers = limbs <= 24;
#else
  static constexpr bool in_registers = false;
#endif
  /// Additions that may come between two calls of `carry`.
  static constexpr int capacity = in_registers ? 1 << 6 : 1 << 15;

  std::int64_t words[words_in_all];

  template <int Bits>
  GRIDSTRIDE_HOST_DEVICE static int count_for(const Term<Bits>& term) {
    return term.kind == Kind::nan ? nans
           : term.negative        ? negative_infinities
                                  : positive_infinities;
  }

  /// Calls `visit(i)` for each i below `Words`.
  template <int Words, class Visit>
  GRIDSTRIDE_HOST_DEVICE static void for_each(Visit visit) {
    if constexpr (in_registers) {
      GRIDSTRIDE_UNROLL
      for (int i = 0; i < Words; ++i) visit(i);
    } else {
      GRIDSTRIDE_NO_UNROLL  // it would take every register of the kernel around it
      for (int i = 0; i < Words; ++i) visit(i);
    }
  }

  /// A finite term as amounts to add to limbs `first`, `first + 1`, ... Each has 32 bits, but for
  /// the last, which may have 47.
  template <int Bits>
  struct LimbAmounts {
    static constexpr int count = 1 + kit::ceil_div(kit::max(Bits + 31 - 47, 0), limb_bits);
    int first;
    std::int64_t amounts[count];

    GRIDSTRIDE_HOST_DEVICE explicit LimbAmounts(const Term<Bits>& term) {
      const auto position = static_cast<unsigned>(term.exponent - Lowest);
      const unsigned shift = position % limb_bits;
      first = static_cast<int>(position / limb_bits);
      using Signed = std::conditional_t<(Bits < 64), std::int64_t, __int128_t>;
      const auto size = static_cast<Signed>(term.significand);
      const Signed value = term.negative ? -size : size;
      const auto lowest = static_cast<std::int64_t>(static_cast<std::uint64_t>(value) << shift);
      amounts[0] = count == 1 ? lowest : lowest & limb_mask;
      GRIDSTRIDE_UNROLL
      for (int i = 1; i < count; ++i) {
        const auto rest =
            static_cast<std::int64_t>(value >> (limb_bits - shift) >> limb_bits * (i - 1));
        amounts[i] = i == count - 1 ? rest : rest & limb_mask;
      }
    }
  };

  template <int Bits>
  GRIDSTRIDE_HOST_DEVICE void add(const Term<Bits>& term) {
    // Once a count is set the limbs no longer matter, so in registers it saves a branch to go on.
    if constexpr (in_registers) add_in_registers(term);
    if (term.kind != Kind::finite) {
      for_each<words_in_all - limbs>(
          [&](int i) { words[limbs + i] += count_for(term) == limbs + i ? 1 : 0; });
    } else if constexpr (!in_registers) {
      const LimbAmounts<Bits> split(term);
      GRIDSTRIDE_UNROLL
      for (int i = 0; i < split.count; ++i) words[split.first + i] += split.amounts[i];
    }
  }

  GRIDSTRIDE_HOST_DEVICE void merge(const FixedSum& other) {
    for_each<words_in_all>([&](int i) { words[i] += other.words[i]; });
  }

  /// Multiplies by `sign`, 1 or -1, and brings every limb but the last into [0, 2^32).
  GRIDSTRIDE_HOST_DEVICE void carry(int sign = 1) {
    std::int64_t pending = 0;
    for_each<limbs - 1>([&](int i) {
      pending += sign * words[i];
      words[i] = pending & limb_mask;
      pending >>= limb_bits;
    });
    words[limbs - 1] = sign * words[limbs - 1] + pending;
  }

  /// It works in place, and leaves the magnitude behind.
  GRIDSTRIDE_HOST_DEVICE LeadingBits take_leading() {
    const bool has_plus_infinity = words[positive_infinities] != 0;
    const bool has_minus_infinity = words[negative_infinities] != 0;
    if (words[nans] != 0 || (has_plus_infinity && has_minus_infinity))
      return {{0, 0, false, Kind::nan}, false};
    if (has_plus_infinity || has_minus_infinity)
      return {{0, 0, has_minus_infinity, Kind::infinite}, false};

    carry();
    const bool negative = words[limbs - 1] < 0;
    if (negative) carry(-1);
    int top = 0;
    int bottom = limbs;
    for_each<limbs>([&](int i) {
      if (words[i] == 0) return;
      top = i;
      bottom = kit::min(bottom, i);
    });
    const int spare = limb_bits - kit::bit_width(digit(top));
    __uint128_t bits = 0;
    GRIDSTRIDE_UNROLL
    for (int i = 0; i < 4; ++i) bits = bits << limb_bits | digit(top - i);
    const std::uint64_t fifth = std::uint64_t{digit(top - 4)} << spare;
    return {{bits << spare | fifth >> limb_bits, Lowest + limb_bits * (top - 3) - spare, negative,
             Kind::finite},
            (fifth & limb_mask) != 0 || bottom < top - 4};
  }

  /// The bits of the result. It works in place too.
  GRIDSTRIDE_HOST_DEVICE std::uint64_t take_rounded(const Rounding& rounding) {
    return rounding.apply(take_leading());
  }

 private:
  /// Every limb gets each 24 bits of the term times a factor: minus a power of two for the limb
  /// where those bits start, and for any other zero, since the shift runs out. That is one
  /// multiply-add a limb.
  template <int Bits>
  GRIDSTRIDE_HOST_DEVICE void add_in_registers([[maybe_unused]] const Term<Bits>& term) {
#ifdef __CUDA_ARCH__
    constexpr int part_bits = 24;
#pragma unroll
    for (int low = 0; low < Bits; low += part_bits) {
      const int size = static_cast<int>(term.significand >> low) & ((1 << part_bits) - 1);
      const int negated = term.negative ? size : -size;
#pragma unroll
      for (int i = 0; i <= (Ceiling - Bits + low - Lowest) / limb_bits; ++i) {
        const unsigned shift = term.exponent + (low - Lowest - limb_bits * i);
        words[i] += std::int64_t{negated} * static_cast<int>(__funnelshift_lc(0, ~0U, shift));
      }
    }
#endif
  }

  /// The low half of a limb; 0 below the first.
  GRIDSTRIDE_HOST_DEVICE std::uint32_t digit(int limb) const {
    std::uint32_t found = 0;
    if constexpr (in_registers) {
      for_each<limbs>([&](int i) { found |= words[i] & (i == limb ? limb_mask : 0); });
    } else if (limb >= 0) {
      found = words[limb];
    }
    return found;
  }
};

/// For values of T (`Factors` = 1), or for products of two and values too (2).
template <class T, int Factors>
using FixedSumOf = FixedSum<Factors * format_of(dtype_of<T>).lowest_exponent(),
                            Factors * format_of(dtype_of<T>).ceiling_exponent()>;

/// For terms of every type. Its lowest bit is below 2^-2148, the least product, and 2^0 starts a
/// limb.
using ExactSum = FixedSum<-2176, 2112>;

/// a + b = sum + error exactly, when rounding to nearest and short of overflow (Knuth's TwoSum).
struct TwoSum {
  double sum;
  double error;

  GRIDSTRIDE_HOST_DEVICE TwoSum(double a, double b)
      : sum(a + b), error((a - (sum - (sum - a))) + (b - (sum - a))) {}
};

}  // namespace gridstride::detail
