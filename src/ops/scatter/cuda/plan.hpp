// The choice among the GPU's ways to scatter. Plain C++, so it can be tested without a GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "core/scoped_switch.hpp"
#include "ops/scatter/cuda/atomic_plan.hpp"
#include "ops/scatter/cuda/list_plan.hpp"
#include "ops/scatter/cuda/tile_plan.hpp"

namespace gridstride::detail {

enum class ScatterStrategy : std::uint8_t {
  /// A block owns a range of destinations, and visits each (tiles.cu).
  ranges,
  /// A block owns the destinations that hash to it, and visits those that get terms (tiles.cu).
  hashed,
  /// Terms are added in fixed point, by integer atomics (atomics.cu).
  atomics,
  /// The entries are grouped by a counting sort (counting.cu), and each list is summed (sums.cu).
  counting,
  /// The same in two steps, the second in shared memory (buckets.cu).
  buckets,
  /// The same with a radix sort (sorting.cu). It can run every scatter.
  sort,
};

/// While it lives, this thread's scatters use the strategy wherever it can run them, and the usual
/// one elsewhere. The bits are the same either way.
using ForceScatterStrategy =
    ScopedSwitch<struct ScatterStrategyTag, std::optional<ScatterStrategy>>;

/// With a grouping, sums.cu makes its own plan, which depends on the size of an exact total.
using ScatterPlan = std::variant<ScatterTilePlan, AtomicPlan, GroupingMethod>;

ScatterPlan plan_scatter(const Scatter& scatter, const kit::DeviceLimits& device,
                         std::optional<ScatterStrategy> forced = {});

ScatterStrategy strategy_of(const ScatterPlan& plan);

}  // namespace gridstride::detail
