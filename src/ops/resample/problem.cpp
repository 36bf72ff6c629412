#include "ops/resample/problem.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace gridstride::detail {
namespace {

/// Without antialiasing, the gradient of a resizing by at least this scale has few taps in each
/// row. The results' bits depend on it.
constexpr double clear_shrinking = 1.125;

template <class Test>
bool all_axes(const Resampling& problem, Test test) {
  return std::all_of(
      problem.axes.begin(), problem.axes.begin() + problem.rank,
      [&](const Resampling::Axis& axis) { return axis.matrix.is_identity() || test(axis); });
}

AxisMatrix simplified(const AxisFilter& filter, bool transposed) {
  if (filter.kind == Filter::identity ||
      (filter.input_size == filter.output_size && filter.before == 0 && filter.scale == 1)) {
    return identity_matrix(filter.input_size);
  }
  if (!transposed || filter.kind != Filter::constant) return {filter, transposed};
  // The gradient of constant padding crops what was added, and adds zeros for what was cropped.
  return {{.kind = Filter::constant,
           .input_size = filter.output_size,
           .output_size = filter.input_size,
           .before = -filter.before}};
}

}  // namespace

bool Resampling::Axis::is_long() const {
  const AxisFilter& filter = matrix.filter;
  if (filter.pads()) {
    return matrix.is_transposed && filter.kind == Filter::replicate &&
           std::max(filter.before, filter.after()) > long_ratio;
  }
  return (matrix.is_transposed || filter.antialias) &&
         (matrix.columns() - 1) / long_ratio >= matrix.rows();
}

bool Resampling::only_moves() const {
  return all_axes(*this, [](const Axis& axis) {
    return axis.matrix.filter.picks() && !axis.matrix.is_transposed;
  });
}

bool Resampling::folds() const {
  return !only_moves() &&
         all_axes(*this, [](const Axis& axis) { return axis.matrix.filter.pads(); });
}

bool Resampling::is_outermost_first() const {
  const auto* const outermost =
      std::find_if(axes.begin(), axes.begin() + rank - 1,
                   [](const Axis& axis) { return !axis.matrix.is_identity(); });
  const AxisMatrix& matrix = outermost->matrix;
  if (matrix.filter.antialias) return (matrix.filter.scale > 1) != matrix.is_transposed;
  return matrix.is_transposed && !all_axes(*this, [](const Axis& axis) {
           return axis.matrix.filter.scale >= clear_shrinking;
         });
}

Dims Resampling::order() const {
  const bool is_inwards = is_outermost_first();
  Dims chosen;
  for (const bool wants_long : {true, false}) {
    for (int k = 0; k < rank; ++k) {
      const int axis = is_inwards ? k : rank - 1 - k;
      if (!axes[axis].matrix.is_identity() && axes[axis].is_long() == wants_long)
        chosen.push_back(axis);
    }
  }
  return chosen;
}

bool Resampling::has_long_axis() const {
  return !all_axes(*this, [](const Axis& axis) { return !axis.is_long(); });
}

std::int64_t Resampling::destination_count() const {
  std::int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= axes[axis].matrix.rows();
  return count;
}

Resampling make_resampling(const ConstView& source, std::span<const AxisFilter> filters,
                           bool transposed, std::uint64_t fill, const View& destination) {
  Resampling problem{.rank = std::max(source.rank(), 1),
                     .source = source.data(),
                     .destination = destination.data(),
                     .source_type = source.dtype(),
                     .destination_type = source.dtype(),
                     .fill = fill};
  const int leading = source.rank() - static_cast<int>(filters.size());
  for (int axis = 0; axis < source.rank(); ++axis) {
    const std::int64_t size = destination.shape()[axis];
    AxisMatrix matrix =
        axis < leading ? identity_matrix(size) : simplified(filters[axis - leading], transposed);
    if (source.count() == 0)  // every result is then the constant, or a sum of nothing
      matrix = {{.kind = Filter::constant, .input_size = 0, .output_size = size}};
    // A stride that is never taken may be any number. No back end needs to fear overflow from it.
    const auto tame = [](std::int64_t stride) {
      constexpr std::int64_t longest_view = std::int64_t{1} << 57;
      return stride < -longest_view || stride > longest_view ? 0 : stride;
    };
    problem.axes[axis] = {matrix, tame(source.strides()[axis]), tame(destination.strides()[axis])};
  }
  return problem;
}

Passes::Passes(const Resampling& whole) {
  const DType real = whole.source_type == DType::float64 ? DType::float64 : DType::float32;
  std::array<int, max_rank> inner_first{};
  std::iota(inner_first.rend() - whole.rank, inner_first.rend(), 0);
  std::stable_sort(inner_first.begin(), inner_first.begin() + whole.rank, [&](int a, int b) {
    return std::abs(whole.axes[a].source_stride) < std::abs(whole.axes[b].source_stride);
  });

  Resampling pass = whole;
  for (int axis = 0; axis < whole.rank; ++axis)
    pass.axes[axis].matrix = identity_matrix(whole.axes[axis].matrix.columns());
  const Dims order = whole.order();
  for (int k = 0; k < order.size(); ++k) {
    const auto filtered = static_cast<int>(order[k]);
    const bool is_last = k + 1 == order.size();
    pass.axes[filtered].matrix = whole.axes[filtered].matrix;
    pass.destination_type = is_last ? whole.destination_type : real;
    std::int64_t count = 1;
    for (const int axis : std::span(inner_first).first(whole.rank)) {
      pass.axes[axis].destination_stride = is_last ? whole.axes[axis].destination_stride : count;
      count = scratch_count(count, pass.axes[axis].matrix.rows());
    }
    passes_.push_back(pass);
    if (is_last) break;

    // The next pass reads what this one wrote.
    constexpr std::int64_t line = 256;
    bytes_.at(k) = kit::ceil_div(count * size_of(real), line) * line;
    pass.source_type = real;
    pass.axes[filtered].matrix = identity_matrix(whole.axes[filtered].matrix.rows());
    for (Resampling::Axis& axis : pass.axes) axis.source_stride = axis.destination_stride;
  }
}

std::int64_t Passes::scratch_bytes() const { return bytes_[0] + bytes_[1]; }

std::vector<Resampling> Passes::place(void* scratch) const {
  std::vector<Resampling> placed = passes_;
  for (std::size_t k = 0; k + 1 < placed.size(); ++k) {
    placed[k].destination = static_cast<std::byte*>(scratch) + (k == 0 ? 0 : bytes_[0]);
    placed[k + 1].source = placed[k].destination;
  }
  return placed;
}

}  // namespace gridstride::detail
