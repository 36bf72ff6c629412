// Sums that the lanes of a warp share. All lanes must call these functions.
#pragma once

#include "exact/cuda/fixed_sum.cuh"
#include "ops/sample/cuda/terms.cuh"

namespace gridstride::detail::sample {

template <class T>
using ExactOf = kit::ExactSum<kit::Wide<T>>;

/// The factors of one term.
template <class Real>
struct Factors {
  Real weight;
  Real value;
};

/// Sets every lane's `sum`, which must be zero, to that of the products `factors(i)` for i in
/// [0, count).
template <class T, class Index, class Find>
__device__ void add_exactly(ExactOf<T>& sum, Index count, Find factors) {
#pragma unroll 1
  for (Index at = lane_of_warp(); at < count; at += kit::warp_size) {
    const Factors<kit::Wide<T>> term = factors(at);
    sum.add_product(term.weight, term.value);
  }
  kit::warp_all_sum(sum);
}

/// Rounds the sum to T, and overwrites it in doing so.
template <class T>
__device__ T take_rounded(ExactOf<T>& sum) {
  return from_bits<T>(round_leading(take_leading(sum), {dtype_of<T>}));
}

/// The bounds of another lane, whose number is taken modulo the warp's size.
template <class Sum>
__device__ Sum shuffled(const Sum& sum, int lane) {
  using Word = std::conditional_t<alignof(Sum) == 8, double, float>;
  return shuffle_words<Word>(sum, [=](Word word) { return __shfl_sync(all_lanes, word, lane); });
}

}  // namespace gridstride::detail::sample
