// Arithmetic on shapes and strides.
#include <algorithm>

#include "core/checks.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // an absurd shape wraps here, and its view is refused later
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(std::max<std::int64_t>(shape[axis], 1));
  }
  return strides;
}

std::optional<Dims> detail::try_broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& size = result[axis + result.size() - shorter.size()];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != size && shorter[axis] != 1) return std::nullopt;
  }
  return result;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  if (const auto shape = detail::try_broadcast(a, b)) return *shape;
  detail::fail<ValueError>("broadcast_shapes", "shapes ", a, " and ", b, " do not broadcast");
}

namespace detail {

std::int64_t slice_axis(Dims& shape, Dims& strides, int axis, std::int64_t start,
                        std::int64_t count, std::int64_t step) {
  if (axis < 0 || axis >= shape.size()) {
    fail<IndexError, Cause::axis>("slice", "expected an axis of shape ", shape, ", got ", axis);
  }
  const __int128_t last = start + __int128_t{step} * (count - __int128_t{1});
  const auto inside = [&](__int128_t index) { return index >= 0 && index < shape[axis]; };
  if (count < 0 || (count > 0 && !(inside(start) && inside(last)))) {
    fail<IndexError>("slice", "expected positions within an axis of size ", shape[axis], ", got ",
                     count, " from ", start, " in steps of ", step);
  }
  const std::int64_t offset = count > 0 ? start * strides[axis] : 0;
  shape[axis] = count;
  if (count > 1) strides[axis] *= step;
  return offset;
}

void permute_axes(Dims& shape, Dims& strides, const Dims& axes) {
  Dims new_shape;
  Dims new_strides;
  for (const std::int64_t axis : axes) {
    if (axis < 0 || axis >= shape.size() || std::count(axes.begin(), axes.end(), axis) > 1) break;
    new_shape.push_back(shape[static_cast<int>(axis)]);
    new_strides.push_back(strides[static_cast<int>(axis)]);
  }
  if (axes.size() != shape.size() || new_shape.size() != shape.size()) {
    fail<ValueError>("permute", "expected each of ", shape.size(), " axes once, got ", axes);
  }
  shape = new_shape;
  strides = new_strides;
}

}  // namespace detail
}  // namespace gridstride
