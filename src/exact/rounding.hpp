// From an exact sum to a result: a division or a square root, if any, and the one rounding.
#pragma once

#include <cstdint>

#include "gridstride/dtype.hpp"
#include "gridstride/kit/detail/float_format.hpp"
#include "gridstride/partial_sum.hpp"

namespace gridstride::detail {

GRIDSTRIDE_HOST_DEVICE constexpr FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return format_for<Float16>();
    case DType::bfloat16: return format_for<BFloat16>();
    case DType::float32: return format_for<float>();
    default: return format_for<double>();
  }
}

/// How a sum becomes a result: the statistic to compute, and the type to round it to.
struct Rounding {
  DType dtype;
  Statistic statistic = Statistic::sum;
  /// The number of terms.
  std::int64_t count = 0;

  GRIDSTRIDE_HOST_DEVICE FloatFormat format() const { return format_of(dtype); }

  /// The bits of the correctly rounded result.
  GRIDSTRIDE_HOST_DEVICE std::uint64_t apply(LeadingBits sum) const {
    Term<128>& term = sum.term;
    const bool invalid =
        statistic == Statistic::mean ? count <= 0 : statistic == Statistic::norm && term.negative;
    if (invalid) return format().nan();
    // Division and the square root are monotonic, so the bits below the leading 128 cannot change
    // any bit that is kept. They matter only through `inexact`.
    if (term.significand != 0 && statistic == Statistic::mean) divide(sum);
    if (term.significand != 0 && statistic == Statistic::norm) take_root(sum);
    return round_leading_bits(sum, format());
  }

  /// Writes the bits of a result, or an int64, to element `offset` of `data`.
  GRIDSTRIDE_HOST_DEVICE void store(void* data, std::int64_t offset, std::uint64_t bits) const {
    if (dtype == DType::float16 || dtype == DType::bfloat16) {
      static_cast<Float16*>(data)[offset] = {static_cast<std::uint16_t>(bits)};
    } else if (dtype == DType::float32) {
      static_cast<float*>(data)[offset] = kit::bit_cast<float>(static_cast<std::uint32_t>(bits));
    } else if (dtype == DType::float64) {
      static_cast<double*>(data)[offset] = kit::bit_cast<double>(bits);
    } else {
      static_cast<std::int64_t*>(data)[offset] = static_cast<std::int64_t>(bits);
    }
  }

 private:
  /// Divides by the count. The quotient has at least 64 significant bits.
  GRIDSTRIDE_HOST_DEVICE void divide(LeadingBits& sum) const {
    const __uint128_t quotient = sum.term.significand / static_cast<std::uint64_t>(count);
    sum.inexact |= quotient * static_cast<std::uint64_t>(count) != sum.term.significand;
    sum.term.significand = quotient;
  }

  /// Takes the square root bit by bit. The root has 64 significant bits.
  GRIDSTRIDE_HOST_DEVICE static void take_root(LeadingBits& sum) {
    const int odd = sum.term.exponent & 1;
    const __uint128_t square = sum.term.significand >> odd;
    std::uint64_t root = 0;
    GRIDSTRIDE_NO_UNROLL
    for (std::uint64_t bit = std::uint64_t{1} << 63; bit != 0; bit >>= 1) {
      if (__uint128_t{root | bit} * (root | bit) <= square) root |= bit;
    }
    sum.inexact |= __uint128_t{root} * root << odd != sum.term.significand;
    sum.term.significand = root;
    sum.term.exponent = (sum.term.exponent + odd) / 2;
  }
};

}  // namespace gridstride::detail
