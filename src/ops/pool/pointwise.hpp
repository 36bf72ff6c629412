// Each pooling result on its own, for any geometry, strides and size. The back ends run these
// where they have no faster traversal.
#pragma once

#include <cstdint>

#include "ops/pool/arithmetic.hpp"
#include "ops/pool/problem.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// One element of a pooling's input or output.
struct Point {
  std::int64_t batch;
  std::int64_t channel;
  std::int64_t position[3];

  GRIDSTRIDE_HOST_DEVICE std::int64_t offset_in(const PoolStrides& tensor) const {
    return tensor.plane_offset(batch, channel) +
           tensor.offset(position[0], position[1], position[2]);
  }

  template <class T>
  GRIDSTRIDE_HOST_DEVICE const T& in(const PoolSource& tensor) const {
    return static_cast<const T*>(tensor.data)[offset_in(tensor)];
  }

  template <class T>
  GRIDSTRIDE_HOST_DEVICE T& in(const PoolDestination& tensor) const {
    return static_cast<T*>(tensor.data)[offset_in(tensor)];
  }

  GRIDSTRIDE_HOST_DEVICE Point at(std::int64_t d, std::int64_t h, std::int64_t w) const {
    return {batch, channel, {d, h, w}};
  }
};

/// The input element that a stored winner names.
struct Winner {
  enum class Status : std::uint8_t { found, no_taps, invalid };
  Status status;
  Point point;
};

GRIDSTRIDE_HOST_DEVICE inline std::int64_t stored_winner(const Pooling& pooling,
                                                         const Point& output) {
  return pooling.format == WinnerFormat::offsets ? output.in<std::uint8_t>(pooling.winners)
                                                 : output.in<std::int64_t>(pooling.winners);
}

/// Where the winner of `output` may lie along one axis: in its hull, or for unpooling anywhere.
GRIDSTRIDE_HOST_DEVICE inline Run<std::int64_t> allowed_taps(const Pooling& pooling,
                                                             const Point& output, int axis) {
  const AxisRule& rule = pooling.geometry.axes[axis];
  return is_unpooling(pooling.pass) ? Run<std::int64_t>{0, rule.input}
                                    : rule.hull(output.position[axis]);
}

/// Decodes the stored winner of `output`, and checks that it is one of the `allowed_taps`.
GRIDSTRIDE_HOST_DEVICE inline Winner find_winner(const Pooling& pooling, const Point& output) {
  auto code = static_cast<std::uint64_t>(stored_winner(pooling, output));
  Winner winner{Winner::Status::found, output};
  GRIDSTRIDE_UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    const AxisRule& rule = pooling.geometry.axes[axis];
    const Run<std::int64_t> hull = allowed_taps(pooling, output, axis);
    if (hull.count == 0) return {Winner::Status::no_taps, output};
    const std::uint64_t higher = axis == 0 ? 0 : code / pooling.radix(axis);
    std::uint64_t step = code - higher * pooling.radix(axis);
    if (pooling.format == WinnerFormat::indices) step -= hull.first;
    code = higher;
    if (step > static_cast<std::uint64_t>((hull.count - 1) * rule.dilation) ||
        (rule.dilation > 1 && step % rule.dilation != 0)) {
      winner.status = Winner::Status::invalid;
    }
    winner.point.position[axis] = static_cast<std::int64_t>(hull.first + step);
  }
  return winner;
}

/// What to report for an invalid winner: its value, and the least and greatest that are valid.
GRIDSTRIDE_HOST_DEVICE inline BadData bad_winner(const Pooling& pooling, const Point& output) {
  BadData data{stored_winner(pooling, output)};
  GRIDSTRIDE_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const Run<std::int64_t> taps = allowed_taps(pooling, output, axis);
    const std::int64_t first = pooling.format == WinnerFormat::indices ? taps.first : 0;
    data.low = data.low * pooling.radix(axis) + first;
    data.high = data.high * pooling.radix(axis) + first +
                (taps.count - 1) * pooling.geometry.axes[axis].dilation;
  }
  return data;
}

/// The box sum of `term(output)` over the outputs that reach `input`.
template <class Sum, class TermAt>
GRIDSTRIDE_HOST_DEVICE Sum sum_over_reach(const Geometry& geometry, const Point& input,
                                          TermAt term) {
  const auto depths = geometry.axes[0].reach(input.position[0]);
  const auto rows = geometry.axes[1].reach(input.position[1]);
  const auto columns = geometry.axes[2].reach(input.position[2]);
  return box_sum<Sum>(Leaves<std::int64_t>{depths.count, rows.count, columns.count},
                      [&](std::int64_t d, std::int64_t h, std::int64_t w) {
                        return term(input.at(depths.first + d, rows.first + h, columns.first + w));
                      });
}

template <class T>
GRIDSTRIDE_HOST_DEVICE T mean_gradient(const Pooling& pooling, const Point& input) {
  using Real = kit::Wide<T>;
  const Geometry& geometry = pooling.geometry;
  const Real sum = sum_over_reach<Real>(geometry, input, [&](const Point& output) {
    const Real gradient = kit::widen(output.in<T>(pooling.source));
    if (geometry.common_divisor != 0) return gradient;
    const auto& [d, h, w] = output.position;
    return Divider<Real>::by(geometry.divisor<Real>(d, h, w))(gradient);
  });
  if (geometry.common_divisor == 0) return kit::narrow<T>(sum);
  return kit::narrow<T>(Divider<Real>::by(static_cast<Real>(geometry.common_divisor))(sum));
}

/// One element of a max's gradient. Invalid winners add nothing here; `find_winner` detects them.
template <class T>
GRIDSTRIDE_HOST_DEVICE T max_gradient(const Pooling& pooling, const Point& input,
                                      bool few_overlaps) {
  using Sum = SumOf<T>;
  const AxisRule* const axes = pooling.geometry.axes;
  const auto term = [&](const Point& output) {
    std::int64_t code = 0;
    GRIDSTRIDE_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      std::int64_t step = input.position[axis];
      if (pooling.format == WinnerFormat::offsets || axes[axis].dilation > 1) {
        const auto hull = axes[axis].hull(output.position[axis]);
        if (hull.count == 0 || step < hull.first) return Sum{0};
        if (pooling.format == WinnerFormat::offsets) step -= hull.first;
      }
      code = code * pooling.radix(axis) + step;
    }
    if (code != stored_winner(pooling, output)) return Sum{0};
    return static_cast<Sum>(kit::widen(output.in<T>(pooling.source)));
  };
  Sum sum = 0;
  if (few_overlaps) {
    const auto depths = axes[0].reach(input.position[0]);
    const auto rows = axes[1].reach(input.position[1]);
    const auto columns = axes[2].reach(input.position[2]);
    for (std::int64_t d = depths.first; d < depths.first + depths.count; ++d) {
      for (std::int64_t h = rows.first; h < rows.first + rows.count; ++h) {
        for (std::int64_t w = 0; w < columns.count; ++w)
          sum += term(input.at(d, h, columns.first + w));
      }
    }
  } else {
    sum = sum_over_reach<Sum>(pooling.geometry, input, term);
  }
  return kit::narrow<T>(static_cast<kit::Wide<T>>(sum));
}

/// Writes one output of `max_select` or `unpool_backward`. Returns false for an invalid winner.
template <class Bits>
GRIDSTRIDE_HOST_DEVICE bool select_winner(const Pooling& pooling, const Point& output) {
  const Winner winner = find_winner(pooling, output);
  output.in<Bits>(pooling.destination) =
      winner.status == Winner::Status::found ? winner.point.in<Bits>(pooling.source) : Bits{};
  return winner.status != Winner::Status::invalid;
}

}  // namespace gridstride::detail
