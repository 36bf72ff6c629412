#include "ops/pool/definition.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "ops/pool/problem.hpp"
#include "ops/pool/windows.hpp"

namespace gridstride::test {
namespace {

using detail::AxisRule;
using detail::Geometry;
using Size = std::int64_t AxisRule::*;
using Position = std::array<std::int64_t, 3>;
using Box = std::array<detail::Run<std::int64_t>, 3>;

Geometry geometry_of(const PoolCase& pooling) {
  return detail::make_geometry("test", pooling.is_mean, pooling.shape, pooling.windows);
}

/// The row-major number of a position in a tensor of planes of that size.
std::int64_t number_of(const Geometry& geometry, Size size, std::int64_t plane,
                       const Position& at) {
  for (int axis = 0; axis < 3; ++axis) plane = plane * geometry.axes[axis].*size + at[axis];
  return plane;
}

/// The bits of `value(plane, position)` at each position, in row-major order.
template <class Value>
Values tabulate(const PoolCase& pooling, const Geometry& geometry, Size size, Value value) {
  const AxisRule* const axes = geometry.axes;
  Values values;
  for (std::int64_t plane = 0; plane < pooling.sample_shape()[0] * pooling.channels(); ++plane) {
    for (std::int64_t d = 0; d < axes[0].*size; ++d) {
      for (std::int64_t h = 0; h < axes[1].*size; ++h) {
        for (std::int64_t w = 0; w < axes[2].*size; ++w) {
          const auto result = value(plane, Position{d, h, w});
          std::memcpy(&values.emplace_back(), &result, sizeof(result));
        }
      }
    }
  }
  return values;
}

template <class T>
kit::Wide<T> element(const Values& values, std::int64_t number) {
  T value;
  std::memcpy(static_cast<void*>(&value), &values[number], sizeof(T));
  return kit::widen(value);
}

Box window_of(const Geometry& geometry, const Position& output) {
  const AxisRule* const axes = geometry.axes;
  return {axes[0].hull(output[0]), axes[1].hull(output[1]), axes[2].hull(output[2])};
}

Box outputs_reaching(const Geometry& geometry, const Position& input) {
  const AxisRule* const axes = geometry.axes;
  return {axes[0].reach(input[0]), axes[1].reach(input[1]), axes[2].reach(input[2])};
}

/// `term(position)` at each position of the box, in row-major order.
template <class Sum, class Term>
std::vector<Sum> terms_of(const Box& box, Term term) {
  std::vector<Sum> terms;
  for (std::int64_t d = 0; d < box[0].count; ++d) {
    for (std::int64_t h = 0; h < box[1].count; ++h) {
      for (std::int64_t w = 0; w < box[2].count; ++w)
        terms.push_back(term(Position{box[0].first + d, box[1].first + h, box[2].first + w}));
    }
  }
  return terms;
}

/// The terms form lines of `width`, and a single long line is folded into lines of 64. Each column
/// of each 16 lines is added in order. Those sums are added in pairs, then pairs of pairs.
template <class Sum>
Sum tree_sum(const std::vector<Sum>& terms, std::size_t width) {
  if (terms.empty()) return 0;
  if (terms.size() == width) width = std::min<std::size_t>(width, 64);
  const std::size_t block = 16 * width;
  std::vector<Sum> sums((terms.size() + block - 1) / block * width, Sum{0});
  for (std::size_t i = 0; i < terms.size(); ++i) sums[i / block * width + i % width] += terms[i];
  for (std::size_t step = 1; step < sums.size(); step *= 2) {
    for (std::size_t i = 0; i + step < sums.size(); i += 2 * step) sums[i] += sums[i + step];
  }
  return sums[0];
}

/// The library corrects a product with the reciprocal. That is the true quotient, unless a step
/// underflows or overflows; only there does this follow the same steps.
template <class Real>
Real quotient(Real value, Real divisor) {
  const Real result = value / divisor;
  const Real small = std::numeric_limits<Real>::min() / std::numeric_limits<Real>::epsilon();
  if (std::isfinite(result) && std::abs(result) > 4 * small) return result;
  const Real rough = value * (1 / divisor);
  const Real corrected = std::fma(std::fma(-rough, divisor, value), 1 / divisor, rough);
  return std::isnan(corrected) ? rough : corrected;
}

template <class Real>
Real divisor_of(const Geometry& geometry, const Position& output) {
  return geometry.divisor<Real>(output[0], output[1], output[2]);
}

}  // namespace

Values defined_mean(const PoolCase& pooling, const Values& input) {
  const Geometry geometry = geometry_of(pooling);
  return dispatch(pooling.dtype, [&]<class T>(T) {
    using Real = kit::Wide<T>;
    if constexpr (kit::is_float<T>) {
      return tabulate(
          pooling, geometry, &AxisRule::output, [&](std::int64_t plane, Position output) {
            const Box window = window_of(geometry, output);
            const auto terms = terms_of<Real>(window, [&](const Position& tap) {
              return element<T>(input, number_of(geometry, &AxisRule::input, plane, tap));
            });
            return kit::narrow<T>(
                quotient(tree_sum(terms, window[2].count), divisor_of<Real>(geometry, output)));
          });
    }
    return Values{};
  });
}

Values defined_mean_gradient(const PoolCase& pooling, const Values& gradient) {
  const Geometry geometry = geometry_of(pooling);
  const bool divides_once = geometry.common_divisor != 0;
  return dispatch(pooling.dtype, [&]<class T>(T) {
    using Real = kit::Wide<T>;
    if constexpr (kit::is_float<T>) {
      return tabulate(pooling, geometry, &AxisRule::input, [&](std::int64_t plane, Position input) {
        const Box outputs = outputs_reaching(geometry, input);
        const auto terms = terms_of<Real>(outputs, [&](const Position& output) {
          const Real term =
              element<T>(gradient, number_of(geometry, &AxisRule::output, plane, output));
          return divides_once ? term : quotient(term, divisor_of<Real>(geometry, output));
        });
        const Real sum = tree_sum(terms, outputs[2].count);
        return kit::narrow<T>(
            divides_once ? quotient(sum, static_cast<Real>(geometry.common_divisor)) : sum);
      });
    }
    return Values{};
  });
}

Values defined_max_gradient(const PoolCase& pooling, const Values& gradient, const Maxima& maxima) {
  const Geometry geometry = geometry_of(pooling);
  const bool in_sequence = geometry.most_overlaps() <= 256;
  return dispatch(pooling.dtype, [&]<class T>(T) {
    using Sum = std::conditional_t<kit::is_float<T>, kit::Wide<T>, Bits>;  // integers wrap
    return tabulate(pooling, geometry, &AxisRule::input, [&](std::int64_t plane, Position input) {
      const Box outputs = outputs_reaching(geometry, input);
      const std::int64_t own = number_of(geometry, &AxisRule::input, plane, input);
      const auto terms = terms_of<Sum>(outputs, [&](const Position& output) {
        const std::int64_t number = number_of(geometry, &AxisRule::output, plane, output);
        return maxima.sources[number] == own ? static_cast<Sum>(element<T>(gradient, number))
                                             : Sum{0};
      });
      const Sum sum = in_sequence ? std::accumulate(terms.begin(), terms.end(), Sum{0})
                                  : tree_sum(terms, outputs[2].count);
      return kit::narrow<T>(static_cast<kit::Wide<T>>(sum));
    });
  });
}

Values defined_offsets(const PoolCase& pooling, const Maxima& maxima) {
  const Geometry geometry = geometry_of(pooling);
  std::size_t o = 0;
  return tabulate(pooling, geometry, &AxisRule::output, [&](std::int64_t, Position output) {
    std::int64_t rest = maxima.sources[o++];
    std::int64_t offset = 0;
    std::int64_t weight = 1;
    for (int axis = 2; axis >= 0 && rest >= 0; --axis) {
      const AxisRule& rule = geometry.axes[axis];
      offset += (rest % rule.input - rule.hull(output[axis]).first) * weight;
      rest /= rule.input;
      weight *= rule.span;
    }
    return offset;
  });
}

}  // namespace gridstride::test
