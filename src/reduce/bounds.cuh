// The accumulators of the GPU's fast pass. Each encloses the true sum between two bounds. When both
// round to the same value, that is the correctly rounded sum. `Accumulator{}` is zero.
#pragma once

#include <cstdint>

#include "reduce/fixed_sum.hpp"

namespace gridstride::detail {

struct Verdict {
  bool decided;
  std::uint64_t bits;
};

/// Comparing bits keeps the sign of an underflow, and `round_term` makes an exact zero +0.
__device__ inline Verdict round_bounds(double low, double high, FloatFormat format) {
  const std::uint64_t bits = round_term(term_of(low), format);
  return {bits == round_term(term_of(high), format), bits};
}

/// For inputs and results of float32 or narrower. Their products are exact in float64 and cannot
/// overflow it, so NaN and infinities come out right by themselves.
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
  __device__ Verdict verdict(FloatFormat format) const { return round_bounds(low, high, format); }
};

/// For float64 inputs or results: a running sum, and bounds on all that its roundings lost.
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
    // The two differ only where the product's error underflows.
    lost = lost + DirectedSum{__fma_rd(a, b, -product), __fma_ru(a, b, -product)};
  }
  __device__ CompensatedSum operator+(const CompensatedSum& other) const {
    CompensatedSum total{head, lost + other.lost};
    total.add(other.head);
    return total;
  }
  __device__ Verdict verdict(FloatFormat format) const {
    // It may have overflowed on the way, so only the exact pass can judge.
    if (!isfinite(head) || !isfinite(lost.low) || !isfinite(lost.high)) return {false, 0};
    if (format.precision == 53) return round_bounds(head + lost.low, head + lost.high, format);
    return (lost + DirectedSum{head, head}).verdict(format);
  }
};

/// For integers, where nothing is lost.
struct WrappingSum {
  std::uint64_t value;

  __device__ void add(std::int64_t x) { value += static_cast<std::uint64_t>(x); }
  __device__ void add(std::int64_t a, std::int64_t b) {
    value += static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  }
  __device__ WrappingSum operator+(const WrappingSum& other) const { return {value + other.value}; }
};

}  // namespace gridstride::detail
