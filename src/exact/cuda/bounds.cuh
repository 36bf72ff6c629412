// The accumulators of the GPU's fast passes. Each encloses the true sum between two bounds. When
// both round to the same value, that is the correctly rounded sum. `Accumulator{}` is zero.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exact/accumulators.hpp"

namespace gridstride::detail {

/// What a pair of bounds says about a result. `bits` is the result only if it is `decided`.
struct Verdict {
  bool decided;
  std::uint64_t bits;
};

/// The bits of the nearest value of a float type. An underflow keeps its sign, but a zero is +0.
__device__ inline std::uint64_t round_double(double value, DType dtype) {
  value += 0.0;
  if (dtype == DType::float64) return kit::bit_cast<std::uint64_t>(value);
  if (dtype == DType::float32) return __float_as_uint(__double2float_rn(value));
  std::uint16_t bits = 0;
  if (dtype == DType::float16) {
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  } else {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.bf16.f64 %0, %1;" : "=h"(bits) : "d"(value));
#else
    // Round to odd: setting the last bit of an inexact float32 avoids a double-rounding error.
    const float cut = __double2float_rz(value);
    bits = kit::narrow<BFloat16>(__uint_as_float(__float_as_uint(cut) | (cut != value))).bits;
#endif
  }
  return bits;
}

__device__ inline Verdict round_bounds(double low, double high, DType dtype) {
  const std::uint64_t bits = round_double(low, dtype);
  return {bits == round_double(high, dtype), bits};
}

/// Adds `x` to `parts[first]`, and each rounding error to the next part. Returns the last error.
/// `first` must be a constant, so that the parts stay in registers.
template <class Real, int Parts>
__device__ Real add_to_cascade(Real (&parts)[Parts], int first, Real x) {
#pragma unroll
  for (int i = first; i < Parts; ++i) {
    const TwoSum step(parts[i], x);
    parts[i] = step.sum;
    x = step.error;
  }
  return x;
}

/// For inputs of float32 or narrower. Their products are exact in float64 and cannot overflow it,
/// so NaN and infinities come out right by themselves.
struct DirectedSum {
  double low;
  double high;

  __device__ void add(double x) {
    low = __dadd_rd(low, x);
    high = __dadd_ru(high, x);
  }
  __device__ void add(double a, double b) {
    low = __fma_rd(a, b, low);
    high = __fma_ru(a, b, high);
  }
  __device__ DirectedSum operator+(const DirectedSum& other) const {
    return {__dadd_rd(low, other.low), __dadd_ru(high, other.high)};
  }
  __device__ DirectedSum operator/(double positive) const {
    return {__ddiv_rd(low, positive), __ddiv_ru(high, positive)};
  }

  /// Whether the bounds are valid, and whether they are equal.
  __device__ bool is_known() const { return true; }
  __device__ bool is_exact() const { return low == high; }

  /// Calls `visit(x)` for float64 values whose sum is the lower bound (side 0) or the upper.
  template <class Visit>
  __device__ void visit_bound(int side, Visit visit) const {
    visit(side == 0 ? low : high);
  }

  __device__ Verdict verdict(const Rounding& rounding) const {
    const DirectedSum result = rounding.statistic == Statistic::sum
                                   ? *this
                                   : finish(*this, rounding.statistic, rounding.count);
    return round_bounds(result.low, result.high, rounding.dtype);
  }

 private:
  /// Bounds on the mean or the norm, from bounds on the sum.
  __device__ static DirectedSum finish(DirectedSum sum, Statistic statistic, std::int64_t count) {
    if (statistic == Statistic::mean) return sum / static_cast<double>(count);
    return {__dsqrt_rd(sum.low), __dsqrt_ru(sum.high)};
  }
};

/// For float64 inputs or results. `head` is an ordinary running sum, and `lost` encloses the total
/// of its rounding errors, so the true sum lies in head + lost.
struct CompensatedSum {
  double head;
  DirectedSum lost;

  __device__ void add(double x) {
    const TwoSum step(head, x);
    head = step.sum;
    lost.add(step.error);
  }
  __device__ void add(double a, double b) {
    const double product = __dmul_rn(a, b);
    add(product);
    lost = lost + rest_of(a, b, -product);
  }
  __device__ CompensatedSum operator+(const CompensatedSum& other) const {
    CompensatedSum total{head, lost + other.lost};
    total.add(other.head);
    return total;
  }

  /// Whether the bounds are valid. If not, a partial sum may have overflowed, and only an exact
  /// pass can give the result.
  __device__ bool is_known() const {
    return isfinite(head) && isfinite(lost.low) && isfinite(lost.high);
  }
  __device__ bool is_exact() const { return is_known() && lost.is_exact(); }

  template <class Visit>
  __device__ void visit_bound(int side, Visit visit) const {
    visit(head);
    lost.visit_bound(side, visit);
  }

  __device__ Verdict verdict(const Rounding& rounding) const {
    const CompensatedSum result = rounding.statistic == Statistic::sum
                                      ? *this
                                      : finish(*this, rounding.statistic, rounding.count);
    if (!result.is_known()) return {false, 0};
    const auto& [head, lost] = result;
    if (rounding.dtype != DType::float64)
      return (lost + DirectedSum{head, head}).verdict({rounding.dtype});
    return round_bounds(head + lost.low, head + lost.high, DType::float64);
  }

 private:
  /// Bounds on a * b + c, where that is the error of a rounded product, quotient or root. Such an
  /// error is exact in float64, so the bounds differ only if it underflows.
  __device__ static DirectedSum rest_of(double a, double b, double c) {
    return {__fma_rd(a, b, c), __fma_ru(a, b, c)};
  }

  /// Bounds on the mean or the norm: a rounded first guess, and bounds on its correction.
  __device__ static CompensatedSum finish(CompensatedSum sum, Statistic statistic,
                                          std::int64_t count) {
    if (statistic == Statistic::mean) {
      const auto terms = static_cast<double>(count);
      const double quotient = sum.head / terms;
      return {quotient, (rest_of(-quotient, terms, sum.head) + sum.lost) / terms};
    }
    if (sum.head == 0 && sum.lost.high == 0) return {};
    // With t = d / 2r, the root of r^2 + d lies between r + t - 2 t^2 / r and r + t.
    const double root = sqrt(sum.head);
    const DirectedSum t = (rest_of(-root, root, sum.head) + sum.lost) / (2 * root);
    const double curvature = __ddiv_ru(__dmul_ru(2 * t.low, t.low), root);
    return {root, {__dadd_rd(t.low, -curvature), t.high}};
  }
};

/// For integers. The sum wraps modulo 2^64 and is always exact.
struct WrappingSum {
  std::uint64_t value;

  __device__ void add(std::int64_t x) { value += static_cast<std::uint64_t>(x); }
  __device__ void add(std::int64_t a, std::int64_t b) {
    value += static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  }
  __device__ WrappingSum operator+(const WrappingSum& other) const { return {value + other.value}; }
  __device__ Verdict verdict(const Rounding&) const { return {true, value}; }
};

/// The cheapest accumulator that nearly always decides a result of type T.
template <class T>
using BoundsOf =
    std::conditional_t<std::is_integral_v<T>, WrappingSum,
                       std::conditional_t<sizeof(T) == 8, CompensatedSum, DirectedSum>>;

}  // namespace gridstride::detail
