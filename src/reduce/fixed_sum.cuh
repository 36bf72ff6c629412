// What kernels do with a FixedSum: fill it from memory, share it, and round it.
#pragma once

#include <cstdint>

#include "gridstride/kit/atomic.cuh"
#include "reduce/fixed_sum.hpp"

namespace gridstride::detail {

/// One copy a kernel, and out of the way of its fast pass.
__device__ __noinline__ inline std::uint64_t round_leading(Leading sum, Rounding rounding) {
  return rounding.apply(sum);
}

/// Adds `term(load(i))` for each i below `count`, with a few loads in flight.
template <class Sum, class Load, class MakeTerm>
__device__ void add_terms(Sum& sum, std::int64_t count, Load load, MakeTerm term) {
  constexpr int items = 4;
  for (std::int64_t first = 0; first < count; first += items) {
    decltype(load(first)) values[items];
#pragma unroll
    for (int item = 0; item < items; ++item) values[item] = load(kit::min(first + item, count - 1));
    // Rolled, since an addition is long. The values move up, so that they stay in registers.
#pragma unroll 1
    for (auto left = static_cast<int>(kit::min<std::int64_t>(count - first, items)); left > 0;
         --left) {
      sum.add(term(values[0]));
#pragma unroll
      for (int item = 1; item < items; ++item) values[item - 1] = values[item];
    }
    if ((first + items) % (Sum::capacity / 2) == 0) sum.carry();
  }
  sum.carry();
}

/// A FixedSum in global memory that many threads add to. It needs no carry before 2^22 additions of
/// a block's sum, or 2^30 of a thread's. `SharedSum{}` is zero.
template <class Sum>
class SharedSum {
 public:
  /// For one thread, once all have added.
  __device__ Leading take_leading() {
    if constexpr (Sum::in_registers) return Sum(sum_).take_leading();
    return sum_.take_leading();
  }

  __device__ void add(const Sum& other) {
    Sum::template for_each<Sum::words_in_all>([&](int word) {
      if (other.words[word] != 0) kit::atomic_add(&sum_.words[word], other.words[word]);
    });
  }

  /// `value` must be a sum of terms that a `Sum` takes. A whole warp may bring one to one total.
  __device__ void add(double value) {
    auto term = term_of(value);
    if (term.kind != Kind::finite) return add_word(Sum::count_for(term), 1);
    if (term.significand == 0) return;
    const int zeros = kit::max(Sum::lowest_exponent - term.exponent, 0);
    term.significand >>= zeros;
    term.exponent += zeros;
    const typename Sum::template Pieces<53> pieces(term);
#pragma unroll
    for (int i = 0; i < pieces.count; ++i) add_word(pieces.first + i, pieces.amounts[i]);
  }

 private:
  __device__ void add_word(int word, std::int64_t amount) {
    if (amount != 0) kit::warp_atomic_add(&sum_.words[word], amount);
  }

  Sum sum_;
};

}  // namespace gridstride::detail
