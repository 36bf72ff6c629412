// Sums and means of integers of any size, and of truth values, for both back ends.
#pragma once

#include <cstdint>

#include "exact/rounding.hpp"

namespace gridstride::detail {

/// A truth value in memory. As in NumPy, any byte but 0 counts as 1.
struct Truth {
  std::uint8_t byte;

  GRIDSTRIDE_HOST_DEVICE operator int() const { return byte != 0 ? 1 : 0; }
};

/// Whether T has 8 or 16 bits. An `int` holds the sum of `narrow_terms_in_int` such terms, and an
/// int64 that of `narrow_terms_in_int64`.
template <class T>
inline constexpr bool is_narrow_integer = !kit::is_float<T> && sizeof(T) <= 2;
inline constexpr int narrow_terms_in_int = 1 << 15;
inline constexpr std::int64_t narrow_terms_in_int64 = std::int64_t{1} << 47;

constexpr bool is_unsigned(DType dtype) { return dtype >= byte_dtype && dtype <= uint64_dtype; }

/// As `dispatch`, for every type that a sum or a mean reads.
template <class Visitor>
decltype(auto) dispatch_terms(DType dtype, Visitor&& visitor) {
  if (dtype == bool_dtype) return visitor(Truth{});
  if (dtype == int8_dtype) return visitor(std::int8_t{});
  if (dtype == int16_dtype) return visitor(std::int16_t{});
  if (dtype == byte_dtype) return visitor(std::uint8_t{});
  if (dtype == uint16_dtype) return visitor(std::uint16_t{});
  if (dtype == uint32_dtype) return visitor(std::uint32_t{});
  if (dtype == uint64_dtype) return visitor(std::uint64_t{});
  return dispatch(dtype, visitor);
}

/// The bits of the correctly rounded mean of integers, from their exact sum.
GRIDSTRIDE_HOST_DEVICE inline std::uint64_t round_mean(__int128_t sum, const Rounding& rounding) {
  // If float64 holds both operands, its division is the one rounding.
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  if (rounding.dtype == DType::float64 && -exact <= sum && sum <= exact && rounding.count > 0 &&
      rounding.count <= exact) {
    return kit::bit_cast<std::uint64_t>(static_cast<double>(static_cast<std::int64_t>(sum)) /
                                        static_cast<double>(rounding.count));
  }
  const auto size = static_cast<__uint128_t>(sum < 0 ? -sum : sum);
  const auto high = static_cast<std::uint64_t>(size >> 64);
  const int width =
      high != 0 ? 64 + kit::bit_width(high) : kit::bit_width(static_cast<std::uint64_t>(size) | 1U);
  return rounding.apply({{size << (128 - width), width - 128, sum < 0, FloatKind::finite}, false});
}

}  // namespace gridstride::detail
