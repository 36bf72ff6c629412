// The max or the sum of some of a window's taps, as threads pass it to each other. `take` adds one
// tap, and `+` merges two partial results.
#pragma once

#include <limits>

#include "ops/pool/arithmetic.hpp"
#include "ops/pool/pointwise.hpp"

namespace gridstride::detail {

template <class T, class Int>
struct PartialMean {
  using Real = kit::Wide<T>;
  static constexpr bool merges_in_any_order = false;
  Real sum;

  __device__ static PartialMean none() { return {0}; }
  __device__ static PartialMean start(Int) { return {0}; }
  __device__ void take(Real value, Int) { sum += value; }
  __device__ PartialMean operator+(const PartialMean& other) const { return {sum + other.sum}; }

  __device__ void store(const Pooling& pooling, const Point& output, std::int64_t) const {
    const auto at = [&](int axis) { return static_cast<Int>(output.position[axis]); };
    const auto divide = Divider<Real>::by(pooling.geometry.divisor<Real>(at(0), at(1), at(2)));
    output.in<T>(pooling.destination) = kit::narrow<T>(divide(sum));
  }
};

/// `code` grows with a tap's row-major position. It breaks ties, so merges can come in any order.
template <class T, class Int>
struct PartialMax {
  using Number = kit::Wide<T>;
  static constexpr bool merges_in_any_order = true;
  static constexpr Int no_tap = std::numeric_limits<Int>::max();
  Number best;
  Int code;

  __device__ static PartialMax none() { return start(no_tap); }
  __device__ static PartialMax start(Int first_code) { return {lowest_value<Number>, first_code}; }

  /// Taps must come in row-major order.
  __device__ void take(Number value, Int tap_code) {
    if (displaces(value, best)) *this = {value, tap_code};
  }

  __device__ PartialMax operator+(const PartialMax& other) const {
    const bool wins =
        other.code > code ? displaces(other.best, best) : !displaces(best, other.best);
    return wins ? other : *this;
  }

  /// `first_code` is what would be stored for the window's first tap.
  __device__ void store(const Pooling& pooling, const Point& output,
                        std::int64_t first_code) const {
    output.in<T>(pooling.destination) = kit::narrow<T>(best);
    const std::int64_t winner = first_code + (code == no_tap ? 0 : code);
    if (pooling.format == WinnerFormat::indices)
      output.in<std::int64_t>(pooling.new_winners) = winner;
    if (pooling.format == WinnerFormat::offsets)
      output.in<std::uint8_t>(pooling.new_winners) = winner;
  }
};

/// The same tree as `add_subtree`, but written as loops, so that `column` is compiled only once.
template <int Width, class Sum, class Column>
__device__ Sum add_columns(int first, int end, Column column) {
  if constexpr (Width == 1) {
    return column(first);
  } else {
    Sum sum;
#pragma unroll 1
    for (int half = first; half < kit::min(first + Width, end); half += Width / 2) {
      sum = sum + add_columns<Width / 2, Sum>(half, end, column);
    }
    return sum;
  }
}

/// The `TreeSum` of `leaf(round, column)`, in the defined order: round by round, then by column.
template <class Real, class Leaf>
__device__ Real add_leaf_tree(int rounds, int width, Leaf leaf) {
  constexpr int fan_in = 16;
  const int count = rounds * width;
  if (count == 0) return 0;
  if (rounds == 1 && width <= fan_in)
    return add_subtree<fan_in>(0, width, [&](int column) { return leaf(0, column); });
  TreeSum<Real> tree;
  int round = 0;
  int column = 0;
  const auto next = [&](int) {
    const Real sum = leaf(round, column);
    if (++column == width) column = 0, ++round;
    return sum;
  };
  for (int first = 0; first < count; first += fan_in)
    tree.add(add_subtree<fan_in>(first, count - first, next));
  return tree.total();
}

}  // namespace gridstride::detail
