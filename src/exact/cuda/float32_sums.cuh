// The fast pass for GPUs whose float64 is slow. It has the interface of the accumulators in
// bounds.cuh, and takes no float64 instruction for a term, or to round a plain sum.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exact/cuda/bounds.cuh"
#include "exact/first_pass.hpp"

namespace gridstride::detail {

/// Bounds on a sum of floats of at most 32 bits, or of their products.
///
/// `parts[0]` is an ordinary running sum, and each later part is a running sum of the rounding
/// errors of the one before. `low` and `high` enclose the errors of the last part:
///
///   parts[0] + parts[1] + ... + low  <=  the true sum  <=  parts[0] + parts[1] + ... + high
///
/// So the bounds have 24 * (Parts + 1) bits, and are equal if no bit was lost. A product that
/// underflows moves them apart. Anything that overflows makes them NaN, which decides nothing.
template <int Parts>
struct Float32Sum {
  float parts[Parts];
  float low;
  float high;
  /// The sum rounded toward zero, which cannot overflow. So it is NaN or infinite only if a term
  /// is, and it is then the result.
  float saturated;

  __device__ void add(float x) {
    saturated = __fadd_rz(saturated, x);
    add_from(0, x);
  }

  __device__ void add(float a, float b) {
    saturated = __fmaf_rz(a, b, saturated);
    const float product = __fmul_rn(a, b);
    if constexpr (Parts == 1) {
      // This is TwoSum, except that the exact product takes the place of the rounded one at its
      // end. That finds the errors of the product and of the sum together.
      const float sum = parts[0] + product;
      const float from_product = sum - parts[0];
      const float rest = parts[0] - (sum - from_product);
      parts[0] = sum;
      low = __fadd_rd(low, __fadd_rd(rest, __fmaf_rd(a, b, -from_product)));
      high = __fadd_ru(high, __fadd_ru(rest, __fmaf_ru(a, b, -from_product)));
    } else {
      // The two bounds on the product's rounding error differ only if it underflows.
      const float error = __fmaf_rd(a, b, -product);
      add_from(0, product);
      add_from(1, error);
      high = __fadd_ru(high, __fmaf_ru(a, b, -product) - error);
    }
  }

  __device__ Float32Sum operator+(const Float32Sum& other) const {
    Float32Sum total = *this;
    total.low = __fadd_rd(low, other.low);
    total.high = __fadd_ru(high, other.high);
    total.saturated = __fadd_rz(saturated, other.saturated);
#pragma unroll
    for (int i = 0; i < Parts; ++i) total.add_from(i, other.parts[i]);
    return total;
  }

  /// Bounds on the sum times `factor`, which must be finite.
  __device__ Float32Sum operator*(float factor) const {
    Float32Sum scaled{};
    scaled.low = __fmul_rd(factor, factor < 0 ? high : low);
    scaled.high = __fmul_ru(factor, factor < 0 ? low : high);
#pragma unroll
    for (const float part : parts) scaled.add(factor, part);
    scaled.saturated = __fmul_rz(factor, saturated);
    return scaled;
  }

  __device__ bool is_known() const { return is_special() || (isfinite(low) && isfinite(high)); }
  __device__ bool is_exact() const { return is_special() || low == high; }

  template <class Visit>
  __device__ void visit_bound(int side, Visit visit) const {
    Float32Sum rest = *this;
    rest.low = side == 0 ? low : high;
    if (is_special()) rest = {.low = saturated};
#pragma unroll
    for (const float part : rest.parts) visit(part);
    visit(rest.low);
  }

  __device__ Verdict verdict(const Rounding& rounding) const {
    // A mean or a norm takes float64, once for each result.
    if (rounding.statistic != Statistic::sum || rounding.dtype == DType::float64) {
      const Verdict verdict = widened().verdict(rounding);
      return {verdict.decided && is_known(), verdict.bits};
    }
    Float32Sum<1> sum{{parts[0]}, low, high};
#pragma unroll
    for (int i = 1; i < Parts; ++i) sum.add(parts[i]);
    const float least = add_for(rounding.dtype, sum.parts[0], sum.low);
    const float most = add_for(rounding.dtype, sum.parts[0], sum.high);
    const std::uint32_t bits = bits_of(rounding.dtype, is_special() ? saturated : least);
    const bool agree = rounding.dtype == DType::float32
                           ? least == most
                           : least <= most && bits == bits_of(rounding.dtype, most);
    return {is_special() || agree, bits};
  }

 private:
  __device__ bool is_special() const { return !isfinite(saturated); }

  __device__ void add_from(int first, float x) {
    x = add_to_cascade(parts, first, x);
    low = __fadd_rd(low, x);
    high = __fadd_ru(high, x);
  }

  __device__ DirectedSum widened() const {
    DirectedSum sum{low, high};
#pragma unroll
    for (int i = Parts - 1; i >= 0; --i) sum.add(parts[i]);
    return is_special() ? DirectedSum{saturated, saturated} : sum;
  }

  /// A float32 that rounds to `dtype` as a + b does. For a narrower type it rounds to odd, which
  /// avoids a double-rounding error. `a` is never -0, so a sum of zero gives +0.
  __device__ static float add_for(DType dtype, float a, float b) {
    if (dtype == DType::float32) return a + b;
    const float down = __fadd_rd(a, b);
    return (__float_as_uint(down) & 1) != 0 ? down : __fadd_ru(a, b);
  }

  __device__ static std::uint32_t bits_of(DType dtype, float value) {
    if (dtype == DType::float32) return __float_as_uint(value);
    return dtype == DType::float16 ? kit::narrow<Float16>(value).bits
                                   : kit::narrow<BFloat16>(value).bits;
  }
};

/// Returns `use(Sum{})`, or `use(InFloat32{})` if `Sum` is the accumulator for 16- and 32-bit
/// floats and the current device's first pass is in float32.
template <class Sum, class InFloat32 = Float32Sum<1>, class Use>
auto with_first_pass(Use use) {
  if constexpr (std::is_same_v<Sum, DirectedSum>) {
    if (first_pass() == FirstPass::float32) return use(InFloat32{});
  }
  return use(Sum{});
}

}  // namespace gridstride::detail
