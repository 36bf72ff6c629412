#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/cpu/loops.cpp"
#include "reduce/cpu/loops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "reduce/fixed_sum.hpp"
#include "runtime/streaming.hpp"

#include <hwy/foreach_target.h>
#include "runtime/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

using namespace cpu;
using Doubles = hn::CappedTag<double, most_lanes>;
using Vector = hn::Vec<Doubles>;

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(Doubles())); }

/// Adds `term` to `sum`, and returns what the rounding lost.
template <class V>
HWY_INLINE V two_sum(V& sum, V term) {
  const V old = sum;
  sum = hn::Add(old, term);
  const V taken = hn::Sub(sum, old);
  return hn::Add(hn::Sub(old, hn::Sub(sum, taken)), hn::Sub(term, taken));
}

/// Adds `high`, and `low` if there is one, by a method that has a tail.
template <Method How, class V, class... Low>
HWY_INLINE void add_with_tail(V& head, V& tail, V& error, V high, Low... low) {
  V rest = two_sum(head, high);
  if constexpr (How == Method::compensated) {
    ((rest = hn::Add(rest, low)), ...);
    tail = hn::Add(tail, rest);
    error = hn::Max(error, hn::Abs(tail));
  } else {
    error = hn::Add(error, hn::Abs(two_sum(tail, rest)));
    ((error = hn::Add(error, hn::Abs(two_sum(tail, low)))), ...);
  }
}

/// Adds each lane of two vectors of running sums to one sum.
template <Method How>
HWY_NOINLINE void fold(const double (&parts)[3][2 * most_lanes], Estimates sum) {
  const hn::CappedTag<double, 1> one;
  auto head = hn::LoadU(one, sum.head);
  auto tail = hn::LoadU(one, sum.tail);
  auto error = hn::LoadU(one, sum.error);
  for (int lane = 0; lane < 2 * lanes(); ++lane) {
    const auto own = hn::LoadU(one, parts[2] + lane);
    error = How == Method::audited ? hn::Add(error, own) : hn::Max(error, own);
    add_with_tail<How>(head, tail, error, hn::LoadU(one, parts[0] + lane),
                       hn::LoadU(one, parts[1] + lane));
  }
  hn::StoreU(head, one, sum.head);
  hn::StoreU(tail, one, sum.tail);
  hn::StoreU(error, one, sum.error);
}

/// Each loop keeps two vectors of running sums, which hides the latency of an addition. A line's
/// last vector overlaps the one before it, with zeros in the lanes that were added already.
template <class T, bool Products, Method How>
struct FloatLoops {
  static HWY_INLINE Vector load(const void* line, int at) {
    const T* const source = static_cast<const T*>(line) + at;
    if constexpr (std::is_same_v<T, double>) {
      return hn::LoadU(Doubles(), source);
    } else {
      return hn::PromoteTo(Doubles(), load_wide(hn::Rebind<float, Doubles>(), source));
    }
  }

  static HWY_INLINE void add(const void* a, const void* b, int at, Vector& head, Vector& tail,
                             Vector& error, int skipped = 0) {
    const auto factor = [&](const void* line) HWY_ATTR {
      const Vector all = load(line, at);
      return skipped == 0 ? all : hn::IfThenZeroElse(hn::FirstN(Doubles(), skipped), all);
    };
    const Vector x = factor(a);
    const Vector y = Products ? factor(b) : x;
    if constexpr (How == Method::plain) {
      head = Products ? hn::MulAdd(x, y, head) : hn::Add(head, x);
      error = hn::Max(error, hn::Abs(head));
    } else if constexpr (Products && std::is_same_v<T, double>) {
      const Vector product = hn::Mul(x, y);
      const Vector unknown = hn::Set(Doubles(), std::numeric_limits<double>::quiet_NaN());
      add_with_tail<How>(head, tail, error, product,
                         HWY_NATIVE_FMA ? hn::MulSub(x, y, product) : unknown);
    } else {
      add_with_tail<How>(head, tail, error, Products ? hn::Mul(x, y) : x);
    }
  }

  static HWY_INLINE void prefetch_step(const void* a, const void* b, std::int64_t ahead) {
    prefetch(a, ahead, 2 * lanes() * std::int64_t{sizeof(T)});
    if (Products) prefetch(b, ahead, 2 * lanes() * std::int64_t{sizeof(T)});
  }

  static void along(const Lines& lines, Estimates sums) {
    const Doubles tag;
    const int length = std::max(lines.length, lanes());
    // The few additions that join the lanes have larger results than the others. In a long line,
    // a small surcharge on each term pays for them.
    const bool is_long = length >= 8 * most_lanes * most_lanes;
    const double peak_weight = is_long ? 2 : 2 * lanes();
    const double head_weight = is_long ? 0.125 : 1;
    for (int line = 0; line < lines.count; ++line) {
      const void* const a = lines.a[line];
      const void* const b = lines.b[line];
      Vector head0 = hn::Zero(tag), tail0 = head0, error0 = head0;  // NOLINT
      Vector head1 = hn::Zero(tag), tail1 = head1, error1 = head1;  // NOLINT
      int done = 0;
      for (; done + 2 * lanes() <= length; done += 2 * lanes()) {
        prefetch_step(a, b, done * std::int64_t{sizeof(T)} + prefetch_distance);
        add(a, b, done, head0, tail0, error0);
        add(a, b, done + lanes(), head1, tail1, error1);
      }
      for (; done < length; done += lanes()) {
        const int at = std::min(done, length - lanes());
        add(a, b, at, head0, tail0, error0, done - at);
      }
      if constexpr (How == Method::plain) {
        const double head = sums.head[line] +=
            hn::GetLane(hn::SumOfLanes(tag, hn::Add(head0, head1)));
        const double peak = hn::GetLane(hn::MaxOfLanes(tag, hn::Max(error0, error1)));
        sums.error[line] =
            std::max({sums.error[line], peak_weight * peak, head_weight * std::abs(head)});
      } else {
        double parts[3][2 * most_lanes];
        store({parts[0], parts[1], parts[2]}, 0, head0, tail0, error0);
        store({parts[0], parts[1], parts[2]}, lanes(), head1, tail1, error1);
        fold<How>(parts, sums + line);
      }
    }
  }

  static void across(const Lines& lines, Estimates sums) {
    const int length = std::max(lines.length, lanes());
    const void* const* const a = lines.a;
    const void* const* const b = lines.b;
    // More lines at a time would evict each other where their distance is a power of two.
    for (int first = 0; first < lines.count; first += Lines::ahead) {
      const int last = std::min(first + Lines::ahead, lines.count);
      Vector head0, tail0, error0, head1, tail1, error1;  // NOLINT
      int done = 0;
      for (; done + 2 * lanes() <= length; done += 2 * lanes()) {
        // Half a line away, so that what is prefetched does not evict what is being read either.
        const std::int64_t ahead = done < length / 2 ? done + (length + 1) / 2 : done - length / 2;
        fetch(sums, done, head0, tail0, error0);
        fetch(sums, done + lanes(), head1, tail1, error1);
        for (int line = first; line < last; ++line) {
          prefetch_step(a[line + Lines::ahead], b[line + Lines::ahead],
                        ahead * std::int64_t{sizeof(T)});
          add(a[line], b[line], done, head0, tail0, error0);
          add(a[line], b[line], done + lanes(), head1, tail1, error1);
        }
        store(sums, done, head0, tail0, error0);
        store(sums, done + lanes(), head1, tail1, error1);
      }
      for (; done < length; done += lanes()) {
        const int at = std::min(done, length - lanes());
        fetch(sums, at, head0, tail0, error0);
        for (int line = first; line < last; ++line)
          add(a[line], b[line], at, head0, tail0, error0, done - at);
        store(sums, at, head0, tail0, error0);
      }
    }
  }

  static HWY_INLINE void fetch(Estimates sums, int at, Vector& head, Vector& tail, Vector& error) {
    head = hn::LoadU(Doubles(), sums.head + at);
    tail = hn::LoadU(Doubles(), sums.tail + at);
    error = hn::LoadU(Doubles(), sums.error + at);
  }

  static HWY_INLINE void store(Estimates sums, int at, Vector head, Vector tail, Vector error) {
    hn::StoreU(head, Doubles(), sums.head + at);
    if (How != Method::plain) hn::StoreU(tail, Doubles(), sums.tail + at);
    hn::StoreU(error, Doubles(), sums.error + at);
  }
};

template <class T, bool Products>
struct IntegerLoops {
  static HWY_INLINE std::uint64_t term(const void* a, const void* b, int at) {
    const auto x = static_cast<std::uint64_t>(static_cast<const T*>(a)[at]);
    return Products ? x * static_cast<std::uint64_t>(static_cast<const T*>(b)[at]) : x;
  }

  static void along(const Lines& lines, Estimates sums) {
    for (int line = 0; line < lines.count; ++line) {
      auto total = std::bit_cast<std::uint64_t>(sums.head[line]);
      for (int i = 0; i < lines.length; ++i) total += term(lines.a[line], lines.b[line], i);
      sums.head[line] = std::bit_cast<double>(total);
    }
  }

  static void across(const Lines& lines, Estimates sums) {
    for (int line = 0; line < lines.count; ++line) {
      for (int i = 0; i < lines.length; ++i) {
        sums.head[i] = std::bit_cast<double>(std::bit_cast<std::uint64_t>(sums.head[i]) +
                                             term(lines.a[line], lines.b[line], i));
      }
    }
  }
};

template <class Loops>
constexpr AddLoops table{Loops::along, Loops::across};

template <class T, bool Products>
AddLoops loops_for(Method method) {
  if constexpr (std::is_integral_v<T>) {
    return table<IntegerLoops<T, Products>>;
  } else {
    constexpr Method quick = std::is_same_v<T, double> ? Method::compensated : Method::plain;
    return method == quick ? table<FloatLoops<T, Products, quick>>
                           : table<FloatLoops<T, Products, Method::audited>>;
  }
}

AddLoops choose_add_loops(DType dtype, bool products, Method method) {
  return dispatch(dtype, [&]<class T>(T) {
    return products ? loops_for<T, true>(method) : loops_for<T, false>(method);
  });
}

/// Rump, Ogita and Oishi's extraction. Rounded to a multiple of one unit, the terms add up exactly,
/// and what they lose is the next round's terms.
int distill_all(double* terms, int count, std::span<double> parts) {
  const Doubles tag;
  std::fill_n(terms + count, 2 * lanes(), 0);
  // A sum of sizes, unlike their maximum, keeps a NaN.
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
  alignas(64) double terms[2 * distilled_length + 2 * most_lanes];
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

int round_all(Estimates sums, int count, const Rounding& rounding, void* results, int* open) {
  const Doubles tag;
  const hn::RebindToUnsigned<Doubles> bits;
  const auto power = [](int exponent) { return std::bit_cast<double>((1023ULL + exponent) << 52); };
  const FloatFormat format = rounding.format();
  const Vector least_normal = hn::Set(tag, power(format.lowest_exponent() + format.precision - 1));
  const Vector too_large = hn::Set(tag, power(format.ceiling_exponent()));
  const Vector to_shifter = hn::Set(tag, 1.5 * power(53 - format.precision));
  const Vector exponent_field = hn::Set(tag, std::numeric_limits<double>::infinity());
  const Vector terms = hn::Set(tag, static_cast<double>(rounding.count));
  const Statistic statistic = rounding.statistic;
  // Adding a number whose last place is the result's drops the other bits, to nearest even.
  const auto round = [&](Vector value) HWY_ATTR {
    if (statistic == Statistic::mean) value = hn::Div(value, terms);
    if (statistic == Statistic::norm) value = hn::Sqrt(value);
    const Vector shifter =
        hn::Mul(hn::Clamp(hn::And(value, exponent_field), least_normal, too_large), to_shifter);
    return hn::CopySign(hn::Sub(hn::Add(value, shifter), shifter), value);
  };
  // A quotient of doubles rounds to a tie only if it is one, so long as a double holds the product
  // of each tie and the divisor. A root has no such guarantee.
  const bool keeps_ties =
      statistic == Statistic::sum || (statistic == Statistic::mean && rounding.count < 1 << 28);
  const Vector exact_width = hn::Set(tag, keeps_ties ? 0 : -1);

  double rounded[tile_size + most_lanes];
  int opened = 0;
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
    const Vector reach = hn::IfThenZeroElse(exact, padded);
    const Vector low = round(hn::Sub(sum, reach));
    const Vector high = round(hn::Add(sum, reach));
    hn::StoreU(low, tag, rounded + at);
    const auto same_bits = hn::Eq(hn::BitCast(bits, low), hn::BitCast(bits, high));
    const auto settled = hn::And(hn::Eq(low, high), hn::RebindMask(tag, same_bits));
    if (hn::AllTrue(tag, settled)) continue;
    std::uint8_t mask[8];
    hn::StoreMaskBits(tag, settled, mask);
    for (int lane = 0; lane < std::min(lanes(), count - at); ++lane) {
      open[opened] = at + lane;
      opened += ~mask[0] >> lane & 1;
    }
  }

  // What remains is exact, or an overflow.
  float buffer[tile_size];
  float* const floats = rounding.dtype == DType::float32 ? static_cast<float*>(results) : buffer;
  for (int i = 0; i < count; ++i) floats[i] = static_cast<float>(rounded[i]);
  if (rounding.dtype == DType::float16) narrow_all(floats, static_cast<Float16*>(results), count);
  if (rounding.dtype == DType::bfloat16) narrow_all(floats, static_cast<BFloat16*>(results), count);
  return opened;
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
                      int* open) {
  return HWY_DYNAMIC_DISPATCH(round_all)(sums, count, rounding, results, open);
}

}  // namespace gridstride::detail
#endif
