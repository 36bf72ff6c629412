#include "ops/scatter/cuda/atomic_plan.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/checks.hpp"
#include "exact/rounding.hpp"

namespace gridstride::detail {
namespace {

/// A block of a large call takes this many tiles of terms. More spread the cost of flushing its
/// cache; fewer even out the multiprocessors, whose atomics are not equally fast.
constexpr std::int64_t tiles_per_block = 16;

/// The terms are read in the order of the source, so only the fibers that lie inside the scatter's
/// own axis there are added to at one time. Each of their words may take a sector of its own.
std::int64_t live_cells_per_index(const Scatter& scatter) {
  constexpr std::int64_t words_per_sector = 4;
  std::int64_t cells = words_per_sector;
  for (const LoopNest::Axis& axis : scatter.others.axes) {
    if (std::abs(axis.strides[Scatter::source]) <= std::abs(scatter.along.strides[Scatter::source]))
      cells *= axis.size;
  }
  return std::min(cells, std::abs(scatter.along.strides[Scatter::out]));
}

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
  const auto is_inner = [&](const LoopNest::Axis& axis) {
    return std::abs(axis.strides[Scatter::out]) < std::abs(scatter.along.strides[Scatter::out]);
  };
  for (const LoopNest::Axis& axis : scatter.others.axes) {
    if (is_inner(axis)) add(axis, false);
  }
  add(scatter.along, true);
  for (const LoopNest::Axis& axis : scatter.others.axes) {
    if (!is_inner(axis)) add(axis, false);
  }
  plan.terms.simplify();
  plan.reached.simplify();

  const auto set = [&](Scatter::Operand operand, const void* data, DType dtype) {
    plan.terms.data[operand] = static_cast<std::byte*>(const_cast<void*>(data));
    plan.terms.element_sizes[operand] = size_of(dtype);
    ++plan.terms.operands;
  };
  set(Scatter::source, scatter.source_data, scatter.dtype);
  set(Scatter::out, scatter.out_data, scatter.dtype);
  set(Scatter::index, scatter.index_data, scatter.index_dtype);
}

}  // namespace

std::optional<AtomicPlan> plan_atomics(const Scatter& scatter) {
  if (scatter.dtype == DType::float64 || scatter.averages) return std::nullopt;
  AtomicPlan plan{.cells = 1, .sweep_indices = scatter.limit};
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
    const std::int64_t live =
        std::min(scatter.limit * live_cells_per_index(scatter), plan.reached.count());
    plan.sweep_indices = kit::ceil_div(scatter.limit, (live - 1) / sweep_cells + 1);
  }
  if (plan.cells >= UINT32_MAX / std::max(plan.planes, 1)) return std::nullopt;
  const std::int64_t items = scatter.entries.count() + plan.reached.count();
  if ((plan.scratch_bytes() - constant_scratch_bytes) / scratch_bytes_per_item >= items)
    return std::nullopt;
  return plan;
}

kit::LaunchPlan plan_adding(std::int64_t terms, const kit::DeviceLimits& device) {
  const std::int64_t tiles = kit::ceil_div(terms, std::int64_t{atomic_items} * atomic_threads);
  const std::int64_t resident = std::int64_t{device.multiprocessors} * atomic_blocks;
  return {std::max(std::min(tiles, resident), tiles / tiles_per_block), atomic_threads};
}

}  // namespace gridstride::detail
