// What kernels do with a FixedSum: fill it from memory, share it, and round it.
#pragma once

#include <cstdint>

#include "exact/cuda/bounds.cuh"
#include "gridstride/kit/atomic.cuh"

namespace gridstride::detail {

/// Returns the first value and shifts the others down by one. A loop that is not unrolled can walk
/// an array this way without indexing it, so the array stays in registers.
template <class Value, int Count>
__device__ Value take_first(Value (&values)[Count]) {
  const Value first = values[0];
#pragma unroll
  for (int i = 1; i < Count; ++i) values[i - 1] = values[i];
  return first;
}

/// Not inlined, so that a kernel has one copy of this long code, outside its fast pass.
__device__ __noinline__ inline std::uint64_t round_in_integers(LeadingBits sum, Rounding rounding) {
  return rounding.apply(sum);
}

/// The same as `rounding.apply(sum)`, with a short cut for the usual case: a plain sum, rounded to
/// float32 or narrower.
__device__ inline std::uint64_t round_leading(const LeadingBits& sum, const Rounding& rounding) {
  const Term<128>& term = sum.term;
  const int exponent = term.exponent + 127;
  if (rounding.statistic != Statistic::sum || rounding.dtype == DType::float64 ||
      term.kind != FloatKind::finite || exponent < -1000 || exponent > 1000)
    return round_in_integers(sum, rounding);
  if (term.significand == 0) return 0;
  // Round to odd: a float64 whose last bit is set when it is inexact rounds to a narrower type as
  // the sum itself does.
  const auto kept = static_cast<std::uint64_t>(term.significand >> 75);
  const bool inexact = sum.inexact || term.significand << 53 != 0;
  const std::uint64_t size = (std::uint64_t(exponent + 1022) << 52) + (kept | inexact);
  return round_double(kit::bit_cast<double>(size | std::uint64_t{term.negative} << 63),
                      rounding.dtype);
}

/// One thread's exact sum, which propagates its carries often enough that no limb overflows.
template <class Sum>
struct RunningSum {
  /// The terms between two carries. For a sum that is not in registers, this leaves enough headroom
  /// to add up the sums of a whole block without carrying first.
  static constexpr int capacity = kit::min(Sum::capacity, 1 << 13);
  Sum sum{};
  int iterations = 0;

  /// Adds `count` terms, with a few loads in flight. `next(wanted)` advances to the next term, and
  /// loads it if `wanted` is true. `make_term` converts what `next` returned to a `Term`.
  template <class Next, class MakeTerm>
  __device__ void add(std::int64_t count, Next next, MakeTerm make_term) {
    constexpr int items = 4;
    for (; count > 0; count -= items) {
      const auto left = static_cast<int>(kit::min<std::int64_t>(count, items));
      decltype(next(true)) values[items];
#pragma unroll
      for (int item = 0; item < items; ++item) values[item] = next(item < left);
#pragma unroll
      for (int item = 0; item < items; ++item) {
        auto term = make_term(values[item]);
        if (item >= left) term.significand = 0, term.kind = FloatKind::finite;
        sum.add(term);
      }
      if (++iterations == capacity / items) {
        sum.carry();
        iterations = 0;
      }
    }
  }
};

/// A FixedSum in global memory that many threads add to atomically. Each addition brings at most 32
/// bits to a word, so 2^29 of them need no carry. `SharedSum{}` is zero.
template <class Sum>
class SharedSum {
 public:
  /// Only one thread may call it, after all additions have finished.
  __device__ LeadingBits take_leading() {
    if constexpr (Sum::in_registers) return Sum(sum_).take_leading();
    return sum_.take_leading();
  }

  /// The sum, once all additions have finished.
  __device__ const Sum& sum() const { return sum_; }

  __device__ void add(Sum& other) {
    other.carry();
    Sum::template for_each<Sum::words_in_all>([&](int word) {
      if (other.words[word] != 0) kit::atomic_add(&sum_.words[word], other.words[word]);
    });
  }

  /// `value` must be a sum of terms that `Sum` accepts, so that it has no bit below the lowest
  /// limb. With `Combines`, lanes of a warp that add to the same word combine their amounts first,
  /// which is slow where they never do.
  template <bool Combines = true>
  __device__ void add(double value) {
    auto term = term_of(value);
    if (term.kind != FloatKind::finite) return add_word<Combines>(Sum::count_for(term), 1);
    if (term.significand == 0) return;
    const int zeros = kit::max(Sum::lowest_exponent - term.exponent, 0);
    term.significand >>= zeros;
    term.exponent += zeros;
    const typename Sum::template LimbAmounts<53> split(term);
#pragma unroll
    for (int i = 0; i < split.count; ++i) add_word<Combines>(split.first + i, split.amounts[i]);
  }

 private:
  template <bool Combines>
  __device__ void add_word(int word, std::int64_t amount) {
    if (amount == 0) return;
    if constexpr (Combines) {
      kit::warp_atomic_add(&sum_.words[word], amount);
    } else {
      kit::atomic_add(&sum_.words[word], amount);
    }
  }

  Sum sum_;
};

}  // namespace gridstride::detail
