// The two 16-bit float types, with conversions that give the same bits on the host and the device
// whatever the rounding mode or flush-to-zero setting. The host forms have no branches, so that
// loops over them vectorise.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/config.hpp"

// CUDA's own 16-bit floats. The kit takes them too, and needs none of their operators.
struct __half;         // NOLINT(bugprone-reserved-identifier)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)

namespace gridstride {

/// IEEE 754 binary16. It has the layout of CUDA's `__half`.
struct Float16 {
  std::uint16_t bits;
};

/// The upper half of a float32. It has the layout of CUDA's `__nv_bfloat16`.
struct BFloat16 {
  std::uint16_t bits;
};

namespace kit {

template <class T>
inline constexpr bool is_bfloat16 = std::is_same_v<T, BFloat16> || std::is_same_v<T, __nv_bfloat16>;

/// Whether T is a 16-bit float of either format.
template <class T>
inline constexpr bool is_float16 =
    is_bfloat16<T> || std::is_same_v<T, Float16> || std::is_same_v<T, __half>;

template <class T>
inline constexpr bool is_float = is_float16<T> || std::is_floating_point_v<T>;

/// The type in which arithmetic on T is done: float for the 16-bit floats, else T.
template <class T>
using Wide = std::conditional_t<is_float16<T>, float, T>;

namespace detail {

/// The type that holds sums of T. Integers are added unsigned, so that they wrap.
template <class T>
using SumOf = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                          std::type_identity<Wide<T>>>::type;

/// Our own type with the format of a 16-bit float.
template <class T>
using OwnFloat16 = std::conditional_t<is_bfloat16<T>, BFloat16, Float16>;

/// What `widen` and `narrow` do with any other type. A framework's 16-bit float would keep its
/// narrow arithmetic, in silence.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline T unchanged(T value) {
  static_assert(sizeof(T) != 2 || std::is_integral_v<T> || !std::is_convertible_v<T, float>,
                "the kit does not know this 16-bit float; use gridstride::Float16 or BFloat16");
  return value;
}

}  // namespace detail

/// Converts exactly to the arithmetic type.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline Wide<T> widen(T value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return kit::bit_cast<float>(std::uint32_t{value.bits} << 16);
  } else if constexpr (std::is_same_v<T, Float16>) {
#ifdef __CUDA_ARCH__
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
#else
    const std::int32_t magnitude = value.bits & 0x7fff;
    const std::int32_t rebias = magnitude >= 0x7c00 ? (255 - 31) << 23 : (127 - 15) << 23;
    const std::int32_t normal = (magnitude << 13) + rebias;
    const auto subnormal = kit::bit_cast<std::int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const std::int32_t small = -static_cast<std::int32_t>(magnitude < 0x400);
    return kit::bit_cast<float>((subnormal & small) | (normal & ~small) |
                                (value.bits & 0x8000) << 16);
#endif
  } else if constexpr (is_float16<T>) {
    return kit::widen(kit::bit_cast<detail::OwnFloat16<T>>(value));
  } else {
    return detail::unchanged(value);
  }
}

/// Rounds to the nearest T, ties to even.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline T narrow(Wide<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    T result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#else
    const auto bits = kit::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    const bool is_nan = static_cast<std::int32_t>(bits & 0x7fffffff) > 0x7f800000;
    return {static_cast<std::uint16_t>((is_nan ? bits | 0x400000 : rounded) >> 16)};
#endif
  } else if constexpr (std::is_same_v<T, Float16>) {
#ifdef __CUDA_ARCH__
    T result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#else
    const auto bits = kit::bit_cast<std::int32_t>(value);
    const std::int32_t magnitude = bits & 0x7fffffff;
    // Below the smallest normal exponent, 113, each step drops one more bit.
    const std::int32_t exponent = kit::min(magnitude >> 23, 113);
    const std::int32_t dropped = kit::min(126 - exponent, 25);
    const std::int32_t scaled = kit::min(magnitude, 143 << 23) - ((exponent - 1) << 23);
    const std::int32_t finite =
        (scaled + (1 << (dropped - 1)) - 1 + (scaled >> dropped & 1)) >> dropped;
    const std::int32_t quiet = magnitude > 0x7f800000 ? 0x200 : 0;
    return {static_cast<std::uint16_t>(finite | quiet | (bits >> 16 & 0x8000))};
#endif
  } else if constexpr (is_float16<T>) {
    return kit::bit_cast<T>(kit::narrow<detail::OwnFloat16<T>>(value));
  } else {
    return detail::unchanged(value);
  }
}

}  // namespace kit
}  // namespace gridstride
