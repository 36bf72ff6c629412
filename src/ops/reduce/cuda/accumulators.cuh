// Which accumulator bounds the sums of a reduction.
#pragma once

#include "exact/cuda/float32_sums.cuh"
#include "exact/cuda/float64_sums.cuh"

namespace gridstride::detail {

/// Calls `use` with a zero of the accumulator for terms of type T.
template <class T, class Use>
void with_accumulator(const Rounding& rounding, Use use) {
  // A thread may add thousands of terms. With one part, float32 data would often be undecided.
  constexpr int parts = sizeof(T) == 4 ? 2 : 1;
  if (rounding.dtype == DType::float64) return use(GuardedBoundsOf<T>{});
  with_first_pass<GuardedBoundsOf<T>, Float32Sum<parts>>(use);
}

}  // namespace gridstride::detail
