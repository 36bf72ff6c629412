// A shorter float32 pass, for kernels that are limited by their instructions and have 16-bit data.
#pragma once

#include <cfloat>

#include "exact/cuda/float32_sums.cuh"

namespace gridstride::detail {

/// Bounds on a sum of float32 weights times 16-bit values, close enough for a 16-bit result. A term
/// takes 9 instructions, where `Float32Sum<1>` takes 12.
///
/// `head` is rounded down at every step, so no error is negative, and `lost` adds them up, rounded
/// up. Such a sum cannot cancel, so its lower bound follows from the number of terms alone.
struct OneSidedSum {
  float head;
  float lost;
  /// As in `Float32Sum`.
  float saturated;

  /// The steps are those of `Float32Sum<1>`. If `rest` is not zero, then the multiply-add is exact,
  /// because `value` has at most 11 bits.
  __device__ void add(float weight, float value) {
    saturated = __fmaf_rz(weight, value, saturated);
    const float sum = __fadd_rd(head, __fmul_rd(weight, value));
    const float from_product = sum - head;
    const float rest = head - (sum - from_product);
    head = sum;
    lost = __fadd_ru(lost, __fadd_ru(rest, __fmaf_ru(weight, value, -from_product)));
  }

  __device__ OneSidedSum operator+(const OneSidedSum& other) const {
    OneSidedSum total{head, __fadd_ru(lost, other.lost)};
    total.add(other.head, 1);
    total.saturated = __fadd_rz(saturated, other.saturated);
    return total;
  }

  /// For a plain sum. `rounding.count` must be at least the number of terms, and those must have
  /// been merged from at most 32 sums.
  __device__ Verdict verdict(const Rounding& rounding) const {
    // Each rounding on an error's way into `lost` adds at most 2^-23 of it, or 2^-149.
    const float roundings = static_cast<float>(rounding.count) + 64;
    const float least =
        __fmaf_rd(fminf(lost, FLT_MAX), 1 - roundings * 0x1p-22F, roundings * -0x1p-148F);
    return Float32Sum<1>{{head + 0.0F}, fmaxf(least, 0), lost, saturated}.verdict({rounding.dtype});
  }
};

}  // namespace gridstride::detail
