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
  GRIDSTRIDE_HOST_DEVICE constexpr explicit Divisor(T divisor) : divisor_(divisor) {
#ifdef __CUDA_ARCH__
    assert(divisor != 0);
#else
    if (divisor == 0) gridstride::detail::fail<ValueError>("Divisor", "divisor must not be 0");
#endif
    const Unsigned size = magnitude(divisor);
    shift_ = bit_width(size / 2);
    if ((size & (size - 1)) == 0) return;
    // One of the reciprocal's two roundings is close enough. The lower one needs the dividend + 1.
    const auto lower = static_cast<Unsigned>((Double{1} << (bits + shift_)) / size);
    const bool upper_will_do = (lower + 1) * size <= Unsigned{1} << shift_;
    multiplier_ = upper_will_do ? lower + 1 : lower;
    addend_ = upper_will_do ? 0 : lower;
  }

  GRIDSTRIDE_HOST_DEVICE constexpr T value() const { return divisor_; }

  /// Truncates, as `/` and `%` do, for every dividend. The lowest value over -1 wraps to itself.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> divmod(T dividend) const {
    const Unsigned quotient = divide(magnitude(dividend));
    return with_remainder(dividend, is_negative(dividend ^ divisor_) ? 0 - quotient : quotient);
  }

  /// Rounds down, as Python's `divmod` does: the remainder has the divisor's sign.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> floor_divmod(T dividend) const {
    const DivMod<T> cut = divmod(dividend);
    if (cut.remainder == 0 || !is_negative(cut.remainder ^ divisor_)) return cut;
    return {cut.quotient - 1, cut.remainder + divisor_};
  }

  /// Exact when the top bits of the dividend and the divisor are clear. It saves the signs, and in
  /// 64 bits a wide addition.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> divmod_small(T dividend) const {
    const auto value = static_cast<Unsigned>(dividend);
    if constexpr (bits == 32) {
      return with_remainder(dividend, divide(value));
    } else {
      const Unsigned raised = value + (addend_ != 0 ? 1 : 0);
      return with_remainder(dividend,
                            static_cast<Unsigned>(Double{raised} * multiplier_ >> bits) >> shift_);
    }
  }

 private:
  GRIDSTRIDE_HOST_DEVICE static constexpr bool is_negative(T value) {
    return std::is_signed_v<T> && static_cast<std::make_signed_t<T>>(value) < 0;
  }

  GRIDSTRIDE_HOST_DEVICE static constexpr Unsigned magnitude(T value) {
    return is_negative(value) ? 0 - static_cast<Unsigned>(value) : static_cast<Unsigned>(value);
  }

  GRIDSTRIDE_HOST_DEVICE constexpr Unsigned divide(Unsigned dividend) const {
    return static_cast<Unsigned>((Double{dividend} * multiplier_ + addend_) >> bits) >> shift_;
  }

  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> with_remainder(T dividend, Unsigned quotient) const {
    const Unsigned remainder =
        static_cast<Unsigned>(dividend) - quotient * static_cast<Unsigned>(divisor_);
    return {static_cast<T>(quotient), static_cast<T>(remainder)};
  }

  T divisor_ = 1;
  int shift_ = 0;
  /// These values leave a dividend as it is, which suits a power of two.
  Unsigned multiplier_ = ~Unsigned{0};
  Unsigned addend_ = ~Unsigned{0};
};

}  // namespace gridstride::kit
