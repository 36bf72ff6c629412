#include "ops/sample/cuda/layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "gridstride/kit/pack_plan.hpp"

namespace gridstride::detail::sample {

bool has_packed_channels(const ConstView& view) {
  std::int64_t all_bits = view.shape()[1];
  for (int axis = 0; axis < view.rank(); ++axis)
    all_bits |= axis == 1 ? 0 : step_of<std::int64_t>(view, axis);
  return view.strides()[1] == 1 && all_bits % (kit::pack_bytes / size_of(view.dtype())) == 0 &&
         reinterpret_cast<std::uintptr_t>(view.data()) % kit::pack_bytes == 0;
}

bool has_inner_channels(const ConstView& view) {
  const std::int64_t between_channels = std::abs(step_of<std::int64_t>(view, 1));
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t step = std::abs(step_of<std::int64_t>(view, axis));
    if (step != 0 && step < between_channels) return false;
  }
  return true;
}

bool fit_narrow_indices(std::initializer_list<ConstView> views) {
  // Kernels step a little past a count, and `GridAxis::taps` needs four times a spatial size.
  constexpr std::int64_t most_count = (std::int64_t{1} << 31) - (1 << 20);
  constexpr std::int64_t most_size = std::int64_t{1} << 28;
  if (ForceWideIndices::current()) return false;
  return std::ranges::all_of(views, [](const ConstView& view) {
    std::int64_t span = 0;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (axis >= 2 && view.shape()[axis] > most_size) return false;
      span += (view.shape()[axis] - 1) * std::abs(step_of<std::int64_t>(view, axis));
    }
    return span <= most_count && view.count() <= most_count;
  });
}

View channels_last_like(const ConstView& view, void* data) {
  Dims strides = view.shape();
  std::int64_t step = view.shape()[1];
  strides[1] = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (axis == 1) continue;
    strides[axis] = step;
    step *= view.shape()[axis];
  }
  return {data, view.dtype(), view.shape(), strides, view.device()};
}

}  // namespace gridstride::detail::sample
