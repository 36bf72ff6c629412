#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/cpu_estimate.cpp"
#include "reduce/cpu_estimate.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reduce/fixed_sum.hpp"
#include "runtime/streaming.hpp"

#include <hwy/foreach_target.h>
#include "runtime/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

using Doubles = hn::CappedTag<double, 8>;
using Vector = hn::Vec<Doubles>;
constexpr int max_lanes = static_cast<int>(hn::MaxLanes(Doubles()));

template <class T>
HWY_INLINE Vector load(const T* source) {
  if constexpr (std::is_same_v<T, double>) {
    return hn::LoadU(Doubles(), source);
  } else {
    return hn::PromoteTo(Doubles(), load_wide(hn::Rebind<float, Doubles>(), source));
  }
}

/// One running sum a lane. Uncompensated, `tail` is the sum and `head` stays zero. Either way only
/// the additions into `tail` lose anything, and `magnitude` sums the sizes of what they add.
template <class T, bool Products, bool Compensated>
HWY_INLINE void accumulate(const T* a, const T* b, Vector& head, Vector& tail, Vector& magnitude) {
  const Vector x = load(a);
  const Vector y = Products ? load(b) : x;
  const Vector term = Products ? hn::Mul(x, y) : x;
  Vector rest = term;
  if constexpr (Compensated) {  // TwoSum
    const Vector sum = hn::Add(head, term);
    const Vector taken = hn::Sub(sum, head);
    rest = hn::Add(hn::Sub(head, hn::Sub(sum, taken)), hn::Sub(term, taken));
    head = sum;
    if constexpr (Products && std::is_same_v<T, double>) {
      rest = hn::Add(rest, hn::MulSub(x, y, term));
    }
  }
  tail = hn::Add(tail, rest);
  magnitude = hn::Add(magnitude, hn::Abs(rest));
}

template <class T, bool Products, bool Compensated>
Estimate estimate(const Chunk& chunk) {
  constexpr bool inexact_products = Products && std::is_same_v<T, double>;
  if constexpr (inexact_products && !HWY_NATIVE_FMA) {  // their errors are out of reach
    return {0, 0, std::numeric_limits<double>::infinity()};
  }
  const Doubles tag;
  const int lanes = static_cast<int>(hn::Lanes(tag));
  const auto* const a = static_cast<const T*>(chunk.a);
  const auto* const b = static_cast<const T*>(Products ? chunk.b : chunk.a);
  Vector head0 = hn::Zero(tag), tail0 = head0, magnitude0 = head0;  // NOLINT
  Vector head1 = hn::Zero(tag), tail1 = head1, magnitude1 = head1;  // NOLINT
  int done = 0;
  for (; done + 2 * lanes <= chunk.count; done += 2 * lanes) {
    prefetch(a + done, prefetch_distance, 2 * lanes * std::int64_t{sizeof(T)});
    if (Products) prefetch(b + done, prefetch_distance, 2 * lanes * std::int64_t{sizeof(T)});
    accumulate<T, Products, Compensated>(a + done, b + done, head0, tail0, magnitude0);
    accumulate<T, Products, Compensated>(a + done + lanes, b + done + lanes, head1, tail1,
                                         magnitude1);
  }
  for (; done < chunk.count; done += lanes) {
    T last_a[max_lanes] = {};
    T last_b[max_lanes] = {};
    std::copy_n(a + done, std::min(lanes, chunk.count - done), last_a);
    std::copy_n(b + done, std::min(lanes, chunk.count - done), last_b);
    accumulate<T, Products, Compensated>(last_a, last_b, head0, tail0, magnitude0);
  }

  Estimate total{0, hn::GetLane(hn::SumOfLanes(tag, hn::Add(tail0, tail1))), 0};
  double magnitude = hn::GetLane(hn::SumOfLanes(tag, hn::Add(magnitude0, magnitude1)));
  if constexpr (Compensated) {
    double heads[2 * max_lanes];
    hn::StoreU(head0, tag, heads);
    hn::StoreU(head1, tag, heads + lanes);
    for (int lane = 0; lane < 2 * lanes; ++lane) {
      const TwoSum step(total.head, heads[lane]);
      total = {step.sum, total.tail + step.error, 0};
      magnitude += std::abs(step.error);
    }
  }
  // A term meets at most this many roundings, each of relative size 2^-53. The last few of the
  // count cover the roundings of the bound itself.
  const int roundings = chunk.count / (2 * lanes) + 3 * lanes + 8;
  total.error = magnitude * 0x1p-53 * roundings;
  // A product's error may underflow, by 2^-1075. A normal number covers that without slowing down.
  if constexpr (inexact_products) total.error += std::numeric_limits<double>::min();
  return total;
}

template <class T>
std::uint64_t sum_integers(const Chunk& chunk) {
  const auto* const a = static_cast<const T*>(chunk.a);
  const auto* const b = static_cast<const T*>(chunk.b);
  std::uint64_t total = 0;
  if (b == nullptr) {
    for (int i = 0; i < chunk.count; ++i) total += static_cast<std::uint64_t>(a[i]);
  } else {
    for (int i = 0; i < chunk.count; ++i) {
      total += static_cast<std::uint64_t>(a[i]) * static_cast<std::uint64_t>(b[i]);
    }
  }
  return total;
}

template <bool Products, bool Compensated>
Estimator estimator_for(DType dtype) {
  switch (dtype) {
    case DType::float16: return estimate<Float16, Products, Compensated>;
    case DType::bfloat16: return estimate<BFloat16, Products, Compensated>;
    case DType::float32: return estimate<float, Products, Compensated>;
    default: return estimate<double, Products, true>;
  }
}

Estimator choose_estimator(DType dtype, bool products, bool compensated) {
  if (products)
    return compensated ? estimator_for<true, true>(dtype) : estimator_for<true, false>(dtype);
  return compensated ? estimator_for<false, true>(dtype) : estimator_for<false, false>(dtype);
}

IntegerSummer choose_integer_summer(DType dtype) {
  return dtype == DType::int32 ? sum_integers<std::int32_t> : sum_integers<std::int64_t>;
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(choose_estimator);
HWY_EXPORT(choose_integer_summer);

Estimator find_estimator(DType dtype, bool products, bool compensated) {
  return HWY_DYNAMIC_DISPATCH(choose_estimator)(dtype, products, compensated);
}

IntegerSummer find_integer_summer(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_integer_summer)(dtype);
}

}  // namespace gridstride::detail
#endif
