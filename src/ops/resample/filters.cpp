// Bounds on the bands of a matrix, found without visiting its rows.
#include "ops/resample/filters.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gridstride::detail {
namespace {

/// Whether no row of the matrix has more taps than the curve is wide, whatever the rounding.
bool has_few_taps(const AxisMatrix& matrix, double rounding) {
  const AxisFilter& filter = matrix.filter;
  if (!filter.antialias) {
    // An input has few readers if no two outputs lie between the same two inputs, or past the last.
    const double last = filter.scale * static_cast<double>(filter.output_size - 1);
    const bool ends_inside = last + (filter.align_corners ? 0 : filter.scale / 2) <=
                             static_cast<double>(filter.input_size) - 0.25;
    return !matrix.is_transposed || (filter.scale >= 1 + 2 * rounding && ends_inside);
  }
  if (!matrix.is_transposed) return filter.scale <= 1;
  // The bands of outputs one curve apart would touch, and `doubt` keeps them apart.
  return filter.scale >= 1 && filter.doubt<float>() < AxisFilter::most_doubt &&
         filter.output_size < (std::int64_t{1} << 22);
}

}  // namespace

std::int64_t AxisMatrix::span(std::int64_t row_count) const {
  if (filter.pads() || is_identity()) {
    const std::int64_t copies =
        std::max<std::int64_t>(filter.before, 0) + std::max<std::int64_t>(filter.after(), 0);
    return std::min(row_count + (is_transposed ? copies : 0), columns());
  }

  if (filter.kind == Filter::area) {
    // The rows cover an interval, whose start lies at most 1 - 1 / rows past a column's, in lowest
    // terms.
    const std::int64_t common = std::gcd(rows(), columns());
    const __int128_t own = rows() / common;
    const __int128_t most = (__int128_t{row_count} * (columns() / common) + 2 * (own - 1)) / own;
    return static_cast<std::int64_t>(std::min<__int128_t>(most, columns()));
  }

  // An output reads the inputs within `width / 2` of its coordinate, which is at most `rounding`
  // off.
  const auto inputs = static_cast<double>(filter.input_size);
  const auto outputs = static_cast<double>(filter.output_size);
  const int taps = filter.picks() ? 1 : 2 * radius_of(filter.kind);
  const double width = taps * (filter.antialias ? std::max(filter.scale, 1.0) : 1);
  const double largest = std::max(inputs, outputs * filter.scale) + width;
  // A scale such as 2 or 1/8 has few bits, and leaves the coordinates of a short axis exact.
  const bool is_exact = std::floor(filter.scale * 64) == filter.scale * 64 && largest < 0x1p16;
  const double rounding = is_exact ? 0 : 0x1p-22 * largest;
  if (row_count == 1 && has_few_taps(*this, rounding))
    return std::min<std::int64_t>(taps, columns());

  const auto steps = static_cast<double>(row_count - 1);
  double most = steps * filter.scale + width + 2 * rounding;
  if (is_transposed) {
    if (filter.scale == 0) return columns();
    most = (steps + width + 2 * rounding) / filter.scale;
    // A scale factor that is too small puts outputs past the last input. They all read that one.
    if (!filter.antialias) most += std::max(outputs - inputs / filter.scale, 0.0);
  }
  return static_cast<std::int64_t>(std::min(std::ceil(most), static_cast<double>(columns())));
}

}  // namespace gridstride::detail
