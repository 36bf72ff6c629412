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
/// [begin, end).
template <class T, class Index, class Find>
__device__ void add_exactly(ExactOf<T>& sum, Index begin, Index end, Find factors) {
#pragma unroll 1
  for (Index at = begin + lane_of_warp(); at < end; at += kit::warp_size) {
    const Factors<kit::Wide<T>> term = factors(at);
    sum.add_product(term.weight, term.value);
  }
  kit::warp_all_sum(sum);
}

/// It overwrites the sum.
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
