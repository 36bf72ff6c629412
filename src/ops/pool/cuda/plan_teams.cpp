// Plans the kernels in teams.cu.
#include <algorithm>
#include <bit>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Teams;

/// A thread's items share one window, and fractional windows differ from channel to channel. So
/// only the 64-bit kernel, which has a single item, takes them.
template <class Int>
bool can_run(const PoolPlanning& planning) {
  return is_forward(planning.pooling.pass) &&
         (sizeof(Int) == 8 || (planning.is_32_bit && !planning.pooling.is_fractional()));
}

std::int64_t next_power_of_two(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

}  // namespace

template <class Int>
std::optional<TeamPlan<Int>> plan_teams(const PoolPlanning& planning) {
  if (!can_run<Int>(planning)) return {};
  const Pooling& pooling = planning.pooling;

  // A thread takes a group of channels, and a team takes a bundle of `breadth` groups.
  TeamPlan<Int> plan;
  plan.item_kind = sizeof(Int) == 8                 ? ItemKind::single
                   : has_packs(pooling, pool_items) ? ItemKind::packed
                                                    : ItemKind::spread;
  const int items = plan.item_kind == ItemKind::single ? 1 : pool_items;
  const std::int64_t groups = kit::ceil_div<std::int64_t>(pooling.channels, items);
  if (plan.item_kind == ItemKind::spread) plan.item_step = static_cast<Int>(groups);
  const std::int64_t bundles =
      pooling.channels_last ? kit::ceil_div<std::int64_t>(groups, Tuning::most_breadth) : groups;
  const std::int64_t breadth = kit::ceil_div(groups, bundles);
  plan.sites = number_sites<Int>(pooling, pooling.batches, bundles,
                                 extents_of(pooling.geometry, &AxisRule::output));

  const std::int64_t leaves = leaves_of(planning.window).count();
  const auto windows = static_cast<std::int64_t>(plan.sites.count);
  const auto fills_device = [&](std::int64_t threads_per_window) {
    return windows >=
           Tuning::waves * resident_threads(planning.device) / (breadth * threads_per_window);
  };

  // A team doubles until the GPU is full. It is a power of two, so that each round is a subtree of
  // the window's sum. In channels-first it starts as wide as its window: read at once, a window
  // shares the sectors at its edges with its neighbours in the cache. For 16-bit types that saves
  // less than the larger tree costs.
  const bool starts_wide = !pooling.channels_last && size_of(pooling.dtype) > 2;
  std::int64_t team = next_power_of_two(
      starts_wide ? std::clamp<std::int64_t>(leaves, Tuning::least_size, team_threads)
                  : Tuning::least_size);
  while (team < leaves && 2 * team * breadth <= team_threads && !fills_device(team)) team *= 2;
  // A team that takes its window in one round can have any size, but needs a thread for each item's
  // result.
  if (leaves <= 2 * team && leaves * breadth <= team_threads)
    team = std::max<std::int64_t>(leaves, items);

  // If the GPU is still not full, several blocks share a window's rounds.
  std::int64_t rounds = kit::ceil_div(leaves, team);
  const std::int64_t most_splits = std::min<std::int64_t>(
      Tuning::most_splits, Tuning::most_split_results / (items * breadth) / windows);
  std::int64_t splits = 1;
  while (2 * splits <= std::min(rounds, most_splits) && !fills_device(2 * splits * team))
    splits *= 2;
  if (splits > 1) {  // each block must take a whole subtree
    const std::int64_t rounds_each = next_power_of_two(kit::ceil_div(rounds, splits));
    splits = kit::ceil_div(rounds, rounds_each);
    rounds = rounds_each;
  }

  plan.teams = static_cast<int>(std::min(team_threads / (team * breadth), windows));
  plan.leaves = kit::Divisor<std::uint32_t>(team);
  plan.breadth = kit::Divisor<std::uint32_t>(breadth);
  plan.splits = static_cast<int>(splits);
  plan.rounds = static_cast<Int>(rounds);
  return plan;
}

template std::optional<TeamPlan<std::int32_t>> plan_teams(const PoolPlanning&);
template std::optional<TeamPlan<std::int64_t>> plan_teams(const PoolPlanning&);

}  // namespace gridstride::detail
