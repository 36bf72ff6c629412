// The loops that add lines to running sums. Highway compiles this once for each instruction set, so
// it has Highway's kind of include guard.
#if defined(GRIDSTRIDE_EXACT_ADDING_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef GRIDSTRIDE_EXACT_ADDING_HPP
#undef GRIDSTRIDE_EXACT_ADDING_HPP
#else
#define GRIDSTRIDE_EXACT_ADDING_HPP
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "exact/cpu/loops.hpp"
#include "exact/integers.hpp"
#include "traverse/simd.hpp"
#include "traverse/streaming.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

using namespace cpu;
using Doubles = hn::CappedTag<double, max_double_lanes>;
using Vector = hn::Vec<Doubles>;

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(Doubles())); }

/// Adds `term` to `sum`, and returns what the rounding lost.
template <class V>
inline V two_sum(V& sum, V term) {
  const V old = sum;
  sum = hn::Add(old, term);
  const V taken = hn::Sub(sum, old);
  return hn::Add(hn::Sub(old, hn::Sub(sum, taken)), hn::Sub(term, taken));
}

/// Adds one term by `Method::compensated` or `Method::tracked`. The term is `high`, or the
/// unevaluated sum `high + low`.
template <Method How, class V, class... Low>
inline void add_with_tail(V& head, V& tail, V& error, V high, Low... low) {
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

/// Adds the lanes of a vector of running sums into the single `sum`. Together they hold a line of
/// `length` terms.
template <Method How>
inline void fold(Vector heads, Vector tails, Vector errors, int length, Estimates sum) {
  const Doubles tag;
  if constexpr (How == Method::plain) {
    *sum.head += hn::GetLane(hn::SumOfLanes(tag, heads));
    // The additions across lanes have larger results than any lane had, so the peak is raised to
    // cover their errors too. The caller multiplies it by the number of terms, so a long line needs
    // a smaller factor.
    const bool is_long = length >= 8 * max_double_lanes * max_double_lanes;
    const double peak = hn::GetLane(hn::MaxOfLanes(tag, errors)) * (is_long ? 2 : 2 * lanes());
    *sum.error = std::max({*sum.error, peak, std::abs(*sum.head) * (is_long ? 0.125 : 1)});
  } else {
    double parts[3][max_double_lanes];
    hn::StoreU(heads, tag, parts[0]);
    hn::StoreU(tails, tag, parts[1]);
    hn::StoreU(errors, tag, parts[2]);
    const hn::CappedTag<double, 1> one;
    auto head = hn::LoadU(one, sum.head);
    auto tail = hn::LoadU(one, sum.tail);
    auto error = hn::LoadU(one, sum.error);
    for (int lane = 0; lane < lanes(); ++lane) {
      const auto own = hn::LoadU(one, parts[2] + lane);
      error = How == Method::tracked ? hn::Add(error, own) : hn::Max(error, own);
      add_with_tail<How>(head, tail, error, hn::LoadU(one, parts[0] + lane),
                         hn::LoadU(one, parts[1] + lane));
    }
    hn::StoreU(head, one, sum.head);
    hn::StoreU(tail, one, sum.tail);
    hn::StoreU(error, one, sum.error);
  }
}

/// The `AddLoops` for floats. `Method::plain` keeps two vectors of running sums, to hide the
/// latency of an addition. A line's last vector overlaps the one before it, with zeros in the lanes
/// that were added already.
template <class T, bool Products, Method How>
struct FloatLoops {
  static constexpr std::int64_t size = sizeof(T);

  static Vector load(const void* line, int at) {
    const T* const source = static_cast<const T*>(line) + at;
    if constexpr (std::is_same_v<T, double>) {
      return hn::LoadU(Doubles(), source);
    } else {
      return hn::PromoteTo(Doubles(), load_wide(hn::Rebind<float, Doubles>(), source));
    }
  }

  static void add(const void* a, const void* b, int at, Vector& head, Vector& tail, Vector& error,
                  int skipped = 0) {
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

  static HWY_INLINE void fetch_ahead(const void* a, const void* b, std::int64_t bytes) {
    constexpr std::int64_t step = (How == Method::plain ? 2 : 1) * size;
    prefetch(a, bytes, step * lanes());
    if (Products) prefetch(b, bytes, step * lanes());
  }

  static void along(const TermLines& lines, Estimates sums) {
    const Doubles tag;
    const int length = std::max(lines.length, lanes());
    for (int line = 0; line < lines.count; ++line) {
      const void* const a = lines.a[line];
      const void* const b = lines.b[line];
      Vector head = hn::Zero(tag), tail = head, error = head;  // NOLINT
      int done = 0;
      if constexpr (How == Method::plain) {
        Vector second_head = head, second_error = head;  // NOLINT
        for (; done + 2 * lanes() <= length; done += 2 * lanes()) {
          fetch_ahead(a, b, done * size + prefetch_distance);
          add(a, b, done, head, tail, error);
          add(a, b, done + lanes(), second_head, tail, second_error);
        }
        head = hn::Add(head, second_head);
        error = hn::Max(error, second_error);
      }
      for (; done < length; done += lanes()) {
        const int at = std::min(done, length - lanes());
        fetch_ahead(a, b, done * size + prefetch_distance);
        add(a, b, at, head, tail, error, done - at);
      }
      fold<How>(head, tail, error, length, sums + line);
    }
  }

  static void across(const TermLines& lines, Estimates sums) {
    const Doubles tag;
    const int length = std::max(lines.length, lanes());
    const void* const* const a = lines.a;
    const void* const* const b = lines.b;
    // Only `TermLines::ahead` lines are read at a time: more would evict each other from the cache
    // when their distance is a power of two. For the same reason, the next lines are prefetched
    // half a line away from the position being read.
    const auto far_from = [length](int at) {
      return (at < length / 2 ? at + (length + 1) / 2 : at - length / 2) * size;
    };
    for (int first = 0; first < lines.count; first += TermLines::ahead) {
      const int last = std::min(first + TermLines::ahead, lines.count);
      int done = 0;
      if constexpr (How == Method::plain) {
        for (; done + 2 * lanes() <= length; done += 2 * lanes()) {
          const int next = done + lanes();
          Vector head = hn::LoadU(tag, sums.head + done);
          Vector error = hn::LoadU(tag, sums.error + done);
          Vector second_head = hn::LoadU(tag, sums.head + next);
          Vector second_error = hn::LoadU(tag, sums.error + next);
          Vector no_tail = hn::Zero(tag);
          for (int line = first; line < last; ++line) {
            fetch_ahead(a[line + TermLines::ahead], b[line + TermLines::ahead], far_from(done));
            add(a[line], b[line], done, head, no_tail, error);
            add(a[line], b[line], next, second_head, no_tail, second_error);
          }
          hn::StoreU(head, tag, sums.head + done);
          hn::StoreU(error, tag, sums.error + done);
          hn::StoreU(second_head, tag, sums.head + next);
          hn::StoreU(second_error, tag, sums.error + next);
        }
      }
      for (; done < length; done += lanes()) {
        const int at = std::min(done, length - lanes());
        Vector head = hn::LoadU(tag, sums.head + at);
        Vector tail = hn::LoadU(tag, sums.tail + at);
        Vector error = hn::LoadU(tag, sums.error + at);
        for (int line = first; line < last; ++line) {
          fetch_ahead(a[line + TermLines::ahead], b[line + TermLines::ahead], far_from(done));
          add(a[line], b[line], at, head, tail, error, done - at);
        }
        hn::StoreU(head, tag, sums.head + at);
        hn::StoreU(tail, tag, sums.tail + at);
        hn::StoreU(error, tag, sums.error + at);
      }
    }
  }
};

/// The `AddLoops` for integers, which wrap.
template <class T, bool Products>
struct IntegerLoops {
  /// Narrow terms are first added in an `int`, since a vector holds more of those.
  using Word = std::conditional_t<is_narrow_integer<T>, int, std::uint64_t>;

  static Word term(const void* a, const void* b, int at) {
    const auto x = static_cast<Word>(+static_cast<const T*>(a)[at]);
    return Products ? x * static_cast<Word>(+static_cast<const T*>(b)[at]) : x;
  }

  static void add(double& head, Word amount) {
    head = std::bit_cast<double>(std::bit_cast<std::uint64_t>(head) + amount);
  }

  static void along(const TermLines& lines, Estimates sums) {
    for (int line = 0; line < lines.count; ++line) {
      for (int first = 0; first < lines.length; first += narrow_terms_in_int) {
        const int end = std::min(first + narrow_terms_in_int, lines.length);
        Word total = 0;
        for (int i = first; i < end; ++i) total += term(lines.a[line], lines.b[line], i);
        add(sums.head[line], total);
      }
    }
  }

  static void across(const TermLines& lines, Estimates sums) {
    for (int line = 0; line < lines.count; ++line) {
      for (int i = 0; i < lines.length; ++i)
        add(sums.head[i], term(lines.a[line], lines.b[line], i));
    }
  }
};

/// For sums of 32- and 64-bit integers that must not wrap.
template <class T>
struct CarryingLoops {
  /// A line has too few terms to overflow it.
  using Total = std::conditional_t<sizeof(T) == 4, std::int64_t, __int128_t>;

  static void along(const TermLines& lines, Estimates sums) {
    for (int line = 0; line < lines.count; ++line) {
      const auto* const terms = static_cast<const T*>(lines.a[line]);
      sums.add_integer(line, std::accumulate(terms, terms + lines.length, Total{0}));
    }
  }

  static void across(const TermLines& lines, Estimates sums) {
    for (int line = 0; line < lines.count; ++line) {
      const auto* const terms = static_cast<const T*>(lines.a[line]);
      for (int i = 0; i < lines.length; ++i) sums.add_integer(i, terms[i]);
    }
  }
};

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
