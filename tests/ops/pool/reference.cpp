#include "ops/pool/reference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace gridstride::test {
namespace {

/// A window along one axis. The default is that of an axis which is not there.
struct Taps {
  std::int64_t first = 0;
  std::int64_t end = 1;
  std::int64_t step = 1;
  std::int64_t divisor = 1;
};

struct Strided {
  std::int64_t kernel, stride, padding, dilation;

  Strided(const StridedWindows& windows, int axis)
      : kernel(windows.kernel_size[axis]),
        stride(windows.stride.empty() ? kernel : windows.stride[axis]),
        padding(windows.padding.empty() ? 0 : windows.padding[axis]),
        dilation(windows.dilation.empty() ? 1 : windows.dilation[axis]) {}
};

Bits split_mix(Bits state) {
  state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9U;
  state = (state ^ state >> 27) * 0x94d049bb133111ebU;
  return state ^ state >> 31;
}

template <class Real>
std::int64_t fractional_start(std::int64_t room, std::int64_t outputs, std::int64_t o, Real u) {
  if (o == outputs - 1) return room;
  const Real alpha = static_cast<Real>(room) / static_cast<Real>(outputs - 1);
  const auto start = static_cast<std::int64_t>((static_cast<Real>(o) + u) * alpha) -
                     static_cast<std::int64_t>(u * alpha);
  return std::clamp<std::int64_t>(start, 0, room);
}

Taps taps_of(const PoolCase& pooling, std::int64_t plane, int axis, std::int64_t outputs,
             std::int64_t o) {
  const int rank = pooling.rank();
  const std::int64_t size = pooling.shape[pooling.shape.size() - rank + axis];
  if (const auto* const windows = std::get_if<StridedWindows>(&pooling.windows)) {
    const auto [kernel, stride, padding, dilation] = Strided(*windows, axis);
    const std::int64_t start = o * stride - padding;
    Taps taps{start, std::min(start + (kernel - 1) * dilation + 1, size), dilation};
    if (start < 0) taps.first += (dilation - 1 - start) / dilation * dilation;
    taps.divisor = windows->count_include_pad ? std::min(start + kernel, size + padding) - start
                                              : taps.end - taps.first;
    return taps;
  }
  if (const auto* const windows = std::get_if<FractionalWindows>(&pooling.windows)) {
    const std::int64_t at = plane * rank + (rank == 2 ? 1 - axis : axis);
    const Bits drawn = split_mix(split_mix(windows->seed) + at * 0x9e3779b97f4a7c15U) >> 40;
    const double u = pooling.samples.empty() ? std::ldexp(static_cast<double>(drawn), -24)
                                             : decode(pooling.samples[at], pooling.sample_type);
    const std::int64_t kernel = windows->kernel_size[axis];
    const std::int64_t start =
        !pooling.samples.empty() && pooling.sample_type == DType::float64
            ? fractional_start(size - kernel, outputs, o, u)
            : fractional_start(size - kernel, outputs, o, static_cast<float>(u));
    return {start, start + kernel};
  }
  const std::int64_t first = o * size / outputs;
  const std::int64_t end = ((o + 1) * size + outputs - 1) / outputs;
  return {first, end, 1, end - first};
}

struct Window {
  /// The row-major number, in the whole input, of the plane's first element.
  std::int64_t origin;
  /// In the plane: the index of a window that no tap wins, and the taps in row-major order.
  std::int64_t first;
  std::vector<std::int64_t> taps;
  long double divisor;
};

/// Visits the outputs in row-major order.
void for_windows(const PoolCase& pooling, const std::function<void(const Window&)>& visit) {
  const int rank = pooling.rank();
  const Dims pooled = pooling.output_shape();
  const int lead = pooled.size() - rank;
  std::int64_t sizes[3] = {1, 1, 1};
  std::copy(pooling.shape.begin() + lead, pooling.shape.end(), sizes + 3 - rank);
  const auto* const strided = std::get_if<StridedWindows>(&pooling.windows);
  Window window{};
  for (std::int64_t plane = 0; plane < pooling.sample_shape()[0] * pooling.channels(); ++plane) {
    std::vector<Taps> axes[3] = {{{}}, {{}}, {{}}};
    for (int axis = 0; axis < rank; ++axis) {
      std::vector<Taps>& all = axes[3 - rank + axis];
      all.resize(pooled[lead + axis]);
      for (std::int64_t o = 0; o < std::ssize(all); ++o)
        all[o] = taps_of(pooling, plane, axis, std::ssize(all), o);
    }
    const auto fill = [&](const Taps& z, const Taps& y, const Taps& x) {
      window.origin = plane * sizes[0] * sizes[1] * sizes[2];
      window.first = static_cast<std::int64_t>(
          (static_cast<Bits>(z.first) * sizes[1] + y.first) * sizes[2] + x.first);
      window.divisor = static_cast<long double>(z.divisor) * y.divisor * x.divisor;
      if (strided != nullptr && strided->divisor_override)
        window.divisor = *strided->divisor_override;
      window.taps.clear();
      for (std::int64_t d = z.first; d < z.end; d += z.step) {
        for (std::int64_t h = y.first; h < y.end; h += y.step) {
          for (std::int64_t w = x.first; w < x.end; w += x.step)
            window.taps.push_back((d * sizes[1] + h) * sizes[2] + w);
        }
      }
    };
    for (const Taps& z : axes[0]) {
      for (const Taps& y : axes[1]) {
        for (const Taps& x : axes[2]) {
          fill(z, y, x);
          visit(window);
        }
      }
    }
  }
}

void add(Estimate& sum, long double term) {
  sum.value += term;
  sum.magnitude += std::abs(term);
}

bool beats(Bits value, Bits best, DType dtype) {
  if (dtype == DType::int64)
    return static_cast<std::int64_t>(value) > static_cast<std::int64_t>(best);
  return decode(value, dtype) > decode(best, dtype) || std::isnan(decode(value, dtype));
}

}  // namespace

int PoolCase::rank() const {
  if (const auto* const strided = std::get_if<StridedWindows>(&windows))
    return strided->kernel_size.size();
  if (const auto* const adaptive = std::get_if<AdaptiveWindows>(&windows))
    return adaptive->output_size.size();
  return std::get<FractionalWindows>(windows).kernel_size.size();
}

Dims PoolCase::output_shape() const {
  Dims result = shape;
  for (int axis = 0; axis < rank(); ++axis) {
    std::int64_t& size = result[shape.size() - rank() + axis];
    if (const auto* const strided = std::get_if<StridedWindows>(&windows)) {
      const auto [kernel, stride, padding, dilation] = Strided(*strided, axis);
      const std::int64_t room =
          size + 2 * padding - dilation * (kernel - 1) - 1 + (strided->ceil_mode ? stride - 1 : 0);
      const std::int64_t count = room < 0 ? 0 : room / stride + 1;
      size = strided->ceil_mode && (count - 1) * stride >= size + padding ? count - 1 : count;
    } else if (const auto* const adaptive = std::get_if<AdaptiveWindows>(&windows)) {
      size = adaptive->output_size[axis];
    } else {
      size = std::get<FractionalWindows>(windows).output_size[axis];
    }
  }
  return result;
}

std::string to_string(const PoolCase& pooling) {
  std::string text = to_string(pooling.dtype) + (pooling.is_mean ? " mean of " : " max of ") +
                     to_string(pooling.shape) + " to " + to_string(pooling.output_shape());
  if (const auto* const strided = std::get_if<StridedWindows>(&pooling.windows)) {
    text += ", kernel " + to_string(strided->kernel_size) + " stride " +
            to_string(strided->stride) + " padding " + to_string(strided->padding) + " dilation " +
            to_string(strided->dilation) + (strided->ceil_mode ? " ceil" : "") +
            (strided->count_include_pad ? "" : " without padding") + " divisor " +
            std::to_string(strided->divisor_override.value_or(0));
  } else if (const auto* const fractional = std::get_if<FractionalWindows>(&pooling.windows)) {
    text += ", fractional, kernel " + to_string(fractional->kernel_size) + ", samples " +
            (pooling.samples.empty() ? "from a seed" : to_string(pooling.sample_type));
  } else {
    text += ", adaptive";
  }
  return text;
}

testing::AssertionResult close_to(const Values& actual, const Estimates& expected, DType dtype) {
  if (!is_float(dtype)) {
    Values wholes;
    for (const Estimate& sum : expected)
      wholes.push_back(sum.whole & ~0ULL >> (64 - 8 * size_of(dtype)));
    return same_values(actual, wholes, dtype);
  }
  const long double roundings = 8 * (dtype == DType::float64 ? 0x1p-53L : 0x1p-24L);
  const long double last = std::ldexp(1.0L, -range_of(dtype).precision);
  const long double least = std::ldexp(1.0L, range_of(dtype).lowest);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const long double got = decode(actual.at(i), dtype);
    const long double wanted = expected[i].value;
    const long double allowed = roundings * expected[i].magnitude + last * std::abs(wanted) + least;
    if (std::isfinite(wanted) ? std::abs(got - wanted) <= allowed
                              : got == wanted || (std::isnan(got) && std::isnan(wanted))) {
      continue;
    }
    return testing::AssertionFailure() << "element " << i << " of " << actual.size() << " is "
                                       << got << ", not within " << allowed << " of " << wanted;
  }
  return testing::AssertionSuccess();
}

Maxima naive_max(const PoolCase& pooling, const Values& input) {
  const DType dtype = pooling.dtype;
  const Bits lowest = is_float(dtype) ? encode(-std::numeric_limits<double>::infinity(), dtype)
                                      : Bits{1} << (8 * size_of(dtype) - 1);
  Maxima maxima;
  for_windows(pooling, [&](const Window& window) {
    Bits best = lowest;
    std::int64_t index = window.first;
    for (const std::int64_t tap : window.taps) {
      if (!beats(input[window.origin + tap], best, dtype)) continue;
      best = input[window.origin + tap];
      index = tap;
    }
    maxima.values.push_back(best);
    maxima.indices.push_back(index);
    maxima.sources.push_back(window.taps.empty() ? -1 : window.origin + index);
  });
  return maxima;
}

Estimates naive_max_gradient(const PoolCase& pooling, const Maxima& maxima,
                             const Values& gradient) {
  Estimates sums(count_of(pooling.shape));
  for (std::size_t o = 0; o < gradient.size(); ++o) {
    if (maxima.sources[o] < 0) continue;
    add(sums[maxima.sources[o]], decode(gradient[o], pooling.dtype));
    sums[maxima.sources[o]].whole += gradient[o];
  }
  return sums;
}

Estimates naive_mean(const PoolCase& pooling, const Values& input) {
  Estimates means;
  for_windows(pooling, [&](const Window& window) {
    Estimate sum;
    for (const std::int64_t tap : window.taps)
      add(sum, decode(input[window.origin + tap], pooling.dtype));
    means.push_back({sum.value / window.divisor, sum.magnitude / std::abs(window.divisor)});
  });
  return means;
}

Estimates naive_mean_gradient(const PoolCase& pooling, const Values& gradient) {
  Estimates sums(count_of(pooling.shape));
  std::size_t o = 0;
  for_windows(pooling, [&](const Window& window) {
    const long double share = decode(gradient[o++], pooling.dtype) / window.divisor;
    for (const std::int64_t tap : window.taps) add(sums[window.origin + tap], share);
  });
  return sums;
}

}  // namespace gridstride::test
