// Numbers as 32-bit digits at fixed places. Digits add up as integers, so atomics can sum floats in
// any order and still give one answer.
#pragma once

#include <cstdint>

#include <type_traits>

#include "gridstride/kit/config.hpp"

namespace gridstride::kit::detail {

/// `digit(value, place)` extracts one digit of a value. After the digits of many values have been
/// added place by place, `value_of(total, place)` converts each total back. Adding those as `Total`
/// gives the sum of the values.
template <class T>
struct SumDigits {
  using Total = std::make_unsigned_t<T>;
  static constexpr int places = sizeof(T) / 4;

  __device__ static std::int64_t digit(T value, int place) {
    return static_cast<std::uint32_t>(static_cast<Total>(value) >> 32 * place % (8 * sizeof(T)));
  }

  __device__ static Total value_of(std::int64_t total, int place) {
    return static_cast<Total>(static_cast<std::uint64_t>(total) << 32 * place);
  }
};

template <>
struct SumDigits<float> {
  using Total = double;
  /// Nine places hold the bits from 2^-149 to 2^127. The last counts the infinities of each sign,
  /// in two fields of 16 bits, and a NaN as one of each.
  static constexpr int places = 10;

  __device__ static std::int64_t digit(float value, int place) {
    const bool negative = __float_as_int(value) < 0;
    const int field = __float_as_int(value) >> 23 & 0xff;
    const std::uint32_t fraction = __float_as_uint(value) & 0x7fffff;
    if (field == 0xff)
      return place != places - 1 ? 0 : fraction != 0 ? 0x10001 : negative ? 0x10000 : 1;
    const std::uint32_t significand = field == 0 ? fraction : fraction | 0x800000;
    const int shift = kit::max(field - 1, 0) - 32 * place;
    const std::int64_t size = shift >= 32 || shift <= -32 ? 0
                              : shift >= 0                ? significand << shift
                                                          : significand >> -shift;
    return negative ? -size : size;
  }

  __device__ static double value_of(std::int64_t total, int place) {
    const auto power_of_two = [](int exponent) {
      return __hiloint2double((exponent + 1023) << 20, 0);
    };
    if (place < places - 1) return static_cast<double>(total) * power_of_two(32 * place - 149);
    const double infinity = power_of_two(1024);
    return ((total & 0xffff) != 0 ? infinity : 0) - (total >> 16 != 0 ? infinity : 0);
  }
};

}  // namespace gridstride::kit::detail
