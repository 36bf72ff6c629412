// The accumulator of every exact pass: a fixed-point number wide enough for any sum of its terms (a
// superaccumulator).
#pragma once

#include <cstdint>

#include "exact/rounding.hpp"

namespace gridstride::detail {

/// An exact sum of up to 2^57 terms that are multiples of 2^Lowest and below 2^Ceiling.
///
/// Limb i has weight 2^(32 * i + Lowest). Limbs are 64 bits wide so that carries can be put off,
/// which makes merging two sums plain integer addition, word by word. `FixedSum{}` is zero.
template <int Lowest, int Ceiling>
struct FixedSum {
  static constexpr int limb_bits = 32;
  static constexpr std::int64_t limb_mask = 0xffffffff;
  static constexpr int lowest_exponent = Lowest;
  static constexpr int limbs = kit::ceil_div(Ceiling - Lowest + 58, limb_bits);
  /// After the limbs come counts of the terms that are not finite.
  enum Count { nans = limbs, positive_infinities, negative_infinities, words_in_all };

  /// On a GPU, a sum with few limbs stays in registers. Those cannot be indexed at run time, so
  /// every loop over the limbs is then unrolled and touches all of them.
#ifdef __CUDA_ARCH__
  static constexpr bool in_registers = limbs <= 24;
#else
  static constexpr bool in_registers = false;
#endif
  /// Additions that may come between two calls of `carry`.
  static constexpr int capacity = in_registers ? 1 << 6 : 1 << 15;

  std::int64_t words[words_in_all];

  /// The word that counts this term, which must be a NaN or an infinity.
  template <int Bits>
  GRIDSTRIDE_HOST_DEVICE static int count_for(const Term<Bits>& term) {
    return term.kind == FloatKind::nan ? nans
           : term.negative             ? negative_infinities
                                       : positive_infinities;
  }

  /// Calls `visit(i)` for each i below `Words`.
  template <int Words, class Visit>
  GRIDSTRIDE_HOST_DEVICE static void for_each(Visit visit) {
    if constexpr (in_registers) {
      GRIDSTRIDE_UNROLL
      for (int i = 0; i < Words; ++i) visit(i);
    } else {
      GRIDSTRIDE_NO_UNROLL  // unrolled, it would use all of the kernel's registers
      for (int i = 0; i < Words; ++i) visit(i);
    }
  }

  /// A finite term, split into the amounts to add to limbs `first`, `first + 1`, ... Each amount
  /// has 32 bits, except the last, which may have 47.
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
    // A term that is not finite adds garbage to the limbs here. That saves a branch, and is
    // harmless because the limbs are ignored once a count is set.
    if constexpr (in_registers) add_in_registers(term);
    if (term.kind != FloatKind::finite) {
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

  /// The sum's sign and leading 128 bits. It works in place: afterwards the limbs hold the sum's
  /// magnitude.
  GRIDSTRIDE_HOST_DEVICE LeadingBits take_leading() {
    const bool has_plus_infinity = words[positive_infinities] != 0;
    const bool has_minus_infinity = words[negative_infinities] != 0;
    if (words[nans] != 0 || (has_plus_infinity && has_minus_infinity))
      return {{0, 0, false, FloatKind::nan}, false};
    if (has_plus_infinity || has_minus_infinity)
      return {{0, 0, has_minus_infinity, FloatKind::infinite}, false};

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
             FloatKind::finite},
            (fifth & limb_mask) != 0 || bottom < top - 4};
  }

  /// The bits of the rounded result. Like `take_leading`, it overwrites the sum.
  GRIDSTRIDE_HOST_DEVICE std::uint64_t take_rounded(const Rounding& rounding) {
    return rounding.apply(take_leading());
  }

 private:
  /// Adds a term without indexing the limbs. The significand is cut into 24-bit parts, and each
  /// part is added to every limb, times a factor. For the limb where the part starts, the factor is
  /// minus a power of two (so the part is negated first). For every other limb the clamped shift
  /// makes it zero. That costs one multiply-add for each limb and part.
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

  /// The low 32 bits of a limb, or 0 if `limb` is negative.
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

/// A sum that can take values of T (`Factors` = 1), or both values and products of two (2).
template <class T, int Factors>
using FixedSumOf = FixedSum<Factors * format_of(dtype_of<T>).lowest_exponent(),
                            Factors * format_of(dtype_of<T>).ceiling_exponent()>;

/// A sum that can take values and products of every float type. Its lowest bit is below 2^-2148,
/// the smallest product, and a limb starts at 2^0.
using ExactSum = FixedSum<-2176, 2112>;

/// Knuth's TwoSum: a + b = sum + error exactly, when rounding to nearest and if nothing overflows.
template <class Real>
struct TwoSum {
  Real sum;
  Real error;

  GRIDSTRIDE_HOST_DEVICE TwoSum(Real a, Real b)
      : sum(a + b), error((a - (sum - (sum - a))) + (b - (sum - a))) {}
};

}  // namespace gridstride::detail
