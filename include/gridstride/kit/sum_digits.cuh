// Numbers as 32-bit digits at fixed places. Digits add up as integers, so atomics can sum floats in
// any order and still give one answer.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "gridstride/kit/config.hpp"

namespace gridstride::kit::detail {

/// `digit(value, place)` takes a value apart. The `worth` of each place's total, added up as
/// `Total`, is the sum of the values.
template <class T, bool = std::is_integral_v<T>>
struct SumDigits {
  using Total = std::make_unsigned_t<T>;
  static constexpr int places = sizeof(T) / 4;

  __device__ static std::int64_t digit(T value, int place) {
    return static_cast<std::uint32_t>(static_cast<Total>(value) >> 32 * place % (8 * sizeof(T)));
  }

  __device__ static Total worth(std::int64_t total, int place) {
    return static_cast<Total>(static_cast<std::uint64_t>(total) << 32 * place);
  }
};

template <class T>
struct SumDigits<T, false> {
  using Total = double;

 private:
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  static constexpr int fraction_bits = Limits::digits - 1;
  static constexpr int lowest_exponent = Limits::min_exponent - Limits::digits;
  static constexpr int finite_places = (Limits::max_exponent - lowest_exponent + 31) / 32;
  static constexpr int infinite_field = 2 * Limits::max_exponent - 1;

 public:
  /// The last place counts infinities, in two fields of 16 bits. A NaN counts as one of each sign.
  static constexpr int places = finite_places + 1;

  __device__ static std::int64_t digit(T value, int place) {
    const auto bits = kit::bit_cast<Bits>(value);
    const bool negative = bits >> (8 * sizeof(T) - 1) != 0;
    const int field = static_cast<int>(bits >> fraction_bits) & infinite_field;
    const Bits fraction = bits & ((Bits{1} << fraction_bits) - 1);
    if (field == infinite_field)
      return place != finite_places ? 0 : fraction != 0 ? 0x10001 : negative ? 0x10000 : 1;
    const Bits significand = field == 0 ? fraction : fraction | Bits{1} << fraction_bits;
    const int shift = kit::max(field - 1, 0) - 32 * place;
    const std::int64_t size = static_cast<std::uint32_t>(shift >= 32 || -shift > fraction_bits ? 0
                                                         : shift >= 0 ? significand << shift
                                                                      : significand >> -shift);
    return negative ? -size : size;
  }

  __device__ static double worth(std::int64_t total, int place) {
    const auto power_of_two = [](int exponent) {
      return __hiloint2double((exponent + 1023) << 20, 0);
    };
    if (place == finite_places) {
      return ((total & 0xffff) != 0 ? power_of_two(1024) : 0) -
             (total >> 16 != 0 ? power_of_two(1024) : 0);
    }
    // In two steps, since the lowest places' weights are subnormal.
    const int half = 16 * place + lowest_exponent / 2;
    return static_cast<double>(total) * power_of_two(half) *
           power_of_two(half + lowest_exponent % 2);
  }
};

}  // namespace gridstride::kit::detail
