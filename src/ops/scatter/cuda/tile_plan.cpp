#include "ops/scatter/cuda/tile_plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ops/scatter/cuda/shared_bytes.hpp"

namespace gridstride::detail {
namespace {

/// The entries or slots of a tile of several fibers. More spread the cost of its barriers; fewer
/// let more blocks share a multiprocessor.
constexpr std::int64_t usual_tile_size = 4096;

/// A tile takes this many inner fibers if it can, even beyond its usual size, so that it uses whole
/// 32-byte sectors.
constexpr std::int64_t least_tile_inner = 8;

/// At most 2 to this many threads share a row. More repeat the grouping less often; fewer spread a
/// heavy list over more threads and blocks.
constexpr int max_row_lane_bits = 4;

/// A hash table's slots for each entry. More shorten the probes, and take longer to clear.
/// A small tile waits for its longest probe, and so gets more.
constexpr int slots_per_entry = 2;
constexpr int slots_per_entry_of_small_tile = 8;

/// The size of the largest `GuardedBoundsOf<T>`, and a bound on the kernel's static shared memory.
constexpr int bounds_bytes(DType dtype) { return dtype == DType::float64 ? 32 : 16; }
constexpr int static_shared_bytes = 256;

/// Work is spread over this many blocks. More would only repeat the grouping more often.
std::int64_t resident_blocks(const ScatterTilePlan& plan, const kit::DeviceLimits& device) {
  return std::int64_t{device.multiprocessors} * tile_blocks(plan.has_rows);
}

/// Whether the kernel's 32-bit strides and offsets, which count bytes, can reach all of a tile.
bool has_narrow_offsets(const Scatter& scatter, const ScatterTilePlan& plan) {
  for (const int k : {Scatter::source, Scatter::index, Scatter::out, Scatter::input}) {
    const auto reach = [&](const LoopNest::Axis& axis, std::int64_t count) {
      return std::abs(axis.strides[k]) * (std::min(count, axis.size) - 1);
    };
    const std::int64_t most =
        INT32_MAX / size_of(k == Scatter::index ? scatter.index_dtype : scatter.dtype);
    const bool has_positions = k == Scatter::source || k == Scatter::index;
    const std::int64_t span = reach(plan.inner, plan.tile_inner()) +
                              reach(plan.outer, plan.tile_outer) +
                              (has_positions ? reach(scatter.along, scatter.along.size) : 0);
    if (std::max({span, std::abs(plan.inner.strides[k]), std::abs(plan.outer.strides[k]),
                  std::abs(scatter.along.strides[k])}) > most)
      return false;
  }
  return true;
}

/// Sets `inner`, `outer` and `rest`.
void split_axes(const Scatter& scatter, ScatterTilePlan& plan) {
  const auto step = [](const LoopNest::Axis& axis) { return std::abs(axis.strides[Scatter::out]); };
  auto axes = scatter.others.axes;
  const int rank = scatter.others.rank;
  std::ranges::partial_sort(axes.begin(), axes.begin() + std::min(rank, 2), axes.begin() + rank, {},
                            step);
  int next = 0;
  if (step(axes[0]) < step(scatter.along)) plan.inner = axes[next++];
  if (next < rank) plan.outer = axes[next++];
  while (next < rank) plan.rest.add_axis(axes[next++]);
  plan.rest.simplify();
}

/// The base-2 logarithm of the threads to put along fibers of this length, where 2^inner_bits
/// others lie beside each.
int choose_position_bits(const ScatterTilePlan& plan, int inner_bits, std::int64_t length) {
  constexpr int least_neighbour_bits = 3;  // so many neighbouring threads fill a sector
  constexpr int fiber_cost = 2;            // of finding a fiber, in steps along it
  const int most = std::min(plan.thread_bits() - inner_bits, kit::bit_width(length - 1));
  if (most <= 0) return 0;
  const auto cost = [&](int bits) {
    return kit::ceil_div(plan.tile_outer, plan.launch.threads >> (inner_bits + bits)) *
           (fiber_cost + kit::ceil_div(length, std::int64_t{1} << bits));
  };
  int best = most;
  for (int bits = most - 1; bits >= std::max(least_neighbour_bits - inner_bits, 0); --bits) {
    if (cost(bits) < cost(best)) best = bits;
  }
  return best;
}

/// Completes a plan whose tile has its fibers, and says whether the device can run it.
bool complete(const Scatter& scatter, const kit::DeviceLimits& device, ScatterTilePlan& plan) {
  // 1. Share out the destinations: so that they fit, and further while threads and blocks are idle.
  const int row_bits = plan.has_rows ? plan.lane_bits : 0;
  const std::int64_t fibers = std::int64_t{plan.tile_outer} << (plan.lane_bits - row_bits);
  const std::int64_t entries = fibers * scatter.along.size;
  if (entries > max_tile_entries || scatter.limit > INT32_MAX / fibers ||
      !has_narrow_offsets(scatter, plan))
    return false;
  const std::int64_t tiles = kit::ceil_div<std::int64_t>(plan.inner.size, plan.tile_inner()) *
                             kit::ceil_div<std::int64_t>(plan.outer.size, plan.tile_outer) *
                             plan.rest.count();
  const std::int64_t wanted_blocks = resident_blocks(plan, device);
  const std::int64_t visited =
      fibers * (plan.is_hashed ? std::min(scatter.along.size, scatter.limit) : scatter.limit);
  plan.parts = std::min(kit::ceil_div<std::int64_t>(visited << row_bits, max_tile_threads),
                        std::max<std::int64_t>(wanted_blocks / tiles, 1));
  plan.entries = static_cast<int>(entries);
  plan.slots =
      std::max(slots_per_entry * plan.entries,
               std::min<int>(slots_per_entry_of_small_tile * plan.entries, usual_tile_size));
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
  plan.position_bits = choose_position_bits(plan, plan.lane_bits - row_bits, scatter.along.size);

  // 2. Lay out shared memory.
  int bytes = 0;
  const auto place = [&](int size) {
    return std::exchange(bytes, bytes + kit::ceil_div(size, 16) * 16);
  };
  place(4 * plan.slots);
  plan.layout.keys = place(plan.is_hashed ? 4 * plan.slots : 0);
  plan.layout.used = place(plan.copies_input ? 0 : 2 * std::min(plan.entries, plan.slots));
  plan.layout.members = place(2 * plan.entries);
  plan.layout.terms = place(plan.has_rows ? 0 : size_of(scatter.dtype) * plan.entries);
  const int posted = (plan.launch.threads / kit::warp_size) << row_bits;
  plan.layout.slots = place(std::max(2 * plan.entries, posted * bounds_bytes(scatter.dtype)));
  plan.launch.shared_bytes = in_shared_steps(bytes);
  return std::cmp_less_equal(plan.launch.shared_bytes + static_shared_bytes,
                             device.shared_bytes_per_block);
}

}  // namespace

bool saves_copy(const Scatter& scatter) {
  // A separate copy is faster than a tile at the destinations that get no term.
  const bool is_small = scatter.keys.count() * scatter.columns.count() <= small_elements;
  return !scatter.is_in_place && scatter.reaches_all &&
         (is_small || scatter.limit / 2 <= scatter.along.size);
}

std::optional<ScatterTilePlan> plan_tiles(const Scatter& scatter, bool is_hashed,
                                          const kit::DeviceLimits& device) {
  const std::int64_t positions = scatter.along.size;
  if (positions > max_tile_entries) return std::nullopt;
  ScatterTilePlan plan{.is_hashed = is_hashed, .copies_input = !is_hashed && saves_copy(scatter)};
  split_axes(scatter, plan);
  plan.has_rows = plan.inner.size > 1 && plan.inner.strides[Scatter::index] == 0;
  const int row_bits =
      plan.has_rows
          ? std::min(kit::bit_width((plan.inner.size - 1) / tile_columns), max_row_lane_bits)
          : 0;

  // A tile takes as many fibers as its usual size allows, unless that leaves blocks idle.
  const std::int64_t visited = is_hashed ? positions : std::max(positions, scatter.limit);
  const std::int64_t fitting = usual_tile_size / visited / (is_hashed ? slots_per_entry : 1);
  const auto to_fill_block = kit::ceil_div<std::int64_t>(max_tile_threads >> row_bits, visited);
  const std::int64_t to_fill_device = scatter.others.count() /
                                      (plan.has_rows ? tile_columns << row_bits : 1) /
                                      resident_blocks(plan, device);
  const std::int64_t fibers = std::min(fitting, std::max(to_fill_block, to_fill_device));
  int fiber_bits = plan.has_rows ? 0
                                 : std::min(kit::bit_width(plan.inner.size - 1),
                                            kit::bit_width(std::max(fibers, least_tile_inner) / 2));
  for (; fiber_bits >= 0; --fiber_bits) {
    plan.lane_bits = row_bits + fiber_bits;
    plan.tile_outer =
        static_cast<int>(std::clamp<std::int64_t>(fibers >> fiber_bits, 1, plan.outer.size));
    if (complete(scatter, device, plan)) return plan;
  }
  return std::nullopt;
}

}  // namespace gridstride::detail
