// Sums that the lanes of a warp share. All lanes must call these functions.
#pragma once

#include "exact/cuda/fixed_sum.cuh"
#include "ops/sample/cuda/terms.cuh"

namespace gridstride::detail::sample {

template <class T>
using ExactOf = FixedSumOf<kit::Wide<T>, 2>;

/// The factors of one term.
template <class Real>
struct Factors {
  Real weight;
  Real value;
};

/// Sets every lane's `sum` to the total of all lanes'.
template <class T>
__device__ void join_exactly(ExactOf<T>& sum) {
  sum.carry();
#pragma unroll 1
  for (int distance = kit::warp_size / 2; distance > 0; distance /= 2) {
    ExactOf<T>::template for_each<ExactOf<T>::words_in_all>([&](int word) {
      sum.words[word] += __shfl_xor_sync(all_lanes, sum.words[word], distance);
    });
  }
}

/// Sets every lane's `sum`, which must be zero, to that of the products `factors(i)` for i in
/// [begin, end).
template <class T, class Index, class Find>
__device__ void add_exactly(ExactOf<T>& sum, Index begin, Index end, Find factors) {
  int added = 0;
#pragma unroll 1
  for (Index at = begin + lane_of_warp(); at < end; at += kit::warp_size) {
    const Factors<kit::Wide<T>> term = factors(at);
    sum.add(term_of(term.weight, term.value));
    if (++added == RunningSum<ExactOf<T>>::capacity) sum.carry(), added = 0;
  }
  join_exactly<T>(sum);
}

template <class T>
__device__ T rounded(const LeadingBits& sum) {
  return from_bits<T>(round_leading(sum, {dtype_of<T>}));
}

/// The bounds of another lane, whose number is taken modulo the warp's size.
template <class Sum>
__device__ Sum shuffled(const Sum& sum, int lane) {
  using Word = std::conditional_t<alignof(Sum) == 8, double, float>;
  return shuffle_words<Word>(sum, [=](Word word) { return __shfl_sync(all_lanes, word, lane); });
}

}  // namespace gridstride::detail::sample
