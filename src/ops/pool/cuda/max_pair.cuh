// The running maxima of two windows. For 16-bit floats, each instruction serves both.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/pack.cuh"
#include "ops/pool/arithmetic.hpp"
#include "traverse/opaque.cuh"

namespace gridstride::detail {

/// Two 16-bit numbers, one for each window.
using Halves = std::uint32_t;

__device__ constexpr Halves both_halves(unsigned value) { return value * 0x10001U; }
__device__ constexpr unsigned half_of(Halves halves, int item) {
  return item == 0 ? halves & 0xffffU : halves >> 16;
}

/// Whether each of two windows has a tap, as a mask of 16 bits.
__device__ inline Halves presence(bool first, bool second) {
  return opaque(static_cast<int>((first ? 0xffffU : 0) | (second ? 0xffff0000U : 0)));
}

/// Taps must come in row-major order. `codes` names the winner of each window.
template <class T>
class MaxPair {
 public:
  using Values = kit::Pack<T, 2>;

  Values best{};
  Halves codes = 0;

  MaxPair() = default;

  /// Both windows start with these taps.
  __device__ MaxPair(Values first, Halves first_codes) : best(first), codes(first_codes) {}

  __device__ explicit MaxPair(Halves first_codes)
      : MaxPair(Values::of([](int) { return kit::narrow<T>(lowest_value<float>); }), first_codes) {}

  /// Takes a tap in those windows that have it.
  __device__ void take(Values taps, Halves tap_codes, Halves present = ~0U) {
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(T) == 2) {
      // Each comparison gives a mask of 16 bits, which selects both the value and its code.
      const Halves wins = displacing(taps.words[0], best.words[0]) & present;
      best.words[0] = (taps.words[0] & wins) | (best.words[0] & ~wins);
      codes = (tap_codes & wins) | (codes & ~wins);
    } else
#endif
    {
      const auto wins = [&](int item) {
        return displaces(half_of(present, item) != 0 ? taps.wide(item) : lowest_value<float>,
                         best.wide(item));
      };
      const bool winners[] = {wins(0), wins(1)};
      best = Values::of([&](int item) { return winners[item] ? taps[item] : best[item]; });
      if (winners[0]) codes = __byte_perm(codes, tap_codes, 0x3254);
      if (winners[1]) codes = __byte_perm(codes, tap_codes, 0x7610);
    }
  }

 private:
#if __CUDA_ARCH__ >= 900
  /// `displaces`, for two pairs of 16-bit floats.
  __device__ static Halves displacing(Halves taps, Halves best) {
    Halves is_greater;
    Halves is_nan;
    if constexpr (std::is_same_v<T, Float16>) {
      asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(is_greater) : "r"(taps), "r"(best));
      asm("set.nan.u32.f16x2 %0, %1, %1;" : "=r"(is_nan) : "r"(taps));
    } else {
      asm("set.gt.u32.bf16x2 %0, %1, %2;" : "=r"(is_greater) : "r"(taps), "r"(best));
      asm("set.nan.u32.bf16x2 %0, %1, %1;" : "=r"(is_nan) : "r"(taps));
    }
    return is_greater | is_nan;
  }
#endif
};

/// One tap of each of two windows.
template <class T>
__device__ kit::Pack<T, 2> pair_of(kit::Pack<T, 1> first, kit::Pack<T, 1> second) {
  if constexpr (sizeof(T) == 2) {
    return {{__byte_perm(opaque(first.words[0]), opaque(second.words[0]), 0x5410)}};
  } else {
    return {{first.words[0], second.words[0]}};
  }
}

}  // namespace gridstride::detail
