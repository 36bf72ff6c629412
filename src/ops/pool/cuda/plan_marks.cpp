// Plans the kernels in marks.cu.
#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

constexpr int mark_bits = 32;

/// Gives each axis a field, and the most bits to those along which most windows overlap.
void share_bits(MarkPlan& plan, const Geometry& geometry) {
  std::int64_t overlaps[3];
  for (int axis = 0; axis < 3; ++axis) overlaps[axis] = geometry.axes[axis].most_reached();
  // Any reach must cover no more groups of outputs than its field has bits.
  const auto least_shift = [&](int axis) {
    const int width = plan.fields[axis].width;
    int shift = 0;
    while (((overlaps[axis] - 2 + (std::int64_t{1} << shift)) >> shift) + 1 > width) ++shift;
    return shift;
  };
  int spare = mark_bits;
  for (MarkField& field : plan.fields) spare -= field.width;
  for (;;) {
    int chosen = -1;
    for (int axis = 0; axis < 3; ++axis) {
      const int width = plan.fields[axis].width;
      if (width > spare || width >= overlaps[axis]) continue;
      if (chosen < 0 || overlaps[axis] * plan.fields[chosen].width > overlaps[chosen] * width)
        chosen = axis;
    }
    if (chosen < 0) break;
    spare -= plan.fields[chosen].width;
    plan.fields[chosen].width *= 2;
  }
  for (int axis = 0, place = 0; axis < 3; place += plan.fields[axis++].width) {
    plan.fields[axis].place = place;
    plan.fields[axis].shift = least_shift(axis);
  }
}

}  // namespace

std::optional<MarkPlan> plan_marks(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const Geometry& geometry = pooling.geometry;
  // The index of a window with no tap means nothing, yet could equal that of an element.
  const auto can_be_empty = [](const AxisRule& axis) { return axis.dilation > axis.input; };
  if (pooling.pass != PoolPass::max_backward || !planning.is_32_bit ||
      geometry.has_few_overlaps() || pooling.format != WinnerFormat::indices ||
      std::ranges::any_of(geometry.axes, can_be_empty))
    return {};
  const auto sites = [&](std::int64_t groups, AxisSize size) {
    return number_sites<std::int32_t>(pooling, pooling.batches, groups, extents_of(geometry, size));
  };
  const auto groups = kit::ceil_div<std::int64_t>(pooling.channels, mark_planes);
  const bool is_dense = dense_count(pooling, pooling.destination, &AxisRule::input) > 0;
  MarkPlan plan{.inputs = sites(pooling.channels, &AxisRule::input),
                .is_dense = is_dense,
                .marks_destination = is_dense && size_of(pooling.dtype) == mark_bits / 8,
                .outputs = sites(groups, &AxisRule::output),
                .groups = static_cast<int>(groups),
                .plane = static_cast<int>(extents_of(geometry, &AxisRule::input).count()),
                .dilated = geometry.is_dilated()};
  share_bits(plan, geometry);
  return plan;
}

}  // namespace gridstride::detail
