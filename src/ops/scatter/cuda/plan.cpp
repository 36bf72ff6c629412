#include "ops/scatter/cuda/plan.hpp"

#include <cstdlib>

namespace gridstride::detail {
namespace {

using enum ScatterStrategy;

/// Rows of up to this many columns are so short that grouping their entries is most of the work.
constexpr std::int64_t short_row = 8;

/// With more destinations than this for each position, hashing costs less than scanning a slot for
/// each.
constexpr std::int64_t sparse_destinations = 16;

/// A tile has room for only a few fibers that are longer than this. If they interleave in memory,
/// it then uses little of each sector that it reads, which matters beyond so many terms.
constexpr std::int64_t long_fiber = 4096;
constexpr std::int64_t many_interleaved_terms = 1 << 19;

/// Float atomics pay for clearing and rounding their words if the cells are few, or if each gets
/// this many terms. A table that takes several sweeps needs twice as many, and one with very many
/// cells never pays.
constexpr std::int64_t few_cells = 1 << 18;
constexpr std::int64_t dense_terms = 4;
constexpr std::int64_t most_cells = 1 << 23;

/// Wider rows of floats take so many atomics that grouping them costs less.
constexpr std::int64_t most_atomic_floats = 4;

/// Buckets pay beyond this many entries; sooner for short rows, which they may also sum. They scan
/// a slot for each key, so the keys must not be far more than the entries.
constexpr std::int64_t least_bucket_entries(bool is_short) { return is_short ? 1 << 17 : 1 << 19; }
constexpr std::int64_t most_bucket_keys_per_entry = 20;

/// Counting has the least latency, but scatters its accesses. It beats the radix sort up to so many
/// entries.
constexpr std::int64_t most_counted_entries = 1 << 20;

std::optional<ScatterPlan> try_plan(ScatterStrategy strategy, const Scatter& scatter,
                                    const kit::DeviceLimits& device) {
  if (strategy == ranges || strategy == hashed)
    return plan_tiles(scatter, strategy == hashed, device);
  if (strategy == atomics) return plan_atomics(scatter);
  const GroupingMethod method = strategy == counting  ? GroupingMethod::counting
                                : strategy == buckets ? GroupingMethod::buckets
                                                      : GroupingMethod::sort;
  return can_group(method, scatter, device) ? std::optional(method) : std::nullopt;
}

bool suits(ScatterStrategy strategy, const Scatter& scatter) {
  const std::int64_t entries = scatter.entries.count();
  const std::int64_t columns = scatter.columns.count();
  const std::int64_t terms = entries * scatter.repeats * columns;
  const std::int64_t keys = scatter.keys.count();
  const std::int64_t cells = keys * columns;
  const bool is_short = columns <= short_row;
  if (strategy == atomics) {
    if (!is_float(scatter.dtype)) return is_short;
    const bool is_dense = cells <= terms / (cells > sweep_cells ? 2 * dense_terms : dense_terms);
    return columns <= most_atomic_floats &&
           (cells <= few_cells || (is_dense && cells <= most_cells));
  }
  if (strategy == buckets)
    return entries > least_bucket_entries(is_short) && keys / most_bucket_keys_per_entry <= entries;
  if (strategy == counting) return entries <= most_counted_entries;

  if (!is_short && terms > small_elements) return false;
  const bool interleaves = columns == 1 && std::abs(scatter.along.strides[Scatter::source]) > 1;
  if (interleaves && scatter.along.size > long_fiber && terms > many_interleaved_terms)
    return false;
  if (strategy == hashed) return true;
  return scatter.limit / sparse_destinations <= scatter.along.size || saves_copy(scatter);
}

}  // namespace

ScatterPlan plan_scatter(const Scatter& scatter, const kit::DeviceLimits& device,
                         std::optional<ScatterStrategy> forced) {
  if (forced) {
    if (const auto plan = try_plan(*forced, scatter, device)) return *plan;
  }
  for (const ScatterStrategy strategy : {ranges, hashed, atomics, buckets, counting}) {
    if (!suits(strategy, scatter)) continue;
    if (const auto plan = try_plan(strategy, scatter, device)) return *plan;
  }
  return GroupingMethod::sort;
}

ScatterStrategy strategy_of(const ScatterPlan& plan) {
  if (const auto* const tiles = std::get_if<ScatterTilePlan>(&plan))
    return tiles->is_hashed ? hashed : ranges;
  const auto* const method = std::get_if<GroupingMethod>(&plan);
  if (method == nullptr) return atomics;
  return *method == GroupingMethod::counting  ? counting
         : *method == GroupingMethod::buckets ? buckets
                                              : sort;
}

}  // namespace gridstride::detail
