// The matrices and the order of additions, stated again. `Real` is the type of the sums.
#include "ops/resample/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace gridstride::test {
namespace {

template <class Real>
struct Tap {
  std::int64_t position;
  Real weight;
};

/// The taps of one result, in rising order. Those of weight zero are listed too, since they take a
/// turn among the partial sums of a long axis.
template <class Real>
using Taps = std::vector<Tap<Real>>;

/// The amounts before and after an axis.
std::pair<std::int64_t, std::int64_t> amounts_of(const ResampleCase& resampling, int axis) {
  const std::vector<std::int64_t>& amounts = resampling.padding()->amounts;
  const std::int64_t at = 2 * (resampling.input_shape.size() - 1 - axis);
  if (at >= std::ssize(amounts)) return {0, 0};
  return {amounts[at], amounts[at + 1]};
}

/// For a resizing: the inputs from one output to the next.
double scale_of(const ResampleCase& resampling, int axis) {
  const Resizing& resizing = *resampling.resizing();
  const std::int64_t inputs = resampling.input_shape[axis];
  const std::int64_t outputs = resampling.output_shape[axis];
  const bool is_copied =
      resampling.picks() ? resampling.input_shape.size() == 4 && inputs == outputs
                         : resampling.input_shape == resampling.output_shape && !resizing.antialias;
  if (axis < 2 || is_copied) return 1;
  if (resizing.mode == Interpolation::area)
    return static_cast<double>(inputs) / static_cast<double>(outputs);
  const bool is_double = resampling.dtype == DType::float64 && !resampling.picks();
  const auto ratio = [&](std::int64_t a, std::int64_t b) {
    return is_double ? static_cast<double>(a) / static_cast<double>(b)
                     : static_cast<float>(a) / static_cast<float>(b);
  };
  if (resizing.align_corners) return outputs == 1 ? 0 : ratio(inputs - 1, outputs - 1);
  const double factor = resizing.scale_factors.empty() ? 0 : resizing.scale_factors[axis - 2];
  if (factor <= 0) return ratio(inputs, outputs);
  return is_double ? 1 / factor : static_cast<float>(1 / factor);
}

/// The axes that the case changes, outermost first.
std::vector<int> changed_axes(const ResampleCase& resampling) {
  std::vector<int> axes;
  for (int axis = 0; axis < resampling.input_shape.size(); ++axis) {
    const bool is_changed = resampling.input_shape[axis] != resampling.output_shape[axis] ||
                            (resampling.padding() ? amounts_of(resampling, axis).first != 0
                                                  : scale_of(resampling, axis) != 1);
    if (is_changed) axes.push_back(axis);
  }
  return axes;
}

bool only_moves(const ResampleCase& resampling) {
  if (resampling.padding() && resampling.padding()->mode == PadMode::constant) return true;
  return (resampling.picks() && !resampling.is_backward) || changed_axes(resampling).empty();
}

/// Whether every input counts, however much an axis shrinks.
bool covers_all(const Resizing& resizing) {
  return resizing.antialias || resizing.mode == Interpolation::area;
}

int radius_of(const Resizing& resizing) { return resizing.mode == Interpolation::cubic ? 2 : 1; }

template <class Real>
Real curve(const Resizing& resizing, Real x) {
  if (resizing.mode == Interpolation::linear) return x < 1 ? 1 - x : 0;
  const Real a = resizing.antialias ? -0.5 : -0.75;
  if (x < 1) return (x - 1) * std::fma(std::fma(a + 2, x, Real{-1}), x, Real{-1});
  return x < 2 ? a * (x - 1) * ((x - 2) * (x - 2)) : 0;
}

template <class Real>
Taps<Real> plain_taps(const Resizing& resizing, std::int64_t inputs, Real scale, Real output) {
  Real centre =
      resizing.align_corners ? scale * output : std::fma(scale, output + Real{0.5}, Real{-0.5});
  const Real nearest = std::floor(centre + Real{0.5});
  if (std::is_same_v<Real, double> && std::abs(centre - nearest) <= std::ldexp(nearest + 1, -50))
    centre = nearest;
  const Real left = std::floor(centre);
  Taps<Real> taps;
  for (int step = 1 - radius_of(resizing); step <= radius_of(resizing); ++step) {
    const auto input = static_cast<std::int64_t>(
        std::clamp(static_cast<double>(left) + step, 0.0, static_cast<double>(inputs - 1)));
    if (taps.empty() || taps.back().position != input) taps.push_back({input, 0});
    taps.back().weight += curve(resizing, std::abs(static_cast<Real>(step) - (centre - left)));
  }
  if (taps.size() == 1) taps[0].weight = 1;
  return taps;
}

template <class Real>
Taps<Real> antialiased_taps(const Resizing& resizing, std::int64_t inputs, Real scale,
                            Real output) {
  const Real centre = scale * (output + Real{0.5});
  const Real stretch = std::max<Real>(scale, 1);
  const auto size = static_cast<double>(inputs);
  const double support = radius_of(resizing) * static_cast<double>(stretch);
  // A tap that lies within rounding of the curve's end is left out.
  const double reach =
      support - std::min((size + support) * std::numeric_limits<Real>::epsilon(), 1.0 / 64);
  const auto first = static_cast<std::int64_t>(std::clamp(centre + 0.5 - reach, 0.0, size));
  const auto end = static_cast<std::int64_t>(std::min(centre + 0.5 + reach, size));
  Taps<Real> taps;
  std::array<double, 16> parts{};
  for (std::int64_t input = first; input < end; ++input) {
    const Real distance =
        std::abs(std::fma(-scale, output + Real{0.5}, static_cast<Real>(input) + Real{0.5}));
    taps.push_back({input, curve(resizing, distance / stretch)});
    parts[(input - first) % 16] += taps.back().weight;
  }
  for (const int half : {8, 4, 2, 1}) {
    for (int k = 0; k < half; ++k) parts[k] += parts[k + half];
  }
  const double total = parts[0];
  for (Tap<Real>& tap : taps) tap.weight /= total != 0 ? static_cast<Real>(total) : 1;
  return taps;
}

template <class Real>
Taps<Real> forward_taps(const ResampleCase& resampling, int axis, std::int64_t output) {
  if (resampling.picks()) {
    const std::int64_t input = naive_pick(resampling, axis, output);
    return input < 0 ? Taps<Real>{} : Taps<Real>{{input, 1}};
  }
  const Resizing& resizing = *resampling.resizing();
  if (resizing.mode == Interpolation::area) {
    const std::int64_t inputs = resampling.input_shape[axis];
    const std::int64_t outputs = resampling.output_shape[axis];
    Taps<Real> taps;
    for (std::int64_t input = output * inputs / outputs; input * outputs < (output + 1) * inputs;
         ++input)
      taps.push_back({input, 1});
    for (Tap<Real>& tap : taps) tap.weight /= static_cast<Real>(taps.size());
    return taps;
  }
  return (resizing.antialias ? antialiased_taps<Real>
                             : plain_taps<Real>)(resizing, resampling.input_shape[axis],
                                                 static_cast<Real>(scale_of(resampling, axis)),
                                                 static_cast<Real>(output));
}

/// The taps of each position of the destination along an axis.
template <class Real>
std::vector<Taps<Real>> matrix_of(const ResampleCase& resampling, int axis) {
  std::vector<Taps<Real>> rows(resampling.destination_shape()[axis]);
  for (std::int64_t output = 0; output < resampling.output_shape[axis]; ++output) {
    for (const Tap<Real>& tap : forward_taps<Real>(resampling, axis, output)) {
      if (resampling.is_backward) {
        rows.at(tap.position).push_back({output, tap.weight});
      } else {
        rows[output].push_back(tap);
      }
    }
  }
  return rows;
}

bool is_long(const ResampleCase& resampling, int axis) {
  if (resampling.padding()) {
    const auto [before, after] = amounts_of(resampling, axis);
    return resampling.padding()->mode == PadMode::replicate && (before > 32 || after > 32);
  }
  return (resampling.is_backward || covers_all(*resampling.resizing())) &&
         resampling.source_shape()[axis] > 32 * resampling.destination_shape()[axis];
}

/// The changed axes, in the order in which they are filtered.
std::vector<int> order_of(const ResampleCase& resampling) {
  std::vector<int> axes = changed_axes(resampling);
  bool starts_outermost = true;
  if (resampling.resizing()) {
    const bool outermost_shrinks = scale_of(resampling, axes[0]) > 1;
    const bool all_shrink_clearly =
        std::ranges::all_of(axes, [&](int axis) { return scale_of(resampling, axis) >= 1.125; });
    starts_outermost = covers_all(*resampling.resizing())
                           ? outermost_shrinks != resampling.is_backward
                           : resampling.is_backward && !all_shrink_clearly;
  }
  if (!starts_outermost) std::ranges::reverse(axes);
  std::ranges::stable_partition(axes, [&](int axis) { return is_long(resampling, axis); });
  return axes;
}

/// Adds taps `first`, `first + step` and so on. Position p of the line is at `line[p * stride]`.
template <class Real>
Real running_sum(std::span<const Tap<Real>> taps, std::size_t first, std::size_t step,
                 const Real* line, std::int64_t stride) {
  Real sum = 0;
  for (std::size_t t = first; t < taps.size(); t += step) {
    if (taps[t].weight != 0) sum = std::fma(taps[t].weight, line[taps[t].position * stride], sum);
  }
  return sum;
}

template <class Real>
Real long_sum(std::span<const Tap<Real>> taps, const Real* line, std::int64_t stride) {
  if (taps.size() > 512) {
    std::size_t half = 512;
    while (2 * half < taps.size()) half *= 2;
    return long_sum(taps.first(half), line, stride) + long_sum(taps.subspan(half), line, stride);
  }
  const auto one = [&](int k) { return running_sum(taps, k, 16, line, stride); };
  const auto two = [&](int k) { return one(k) + one(k + 8); };
  const auto four = [&](int k) { return two(k) + two(k + 4); };
  const auto eight = [&](int k) { return four(k) + four(k + 2); };
  return eight(0) + eight(1);
}

/// Gives `values` so many `rows` along one axis. Each is `result(row, line, stride)`, where the
/// old values along the axis are at `line[0]`, `line[stride]` and so on.
template <class Value, class Result>
void replace_axis(std::vector<Value>& values, Dims& shape, int axis, std::int64_t rows,
                  Result result) {
  const std::int64_t outer = count_of(Dims(std::span(shape.begin(), shape.begin() + axis)));
  const std::int64_t inner = count_of(Dims(std::span(shape.begin() + axis + 1, shape.end())));
  std::vector<Value> results;
  results.reserve(outer * rows * inner);
  for (std::int64_t i = 0; i < outer; ++i) {
    const Value* const block = values.data() + i * shape[axis] * inner;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t k = 0; k < inner; ++k) results.push_back(result(row, block + k, inner));
    }
  }
  values = std::move(results);
  shape[axis] = rows;
}

template <class Real>
Values filtered(const ResampleCase& resampling, const Values& source) {
  std::vector<Real> values;
  for (const Bits bits : source)
    values.push_back(static_cast<Real>(decode(bits, resampling.dtype)));
  Dims shape = resampling.source_shape();
  for (const int axis : order_of(resampling)) {
    const std::vector<Taps<Real>> rows = matrix_of<Real>(resampling, axis);
    const bool by_tree = is_long(resampling, axis);
    replace_axis(values, shape, axis, std::ssize(rows),
                 [&](std::int64_t row, const Real* line, std::int64_t stride) {
                   return by_tree ? long_sum<Real>(rows[row], line, stride)
                                  : running_sum<Real>(rows[row], 0, 1, line, stride);
                 });
  }
  Values result;
  for (const Real sum : values) result.push_back(encode(sum == 0 ? 0 : sum, resampling.dtype));
  return result;
}

Bits fill_of(const ResampleCase& resampling) {
  if (resampling.is_backward || !resampling.padding()) return 0;
  const DType dtype = resampling.dtype;
  return std::visit(
      [&](auto value) {
        if (!is_float(dtype)) return wrapped(static_cast<std::int64_t>(value), dtype);
        return encode(
            dtype == DType::float64 ? static_cast<double>(value) : static_cast<float>(value),
            dtype);
      },
      resampling.padding()->value.value());
}

Values moved(const ResampleCase& resampling, Values values) {
  const Bits fill = fill_of(resampling);
  Dims shape = resampling.source_shape();
  for (const int axis : changed_axes(resampling)) {
    const std::vector<Taps<float>> rows = matrix_of<float>(resampling, axis);
    replace_axis(values, shape, axis, std::ssize(rows),
                 [&](std::int64_t row, const Bits* line, std::int64_t stride) {
                   return rows[row].empty() ? fill : line[rows[row][0].position * stride];
                 });
  }
  return values;
}

}  // namespace

void ResampleCase::run(const ConstView& source, const View& destination, Stream stream) const {
  if (padding()) return (is_backward ? pad_backward : pad)(source, *padding(), destination, stream);
  (is_backward ? interpolate_backward : interpolate)(source, *resizing(), destination, stream);
}

std::string to_string(const ResampleCase& resampling) {
  const auto name_of = [](auto mode, const std::vector<std::string>& names) {
    const auto at = static_cast<std::size_t>(mode);
    return at < names.size() ? names[at] : "mode " + std::to_string(at);
  };
  std::string text = resampling.is_backward ? "gradient of " : "";
  if (const Resizing* const resizing = resampling.resizing()) {
    text += name_of(resizing->mode, {"nearest", "nearest-exact", "linear", "cubic", "area"});
    if (resizing->align_corners) text += " align_corners";
    if (resizing->antialias) text += " antialias";
    if (!resizing->scale_factors.empty())
      text += " by " + testing::PrintToString(resizing->scale_factors);
  } else {
    text += name_of(resampling.padding()->mode, {"constant", "reflect", "replicate", "circular"}) +
            " " + testing::PrintToString(resampling.padding()->amounts);
  }
  return text + ", " + to_string(resampling.dtype) + " " + to_string(resampling.input_shape) +
         " to " + to_string(resampling.output_shape);
}

std::int64_t naive_pick(const ResampleCase& resampling, int axis, std::int64_t output) {
  const std::int64_t size = resampling.input_shape[axis];
  if (const Resizing* const resizing = resampling.resizing()) {
    const float offset = resizing->mode == Interpolation::nearest_exact ? 0.5F : 0;
    const float at =
        (static_cast<float>(output) + offset) * static_cast<float>(scale_of(resampling, axis));
    return static_cast<std::int64_t>(std::min<double>(at, static_cast<double>(size - 1)));
  }
  const auto [before, after] = amounts_of(resampling, axis);
  const std::int64_t at = output - before;
  switch (resampling.padding()->mode) {
    case PadMode::constant: return at >= 0 && at < size ? at : -1;
    case PadMode::reflect: return size - 1 - std::abs(size - 1 - std::abs(at));
    case PadMode::replicate: return std::clamp<std::int64_t>(at, 0, size - 1);
    case PadMode::circular: break;
  }
  const std::int64_t first = std::max<std::int64_t>(-before, 0);
  const std::int64_t kept = size - first - std::max<std::int64_t>(-after, 0);
  return first + (at - first + kept) % kept;
}

Values defined_result(const ResampleCase& resampling, const Values& source) {
  const std::int64_t count = count_of(resampling.destination_shape());
  if (count == 0 || source.empty()) return Values(count, fill_of(resampling));
  if (only_moves(resampling)) return moved(resampling, source);
  return (resampling.dtype == DType::float64 ? filtered<double> : filtered<float>)(resampling,
                                                                                   source);
}

testing::AssertionResult same_result(const ResampleCase& resampling, const Values& actual,
                                     const Values& expected) {
  if (testing::AssertionResult verdict = same_values(actual, expected, resampling.dtype); !verdict)
    return verdict;
  if (!only_moves(resampling) || std::isnan(decode(fill_of(resampling), resampling.dtype)))
    return testing::AssertionSuccess();
  return same_values(actual, expected, DType::int64) << ", so a NaN has lost its payload";
}

}  // namespace gridstride::test
