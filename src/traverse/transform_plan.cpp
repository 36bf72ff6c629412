#include <algorithm>

#include "gridstride/detail/transform_plan.hpp"

namespace gridstride::detail {
namespace {

// The smallest plane for the tiled kernel. A thinner one leaves most of a block idle, and the
// mapped kernel does as well on it, thanks to the caches.
constexpr std::int64_t min_tile_columns = 16;
constexpr std::int64_t min_tile_rows = 8;

/// Whether every pack along `axis`, the first starting at element `head`, is whole and aligned.
bool has_whole_packs(const LoopNest& nest, int operand, int axis, std::int64_t head = 0) {
  const int width = kit::pack_bytes / nest.element_sizes[0];
  const auto address = reinterpret_cast<std::uintptr_t>(nest.data[operand]);
  if ((address + head * nest.element_sizes[0]) % kit::pack_bytes != 0) return false;
  if (nest.axes[axis].strides[operand] != 1 || nest.axes[axis].size % width != 0) return false;
  for (int other = 0; other < nest.rank; ++other) {
    if (other != axis && nest.axes[other].strides[operand] % width != 0) return false;
  }
  return true;
}

kit::PackPlan single_elements(const LoopNest& nest) { return {nest.count(), 0, nest.count(), 1}; }

TransformPlan plan_flat(const LoopNest& nest) {
  std::array<const void*, max_operands> data{};
  std::copy(nest.data.begin(), nest.data.end(), data.begin());
  return {nest, Traversal::flat,
          kit::plan_packs(nest.count(), nest.element_sizes[0], data[0],
                          std::span(data).subspan(1, nest.operands - 1))};
}

TransformPlan plan_tiled(const LoopNest& nest, int rows_axis) {
  TransformPlan plan{nest, Traversal::tiled, single_elements(nest)};
  plan.nest.raise_axis(rows_axis);
  bool packed = true;
  for (int k = 0; k < nest.operands; ++k) {
    const bool transposed = plan.nest.fastest_axis(k) == 1;
    const bool repeated = plan.nest.axes[0].strides[k] == 0;
    plan.access[k] = transposed ? Access::transpose : repeated ? Access::splat : Access::whole;
    packed &= repeated || has_whole_packs(plan.nest, k, transposed ? 1 : 0);
  }
  const int width = kit::pack_bytes / nest.element_sizes[0];
  if (packed) plan.packs = {nest.count(), 0, nest.count() / width, width};
  return plan;
}

TransformPlan plan_mapped(const LoopNest& nest) {
  TransformPlan plan{nest, Traversal::mapped, single_elements(nest)};
  const int width = kit::pack_bytes / nest.element_sizes[0];
  if (nest.axes[0].size < width) return plan;
  if (nest.is_flat(0)) {
    plan.packs = kit::plan_packs(nest.count(), nest.element_sizes[0], nest.data[0]);
  } else if (has_whole_packs(nest, 0, 0)) {
    plan.packs = {nest.count(), 0, nest.count() / width, width};
  } else {
    return plan;
  }
  const std::int64_t head = plan.packs.head;
  const bool within_rows = nest.rank == 1 || (nest.axes[0].size % width == 0 && head % width == 0);
  for (int k = 1; k < nest.operands; ++k) {
    const auto start =
        reinterpret_cast<std::uintptr_t>(nest.data[k]) + head * nest.element_sizes[0];
    if (nest.is_flat(k) ? start % kit::pack_bytes == 0
                        : within_rows && has_whole_packs(nest, k, 0, head)) {
      plan.access[k] = Access::whole;
    } else {
      plan.access[k] = within_rows && nest.axes[0].strides[k] == 0 ? Access::splat : Access::gather;
    }
  }
  return plan;
}

}  // namespace

TransformPlan plan_transform(const LoopNest& nest) {
  bool flat = true;
  for (int k = 0; k < nest.operands; ++k) flat &= nest.is_flat(k);
  if (flat) return plan_flat(nest);
  for (int k = 1; k < nest.operands && nest.axes[0].size >= min_tile_columns; ++k) {
    const int axis = nest.fastest_axis(k);
    if (axis != 0 && nest.axes[axis].size >= min_tile_rows) return plan_tiled(nest, axis);
  }
  return plan_mapped(nest);
}

}  // namespace gridstride::detail
