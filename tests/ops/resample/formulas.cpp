// PyTorch's formulas in long double, with exact coordinates and a running bound on what rounding
// may add. They hold the definition of reference.cpp to the mathematics.
#include <algorithm>
#include <cmath>

#include "ops/resample/reference.hpp"

namespace gridstride::test {
namespace {

using Long = long double;

/// A number, and how far from it a computed one may be.
struct Bounded {
  Long value = 0;
  Long error = 0;
};

/// One element of an axis's matrix. Several for one place add up.
struct Entry {
  std::int64_t output;
  std::int64_t input;
  Bounded weight;
};

Long curve(const Resizing& resizing, Long distance) {
  const Long x = std::abs(distance);
  if (resizing.mode == Interpolation::linear) return std::max(1 - x, 0.0L);
  const Long a = resizing.antialias ? -0.5 : -0.75;
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

Long exact_scale(const ResampleCase& resampling, int axis) {
  const Resizing& resizing = *resampling.resizing();
  const Long inputs = resampling.input_shape[axis];
  const Long outputs = resampling.output_shape[axis];
  if (resampling.input_shape == resampling.output_shape && !resizing.antialias) return 1;
  if (resizing.align_corners) return outputs > 1 ? (inputs - 1) / (outputs - 1) : 0;
  const Long factor = resizing.scale_factors.empty() ? 0 : resizing.scale_factors[axis - 2];
  return factor > 0 ? 1 / factor : inputs / outputs;
}

/// The entries of one output for a linear or cubic mode. They reach one input past the curve on
/// each side, where a rounded coordinate could put a small weight.
std::vector<Entry> curve_entries(const ResampleCase& resampling, int axis, std::int64_t output,
                                 Long unit) {
  const Resizing& resizing = *resampling.resizing();
  const std::int64_t inputs = resampling.input_shape[axis];
  const Long scale = exact_scale(resampling, axis);
  const int radius = resizing.mode == Interpolation::cubic ? 2 : 1;
  std::vector<Entry> entries;
  if (!resizing.antialias) {
    const Long centre = std::min<Long>(
        resizing.align_corners ? scale * output : scale * (output + 0.5L) - 0.5L, inputs + radius);
    const auto left = static_cast<std::int64_t>(std::floor(centre));
    for (std::int64_t input = left - radius; input <= left + radius + 1; ++input) {
      entries.push_back({output,
                         std::clamp<std::int64_t>(input, 0, inputs - 1),
                         {curve(resizing, input - centre), 4 * unit * (centre + 3)}});
    }
    return entries;
  }
  const Long centre = scale * (output + 0.5L);
  const Long stretch = std::max(scale, 1.0L);
  const auto bound = [&](Long at) {
    return static_cast<std::int64_t>(std::clamp<Long>(at, 0, inputs));
  };
  const Long reach = radius * stretch * (1 + 16 * unit) + 1;
  Long total = 0;
  for (std::int64_t input = bound(centre - reach); input < bound(centre + reach + 1); ++input) {
    entries.push_back({output, input, {curve(resizing, (input + 0.5L - centre) / stretch)}});
    total += entries.back().weight.value;
  }
  const Long raw_error = 6 * unit * (inputs / stretch + 3);
  const Long total_error = raw_error * entries.size();
  for (Entry& entry : entries) {
    // A scale factor can put an output so far outside that its weights all but cancel.
    if (std::abs(total) <= 2 * total_error) {
      entry.weight = {0, 1e30};
      continue;
    }
    const Long weight = entry.weight.value / total;
    entry.weight = {weight, 2 * (raw_error + std::abs(weight) * total_error) / std::abs(total)};
  }
  return entries;
}

std::vector<Entry> entries_of(const ResampleCase& resampling, int axis, Long unit) {
  const std::int64_t inputs = resampling.input_shape[axis];
  const std::int64_t outputs = resampling.output_shape[axis];
  std::vector<Entry> entries;
  for (std::int64_t output = 0; output < outputs; ++output) {
    if (resampling.picks()) {
      const std::int64_t input = naive_pick(resampling, axis, output);
      if (input >= 0) entries.push_back({output, input, {1}});
    } else if (resampling.resizing()->mode == Interpolation::area) {
      const std::int64_t first = output * inputs / outputs;
      const std::int64_t end = ((output + 1) * inputs + outputs - 1) / outputs;
      for (std::int64_t input = first; input < end; ++input)
        entries.push_back({output, input, {1.0L / (end - first)}});
    } else {
      for (const Entry& entry : curve_entries(resampling, axis, output, unit))
        entries.push_back(entry);
    }
  }
  return entries;
}

}  // namespace

testing::AssertionResult close_to_formulas(const ResampleCase& resampling, const Values& source,
                                           const Values& actual) {
  const DType dtype = resampling.dtype;
  const Range sums = range_of(dtype == DType::float64 ? dtype : DType::float32);
  const Long unit = std::ldexp(1.0L, -sums.precision);
  const Long underflow = std::ldexp(1.0L, sums.lowest);
  // The rounding errors of a sum mostly cancel, so a few for each term cover long sums too.
  const Long roundings = 8 * unit;

  std::vector<Bounded> values;
  for (const Bits bits : source) values.push_back({decode(bits, dtype)});
  Dims shape = resampling.source_shape();
  for (int axis = resampling.resizing() ? 2 : 0; axis < shape.size(); ++axis) {
    const std::int64_t outer = count_of(Dims(std::span(shape.begin(), shape.begin() + axis)));
    const std::int64_t inner = count_of(Dims(std::span(shape.begin() + axis + 1, shape.end())));
    const std::int64_t rows = resampling.destination_shape()[axis];
    std::vector<Bounded> results(outer * rows * inner);
    for (const auto& [output, input, weight] : entries_of(resampling, axis, unit)) {
      const std::int64_t from = resampling.is_backward ? output : input;
      const std::int64_t to = resampling.is_backward ? input : output;
      for (std::int64_t i = 0; i < outer; ++i) {
        for (std::int64_t k = 0; k < inner; ++k) {
          const Bounded& term = values[(i * shape[axis] + from) * inner + k];
          Bounded& sum = results[(i * rows + to) * inner + k];
          sum.value += weight.value * term.value;
          sum.error += (std::abs(weight.value) + weight.error) * term.error + underflow +
                       (weight.error + roundings * std::abs(weight.value)) * std::abs(term.value);
        }
      }
    }
    values = std::move(results);
    shape[axis] = rows;
  }

  const Long last_place = std::ldexp(1.0L, -range_of(dtype).precision);
  const Long least = std::ldexp(1.0L, range_of(dtype).lowest);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto [wanted, error] = values[i];
    const Long got = decode(actual.at(i), dtype);
    const Long allowed = error + last_place * (std::abs(wanted) + error) + least;
    if (std::abs(got - wanted) <= allowed) continue;
    return testing::AssertionFailure()
           << "element " << i << " of " << actual.size() << " is " << got << ", not within "
           << allowed << " of " << wanted << ", in " << to_string(resampling);
  }
  return testing::AssertionSuccess();
}

}  // namespace gridstride::test
