// The loops that add and compare. Highway compiles this once for each instruction set, so it has
// Highway's kind of include guard.
#if defined(GRIDSTRIDE_POOL_REDUCING_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef GRIDSTRIDE_POOL_REDUCING_HPP
#undef GRIDSTRIDE_POOL_REDUCING_HPP
#else
#define GRIDSTRIDE_POOL_REDUCING_HPP
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>

#include "ops/pool/cpu/kernels.hpp"
#include "traverse/simd.hpp"
#include "traverse/streaming.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

using cpu::Code;
using cpu::Columns;
using cpu::Lines;
using cpu::Partials;

template <class Lane>
using Tag = hn::CappedTag<Lane, cpu::most_vector_bytes / sizeof(Lane)>;

template <class Lane>
inline constexpr std::int64_t lanes_of = hn::MaxLanes(Tag<Lane>());

/// A vector of maxima.
template <class Wide>
struct Best {
  using Values = Tag<Wide>;
  using Codes = Tag<Code<Wide>>;
  using Mask = hn::Mask<Values>;

  hn::Vec<Values> value;
  hn::Vec<Codes> code;

  /// Loses to any tap.
  static HWY_INLINE Best none() {
    return {hn::Set(Values(), lowest_value<Wide>),
            hn::Set(Codes(), std::numeric_limits<Code<Wide>>::max())};
  }

  static HWY_INLINE Best load(Partials<Wide> from, std::int64_t at) {
    return {hn::LoadU(Values(), from.values + at), hn::LoadU(Codes(), from.codes + at)};
  }

  HWY_INLINE void store(Partials<Wide> to, std::int64_t at) const {
    hn::StoreU(value, Values(), to.values + at);
    hn::StoreU(code, Codes(), to.codes + at);
  }

  HWY_INLINE void take(Mask where, const Best& other) {
    value = hn::IfThenElse(where, other.value, value);
    code = hn::IfThenElse(hn::RebindMask(Codes(), where), other.code, code);
  }

  HWY_INLINE Mask is_nan() const {
    if constexpr (std::is_integral_v<Wide>) {
      return hn::FirstN(Values(), 0);
    } else {
      return hn::IsNaN(value);
    }
  }

  /// The lanes in which this wins. The taps can be in any order, if the codes of NaNs are
  /// complemented.
  HWY_INLINE Mask beats(const Best& other) const {
    const Mask is_first = hn::RebindMask(Values(), hn::Lt(code, other.code));
    return hn::Or(hn::Gt(value, other.value), hn::AndNot(hn::Lt(value, other.value), is_first));
  }
};

/// Reduces lines into sums, or into maxima. Each step takes one vector of a run, or two if `Twice`.
template <class T, bool IsMax, bool Skips>
struct LineReducer {
  using Wide = kit::Wide<T>;
  using Values = Tag<Wide>;
  using Codes = Tag<Code<Wide>>;
  static constexpr std::int64_t lanes = lanes_of<Wide>;

  const Lines<Wide> lines;
  const Partials<Wide> results;

  template <bool Twice>
  HWY_INLINE void fetch_ahead(const T* terms) const {
    prefetch(terms, lines.ahead, (Twice ? 2 : 1) * lanes * std::int64_t{sizeof(T)});
  }

  template <bool Twice>
  HWY_INLINE void add(const T* source, std::int64_t at) const {
    auto first = hn::Zero(Values());
    auto second = first;
    for (int line = 0; line < lines.count; ++line) {
      const T* const terms = source + lines.offsets[line];
      fetch_ahead<Twice>(terms);
      first = hn::Add(first, load_wide(Values(), terms));
      if constexpr (Twice) second = hn::Add(second, load_wide(Values(), terms + lanes));
    }
    hn::StoreU(first, Values(), results.values + at);
    if constexpr (Twice) hn::StoreU(second, Values(), results.values + at + lanes);
  }

  /// Lines are visited from last to first, and a tie goes to the one visited later. So the first
  /// tap displaces `none()` even if it is the lowest value, and the last NaN stays.
  HWY_INLINE void visit(Best<Wide>& best, const T* source, std::int64_t element, int line) const {
    Best<Wide> tap{load_wide(Values(), source + element + lines.offsets[line]),
                   hn::Set(Codes(), lines.line_codes[line])};
    auto stays = hn::Or(hn::Lt(tap.value, best.value), best.is_nan());
    if constexpr (Skips) {
      const auto skipped = hn::LoadU(Codes(), lines.skipped + line * lines.length + element);
      stays = hn::Or(stays, hn::RebindMask(Values(), hn::MaskFromVec(skipped)));
    }
    tap.take(stays, best);
    best = tap;
  }

  HWY_INLINE void finish(Best<Wide> best, std::int64_t at) const {
    // A lane with no tap must keep the code of `none()`, and not wrap around.
    const auto element = hn::LoadU(Codes(), lines.element_codes + at);
    best.code = hn::Min(best.code, hn::Sub(Best<Wide>::none().code, element));
    const auto flip = hn::VecFromMask(Codes(), hn::RebindMask(Codes(), best.is_nan()));
    best.code = hn::Xor(hn::Add(best.code, element), flip);
    if (lines.merges) {
      Best<Wide> earlier = Best<Wide>::load(results, at);
      const auto in_run = hn::FirstN(Values(), std::min(lines.length, lanes));
      earlier.take(hn::And(best.beats(earlier), in_run), best);
      best = earlier;
    }
    best.store(results, at);
  }

  template <bool Twice>
  HWY_INLINE void reduce(const T* source, std::int64_t element, std::int64_t at) const {
    if constexpr (IsMax) {
      Best<Wide> first = Best<Wide>::none();
      Best<Wide> second = first;
      for (int line = lines.count - 1; line >= 0; --line) {
        fetch_ahead<Twice>(source + element + lines.offsets[line]);
        visit(first, source, element, line);
        if constexpr (Twice) visit(second, source, element + lanes, line);
      }
      finish(first, at + element);
      if constexpr (Twice) finish(second, at + element + lanes);
    } else {
      add<Twice>(source + element, at + element);
    }
  }

  HWY_INLINE void reduce_all() const {
    const std::int64_t length = lines.length;
    // The last vector of a run overlaps the one before it, which changes no result.
    const std::int64_t last = std::max<std::int64_t>(length - lanes, 0);
    for (std::int64_t run = 0; run < lines.runs; ++run) {
      const T* const source = static_cast<const T*>(lines.data) + run * lines.run_stride;
      std::int64_t element = 0;
      for (; element + 2 * lanes <= length; element += 2 * lanes)
        reduce<true>(source, element, run * length);
      for (; element < length; element += lanes)
        reduce<false>(source, std::min(element, last), run * length);
    }
  }
};

template <class T>
void reduce_lines(const Lines<kit::Wide<T>>& lines, Partials<kit::Wide<T>> results) {
  if (lines.skipped != nullptr) return LineReducer<T, true, true>{lines, results}.reduce_all();
  if (results.codes != nullptr) return LineReducer<T, true, false>{lines, results}.reduce_all();
  if constexpr (kit::is_float<T>) LineReducer<T, false, false>{lines, results}.reduce_all();
}

/// The `TreeSum` of one to four leaves that are `step` apart.
template <class Wide>
HWY_INLINE auto add_few(const Wide* leaves, std::int64_t step, int count) {
  const Tag<Wide> tag;
  const auto first = hn::LoadU(tag, leaves);
  if (count == 1) return first;
  const auto pair = hn::Add(first, hn::LoadU(tag, leaves + step));
  if (count == 2) return pair;
  const auto third = hn::LoadU(tag, leaves + 2 * step);
  return hn::Add(pair, count == 3 ? third : hn::Add(third, hn::LoadU(tag, leaves + 3 * step)));
}

/// The `TreeSum` of `count` leaves from each layer, four at a time.
template <class Wide>
HWY_INLINE auto add_many(const Wide* leaves, const Columns<Wide>& columns, int count) {
  constexpr std::int64_t lanes = lanes_of<Wide>;
  const Tag<Wide> tag;
  Wide pending[32][lanes];
  int depth = 0;
  int column = 0;
  for (std::int64_t group = 0, left = count * columns.layers; left > 0; ++group, left -= 4) {
    const auto size = static_cast<int>(std::min<std::int64_t>(left, 4));
    auto sum = hn::Zero(tag);
    if (column + size <= count) {
      sum = add_few(leaves + column * columns.width, columns.width, size);
      column += size;
    } else {
      for (int i = 0; i < size; ++i, ++column) {
        if (column == count) {
          column = 0;
          leaves += columns.layer_pitch;
        }
        hn::StoreU(hn::LoadU(tag, leaves + column * columns.width), tag, pending[depth + i]);
      }
      sum = add_few(pending[depth], lanes, size);
    }
    for (std::int64_t carry = group; (carry & 1) != 0; carry >>= 1)
      sum = hn::Add(hn::LoadU(tag, pending[--depth]), sum);
    hn::StoreU(sum, tag, pending[depth++]);
  }
  auto total = hn::Zero(tag);
  while (depth > 0) total = hn::Add(hn::LoadU(tag, pending[--depth]), total);
  return total;
}

/// The sum of a single line of `count` terms that are `step` apart.
template <class Wide>
HWY_INLINE auto add_folded(const Wide* terms, std::int64_t step, int count) {
  const Tag<Wide> tag;
  Wide leaves[cpu::fold_columns * lanes_of<Wide>];
  for (int column = 0; column < cpu::fold_columns; ++column) {
    auto sum = hn::Zero(tag);
    for (int term = column; term < count; term += cpu::fold_columns)
      sum = hn::Add(sum, hn::LoadU(tag, terms + term * step));
    hn::StoreU(sum, tag, leaves + column * lanes_of<Wide>);
  }
  return add_many(leaves, Columns<Wide>{.width = lanes_of<Wide>}, cpu::fold_columns);
}

template <class Wide>
void add_columns(const Wide* leaves, const Columns<Wide> columns, Wide* sums) {
  const std::int64_t width = columns.width;
  for (std::int64_t output = 0; output < columns.count; ++output, sums += width) {
    const auto [first, count] = columns.windows[output];
    const Wide* const terms = leaves + first * width;
    if (columns.layers == 1 && count >= 1 && count <= 4) {
      for (std::int64_t lane = 0; lane < width; lane += lanes_of<Wide>)
        hn::StoreU(add_few(terms + lane, width, count), Tag<Wide>(), sums + lane);
    } else if (columns.folds && count > cpu::fold_columns) {
      for (std::int64_t lane = 0; lane < width; lane += lanes_of<Wide>)
        hn::StoreU(add_folded(terms + lane, width, count), Tag<Wide>(), sums + lane);
    } else {
      for (std::int64_t lane = 0; lane < width; lane += lanes_of<Wide>)
        hn::StoreU(add_many(terms + lane, columns, count), Tag<Wide>(), sums + lane);
    }
  }
}

/// The best of `count` columns, `step` apart. Two chains of comparisons hide each other's latency.
template <class Wide>
HWY_INLINE Best<Wide> best_of(Partials<Wide> leaves, std::int64_t at, std::int64_t step,
                              int count) {
  Best<Wide> best = Best<Wide>::load(leaves, at);
  int tap = 1;
  for (; tap + 2 <= count; tap += 2) {
    Best<Wide> pair = Best<Wide>::load(leaves, at + tap * step);
    const Best<Wide> second = Best<Wide>::load(leaves, at + (tap + 1) * step);
    pair.take(second.beats(pair), second);
    best.take(pair.beats(best), pair);
  }
  if (tap < count) {
    const Best<Wide> last = Best<Wide>::load(leaves, at + tap * step);
    best.take(last.beats(best), last);
  }
  return best;
}

/// The best of each lane's own window within `hull`.
template <class Wide>
HWY_INLINE Best<Wide> best_in_hull(Partials<Wide> leaves, const Columns<Wide>& columns,
                                   Run<std::int32_t> hull, std::int64_t lane,
                                   const Code<Wide>* starts) {
  const Tag<Code<Wide>> codes;
  const auto start = hn::LoadU(codes, starts);
  const auto end = hn::Add(start, hn::Set(codes, columns.kernel));
  Best<Wide> best = Best<Wide>::none();
  for (std::int32_t column = hull.first; column < hull.first + hull.count; ++column) {
    const auto here = hn::Set(codes, column);
    const auto is_tap = hn::AndNot(hn::Lt(here, start), hn::Lt(here, end));
    const Best<Wide> tap = Best<Wide>::load(leaves, column * columns.width + lane);
    best.take(hn::And(tap.beats(best), hn::RebindMask(Tag<Wide>(), is_tap)), tap);
  }
  return best;
}

template <class Wide, bool HasStarts>
void compare_columns(Partials<Wide> leaves, const Columns<Wide> columns, Partials<Wide> results) {
  const std::int64_t width = columns.width;
  for (std::int64_t output = 0; output < columns.count; ++output) {
    const Run<std::int32_t> window = columns.windows[output];
    for (std::int64_t lane = 0; lane < width; lane += lanes_of<Wide>) {
      const std::int64_t at = output * width + lane;
      if constexpr (HasStarts) {
        best_in_hull(leaves, columns, window, lane, columns.starts + at).store(results, at);
      } else {
        best_of(leaves, window.first * width + lane, columns.dilation * width, window.count)
            .store(results, at);
      }
    }
  }
}

template <class Wide>
void reduce_columns(Partials<Wide> leaves, const Columns<Wide>& columns, Partials<Wide> results) {
  if (columns.starts != nullptr) return compare_columns<Wide, true>(leaves, columns, results);
  if (leaves.codes != nullptr) return compare_columns<Wide, false>(leaves, columns, results);
  if constexpr (kit::is_float<Wide>) add_columns(leaves.values, columns, results.values);
}

template <class Wide>
void divide(Wide* values, std::int64_t count, Wide factor, const Wide* factors) {
  if constexpr (kit::is_float<Wide>) {
    count = kit::ceil_div(count, lanes_of<Wide>) * lanes_of<Wide>;  // spares the scalar tail
    if (factors == nullptr) {
      const auto divider = Divider<Wide>::by(factor);
      for (std::int64_t i = 0; i < count; ++i) values[i] = divider(values[i]);
    } else {
      for (std::int64_t i = 0; i < count; ++i)
        values[i] = Divider<Wide>::by(factor * factors[i])(values[i]);
    }
  }
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
