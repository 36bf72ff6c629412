// Sums of floats that lose no bit, on the host and the device. They are rounded once, at the end,
// so the result is the same in any order, on any machine and under any compiler flag.
#pragma once

#include "gridstride/kit/detail/fixed_sum.hpp"

namespace gridstride::kit {

/// The exact sum of up to 2^57 values of a float type T, or of products of two. It starts at zero.
/// NaN and infinities follow IEEE 754, and a sum of exactly zero is +0.
///
/// It is a fixed-point number as wide as the terms' range. With `Factors` = 1 it takes no products,
/// and is half as wide and twice as fast.
template <class T, int Factors = 2>
class ExactSum {
  static_assert(is_float<T> && sizeof(T) <= 8, "ExactSum adds floats of 16, 32 or 64 bits");
  static_assert(Factors == 1 || Factors == 2, "Factors is 1 for values, or 2 for products too");
  using Fixed = gridstride::detail::FixedSumOf<T, Factors>;

 public:
  GRIDSTRIDE_HOST_DEVICE void add(T value) {
    make_room(1);
    fixed_.add(gridstride::detail::term_of(value));
  }

  /// Adds a * b, which is not rounded, and can neither overflow nor underflow.
  GRIDSTRIDE_HOST_DEVICE void add_product(T a, T b) {
    static_assert(Factors == 2, "a sum with Factors = 1 takes no products");
    make_room(1);
    fixed_.add(gridstride::detail::term_of(a, b));
  }

  /// Adds all of another sum's terms.
  GRIDSTRIDE_HOST_DEVICE void merge(const ExactSum& other) {
    fixed_.merge(other.fixed_);
    carry();
  }

  /// The nearest value of any float type, ties to even.
  template <class Result = T>
  GRIDSTRIDE_HOST_DEVICE Result round() const {
    static_assert(is_float<Result> && sizeof(Result) <= 8, "the result must be a float");
    using namespace gridstride::detail;
    return from_bits<Result>(
        round_leading_bits(Fixed(fixed_).take_leading(), format_for<Result>()));
  }

 private:
  friend gridstride::detail::SumAccess;

  /// The additions between two carries. For a sum that is not in registers, this leaves enough
  /// headroom to add up the words of a whole block's sums without carrying first.
  static constexpr int capacity = kit::min(Fixed::capacity, 1 << 13);

  GRIDSTRIDE_HOST_DEVICE void carry() {
    fixed_.carry();
    additions_ = 0;
  }

  /// It must come before so many additions to `fixed_`.
  GRIDSTRIDE_HOST_DEVICE void make_room(int additions) {
    if (additions_ > capacity - additions) carry();
    additions_ += additions;
  }

  Fixed fixed_{};
  int additions_ = 0;
};

}  // namespace gridstride::kit
