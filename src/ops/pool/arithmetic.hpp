// The arithmetic of pooling, and the one order of its additions. Every back end gives these bits.
//
// A *box* of terms (depth, height, width) is summed in three steps:
// 1. Its (d, h) pairs, in row-major order, are its *lines*. A box that is a single line of more
//    than 64 terms is first *folded* into lines of 64.
// 2. A *leaf* is up to 16 consecutive lines of one column, added in order.
// 3. `TreeSum` adds the leaves. They are numbered column by column within the first 16 lines, then
//    within the next 16, and so on.
//
// Every sum starts from +0, so terms that are +0 can be put in or left out at the end of a leaf or
// a tree.
//
// - A mean is the box sum of its window's taps, divided once.
// - Its gradient is the box sum over the outputs that reach a position. If all windows have one
//   divisor, that sum is divided once; if not, each term is divided by its own.
// - A max's gradient adds its terms in the row-major order of their outputs. Where
//   `Geometry::has_few_overlaps()` is false it is a box sum, with +0 for outputs that chose other
//   taps.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "gridstride/kit/float16.hpp"

namespace gridstride::detail {

/// Whether `value` displaces the best so far, when a window is visited in row-major order.
template <class Number>
GRIDSTRIDE_HOST_DEVICE inline bool displaces(Number value, Number best) {
  return (value > best) | (value != value);  // NOLINT(misc-redundant-expression): is it NaN
}

/// The max of a window with no tap.
template <class Number>
inline constexpr Number lowest_value = std::numeric_limits<Number>::has_infinity
                                           ? -std::numeric_limits<Number>::infinity()
                                           : std::numeric_limits<Number>::lowest();

using kit::detail::SumOf;

/// Divides many values by the same divisor. It multiplies by the reciprocal, and corrects that
/// quotient with its remainder (Markstein's method). Unless a step underflows, this gives the
/// correctly rounded result, without a division's cost or branches.
template <class Real>
struct Divider {
  Real divisor;
  Real reciprocal;

  GRIDSTRIDE_HOST_DEVICE static Divider by(Real divisor) { return {divisor, 1 / divisor}; }

  GRIDSTRIDE_HOST_DEVICE Real operator()(Real value) const {
    const Real quotient = value * reciprocal;
    const Real corrected = std::fma(std::fma(-quotient, divisor, value), reciprocal, quotient);
    return corrected == corrected ? corrected : quotient;  // NOLINT(misc-redundant-expression)
  }
};

/// Adds neighbours in pairs, then neighbouring pairs, and so on; an odd one out moves up a level.
/// So any aligned group of 2^k values can be summed elsewhere, and added as one.
template <class Value>
class TreeSum {
 public:
  GRIDSTRIDE_HOST_DEVICE void add(Value value) {
    for (std::uint64_t carry = count_++; (carry & 1) != 0; carry >>= 1) {
      value = pending_[--depth_] + value;
    }
    pending_[depth_++] = value;
  }

  /// At least one value must have been added.
  GRIDSTRIDE_HOST_DEVICE Value total() const {
    Value value = pending_[depth_ - 1];
    for (int level = depth_ - 2; level >= 0; --level) value = pending_[level] + value;
    return value;
  }

 private:
  Value pending_[48];
  std::uint64_t count_ = 0;
  int depth_ = 0;
};

/// The `TreeSum` of value(first), value(first + 1), ..., unrolled so that it needs no memory. It
/// takes `count` values, or Width if that is fewer. Width is a power of two, and `count` is at
/// least 1.
template <int Width, class Value>
GRIDSTRIDE_HOST_DEVICE inline auto add_subtree(int first, int count, Value value) {
  if constexpr (Width == 1) {
    return value(first);
  } else {
    const auto left = add_subtree<Width / 2>(first, count, value);
    if (count <= Width / 2) return left;
    return left + add_subtree<Width / 2>(first + Width / 2, count - Width / 2, value);
  }
}

/// The leaves of a box.
template <class Int>
struct Leaves {
  /// Longer leaves are cheaper; shorter ones lose less to rounding.
  static constexpr int most_lines = 16;
  static constexpr int fold_columns = 64;

  Int depth;
  Int height;
  Int width;

  /// A leaf starts at (d, h, w). Each further term is on the next line or, in a folded box,
  /// `fold_columns` further along w.
  struct Leaf {
    Int d;
    Int h;
    Int w;
    int terms;
  };

  GRIDSTRIDE_HOST_DEVICE bool is_folded() const {
    return depth == 1 && height == 1 && width > fold_columns;
  }
  GRIDSTRIDE_HOST_DEVICE Int columns() const { return is_folded() ? fold_columns : width; }
  GRIDSTRIDE_HOST_DEVICE Int lines() const {
    return is_folded() ? kit::ceil_div<Int>(width, fold_columns) : depth * height;
  }
  GRIDSTRIDE_HOST_DEVICE Int count() const {
    return kit::ceil_div<Int>(lines(), most_lines) * columns();
  }

  /// `index` is below `count()`. The last leaves of a folded line can have no terms.
  GRIDSTRIDE_HOST_DEVICE Leaf operator[](Int index) const {
    const Int line = index < columns() ? 0 : index / columns() * most_lines;
    const Int column = index - line / most_lines * columns();
    if (is_folded()) {
      const Int w = line * fold_columns + column;
      const Int left = kit::ceil_div<Int>(kit::max<Int>(width - w, 0), fold_columns);
      return {0, 0, w, static_cast<int>(kit::min<Int>(left, most_lines))};
    }
    const Int d = line < height ? 0 : line / height;
    return {d, line - d * height, column,
            static_cast<int>(kit::min<Int>(lines() - line, most_lines))};
  }
};

/// The definition itself: the sum of `term(d, h, w)` over a box.
template <class Sum, class Int, class TermAt>
GRIDSTRIDE_HOST_DEVICE Sum box_sum(const Leaves<Int>& leaves, TermAt term) {
  const Int count = leaves.count();
  if (count == 0) return 0;
  TreeSum<Sum> tree;
  for (Int index = 0; index < count; ++index) {
    auto [d, h, w, terms] = leaves[index];
    Sum sum = 0;
    for (; terms > 0; --terms) {
      sum += term(d, h, w);
      if (leaves.is_folded()) {
        w += leaves.fold_columns;
      } else if (++h == leaves.height) {
        h = 0;
        ++d;
      }
    }
    tree.add(sum);
  }
  return tree.total();
}

}  // namespace gridstride::detail
