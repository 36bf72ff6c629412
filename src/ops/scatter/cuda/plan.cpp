#include "ops/scatter/cuda/plan.hpp"

namespace gridstride::detail {
namespace {

using enum ScatterStrategy;

/// Up to this many elements, launches cost more than memory does. Beyond it, the sort's 16-byte
/// accesses to long rows, and a separate copy of the input, pay for theirs.
constexpr std::int64_t small_elements = 1 << 22;

/// Rows of up to this many columns are too short to pay for sorting their entries.
constexpr std::int64_t short_row = 8;

/// With more cells than this, atomics need so many sweeps and so much scratch that the sort is
/// better.
constexpr std::int64_t most_cached_cells = 1 << 23;

/// With more destinations than this for each position, hashing costs less than visiting them all.
/// Rows share the cost of hashing among their columns.
constexpr std::int64_t sparse_destinations(bool has_rows) { return has_rows ? 4 : 8; }

std::optional<ScatterPlan> try_plan(ScatterStrategy strategy, const Scatter& scatter,
                                    const kit::DeviceLimits& device) {
  if (strategy == sort) return UseSort{};
  if (strategy == atomics) return plan_atomics(scatter);
  return plan_tiles(scatter, strategy == hashed, device);
}

bool suits(ScatterStrategy strategy, const Scatter& scatter) {
  const std::int64_t columns = scatter.columns.count();
  const std::int64_t terms = scatter.entries.count() * scatter.repeats * columns;
  if (strategy == atomics) {
    return columns <= short_row &&
           (!is_float(scatter.dtype) || scatter.keys.count() * columns <= most_cached_cells);
  }
  if (columns > short_row && terms > small_elements) return false;
  if (strategy == hashed) return true;
  const bool is_dense = scatter.limit / sparse_destinations(columns > 1) <= scatter.along.size;
  const bool saves_copy = !scatter.is_in_place && scatter.reaches_all;
  return is_dense || (saves_copy && scatter.keys.count() * columns <= small_elements);
}

}  // namespace

ScatterPlan plan_scatter(const Scatter& scatter, const kit::DeviceLimits& device,
                         std::optional<ScatterStrategy> forced) {
  if (forced) {
    if (const auto plan = try_plan(*forced, scatter, device)) return *plan;
  }
  for (const ScatterStrategy strategy : {ranges, hashed, atomics}) {
    if (!suits(strategy, scatter)) continue;
    if (const auto plan = try_plan(strategy, scatter, device)) return *plan;
  }
  return UseSort{};
}

ScatterStrategy strategy_of(const ScatterPlan& plan) {
  if (const auto* const tiles = std::get_if<ScatterTilePlan>(&plan))
    return tiles->is_hashed ? hashed : ranges;
  return std::holds_alternative<AtomicPlan>(plan) ? atomics : sort;
}

}  // namespace gridstride::detail
