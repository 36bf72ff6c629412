#include "ops/scatter/cuda/tile_plan.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace gridstride::detail {
namespace {

/// The entries or slots of a tile of several fibers. More spread the cost of its barriers; fewer
/// let more blocks share a multiprocessor.
constexpr std::int64_t usual_tile_size = 4096;

/// A tile takes this many inner fibers if it can, even beyond its usual size, so that it uses whole
/// 32-byte sectors.
constexpr std::int64_t least_tile_inner = 8;

/// A team is at most a warp, so that a block has many teams for a heavy list.
constexpr int max_column_bits = 5;

/// A hash table's slots for each entry. More shorten the probes, and take longer to clear.
constexpr int slots_per_entry = 2;

/// Work is spread until each multiprocessor has this many blocks. More repeat the grouping more
/// often; fewer give each thread more destinations.
constexpr int blocks_per_multiprocessor = 2;

/// The size of the largest `BoundsOf<T>`, and a bound on the kernel's static shared memory.
constexpr int bounds_bytes(DType dtype) { return dtype == DType::float64 ? 32 : 16; }
constexpr int static_shared_bytes = 256;

/// Shared memory is asked for in these steps, since a launch is slower the first time it has a
/// size.
constexpr int shared_step = 2048;

int round_up(int value, int step) { return kit::ceil_div(value, step) * step; }

bool has_narrow_strides(const LoopNest::Axis& axis) {
  return std::ranges::all_of(axis.strides,
                             [](std::int64_t stride) { return std::in_range<int>(stride); });
}

/// Sets `inner`, `outer` and `rest`.
void split_fibers(const Scatter& scatter, TilePlan& plan) {
  const LoopNest& fibers = scatter.fibers;
  int next = 0;
  if (std::abs(fibers.axes[0].strides[Scatter::out]) <
      std::abs(scatter.along.strides[Scatter::out]))
    plan.inner = fibers.axes[next++];
  if (next < fibers.rank) plan.outer = fibers.axes[next++];
  while (next < fibers.rank) plan.rest.add_axis(fibers.axes[next++]);
  plan.rest.simplify();
}

/// Completes a plan whose tile has its fibers, and says whether the device can run it.
bool complete(const Scatter& scatter, const kit::DeviceLimits& device, TilePlan& plan) {
  // 1. Share out the destinations: so that they fit, and further while threads and blocks are idle.
  const std::int64_t fibers = std::int64_t{plan.tile_inner} * plan.tile_outer;
  const std::int64_t entries = fibers * scatter.along.size;
  if (entries > max_tile_entries || scatter.limit > INT32_MAX / fibers) return false;
  const std::int64_t tiles =
      kit::ceil_div(scatter.fiber_columns.count(), std::int64_t{1} << plan.column_bits) *
      kit::ceil_div<std::int64_t>(plan.inner.size, plan.tile_inner) *
      kit::ceil_div<std::int64_t>(plan.outer.size, plan.tile_outer) * plan.rest.count();
  const std::int64_t wanted_blocks =
      std::int64_t{device.multiprocessors} * blocks_per_multiprocessor;
  const std::int64_t visited =
      fibers * (plan.is_hashed ? std::min(scatter.along.size, scatter.limit) : scatter.limit);
  plan.parts = std::min(kit::ceil_div<std::int64_t>(visited << plan.column_bits, max_tile_threads),
                        std::max<std::int64_t>(wanted_blocks / tiles, 1));
  plan.entries = static_cast<int>(entries);
  plan.slots = slots_per_entry * plan.entries;
  if (!plan.is_hashed) {
    const std::int64_t most = std::max(usual_tile_size, entries) / fibers;
    plan.range = static_cast<int>(std::min(kit::ceil_div(scatter.limit, plan.parts), most));
    plan.parts = kit::ceil_div<std::int64_t>(scatter.limit, plan.range);
    plan.slots = static_cast<int>(fibers) * plan.range;
  }
  if (tiles > kit::max_grid_blocks / plan.parts) return false;
  plan.launch.blocks = tiles * plan.parts;
  const bool has_many_tiles = plan.launch.blocks > wanted_blocks && entries <= usual_tile_size;
  plan.launch.threads = has_many_tiles ? max_tile_threads / 2 : max_tile_threads;

  // 2. Lay out shared memory.
  int bytes = 0;
  const auto place = [&](int size) { return std::exchange(bytes, bytes + round_up(size, 16)); };
  place(4 * plan.slots);
  plan.layout.keys = place(plan.is_hashed ? 4 * plan.slots : 0);
  plan.layout.used = place(plan.is_hashed ? 2 * plan.entries : 0);
  plan.layout.members = place(2 * plan.entries);
  plan.layout.terms = place(plan.stages_terms ? size_of(scatter.dtype) * plan.entries : 0);
  const int posted = (plan.launch.threads / kit::warp_size) << plan.column_bits;
  plan.layout.slots = place(std::max(2 * plan.entries, posted * bounds_bytes(scatter.dtype)));
  bytes = round_up(bytes, shared_step);
  plan.launch.shared_bytes = bytes;
  return bytes + static_shared_bytes <= device.shared_bytes_per_block;
}

}  // namespace

std::optional<TilePlan> plan_tiles(const Scatter& scatter, bool is_hashed,
                                   const kit::DeviceLimits& device) {
  const std::int64_t positions = scatter.along.size;
  const std::int64_t columns = scatter.fiber_columns.count();
  if (positions > max_tile_entries) return std::nullopt;
  TilePlan plan{.is_hashed = is_hashed,
                .copies_input = !is_hashed && !scatter.is_in_place && scatter.reaches_all,
                .stages_terms = columns == 1,
                .column_bits = std::min(kit::bit_width(columns - 1), max_column_bits)};
  split_fibers(scatter, plan);
  for (const LoopNest::Axis& axis : {plan.inner, plan.outer, scatter.along}) {
    if (!has_narrow_strides(axis)) return std::nullopt;
  }

  // A tile takes as many fibers as its usual size allows, unless that leaves blocks idle.
  const std::int64_t size =
      is_hashed ? slots_per_entry * positions : std::max(positions, scatter.limit);
  const std::int64_t to_fill_block = kit::ceil_div<std::int64_t>(
      max_tile_threads >> plan.column_bits, is_hashed ? positions : size);
  const std::int64_t to_fill_device =
      scatter.fibers.count() / (std::int64_t{device.multiprocessors} * blocks_per_multiprocessor);
  const std::int64_t fibers = std::max<std::int64_t>(
      std::min(usual_tile_size / size, std::max(to_fill_block, to_fill_device)), 1);
  auto inner = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max(fibers, least_tile_inner))));
  if (plan.inner.size <= std::max(fibers, inner)) inner = plan.inner.size;
  for (; inner > 0; inner /= 2) {
    plan.tile_inner = static_cast<int>(inner);
    plan.tile_outer =
        static_cast<int>(std::clamp<std::int64_t>(fibers / inner, 1, plan.outer.size));
    if (complete(scatter, device, plan)) return plan;
  }
  return std::nullopt;
}

}  // namespace gridstride::detail
