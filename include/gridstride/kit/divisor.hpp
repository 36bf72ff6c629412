// Exact division by a value that is fixed at run time, as a multiply-add and a shift.
// The method is Robison's, "N-bit unsigned division via N-bit multiply-add".
#pragma once

#include <cassert>
#include <cstdint>
#include <type_traits>

#include "gridstride/kit/config.hpp"
#include "gridstride/kit/error.hpp"

namespace gridstride::kit {

template <class T>
struct DivMod {
  T quotient;
  T remainder;
};

/// Divides signed or unsigned integers of 32 or 64 bits by one divisor. Making one costs a wide
/// division, so make it once, best on the host, and pass it to kernels by value.
template <class T>
class Divisor {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  static constexpr int bits = 8 * sizeof(T);
  using Unsigned = std::make_unsigned_t<T>;
  using Double = std::conditional_t<bits == 32, std::uint64_t, __uint128_t>;

 public:
  /// Divides by 1.
  constexpr Divisor() = default;

  /// For 0 it throws `ValueError` on the host, and fails an `assert` on the device.
  GRIDSTRIDE_HOST_DEVICE constexpr explicit Divisor(T divisor)
      : negated_(0 - static_cast<Unsigned>(divisor)) {
#ifdef __CUDA_ARCH__
    assert(divisor != 0);
#else
    if (divisor == 0) gridstride::detail::fail<ValueError>("Divisor", "divisor must not be 0");
#endif
    const Unsigned size = magnitude(divisor);
    shift_ = bit_width(size / 2);
    if ((size & (size - 1)) == 0) return;
    // The reciprocal is accurate enough when rounded either up or down. If it is rounded down, the
    // dividend must be incremented, which `addend_` does.
    const auto lower = static_cast<Unsigned>((Double{1} << (bits + shift_)) / size);
    const bool upper_will_do = (lower + 1) * size <= Unsigned{1} << shift_;
    multiplier_ = upper_will_do ? lower + 1 : lower;
    addend_ = upper_will_do ? 0 : lower;
  }

  GRIDSTRIDE_HOST_DEVICE constexpr T value() const { return static_cast<T>(0 - negated_); }

  /// Truncates, as `/` and `%` do, for every dividend. The lowest value over -1 wraps to itself.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> divmod(T dividend) const {
    if constexpr (std::is_unsigned_v<T>) {
      return with_remainder(dividend, divide(dividend));
    } else {
      const Unsigned size = divide_small(magnitude(dividend));
      return with_remainder(dividend, negate_if(sign_mask(dividend ^ value()), size));
    }
  }

  /// Rounds down, as Python's `divmod` does: the remainder has the divisor's sign.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> floor_divmod(T dividend) const {
    const DivMod<T> cut = divmod(dividend);
    if (cut.remainder == 0 || sign_mask(cut.remainder ^ value()) == 0) return cut;
    return {cut.quotient - 1, cut.remainder + value()};
  }

  /// A faster `divmod`, which is exact when the top bits of the dividend and the divisor are clear.
  /// It skips the handling of signs and, for 64 bits, a 128-bit addition.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> divmod_small(T dividend) const {
    return with_remainder(dividend, divide_small(static_cast<Unsigned>(dividend)));
  }

 private:
  /// All ones for a negative value.
  GRIDSTRIDE_HOST_DEVICE static constexpr Unsigned sign_mask(T value) {
    return std::is_signed_v<T> ? static_cast<Unsigned>(value >> (bits - 1)) : 0;
  }

  /// On a GPU, a select takes fewer instructions at 32 bits, and masking takes fewer at 64.
  GRIDSTRIDE_HOST_DEVICE static constexpr Unsigned negate_if(Unsigned mask, Unsigned value) {
    if constexpr (bits == 32) {
      return mask != 0 ? 0 - value : value;
    } else {
      return (value ^ mask) - mask;
    }
  }

  GRIDSTRIDE_HOST_DEVICE static constexpr Unsigned magnitude(T value) {
    return negate_if(sign_mask(value), static_cast<Unsigned>(value));
  }

  /// Exact for every dividend except the largest `Unsigned`.
  GRIDSTRIDE_HOST_DEVICE constexpr Unsigned divide_small(Unsigned dividend) const {
    if constexpr (bits == 32) {
      return divide(dividend);
    } else {
      const Unsigned raised = dividend + (addend_ != 0 ? 1 : 0);
      return static_cast<Unsigned>(Double{raised} * multiplier_ >> bits) >> shift_;
    }
  }

  GRIDSTRIDE_HOST_DEVICE constexpr Unsigned divide(Unsigned dividend) const {
    return static_cast<Unsigned>((Double{dividend} * multiplier_ + addend_) >> bits) >> shift_;
  }

  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> with_remainder(T dividend, Unsigned quotient) const {
    const Unsigned remainder = static_cast<Unsigned>(dividend) + quotient * negated_;
    return {static_cast<T>(quotient), static_cast<T>(remainder)};
  }

  /// The divisor, negated so that a remainder is one multiply-add.
  Unsigned negated_ = ~Unsigned{0};
  int shift_ = 0;
  /// These values leave a dividend as it is, which suits a power of two.
  Unsigned multiplier_ = ~Unsigned{0};
  Unsigned addend_ = ~Unsigned{0};
};

}  // namespace gridstride::kit
