// Which accumulator bounds the sums of a reduction.
#pragma once

#include "exact/cuda/float32_sums.cuh"
#include "exact/cuda/float64_sums.cuh"
#include "exact/cuda/integer_sum.cuh"

namespace gridstride::detail {

/// Calls `use` with a zero of the accumulator for terms of type T, or for products of two.
template <class T, int Factors, class Use>
void with_accumulator(const Rounding& rounding, Use use) {
  if constexpr (Element<T>) {
    if constexpr (std::is_integral_v<T> && Factors == 1) {
      if (rounding.statistic == Statistic::mean) return use(IntegerSumOf<T>{});
    }
    // A thread may add thousands of terms. With one part, float32 data would often be undecided.
    constexpr int parts = sizeof(T) == 4 ? 2 : 1;
    if (rounding.dtype == DType::float64) return use(GuardedBoundsOf<T>{});
    with_first_pass<GuardedBoundsOf<T>, Float32Sum<parts>>(use);
  } else {
    use(IntegerSumOf<T>{});
  }
}

/// Calls `use(T{}, factors)` with the terms' type, and their number of factors as a constant.
template <class Use>
void with_terms(DType dtype, int factors, Use use) {
  if (factors == 1)
    return dispatch_terms(dtype, [&](auto zero) { use(zero, std::integral_constant<int, 1>()); });
  dispatch(dtype, [&](auto zero) { use(zero, std::integral_constant<int, 2>()); });
}

}  // namespace gridstride::detail
