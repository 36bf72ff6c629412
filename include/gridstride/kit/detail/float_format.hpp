// Floats as integers: taking them apart, and rounding to them. No float instruction is used, so no
// mode or compiler flag can change a result.
#pragma once

#include <cstdint>

#include "gridstride/kit/detail/bits.hpp"
#include "gridstride/kit/float16.hpp"

namespace gridstride::detail {

/// A binary interchange format. Values are handled as their bits, in the low end of 64.
struct FloatFormat {
  /// The bits of the significand, including the hidden bit.
  int precision;
  int exponent_bits;

  GRIDSTRIDE_HOST_DEVICE constexpr int bits() const { return precision + exponent_bits; }
  /// The smallest subnormal is 2^lowest_exponent().
  GRIDSTRIDE_HOST_DEVICE constexpr int lowest_exponent() const {
    return 3 - (1 << (exponent_bits - 1)) - precision;
  }
  /// Every finite value is below 2^ceiling_exponent().
  GRIDSTRIDE_HOST_DEVICE constexpr int ceiling_exponent() const { return 1 << (exponent_bits - 1); }
  GRIDSTRIDE_HOST_DEVICE constexpr std::uint64_t sign(bool negative) const {
    return std::uint64_t{negative} << (bits() - 1);
  }
  GRIDSTRIDE_HOST_DEVICE constexpr std::uint64_t infinity() const {
    return ((std::uint64_t{1} << exponent_bits) - 1) << (precision - 1);
  }
  GRIDSTRIDE_HOST_DEVICE constexpr std::uint64_t nan() const {
    return infinity() | std::uint64_t{1} << (precision - 2);
  }
};

template <class T>
GRIDSTRIDE_HOST_DEVICE constexpr FloatFormat format_for() {
  if (sizeof(T) == 8) return {53, 11};
  if (sizeof(T) == 4) return {24, 8};
  return kit::is_bfloat16<T> ? FloatFormat{8, 8} : FloatFormat{11, 5};
}

enum class FloatKind : std::uint8_t { finite, nan, infinite };

/// A value, or a product of two, as significand * 2^exponent with a sign. The significand has at
/// most `Bits` bits.
template <int Bits>
struct Term {
  using Significand =
      std::conditional_t<(Bits <= 32), std::uint32_t,
                         std::conditional_t<(Bits <= 64), std::uint64_t, __uint128_t>>;

  Significand significand;
  int exponent;
  bool negative;
  FloatKind kind;
};

/// Takes a float apart.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline auto term_of(T value) {
  constexpr FloatFormat format = format_for<T>();
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  const Bits bits = kit::bit_cast<BitsOf<T>>(value);
  constexpr auto infinity = static_cast<Bits>(format.infinity());
  const Bits magnitude = bits & static_cast<Bits>(format.sign(true) - 1);
  // A subnormal has the smallest normal exponent, and no hidden bit.
  const int steps = kit::max(static_cast<int>(magnitude >> (format.precision - 1)) - 1, 0);
  return Term<format.precision>{magnitude - (static_cast<Bits>(steps) << (format.precision - 1)),
                                format.lowest_exponent() + steps, bits != magnitude,
                                magnitude < infinity    ? FloatKind::finite
                                : magnitude == infinity ? FloatKind::infinite
                                                        : FloatKind::nan};
}

/// The exact product of two floats.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline auto term_of(T a, T b) {
  using Product = Term<2 * format_for<T>().precision>;
  const auto x = term_of(a);
  const auto y = term_of(b);
  Product product{typename Product::Significand{x.significand} * y.significand,
                  x.exponent + y.exponent, x.negative != y.negative, FloatKind::finite};
  if (x.kind != FloatKind::finite || y.kind != FloatKind::finite) {
    const bool invalid =
        x.kind == FloatKind::nan || y.kind == FloatKind::nan || product.significand == 0;
    product.kind = invalid ? FloatKind::nan : FloatKind::infinite;
  }
  return product;
}

/// The bits of the nearest value of `format`, ties to even. `inexact` says that the true magnitude
/// lies a little above the term's; the significand must then have more bits than the format.
GRIDSTRIDE_HOST_DEVICE inline std::uint64_t round_term(Term<64> term, FloatFormat format,
                                                       bool inexact = false) {
  if (term.kind == FloatKind::nan) return format.nan();
  const std::uint64_t sign = format.sign(term.negative);
  if (term.kind == FloatKind::infinite) return sign | format.infinity();
  if (term.significand == 0) return 0;
  const int ceiling = term.exponent + kit::bit_width(term.significand);
  if (ceiling > format.ceiling_exponent()) return sign | format.infinity();
  const int unit = kit::max(ceiling - format.precision, format.lowest_exponent());
  const int dropped = unit - term.exponent;
  if (dropped > 64) return sign;
  std::uint64_t kept = 0;
  if (dropped <= 0) {
    kept = term.significand << -dropped;
  } else {
    const std::uint64_t halves = term.significand >> (dropped - 1);
    const bool more = inexact || halves << (dropped - 1) != term.significand;
    kept = halves >> 1;
    if ((halves & 1) != 0 && (more || (kept & 1) != 0)) ++kept;
  }
  // Adding the significand, rather than masking it in, lets the hidden bit or a carry from the
  // rounding increment the exponent field.
  const auto steps = static_cast<std::uint64_t>(unit - format.lowest_exponent());
  return sign | ((steps << (format.precision - 1)) + kept);
}

/// The leading 128 bits of a number, starting at its highest set bit.
struct LeadingBits {
  Term<128> term;
  /// Whether any bit after them is set.
  bool inexact;
};

/// The same for those. If they are inexact, at least 64 of them must be significant.
GRIDSTRIDE_HOST_DEVICE inline std::uint64_t round_leading_bits(const LeadingBits& number,
                                                               FloatFormat format) {
  const Term<128>& term = number.term;
  const int excess = kit::bit_width(static_cast<std::uint64_t>(term.significand >> 64));
  const auto kept = static_cast<std::uint64_t>(term.significand >> excess);
  return round_term({kept, term.exponent + excess, term.negative, term.kind}, format,
                    number.inexact || __uint128_t{kept} << excess != term.significand);
}

}  // namespace gridstride::detail
