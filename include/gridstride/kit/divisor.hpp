// Exact division by a value that is fixed at run time, as a multiplication and a shift.
// The method is Granlund and Montgomery's, "Division by invariant integers using multiplication".
#pragma once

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

/// Divides `std::uint32_t` or `std::uint64_t` values by one divisor. Make it on the host, and pass
/// it to kernels by value.
template <class T>
class Divisor {
  static_assert(std::is_unsigned_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  static constexpr int bits = 8 * sizeof(T);
  using Double = std::conditional_t<bits == 32, std::uint64_t, __uint128_t>;

 public:
  /// Divides by 1.
  constexpr Divisor() = default;

  /// Throws `ValueError` for 0.
  constexpr explicit Divisor(T divisor) : divisor_(divisor), shift_(bit_width(divisor - 1)) {
    if (divisor == 0) gridstride::detail::fail<ValueError>("Divisor", "divisor must not be 0");
    multiplier_ = static_cast<T>((((Double{1} << shift_) - divisor) << bits) / divisor + 1);
  }

  GRIDSTRIDE_HOST_DEVICE constexpr T value() const { return divisor_; }

  /// Exact for every dividend.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> divmod(T dividend) const {
    const T high = multiply_high(dividend);
    const int halve = shift_ != 0 ? 1 : 0;  // high + dividend may need one bit more than T has
    return with_remainder(dividend, (high + ((dividend - high) >> halve)) >> (shift_ - halve));
  }

  /// Cheaper, and exact when the top bits of the dividend and the divisor are clear.
  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> divmod_small(T dividend) const {
    return with_remainder(dividend, (multiply_high(dividend) + dividend) >> shift_);
  }

 private:
  GRIDSTRIDE_HOST_DEVICE constexpr T multiply_high(T dividend) const {
    return static_cast<T>(Double{dividend} * multiplier_ >> bits);
  }

  GRIDSTRIDE_HOST_DEVICE constexpr DivMod<T> with_remainder(T dividend, T quotient) const {
    return {quotient, dividend - quotient * divisor_};
  }

  T divisor_ = 1;
  T multiplier_ = 1;  // without its leading bit, 2^bits
  int shift_ = 0;
};

}  // namespace gridstride::kit
