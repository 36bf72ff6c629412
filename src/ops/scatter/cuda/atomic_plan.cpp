#include "ops/scatter/cuda/atomic_plan.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/checks.hpp"
#include "exact/float_format.hpp"

namespace gridstride::detail {
namespace {

/// Sets `terms` and `reached`.
void list_axes(const Scatter& scatter, AtomicPlan& plan) {
  const auto add = [&](LoopNest::Axis axis, bool is_own) {
    const std::int64_t reached = is_own ? scatter.limit : axis.size;
    if (reached > 1) plan.reached.add_axis({reached, {axis.strides[Scatter::out]}});
    axis.strides[Scatter::input] = 0;
    if (is_own) axis.strides[Scatter::out] = 0;
    if (axis.size > 1) plan.terms.add_axis(axis);
  };
  // Where the source is expanded, and so gives no order, the axes keep this one.
  const bool has_inner_fibers = std::abs(scatter.fibers.axes[0].strides[Scatter::index]) <
                                std::abs(scatter.along.strides[Scatter::index]);
  for (const LoopNest::Axis& axis : scatter.fiber_columns.axes) add(axis, false);
  if (!has_inner_fibers) add(scatter.along, true);
  for (const LoopNest::Axis& axis : scatter.fibers.axes) add(axis, false);
  if (has_inner_fibers) add(scatter.along, true);
  plan.terms.simplify();
  plan.reached.simplify();
}

}  // namespace

std::optional<AtomicPlan> plan_atomics(const Scatter& scatter, const kit::DeviceLimits& device) {
  if (scatter.dtype == DType::float64 || scatter.averages) return std::nullopt;
  AtomicPlan plan{.cells = 1};
  list_axes(scatter, plan);
  for (const LoopNest::Axis& axis : plan.reached.axes) {
    // The slices of `index_put` may overlap where no index goes. A cell would be rounded twice.
    if (axis.size > 1 && std::abs(axis.strides[0]) < plan.cells) return std::nullopt;
    const std::int64_t reach = (axis.size - 1) * axis.strides[0];
    plan.lowest_offset += std::min<std::int64_t>(reach, 0);
    plan.cells += std::abs(reach);
  }

  if (scatter.dtype != DType::int32 && scatter.dtype != DType::int64) {
    // The sum is multiplied by alpha at the end, which is the same only if alpha is finite.
    if (!std::isfinite(checked_scalar<float>("scatter", "alpha", scatter.alpha)))
      return std::nullopt;
    const FloatFormat format = format_of(scatter.dtype);
    plan.digit_bits = 63 - std::max(kit::bit_width(scatter.along.size - 1), 1);
    if (plan.digit_bits < format.precision) return std::nullopt;  // a term has at most two digits
    // The kernels shift the digits' boundaries by up to one digit.
    const int range = format.ceiling_exponent() - format.lowest_exponent();
    plan.planes = kit::ceil_div(range + plan.digit_bits - 1, plan.digit_bits);
  }
  if (plan.cells >= UINT32_MAX / std::max(plan.planes, 1)) return std::nullopt;
  const std::int64_t items = scatter.entries.count() + plan.reached.count();
  if ((plan.scratch_bytes() - constant_scratch_bytes) / scratch_bytes_per_item >= items)
    return std::nullopt;

  const std::int64_t tiles =
      kit::ceil_div(plan.terms.count(), std::int64_t{atomic_items} * atomic_threads);
  plan.launch = {std::min(tiles, std::int64_t{device.multiprocessors} * atomic_blocks),
                 atomic_threads};
  return plan;
}

}  // namespace gridstride::detail
