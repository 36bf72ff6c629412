// Chooses the strategy for a pooling.
#include "ops/pool/cuda/plan.hpp"

#include <algorithm>

#include "ops/pool/cuda/parts.hpp"
#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

PointLoop loop_over(const Pooling& pooling, AxisSize size, const kit::DeviceLimits& device) {
  const auto sites = number_sites<std::int64_t>(pooling, pooling.batches, pooling.channels,
                                                extents_of(pooling.geometry, size));
  return {sites, kit::plan_grid_stride(static_cast<std::int64_t>(sites.count), device)};
}

/// The pass must not be a max or a mean.
PointwisePlan plan_pointwise(const Pooling& pooling, const kit::DeviceLimits& device) {
  const PoolPass pass = pooling.pass;
  const PlaneExtents pooled = extents_of(pooling.geometry, &AxisRule::output);
  // Only a mean's gradient has no winners to visit.
  return {
      .pooled = pass != PoolPass::mean_backward ? loop_over(pooling, &AxisRule::output, device)
                                                : PointLoop{},
      .unpooled = writes_input(pass) ? loop_over(pooling, &AxisRule::input, device) : PointLoop{},
      .wide_claims = pooled.count() >= std::int64_t{1} << 32};
}

/// Returns nothing if the strategy cannot run the pooling.
std::optional<PoolPlan> plan_with(PoolStrategy strategy, const PoolPlanning& planning) {
  switch (strategy) {
    case PoolStrategy::sliding: return plan_sliding(planning);
    case PoolStrategy::staged: return plan_stages(planning);
    case PoolStrategy::direct: return plan_direct(planning);
    case PoolStrategy::lines: return plan_lines(planning);
    case PoolStrategy::strips: return plan_strips(planning);
    case PoolStrategy::teams:
      if (const auto plan = plan_teams<std::int32_t>(planning)) return *plan;
      return plan_teams<std::int64_t>(planning);
    case PoolStrategy::tiles: return plan_tiles(planning);
    case PoolStrategy::marks: return plan_marks(planning);
    case PoolStrategy::claims: return plan_claims(planning);
    case PoolStrategy::pointwise:
      if (!is_forward(planning.pooling.pass))
        return plan_pointwise(planning.pooling, planning.device);
  }
  return {};
}

}  // namespace

PoolPlanning::PoolPlanning(const Pooling& pooling, const kit::DeviceLimits& device)
    : pooling(pooling), device(device), is_32_bit(fits_32_bits(pooling)) {
  const auto& [d, h, w] = pooling.geometry.axes;
  if (is_forward(pooling.pass)) {
    window = {d.most_taps(), h.most_taps(), w.most_taps()};
  } else if (pooling.pass == PoolPass::mean_backward) {
    // `most_reached` is one too many where each input becomes a whole number of outputs.
    const auto reached = [](const AxisRule& axis) {
      const bool repeats = axis.kind == AxisRule::Kind::adaptive && axis.output % axis.input == 0;
      return repeats ? axis.output / axis.input : axis.most_reached();
    };
    window = {reached(d), reached(h), reached(w)};
  }
}

bool PoolPlanning::has_much_overlap() const {
  return std::ranges::any_of(pooling.geometry.axes, [](const AxisRule& axis) {
    return axis.most_reached() >= PoolTuning::least_overlap;
  });
}

bool has_packs(const Pooling& pooling, int width) {
  const auto packed = [&](const auto& tensor, int size) {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
    const std::int64_t strides =
        tensor.batch_stride | tensor.strides[0] | tensor.strides[1] | tensor.strides[2];
    return address == 0 || (tensor.channel_stride == 1 && strides % width == 0 &&
                            address % std::min(width * size, widest_access_bytes) == 0);
  };
  return is_tuned(pooling.dtype) && pooling.channels_last && pooling.channels % width == 0 &&
         packed(pooling.source, size_of(pooling.dtype)) &&
         packed(pooling.destination, size_of(pooling.dtype)) &&
         packed(pooling.new_winners, winner_bytes(pooling.format));
}

std::int64_t dense_count(const Pooling& pooling, const PoolStrides& tensor, AxisSize size) {
  std::int64_t count = 1;
  for (int place = 0; place < 4; ++place) {
    const int axis = axis_at(place, pooling.channels_last);
    const bool is_channel = axis == channel_axis;
    const std::int64_t extent = is_channel ? pooling.channels : pooling.geometry.axes[axis].*size;
    if (extent > 1 && (is_channel ? tensor.channel_stride : tensor.strides[axis]) != count)
      return 0;
    count *= extent;
  }
  return pooling.batches > 1 && tensor.batch_stride != count ? 0 : count * pooling.batches;
}

PoolPlan plan_pooling(const Pooling& pooling, const kit::DeviceLimits& device,
                      std::optional<PoolStrategy> forced) {
  const PoolPlanning planning(pooling, device);
  if (forced) {
    if (const auto plan = plan_with(*forced, planning)) return *plan;
  }
  if (reduces_boxes(pooling.pass)) {
    if (const auto plan = plan_stages_if_faster(planning)) return *plan;
    if (prefers_sliding(planning)) {
      if (const auto plan = plan_sliding(planning)) return *plan;
    }
    if (prefers_strips(planning) && !prefers_lines_to_strips(planning)) {
      if (const auto plan = plan_strips(planning)) return *plan;
    }
    if (prefers_direct(planning)) {
      if (const auto plan = plan_direct(planning)) return *plan;
    }
    if (prefers_lines(planning)) {
      if (const auto plan = plan_lines(planning)) return *plan;
    }
    if (const auto plan = plan_teams<std::int32_t>(planning)) return *plan;
    if (const auto plan = plan_teams<std::int64_t>(planning)) return *plan;
  }
  // At most one of these can run a pooling.
  if (const auto plan = plan_tiles(planning)) return *plan;
  if (const auto plan = plan_marks(planning)) return *plan;
  if (const auto plan = plan_claims(planning)) return *plan;
  return plan_pointwise(pooling, device);
}

PoolStrategy strategy_of(const PoolPlan& plan) {
  if (std::holds_alternative<SlidePlan>(plan)) return PoolStrategy::sliding;
  if (std::holds_alternative<LinePlan>(plan)) return PoolStrategy::lines;
  if (std::holds_alternative<StagePlan>(plan)) return PoolStrategy::staged;
  if (std::holds_alternative<DirectPlan>(plan)) return PoolStrategy::direct;
  if (std::holds_alternative<StripPlan>(plan)) return PoolStrategy::strips;
  if (std::holds_alternative<TilePlan>(plan)) return PoolStrategy::tiles;
  if (std::holds_alternative<MarkPlan>(plan)) return PoolStrategy::marks;
  if (std::holds_alternative<ClaimPlan>(plan)) return PoolStrategy::claims;
  if (std::holds_alternative<PointwisePlan>(plan)) return PoolStrategy::pointwise;
  return PoolStrategy::teams;
}

}  // namespace gridstride::detail
