// What a resizing or a padding does along one axis, as a matrix from inputs to outputs.
//
// Each row of the matrix has one band of taps: a run of inputs, each with a weight. From row to
// row, neither end of the band moves back, except where padding reflects or wraps. A gradient uses
// the columns of the same matrix, so it gathers too.
//
// `Real` is double for float64 tensors, and float for all others.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/resample/arithmetic.hpp"

namespace gridstride::detail {

/// A run of positions along an axis.
template <class Index>
struct alignas(2 * sizeof(Index)) BandOf {
  Index first = 0;
  Index count = 0;

  GRIDSTRIDE_HOST_DEVICE Index end() const { return first + count; }
};

using Band = BandOf<std::int64_t>;

enum class Filter : std::uint8_t {
  // These pick one input for each output.
  identity,
  nearest,
  nearest_exact,
  constant,
  reflect,
  replicate,
  circular,
  // This one averages the inputs that an output covers. It always has `antialias`.
  area,
  // These weigh several, by a curve. Each has a case in `radius_of` and in `curve_at`.
  linear,
  cubic,
};

/// The distance at which the curve has fallen to zero for good.
GRIDSTRIDE_HOST_DEVICE constexpr int radius_of(Filter filter) {
  return filter == Filter::cubic ? 2 : 1;
}

/// The weight of an input at `distance`, which is not negative.
template <class Real>
GRIDSTRIDE_HOST_DEVICE Real curve_at(Filter filter, bool antialias, Real distance) {
  const Real x = distance;
  if (x >= static_cast<Real>(radius_of(filter))) return 0;
  if (filter == Filter::linear) return 1 - x;
  // Keys's cubic, in factors, which keep their precision near its zeros. `a` is its slope at 1.
  const Real a = antialias ? -0.5 : -0.75;
  if (x < 1) return (x - 1) * std::fma(std::fma(a + 2, x, Real{-1}), x, Real{-1});
  return a * (x - 1) * ((x - 2) * (x - 2));
}

/// The input that each output picks, in a form that takes a kernel few instructions.
template <class Index>
struct Picker {
  Index before = 0;
  Index last = 0;
  /// A position before the first input picks `low + slope * position`, and one past the last picks
  /// `high + slope * position`. The constant is -1.
  Index slope = 0;
  Index low = -1;
  Index high = -1;
  /// For the nearest modes: output o lies at `(o + shift) * scale`. The scale of any other is 0.
  float scale = 0;
  float shift = 0;

  GRIDSTRIDE_HOST_DEVICE Index operator()(Index output) const {
    if (scale != 0) {
      constexpr float most = sizeof(Index) == 4 ? 0x1p30F : 0x1p62F;
      const float centre = (static_cast<float>(output) + shift) * scale;
      return kit::min(static_cast<Index>(kit::min(centre, most)), last);
    }
    const Index at = output - before;
    const Index outside = (at < 0 ? low : high) + slope * at;
    return at < 0 || at > last ? outside : at;
  }
};

struct AxisFilter {
  Filter kind = Filter::identity;
  bool align_corners = false;
  /// Whether the curve is stretched over all the inputs that an output covers.
  bool antialias = false;
  std::int64_t input_size = 1;
  std::int64_t output_size = 1;
  /// For resizing: the inputs from one output to the next. It has been rounded to `Real`, or to
  /// float for the nearest modes, or to double for `area`.
  double scale = 1;
  /// For padding: the outputs that come before input 0. It is negative if inputs are cropped.
  std::int64_t before = 0;

  GRIDSTRIDE_HOST_DEVICE bool picks() const { return kind < Filter::area; }
  GRIDSTRIDE_HOST_DEVICE bool pads() const { return picks() && kind >= Filter::constant; }

  // The next two work in `Index`, which may be int if the sizes and `before` are below 2^29.

  /// For a filter that picks.
  template <class Index>
  GRIDSTRIDE_HOST_DEVICE Picker<Index> picker() const {
    const auto last = static_cast<Index>(input_size - 1);
    const auto start = static_cast<Index>(before);
    switch (kind) {
      case Filter::nearest: return {.last = last, .scale = static_cast<float>(scale)};
      case Filter::nearest_exact:
        return {.last = last, .scale = static_cast<float>(scale), .shift = 0.5F};
      case Filter::reflect: return {start, last, -1, 0, 2 * last};
      case Filter::replicate: return {start, last, 0, 0, last};
      case Filter::circular: return {start, last, 1, period<Index>(), -period<Index>()};
      default: return {start, last};
    }
  }

  /// For padding: the outputs that pick this input, as three runs in rising order. Any may be
  /// empty.
  template <class Index>
  GRIDSTRIDE_HOST_DEVICE BandOf<Index> pickers(Index input, int run) const {
    const auto last = static_cast<Index>(input_size - 1);
    const auto outputs = static_cast<Index>(output_size);
    const Index own = input + static_cast<Index>(before);
    Index first = own;
    Index end = run == 1 ? own + 1 : own;
    if (kind == Filter::replicate && run == 1) {
      if (input == 0) first = 0;
      if (input == last) end = outputs;
    } else if (kind == Filter::reflect && run != 1 && input != (run == 0 ? 0 : last)) {
      first = run == 0 ? own - 2 * input : own + 2 * (last - input);
      end = first + 1;
    } else if (kind == Filter::circular && run != 1 && own >= 0 && own < outputs) {
      first = run == 0 ? own - period<Index>() : own + period<Index>();
      end = first + 1;
    }
    first = kit::min(kit::max<Index>(first, 0), outputs);
    return {first, kit::max<Index>(kit::min(end, outputs) - first, 0)};
  }

  /// For a filter that picks: the input of this output, or -1 for the constant.
  GRIDSTRIDE_HOST_DEVICE std::int64_t pick(std::int64_t output) const {
    return picker<std::int64_t>()(output);
  }

  /// For padding: the outputs that come after the last input. It is negative if inputs are cropped.
  std::int64_t after() const { return output_size - input_size - before; }

  /// For padding: the inputs that cropping leaves.
  Band kept() const {
    const std::int64_t first = kit::max<std::int64_t>(-before, 0);
    return {first, kit::max<std::int64_t>(kit::min(input_size, output_size - before) - first, 0)};
  }

  /// For padding with no constant: a run of inputs that holds those of `kept()` which are copied
  /// into the padding before them, or else after them, and no other of those.
  Band copied(bool is_before) const {
    const std::int64_t amount = is_before ? before : after();
    if (amount <= 0) return {};
    if (kind == Filter::replicate) return {is_before ? 0 : input_size - 1, 1};
    if (kind == Filter::reflect) return {is_before ? 1 : input_size - 1 - amount, amount};
    return {is_before ? kept().end() - amount : kept().first, amount};
  }

  /// For such padding: a run of inputs that no output picks but the one at their own place.
  Band interior() const {
    const bool wraps = kind == Filter::circular;
    const Band near_start = copied(!wraps);
    const Band near_end = copied(wraps);
    const std::int64_t first = kit::max(kept().first, near_start.end());
    const std::int64_t end =
        near_end.count > 0 ? kit::min(kept().end(), near_end.first) : kept().end();
    return {first, kit::max<std::int64_t>(end - first, 0)};
  }

  /// The inputs that this output reads. Some may have a weight of zero.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Band taps(std::int64_t output) const {
    if (picks()) return {pick(output), 1};
    if (kind == Filter::area) return covered(output, output_size, input_size);
    const int radius = radius_of(kind);
    if (antialias) {
      const double middle = static_cast<double>(centre<Real>(output)) + 0.5;
      const double reach = radius * kit::max(scale, 1.0) - doubt<Real>();
      const auto size = static_cast<double>(input_size);
      const std::int64_t first = floor_within(kit::max(middle - reach, 0.0), size);
      return {first, floor_within(middle + reach, size) - first};
    }
    const std::int64_t left = floor_within(centre<Real>(output), Real{0x1p62});
    const std::int64_t first = clamped(left - radius + 1);
    return {first, clamped(left + radius) + 1 - first};
  }

  /// The outputs that read this input. Reflection and wrapping have `pickers` instead.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Band readers(std::int64_t input) const {
    if (pads() || kind == Filter::identity) return pickers(input, 1);
    if (kind == Filter::area) return covered(input, input_size, output_size);
    const double reach = picks() ? 0.5 : radius_of(kind) * (antialias ? kit::max(scale, 1.0) : 1);
    const auto middle = static_cast<double>(input) + 0.5;
    const std::int64_t first =
        first_output(middle - reach, [&](std::int64_t o) { return taps<Real>(o).end() > input; });
    const std::int64_t end =
        first_output(middle + reach, [&](std::int64_t o) { return taps<Real>(o).first > input; });
    return {first, end - first};
  }

  /// The weight of one of the output's taps. With antialiasing it must yet be divided by `total`.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Real raw_weight(std::int64_t output, std::int64_t input) const {
    if (picks() || kind == Filter::area) return 1;
    if (antialias) {
      // The distance is rounded once, which is more precise than taking it from the rounded centre.
      const auto step = static_cast<Real>(scale);
      const Real distance = std::fma(-step, static_cast<Real>(output) + Real{0.5},
                                     static_cast<Real>(input) + Real{0.5});
      return curve_at(kind, true, std::fabs(distance) / kit::max(step, Real{1}));
    }
    // Taps beyond an edge read the edge, so their weights go to it.
    if (taps<Real>(output).count == 1) return 1;
    const Real middle = centre<Real>(output);
    const std::int64_t left = floor_within(middle, Real{0x1p62});
    const Real fraction = middle - std::floor(middle);
    Real weight = 0;
    for (int step = 1 - radius_of(kind); step <= radius_of(kind); ++step) {
      if (clamped(left + step) == input)
        weight += curve_at(kind, false, std::fabs(static_cast<Real>(step) - fraction));
    }
    return weight;
  }

  /// For antialiasing: the sum of the output's raw weights, or 1 if that is zero. It joins
  /// `partial_sums` parts, so that a GPU's threads can share the work.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Real total(std::int64_t output) const {
    const Band band = taps<Real>(output);
    double parts[partial_sums];
    for (int part = 0; part < partial_sums; ++part)
      parts[part] = part_of_total<Real>(output, band, part);
    return finish_total<Real>(join_partial_sums(parts));
  }

  template <class Real>
  GRIDSTRIDE_HOST_DEVICE double part_of_total(std::int64_t output, Band band, int part) const {
    if (kind == Filter::area) return part == 0 ? static_cast<double>(band.count) : 0;
    double sum = 0;
    for (std::int64_t input = band.first + part; input < band.end(); input += partial_sums)
      sum += raw_weight<Real>(output, input);
    return sum;
  }

  template <class Real>
  GRIDSTRIDE_HOST_DEVICE static Real finish_total(double sum) {
    return sum != 0 ? static_cast<Real>(sum) : 1;
  }

  /// How far rounding may have moved a coordinate. Antialiasing leaves out a tap that is this close
  /// to the end of its curve, so that a NaN there reaches no more outputs than it does in PyTorch.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE double doubt() const {
    constexpr double last_place = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
    const double largest = static_cast<double>(input_size) + radius_of(kind) * kit::max(scale, 1.0);
    return kit::min(largest * last_place, most_doubt);
  }

  static constexpr double most_doubt = 0x1p-6;

  /// Where an output lies among the inputs. Input i lies at i, or with antialiasing at i + 0.5.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Real centre(std::int64_t output) const {
    const auto step = static_cast<Real>(scale);
    const auto at = static_cast<Real>(output);
    if (antialias) return step * (at + Real{0.5});
    const Real place = align_corners ? step * at : std::fma(step, at + Real{0.5}, Real{-0.5});
    if constexpr (sizeof(Real) == 8) {
      // A few last places off an input, PyTorch takes the taps of the input itself. Others would
      // have tiny weights, through which a NaN could spread. In float, moving so far would cost
      // accuracy.
      const double whole = std::floor(place + 0.5);
      if (std::fabs(place - whole) <= 0x1p-50 * (whole + 1)) return whole;
    }
    return place;
  }

 private:
  /// Of `parts` even parts of an axis, those that overlap number `at` of `own_parts` even parts.
  GRIDSTRIDE_HOST_DEVICE static Band covered(std::int64_t at, std::int64_t own_parts,
                                             std::int64_t parts) {
    const auto in = [&](auto own) -> Band {
      const auto first = static_cast<std::int64_t>(at * decltype(own){parts} / own);
      return {first,
              static_cast<std::int64_t>(((at + 1) * decltype(own){parts} + own - 1) / own) - first};
    };
    return (own_parts | parts) >> 31 == 0 ? in(own_parts) : in(__int128_t{own_parts});
  }

  /// Wrapping repeats the inputs that are left after cropping.
  template <class Index>
  GRIDSTRIDE_HOST_DEVICE Index period() const {
    return static_cast<Index>(kit::min(input_size, output_size - before) +
                              kit::min<std::int64_t>(before, 0));
  }

  GRIDSTRIDE_HOST_DEVICE std::int64_t clamped(std::int64_t input) const {
    return kit::min(kit::max<std::int64_t>(input, 0), input_size - 1);
  }

  /// The floor of the lesser of the two.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE static std::int64_t floor_within(Real value, Real most) {
    return static_cast<std::int64_t>(std::floor(kit::min(value, most)));
  }

  /// The first output that passes `test`, which all later ones pass too, or `output_size`. The
  /// search starts at the output that lies near the input coordinate `near`, and doubles its steps.
  template <class Test>
  GRIDSTRIDE_HOST_DEVICE std::int64_t first_output(double near, Test test) const {
    const double guess = scale > 0 ? kit::max(near, 0.0) / scale : 0;
    std::int64_t low = 0;
    std::int64_t high = output_size;
    std::int64_t probe = floor_within(guess, static_cast<double>(output_size));
    for (std::int64_t step = 1; low < high; step = kit::min(2 * step, output_size)) {
      if (probe < low || probe >= high) probe = low + (high - low) / 2;
      if (test(probe)) {
        high = probe;
        probe -= step;
      } else {
        low = probe + 1;
        probe += step;
      }
    }
    return low;
  }
};

/// An axis's matrix or its transpose. A row gives one result from a band of the source.
struct AxisMatrix {
  AxisFilter filter;
  bool is_transposed = false;

  GRIDSTRIDE_HOST_DEVICE std::int64_t rows() const {
    return is_transposed ? filter.input_size : filter.output_size;
  }
  GRIDSTRIDE_HOST_DEVICE std::int64_t columns() const {
    return is_transposed ? filter.output_size : filter.input_size;
  }
  GRIDSTRIDE_HOST_DEVICE bool is_identity() const { return filter.kind == Filter::identity; }
  AxisMatrix transposed() const { return {filter, !is_transposed}; }

  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Band band(std::int64_t row) const {
    return is_transposed ? filter.readers<Real>(row) : filter.taps<Real>(row);
  }

  /// `column` is in the row's band. With antialiasing, `totals` holds the filter's `total` of each
  /// output.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Real weight(std::int64_t row, std::int64_t column,
                                     const Real* totals) const {
    const std::int64_t output = is_transposed ? column : row;
    const Real raw = filter.raw_weight<Real>(output, is_transposed ? row : column);
    return filter.antialias ? raw / totals[output] : raw;
  }

  /// A bound on the columns that so many neighbouring rows span together, for either `Real`. It is
  /// not for reflection or wrapping.
  std::int64_t span(std::int64_t row_count) const;

  /// A bound on the taps of any row.
  std::int64_t most_taps() const { return span(1); }
};

inline AxisMatrix identity_matrix(std::int64_t size) {
  return {{.input_size = size, .output_size = size}};
}

}  // namespace gridstride::detail
