// What kernels do with a FixedSum: fill it from memory, share it, and round it.
#pragma once

#include <cstdint>

#include "gridstride/kit/atomic.cuh"
#include "reduce/fixed_sum.hpp"

namespace gridstride::detail {

/// Returns the first value and moves the others up, which lets a rolled loop go through registers.
template <class Value, int Count>
__device__ Value take_first(Value (&values)[Count]) {
  const Value first = values[0];
#pragma unroll
  for (int i = 1; i < Count; ++i) values[i - 1] = values[i];
  return first;
}

/// One copy a kernel, and out of the way of its fast pass.
__device__ __noinline__ inline std::uint64_t round_leading(Leading sum, Rounding rounding) {
  return rounding.apply(sum);
}

/// A thread's exact sum, which carries when it must.
template <class Sum>
struct RunningSum {
  Sum sum{};
  int rounds = 0;

  /// Adds `term(next())` so many times, with a few of those loads in flight.
  template <class Next, class MakeTerm>
  __device__ void add(std::int64_t count, Next next, MakeTerm term) {
    constexpr int items = 4;
    for (; count > 0; count -= items) {
      const auto left = static_cast<int>(kit::min<std::int64_t>(count, items));
      decltype(next()) values[items] = {};
#pragma unroll
      for (int item = 0; item < items; ++item) {
        if (item < left) values[item] = next();
      }
      // Rolled, since an addition is long.
#pragma unroll 1
      for (int item = 0; item < left; ++item) sum.add(term(take_first(values)));
      if (++rounds % (Sum::capacity / items) == 0) {
        sum.carry();
        rounds = 0;
      }
    }
  }

  /// Makes room for a block's threads to merge their sums. A long sum is not carried: its amounts
  /// have 32 bits, and its limbs are mostly zero, which a negative sum's carry would undo.
  __device__ Sum& finish() {
    if constexpr (Sum::in_registers) sum.carry();
    return sum;
  }
};

/// A FixedSum in global memory that many threads add to. Each addition brings 32 bits or fewer to a
/// word, so it needs no carry before 2^29 of them. `SharedSum{}` is zero.
template <class Sum>
class SharedSum {
 public:
  /// For one thread, once all have added.
  __device__ Leading take_leading() {
    if constexpr (Sum::in_registers) return Sum(sum_).take_leading();
    return sum_.take_leading();
  }

  __device__ void add(Sum& other) {
    other.carry();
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
