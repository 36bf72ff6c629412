// Two accumulators that keep float64 sums away from the exact pass, whose `FixedSum` is too large
// for registers. They have the interface of those in bounds.cuh.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exact/cuda/bounds.cuh"

namespace gridstride::detail {

/// A `CompensatedSum` that also decides sums with NaN or infinite terms. Those give the right
/// `head` by themselves, unless finite terms have overflowed too. So it notes any that could.
struct GuardedSum {
  CompensatedSum sum;
  std::uint32_t may_overflow;

  __device__ void add(double x) {
    sum.add(x);
    if (is_huge(x, safe_exponent)) may_overflow = 1;
  }
  __device__ void add(double a, double b) {
    sum.add(a, b);
    if (is_huge(a, safe_exponent / 2) || is_huge(b, safe_exponent / 2)) may_overflow = 1;
  }
  __device__ GuardedSum operator+(const GuardedSum& other) const {
    return {sum + other.sum, may_overflow | other.may_overflow};
  }

  __device__ bool is_known() const { return is_special() || sum.is_known(); }
  __device__ bool is_exact() const { return is_special() || sum.is_exact(); }

  template <class Visit>
  __device__ void visit_bound(int side, Visit visit) const {
    CompensatedSum{sum.head, is_special() ? DirectedSum{} : sum.lost}.visit_bound(side, visit);
  }

  /// A mean or a norm is NaN or infinite just as its sum is.
  __device__ Verdict verdict(const Rounding& rounding) const {
    if (is_special()) return {true, round_double(sum.head, rounding.dtype)};
    return sum.verdict(rounding);
  }

 private:
  /// No sum of terms below 2 to this power overflows, since there are fewer than 2^63.
  static constexpr int safe_exponent = 960;

  /// Whether `x` is finite, and at least 2^exponent in size.
  __device__ static bool is_huge(double x, int exponent) {
    const std::uint32_t least = static_cast<std::uint32_t>(exponent + 1023) << 21;
    return (static_cast<std::uint32_t>(__double2hiint(x)) << 1) - least < 0xffe00000 - least;
  }

  __device__ bool is_special() const { return may_overflow == 0 && !isfinite(sum.head); }
};

/// `BoundsOf<T>`, guarded for float64.
template <class T>
using GuardedBoundsOf = std::conditional_t<std::is_same_v<T, double>, GuardedSum, BoundsOf<T>>;

/// For a second pass over terms that cancel: a floating-point expansion. Each part is a running sum
/// of the rounding errors of the one before, and so adds almost 53 bits. `slack` bounds what the
/// last one loses. `Factors` is 1 for values, and 2 for products too.
template <int Factors>
struct CascadedSum {
  /// More parts decide terms of a wider range, and cost six additions each for a term. These cover
  /// about 200 binary orders of magnitude.
  static constexpr int count = 3 + 2 * Factors;

  double parts[count];
  double slack;

  __device__ void add(double x) { add_from(0, x); }
  __device__ void add(double a, double b) {
    const double product = __dmul_rn(a, b);
    add(product);
    // The product's rounding error. Its two bounds differ only if it underflows.
    const double low = __fma_rd(a, b, -product);
    const double high = __fma_ru(a, b, -product);
    if (low == 0 && high == 0) return;
    add_from(1, low);
    slack = __dadd_ru(slack, high - low);
  }
  __device__ CascadedSum operator+(const CascadedSum& other) const {
    CascadedSum total = *this;
#pragma unroll
    for (int i = 0; i < count; ++i) total.add_from(i, other.parts[i]);
    total.slack = __dadd_ru(total.slack, other.slack);
    return total;
  }

  /// Whether the parts add up to the sum. An overflow, or a term that is not finite, makes `slack`
  /// NaN.
  __device__ bool is_exact() const { return slack == 0; }

  template <class Visit>
  __device__ void visit_parts(Visit visit) const {
    CascadedSum rest = *this;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      visit(rest.parts[0]);
#pragma unroll
      for (int j = 1; j < count; ++j) rest.parts[j - 1] = rest.parts[j];
    }
  }

  /// The parts may cancel each other. Each round moves more of their sum into the first.
  __device__ Verdict verdict(const Rounding& rounding) const {
    CascadedSum sum = *this;
    Verdict verdict{};
#pragma unroll 1
    for (int round = 0; round < count && !verdict.decided; ++round) {
      DirectedSum lost{-slack, slack};
#pragma unroll
      for (int i = count - 1; i > 0; --i) {
        const TwoSum step(sum.parts[i - 1], sum.parts[i]);
        sum.parts[i - 1] = step.sum;
        sum.parts[i] = step.error;
        lost.add(step.error);
      }
      verdict = CompensatedSum{sum.parts[0], lost}.verdict(rounding);
    }
    return verdict;
  }

 private:
  __device__ void add_from(int first, double x) {
    slack = __dadd_ru(slack, fabs(add_to_cascade(parts, first, x)));
  }
};

/// Calls `use` on `count` loaded values, with a few loads in flight. `next(wanted)` advances to the
/// next value, and loads it if `wanted` is true.
template <class Next, class Use>
__device__ void for_each_loaded(std::int64_t count, Next next, Use use) {
  constexpr int items = 4;
  for (; count > 0; count -= items) {
    decltype(next(true)) values[items];
#pragma unroll
    for (int item = 0; item < items; ++item) values[item] = next(item < count);
#pragma unroll
    for (int item = 0; item < items; ++item) {
      if (item < count) use(values[item]);
    }
  }
}

}  // namespace gridstride::detail
