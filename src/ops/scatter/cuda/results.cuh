// From the sum of one destination's terms to its result.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/checks.hpp"
#include "exact/cuda/fixed_sum.cuh"
#include "exact/cuda/float32_sums.cuh"
#include "exact/cuda/float64_sums.cuh"
#include "ops/scatter/arithmetic.hpp"
#include "ops/scatter/problem.hpp"
#include "traverse/bits.hpp"

namespace gridstride::detail {

/// An exact sum that can take an output's initial value and the products alpha * term.
template <class T>
using ExactOf = FixedSumOf<kit::Wide<T>, 2>;

/// The same on the stack, where it is slower, but takes no registers from the kernel that calls it.
/// For the narrower types it also has room for the digits of atomics.cu.
template <class T>
using StackSumOf = std::conditional_t<sizeof(T) == 8, ExactOf<T>, FixedSum<-384, 384>>;

template <class T>
struct ResultRule {
  kit::Wide<T> alpha;
  bool averages;
  /// Also set if alpha is not finite, so that a fast pass may multiply a whole sum by it.
  bool force_exact;

  ResultRule() = default;
  ResultRule(const Call& call, const Scatter& scatter)
      : alpha(checked_scalar<T>(call.name(), "alpha", scatter.alpha)),
        averages(scatter.averages),
        force_exact(scatter.force_exact || !std::isfinite(alpha)) {}

  /// Sets `result` if the bounds on a sum of `count` terms decide it, and says whether they do.
  /// A kernel that rarely has means saves instructions by leaving them to its exact pass.
  template <bool DecidesMeans = true, class Bounds>
  __device__ bool decide(const Bounds& sum, std::int64_t count, T& result) const {
    const bool is_mean = DecidesMeans && averages;
    const Verdict verdict = kit::is_float16<T> && is_mean ? sum.verdict({dtype_of<kit::Wide<T>>})
                                                          : sum.verdict({dtype_of<T>});
    if (kit::is_float<T> && (!verdict.decided || force_exact || averages != is_mean)) return false;
    result = is_mean ? finish(verdict.bits, count) : from_bits<T>(verdict.bits);
    return true;
  }

  /// The result for an exact sum of `count` terms.
  __device__ T round(const LeadingBits& sum, std::int64_t count) const {
    return finish(round_leading(sum, {averages ? dtype_of<kit::Wide<T>> : dtype_of<T>}), count);
  }

 private:
  __device__ T finish(std::uint64_t sum, std::int64_t count) const {
    if constexpr (kit::is_float<T>) {
      if (averages) return mean_of<T>(from_bits<kit::Wide<T>>(sum), count);
    }
    return from_bits<T>(sum);
  }
};

}  // namespace gridstride::detail
