// What the operators' kernels do with the kit's exact sums: fill them from memory, and round them.
#pragma once

#include <cstdint>

#include "exact/cuda/bounds.cuh"
#include "gridstride/kit/exact_sum.cuh"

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

/// The leading bits of a sum that is no longer needed. Unlike `round`, it makes no copy of the sum.
template <class T, int Factors>
__device__ LeadingBits take_leading(kit::ExactSum<T, Factors>& sum) {
  return SumAccess::fixed(sum).take_leading();
}

/// The same, after all additions have finished. Those must have been fewer than 2^29, and of at
/// most 32 bits to a word, as is true of float64 values and of sums that have been carried.
template <class T, int Factors>
__device__ LeadingBits take_leading(kit::AtomicExactSum<T, Factors>& total) {
  using Fixed = FixedSumOf<T, Factors>;
  if constexpr (Fixed::in_registers) return Fixed(SumAccess::fixed(total)).take_leading();
  return SumAccess::fixed(total).take_leading();
}

/// Adds `count` terms, with a few loads in flight. `next(wanted)` advances to the next term, and
/// loads it if `wanted` is true. `make_term` converts what `next` returned to a `Term`.
template <class T, int Factors, class Next, class MakeTerm>
__device__ void add_loaded(kit::ExactSum<T, Factors>& sum, std::int64_t count, Next next,
                           MakeTerm make_term) {
  constexpr int items = 4;
  for (; count > 0; count -= items) {
    auto& fixed = SumAccess::with_room(sum, items);
    const auto left = static_cast<int>(kit::min<std::int64_t>(count, items));
    decltype(next(true)) values[items];
#pragma unroll
    for (int item = 0; item < items; ++item) values[item] = next(item < left);
#pragma unroll
    for (int item = 0; item < items; ++item) {
      auto term = make_term(values[item]);
      if (item >= left) term.significand = 0, term.kind = FloatKind::finite;
      fixed.add(term);
    }
  }
}

/// Adds a sum of terms that `total` accepts, which therefore has no bit below its lowest limb.
/// Lanes that add to the same word combine their amounts first, and none waits for an answer. So
/// the total may get no more than `take_leading` allows.
template <class T, int Factors>
__device__ void add_combining(kit::AtomicExactSum<T, Factors>& total, double value) {
  using Fixed = FixedSumOf<T, Factors>;
  auto term = term_of(value);
  if (term.significand == 0) return;
  const int zeros = kit::max(Fixed::lowest_exponent - term.exponent, 0);
  term.significand >>= zeros;
  term.exponent += zeros;
  Fixed::split(term, [&](int word, std::int64_t amount) {
    if (amount != 0) kit::warp_atomic_add(&SumAccess::fixed(total).words[word], amount);
  });
}

}  // namespace gridstride::detail
