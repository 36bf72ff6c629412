// The loops that distil, scale and round, and the table of those that add.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "exact/cpu/loops.cpp"
#include "exact/cpu/loops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "exact/accumulators.hpp"
#include "traverse/streaming.hpp"

#include <hwy/foreach_target.h>
#include "exact/cpu/adding.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

template <class Loops>
constexpr AddLoops table{Loops::along, Loops::across};

template <class T, bool Products>
AddLoops loops_for(Method method) {
  if constexpr (!kit::is_float<T>) {
    if constexpr (!Products && !is_narrow_integer<T>) {
      if (method == Method::tracked) return table<CarryingLoops<T>>;
    }
    return table<IntegerLoops<T, Products>>;
  } else {
    constexpr Method quick = std::is_same_v<T, double> ? Method::compensated : Method::plain;
    return method == quick ? table<FloatLoops<T, Products, quick>>
                           : table<FloatLoops<T, Products, Method::tracked>>;
  }
}

AddLoops choose_add_loops(DType dtype, bool products, Method method) {
  if (products) return dispatch(dtype, [&]<class T>(T) { return loops_for<T, true>(method); });
  return dispatch_terms(dtype, [&]<class T>(T) { return loops_for<T, false>(method); });
}

/// Rump, Ogita and Oishi's error-free extraction. Each iteration rounds all terms to multiples of
/// one large unit, so that they add up exactly to one part. What the rounding removed becomes the
/// terms of the next iteration.
int distill_all(double* terms, int count, std::span<double> parts) {
  const Doubles tag;
  std::fill_n(terms + count, 2 * lanes(), 0);
  // The magnitudes are summed because, unlike a vector maximum, a sum propagates NaN.
  Vector sizes0 = hn::Zero(tag), sizes1 = sizes0;  // NOLINT
  for (int at = 0; at < count; at += 2 * lanes()) {
    sizes0 = hn::Add(sizes0, hn::Abs(hn::LoadU(tag, terms + at)));
    sizes1 = hn::Add(sizes1, hn::Abs(hn::LoadU(tag, terms + at + lanes())));
  }
  for (std::size_t made = 0;; ++made) {
    const double size = hn::GetLane(hn::SumOfLanes(tag, hn::Add(sizes0, sizes1)));
    if (size == 0) return static_cast<int>(made);
    if (made == parts.size() || !(size < 0x1p1000)) return -1;
    const Vector shifter = hn::Set(tag, 8 * size);
    const auto extract = [&](double* at, Vector& sum, Vector& sizes) HWY_ATTR {
      const Vector term = hn::LoadU(tag, at);
      const Vector high = hn::Sub(hn::Add(term, shifter), shifter);
      const Vector low = hn::Sub(term, high);
      hn::StoreU(low, tag, at);
      sum = hn::Add(sum, high);
      sizes = hn::Add(sizes, hn::Abs(low));
    };
    Vector sum0 = hn::Zero(tag), sum1 = sum0;  // NOLINT
    sizes0 = sizes1 = sum0;
    for (int at = 0; at < count; at += 2 * lanes()) {
      extract(terms + at, sum0, sizes0);
      extract(terms + at + lanes(), sum1, sizes1);
    }
    parts[made] = hn::GetLane(hn::SumOfLanes(tag, hn::Add(sum0, sum1)));
  }
}

/// Writes the terms as doubles, and returns their number. A float64 product takes two: its rounded
/// value and its error.
int expand_all(DType dtype, const void* a, const void* b, int count, double* __restrict terms) {
  if (dtype == DType::float64 && b != nullptr) {
    const auto* const x = static_cast<const double*>(a);
    const auto* const y = static_cast<const double*>(b);
    for (int i = 0; i < count; ++i) {
      terms[i] = x[i] * y[i];
      terms[count + i] = std::fma(x[i], y[i], -(x[i] * y[i]));
    }
    return 2 * count;
  }
  dispatch(dtype, [&]<class T>(T) HWY_ATTR {
    if constexpr (kit::is_float<T>) {
      for (int i = 0; i < count; ++i) terms[i] = kit::widen(static_cast<const T*>(a)[i]);
      if (b == nullptr) return;
      for (int i = 0; i < count; ++i) terms[i] *= kit::widen(static_cast<const T*>(b)[i]);
    }
  });
  return count;
}

int distill_line(DType dtype, const void* a, const void* b, int count, std::span<double> parts) {
  alignas(64) double terms[2 * distilled_length + 2 * max_double_lanes];
  return distill_all(terms, expand_all(dtype, a, b, count, terms), parts);
}

void multiply_all(Estimates sums, int count, double factor) {
  for (int i = 0; i < count; ++i) {
    const double head = sums.head[i] * factor;
    const double tail = sums.tail[i] * factor;
    const TwoSum rest(tail, std::fma(sums.head[i], factor, -head));
    sums.error[i] = sums.error[i] * std::abs(factor) + std::abs(rest.error) +
                    std::abs(std::fma(sums.tail[i], factor, -tail));
    sums.head[i] = head;
    sums.tail[i] = rest.sum;
  }
}

int round_all(Estimates sums, int count, const Rounding& rounding, void* results, int* undecided) {
  const Doubles tag;
  const hn::RebindToUnsigned<Doubles> bits;
  const auto power = [](int exponent) { return std::bit_cast<double>((1023ULL + exponent) << 52); };
  const FloatFormat format = rounding.format();
  const Vector min_normal = hn::Set(tag, power(format.lowest_exponent() + format.precision - 1));
  const Vector too_large = hn::Set(tag, power(format.ceiling_exponent()));
  const Vector to_shifter = hn::Set(tag, 1.5 * power(53 - format.precision));
  const Vector exponent_field = hn::Set(tag, std::numeric_limits<double>::infinity());
  const Vector terms = hn::Set(tag, static_cast<double>(rounding.count));
  const Statistic statistic = rounding.statistic;
  // Adding and subtracting `shifter`, whose ulp is that of the result type at this value, rounds to
  // that type's precision, with ties to even.
  const auto round = [&](Vector value) HWY_ATTR {
    if (statistic == Statistic::mean) value = hn::Div(value, terms);
    if (statistic == Statistic::norm) value = hn::Sqrt(value);
    const Vector shifter =
        hn::Mul(hn::Clamp(hn::And(value, exponent_field), min_normal, too_large), to_shifter);
    return hn::CopySign(hn::Sub(hn::Add(value, shifter), shifter), value);
  };
  // An exact sum needs no error margin, unless the division or the root could round onto a tie of
  // the result type. A quotient cannot, as long as each tie times the divisor fits a double. A root
  // has no such guarantee.
  const bool keeps_ties =
      statistic == Statistic::sum || (statistic == Statistic::mean && rounding.count < 1 << 28);
  const Vector exact_width = hn::Set(tag, keeps_ties ? 0 : -1);

  double rounded[tile_size + max_double_lanes];
  int listed = 0;
  for (int at = 0; at < count; at += lanes()) {
    Vector sum = hn::LoadU(tag, sums.head + at);
    const Vector rest = two_sum(sum, hn::LoadU(tag, sums.tail + at));
    const Vector width = hn::Add(hn::LoadU(tag, sums.error + at), hn::Abs(rest));
    const auto exact = hn::Eq(width, exact_width);
    if (hn::AllTrue(tag, exact)) {
      hn::StoreU(round(sum), tag, rounded + at);
      continue;
    }
    const Vector padded =
        hn::MulAdd(width, hn::Set(tag, error_margin), hn::Mul(hn::Abs(sum), hn::Set(tag, 0x1p-50)));
    const Vector radius = hn::IfThenZeroElse(exact, padded);
    const Vector low = round(hn::Sub(sum, radius));
    const Vector high = round(hn::Add(sum, radius));
    hn::StoreU(low, tag, rounded + at);
    const auto same_bits = hn::Eq(hn::BitCast(bits, low), hn::BitCast(bits, high));
    const auto decided = hn::And(hn::Eq(low, high), hn::RebindMask(tag, same_bits));
    if (hn::AllTrue(tag, decided)) continue;
    std::uint8_t mask[8];
    hn::StoreMaskBits(tag, decided, mask);
    for (int lane = 0; lane < std::min(lanes(), count - at); ++lane) {
      undecided[listed] = at + lane;
      listed += ~mask[0] >> lane & 1;
    }
  }

  // The values are already rounded, so these conversions are exact or overflow to infinity.
  float buffer[tile_size];
  float* const floats = rounding.dtype == DType::float32 ? static_cast<float*>(results) : buffer;
  for (int i = 0; i < count; ++i) floats[i] = static_cast<float>(rounded[i]);
  if (rounding.dtype == DType::float16) narrow_all(floats, static_cast<Float16*>(results), count);
  if (rounding.dtype == DType::bfloat16) narrow_all(floats, static_cast<BFloat16*>(results), count);
  return listed;
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(choose_add_loops);
HWY_EXPORT(distill_line);
HWY_EXPORT(multiply_all);
HWY_EXPORT(round_all);

cpu::AddLoops cpu::find_add_loops(DType dtype, bool products, Method method) {
  return HWY_DYNAMIC_DISPATCH(choose_add_loops)(dtype, products, method);
}

int cpu::distill(DType dtype, const void* a, const void* b, int count, std::span<double> parts) {
  return HWY_DYNAMIC_DISPATCH(distill_line)(dtype, a, b, count, parts);
}

void cpu::multiply_estimates(Estimates sums, int count, double factor) {
  HWY_DYNAMIC_DISPATCH(multiply_all)(sums, count, factor);
}

int cpu::round_narrow(Estimates sums, int count, const Rounding& rounding, void* results,
                      int* undecided) {
  return HWY_DYNAMIC_DISPATCH(round_all)(sums, count, rounding, results, undecided);
}

}  // namespace gridstride::detail
#endif
