#include "pool/definition.hpp"

#include <cstring>

#include "pool/pointwise.hpp"
#include "pool/windows.hpp"

namespace gridstride::test {
namespace {

using detail::AxisRule;
using detail::Point;
using detail::Pooling;
using Size = std::int64_t AxisRule::*;

/// Dense tensors with all planes as channels, and no data yet.
Pooling describe(const PoolCase& source) {
  Pooling pooling{
      .format = detail::WinnerFormat::indices,
      .channels = source.sample_shape()[0] * source.channels(),
      .geometry = detail::make_geometry("test", source.is_mean, source.shape, source.windows)};
  const auto tensor = [&](Size size) -> detail::PoolTensor {
    const AxisRule* const axes = pooling.geometry.axes;
    const std::int64_t area = axes[1].*size * axes[2].*size;
    return {nullptr, 0, axes[0].*size * area, {area, axes[2].*size, 1}};
  };
  pooling.input = tensor(&AxisRule::input);
  pooling.output = pooling.winners = tensor(&AxisRule::output);
  return pooling;
}

/// The bits of `value(point)` at each point, in row-major order.
template <class Value>
Values tabulate(const Pooling& pooling, Size size, Value value) {
  const AxisRule* const axes = pooling.geometry.axes;
  Values values;
  for (std::int64_t plane = 0; plane < pooling.channels; ++plane) {
    for (std::int64_t d = 0; d < axes[0].*size; ++d) {
      for (std::int64_t h = 0; h < axes[1].*size; ++h) {
        for (std::int64_t w = 0; w < axes[2].*size; ++w) {
          const auto result = value(Point{0, plane, {d, h, w}});
          std::memcpy(&values.emplace_back(), &result, sizeof(result));
        }
      }
    }
  }
  return values;
}

template <class T>
std::vector<T> elements(const Values& values) {
  std::vector<T> result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) std::memcpy(&result[i], &values[i], sizeof(T));
  return result;
}

template <class T>
T mean(const Pooling& pooling, const Point& output) {
  using Real = kit::Wide<T>;
  const auto& [d, h, w] = output.position;
  const auto depths = pooling.geometry.axes[0].hull(d);
  const auto rows = pooling.geometry.axes[1].hull(h);
  const auto columns = pooling.geometry.axes[2].hull(w);
  const Real sum = detail::box_sum<Real>(
      detail::Leaves<std::int64_t>{depths.count, rows.count, columns.count},
      [&](std::int64_t z, std::int64_t y, std::int64_t x) {
        return kit::widen(
            output.at(depths.first + z, rows.first + y, columns.first + x).in<T>(pooling.input));
      });
  return kit::narrow<T>(detail::Divider<Real>::by(pooling.geometry.divisor<Real>(d, h, w))(sum));
}

}  // namespace

Values defined_mean(const PoolCase& pooling, const Values& input) {
  return dispatch(pooling.dtype, [&]<class T>(T) {
    if constexpr (kit::is_float<T>) {
      std::vector<T> data = elements<T>(input);
      Pooling problem = describe(pooling);
      problem.input.data = data.data();
      return tabulate(problem, &AxisRule::output,
                      [&](const Point& output) { return mean<T>(problem, output); });
    }
    return Values{};
  });
}

Values defined_mean_gradient(const PoolCase& pooling, const Values& gradient) {
  return dispatch(pooling.dtype, [&]<class T>(T) {
    if constexpr (kit::is_float<T>) {
      std::vector<T> data = elements<T>(gradient);
      Pooling problem = describe(pooling);
      problem.output.data = data.data();
      return tabulate(problem, &AxisRule::input,
                      [&](const Point& input) { return detail::mean_gradient<T>(problem, input); });
    }
    return Values{};
  });
}

Values defined_max_gradient(const PoolCase& pooling, const Values& gradient, Values indices) {
  return dispatch(pooling.dtype, [&]<class T>(T) {
    std::vector<T> data = elements<T>(gradient);
    Pooling problem = describe(pooling);
    problem.output.data = data.data();
    problem.winners.data = indices.data();
    const bool few_overlaps = problem.geometry.has_few_overlaps();
    return tabulate(problem, &AxisRule::input, [&](const Point& input) {
      return detail::max_gradient<T>(problem, input, few_overlaps);
    });
  });
}

Values defined_offsets(const PoolCase& pooling, const Maxima& maxima) {
  const Pooling problem = describe(pooling);
  std::size_t o = 0;
  return tabulate(problem, &AxisRule::output, [&](const Point& output) {
    std::int64_t rest = maxima.sources[o++];
    std::int64_t offset = 0;
    std::int64_t weight = 1;
    for (int axis = 2; axis >= 0 && rest >= 0; --axis) {
      const AxisRule& rule = problem.geometry.axes[axis];
      offset += (rest % rule.input - rule.hull(output.position[axis]).first) * weight;
      rest /= rule.input;
      weight *= rule.span;
    }
    return offset;
  });
}

}  // namespace gridstride::test
