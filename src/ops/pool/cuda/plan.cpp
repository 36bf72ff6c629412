#include "ops/pool/cuda/plan.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "ops/pool/arithmetic.hpp"

namespace gridstride::detail {
namespace {

/// Whether 32 bits can index this many of the planes.
bool is_small(const Pooling& pooling, std::int64_t batches, std::int64_t channels) {
  const auto fits = [&](const PoolStrides& tensor, AxisSize size) {
    std::int64_t count = batches * channels;
    std::int64_t reach = std::abs(tensor.batch_stride) * (batches - 1) +
                         std::abs(tensor.channel_stride) * (channels - 1);
    for (int axis = 0; axis < 3; ++axis) {
      count *= pooling.geometry.axes[axis].*size;
      reach += std::abs(tensor.strides[axis]) * (pooling.geometry.axes[axis].*size - 1);
    }
    return count <= std::int64_t{1} << 30 && reach < std::int64_t{1} << 31;
  };
  return fits(pooling.source, pooling.source_size()) &&
         fits(pooling.destination, pooling.destination_size()) &&
         (pooling.pass == PoolPass::max ? fits(pooling.new_winners, &AxisRule::output)
                                        : fits(pooling.winners, &AxisRule::output));
}

/// Moves to the planes from (batch, channel) on.
void advance(Pooling& pooling, std::int64_t batch, std::int64_t channel) {
  const auto move = [&](auto& tensor, int size) {
    tensor.data = tensor.address(tensor.plane_offset(batch, channel), size);
  };
  move(pooling.source, size_of(pooling.dtype));
  move(pooling.destination, size_of(pooling.dtype));
  move(pooling.winners, winner_bytes(pooling.format));
  move(pooling.new_winners, winner_bytes(pooling.format));
  Samples& samples = pooling.samples;
  samples.origin += batch * samples.batch_stride + channel * samples.channel_stride;
  pooling.batches -= batch;
  pooling.channels -= channel;
}

/// Whether every tensor holds each group of `width` channels as aligned packs.
bool has_packs(const Pooling& pooling, int width) {
  const auto packed = [&](const auto& tensor, int size) {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
    const std::int64_t strides =
        tensor.batch_stride | tensor.strides[0] | tensor.strides[1] | tensor.strides[2];
    return address == 0 || (tensor.channel_stride == 1 && strides % width == 0 &&
                            address % std::min(width * size, 16) == 0);
  };
  return is_tuned(pooling.dtype) && pooling.channels_last && pooling.channels % width == 0 &&
         packed(pooling.source, size_of(pooling.dtype)) &&
         packed(pooling.destination, size_of(pooling.dtype)) &&
         packed(pooling.new_winners, winner_bytes(pooling.format));
}

/// Shares `count` channels or rows out among items, and returns the number of groups.
std::int64_t share_items(DirectPlan& plan, std::int64_t count, bool neighbouring) {
  const std::int64_t groups = kit::ceil_div<std::int64_t>(count, pool_items);
  const std::int64_t last_first =
      neighbouring ? std::max<std::int64_t>(count - pool_items, 0) : groups - 1;
  plan.group_step = neighbouring ? pool_items : 1;
  plan.last_first = static_cast<int>(last_first);
  for (int item = 0; item < pool_items; ++item) {
    plan.item_steps[item] =
        static_cast<int>(std::min(item * (neighbouring ? 1 : groups), count - 1 - last_first));
  }
  return groups;
}

struct Extents {
  std::int64_t depths;
  std::int64_t rows;
  std::int64_t columns;
};

template <class Get>
Extents extents_of(const Geometry& geometry, Get get) {
  return {get(geometry.axes[0]), get(geometry.axes[1]), get(geometry.axes[2])};
}

/// The largest box of terms that one result has: in a mean's gradient, outputs.
Extents box_of(const Pooling& pooling) {
  return extents_of(pooling.geometry, [&](const AxisRule& axis) {
    return pooling.pass == PoolPass::mean_backward ? axis.most_reached() : axis.most_taps();
  });
}

Extents results_of(const Pooling& pooling) {
  return extents_of(pooling.geometry, [&](const AxisRule& axis) {
    return pooling.pass == PoolPass::mean_backward ? axis.input : axis.output;
  });
}

template <class Int>
Sites<Int> number_sites(const Pooling& pooling, std::int64_t batches, std::int64_t groups,
                        Extents size, int row_bits = 0, int depth_bits = 0) {
  using Index = typename Sites<Int>::Index;
  Sites<Int> sites{.rows = static_cast<Int>(size.rows), .depths = static_cast<Int>(size.depths)};
  (pooling.channels_last ? sites.inner_groups : sites.outer_groups) = kit::Divisor<Index>(groups);
  if (sites.inner_groups.value() > 1) {  // a band's halo is wasted, so short axes get thin bands
    sites.row_bits = std::min(row_bits, kit::bit_width(size.rows / 8));
    sites.depth_bits = std::min(depth_bits, kit::bit_width(size.depths / 8));
  }
  sites.columns = kit::Divisor<Index>(size.columns);
  sites.row_bands = kit::Divisor<Index>(((size.rows - 1) >> sites.row_bits) + 1);
  sites.depth_bands = kit::Divisor<Index>(((size.depths - 1) >> sites.depth_bits) + 1);
  sites.count = static_cast<Index>(batches * groups * size.columns * sites.row_bands.value() *
                                   sites.depth_bands.value())
                << (sites.row_bits + sites.depth_bits);
  return sites;
}

std::int64_t resident_threads(const kit::DeviceLimits& device) {
  return std::int64_t{device.multiprocessors} * device.threads_per_multiprocessor;
}

int choose_side(const Pooling& pooling, Extents window) {
  const auto side = static_cast<int>(std::max(window.rows, window.columns));
  // The unrolled fractional kernels have no tests for missing taps.
  const bool is_square = window.rows == window.columns && side > 1;
  if (!is_tuned(pooling.dtype) || side > 3 || (pooling.is_fractional() && !is_square)) return 0;
  return pooling.pass == PoolPass::max ? std::max(side, 2) : side;
}

std::int64_t row_bytes(const Pooling& pooling) {
  return std::abs(pooling.unpooled().strides[1]) * size_of(pooling.dtype);
}

/// A thread that goes down the rows saves work, but its warp's stores then split at each row's
/// ends. That pays if those are the ends of sectors or far apart, and sooner if there are weights.
int choose_site_rows(const Pooling& pooling) {
  const std::int64_t bytes = row_bytes(pooling);
  const int least_sectors = pooling.geometry.common_divisor == 0 ? 4 : 32;
  if (bytes % sector_bytes != 0 && bytes / sector_bytes < least_sectors) return 1;
  const AxisRule& rule = pooling.geometry.axes[1];
  const std::int64_t step =
      rule.kind == AxisRule::Kind::strided ? rule.stride : kit::ceil_div(rule.input, rule.output);
  constexpr std::int64_t most_rows = 16;  // more would leave a single plane too few threads
  return static_cast<int>(kit::ceil_div(step, kit::ceil_div(step, most_rows)));
}

ItemSteps item_steps(const DirectPlan& plan, const PoolStrides& tensor) {
  // Packs lie in channels-last, where iterations go through the batches.
  ItemSteps steps{.iteration = static_cast<int>(
                      tensor.plane_offset<std::int64_t>(plan.batch_advance, plan.group_advance))};
  const std::int64_t stride =
      plan.item_kind == ItemKind::rows ? tensor.strides[1] : tensor.channel_stride;
  for (int item = 0; item < pool_items; ++item)
    steps.items[item] = static_cast<int>(plan.item_steps[item] * stride);
  return steps;
}

}  // namespace

bool has_small_planes(const Pooling& pooling) {
  const AxisRule* const axes = pooling.geometry.axes;
  return std::all_of(axes, axes + 3, [](const AxisRule& axis) { return axis.is_small(); }) &&
         is_small(pooling, 1, 1);
}

void for_each_part(const Pooling& pooling, FunctionRef<void(const Pooling&)> visit) {
  if (is_small(pooling, pooling.batches, pooling.channels)) return visit(pooling);
  Pooling front = pooling;
  Pooling back = pooling;
  if (pooling.batches > 1) {
    front.batches /= 2;
    advance(back, front.batches, 0);
  } else {
    front.channels /= 2;
    advance(back, 0, front.channels);
  }
  for_each_part(front, visit);
  for_each_part(back, visit);
}

Sites<std::int64_t> number_points(const Pooling& pooling, AxisSize size) {
  return number_sites<std::int64_t>(
      pooling, pooling.batches, pooling.channels,
      extents_of(pooling.geometry, [&](const AxisRule& axis) { return axis.*size; }));
}

std::optional<DirectPlan> plan_direct(const Pooling& pooling, const kit::DeviceLimits& device) {
  const Geometry& geometry = pooling.geometry;
  const bool backward = pooling.pass == PoolPass::mean_backward;
  const Extents window = box_of(pooling);
  if (window.columns > direct_columns || window.depths * window.rows > Leaves<int>::most_lines)
    return {};
  // Neighbouring threads must read neighbouring memory, which wide steps along a row prevent.
  const AxisRule& row = geometry.axes[2];
  const bool wide_steps = !pooling.channels_last && row.input > 4 * row.output;
  const bool can_use_teams = !backward && !pooling.is_fractional();
  if (can_use_teams && wide_steps && window.columns > 4) return {};

  DirectPlan plan;
  plan.side = choose_side(pooling, window);
  plan.adjacent_taps = pooling.source.strides[2] * row.dilation == 1;
  Extents size = results_of(pooling);
  if (backward && shares_rows(plan.side)) plan.site_rows = choose_site_rows(pooling);
  size.rows = kit::ceil_div<std::int64_t>(size.rows, plan.site_rows);

  std::int64_t groups = pooling.channels;
  const int pack =
      pooling.pass == PoolPass::max ? pool_items : packed_mean_items(size_of(pooling.dtype));
  if (pooling.is_fractional()) {
    plan.item_kind = ItemKind::rows;
    size.rows = share_items(plan, size.rows, pooling.channels_last);
  } else if (has_packs(pooling, pack)) {
    plan.item_kind = ItemKind::packed;
    groups /= pack;
  } else {
    groups = share_items(plan, groups, false);
  }
  plan.groups = static_cast<int>(groups);

  // More iterations share the work of finding a window, which a mean has more of. Fewer leave
  // enough threads to fill the GPU.
  std::int64_t batches = pooling.batches;
  const std::int64_t sites = batches * groups * size.depths * size.rows * size.columns;
  // Too few threads to hide their loops' waits: a team shares each window out.
  if (can_use_teams && window.columns > 4 && sites < resident_threads(device) / 2) return {};
  // Where rows end inside sectors, a iteration between two of them leaves a sector half written for
  // long. Only 16-bit channels-last, which is short of instructions, loses more without iterations.
  const bool splits_sectors = plan.site_rows > 1 && row_bytes(pooling) % sector_bytes != 0 &&
                              (!pooling.channels_last || size_of(pooling.dtype) > 2);
  const int most_iterations = splits_sectors ? 1 : pooling.pass == PoolPass::max ? 4 : 16;
  const auto iterations =
      std::clamp<std::int64_t>(sites / (4 * resident_threads(device)), 1, most_iterations);
  std::int64_t& iterated = pooling.channels_last ? batches : groups;
  iterated = kit::ceil_div(iterated, iterations);
  (pooling.channels_last ? plan.batch_advance : plan.group_advance) = static_cast<int>(iterated);
  plan.source = item_steps(plan, pooling.source);
  plan.destination = item_steps(plan, pooling.destination);
  plan.winners = item_steps(plan, pooling.new_winners);

  const bool overlaps = geometry.most_overlaps() > 1;
  const bool has_bands = overlaps && plan.site_rows == 1 && plan.item_kind != ItemKind::rows;
  plan.sites = number_sites<std::int32_t>(pooling, batches, groups, size, has_bands ? 2 : 0,
                                          overlaps ? 1 : 0);
  return plan;
}

std::optional<StripPlan> plan_strips(const Pooling& pooling, const kit::DeviceLimits& device) {
  const AxisRule* const axes = pooling.geometry.axes;
  const AxisRule& row = axes[2];
  const bool backward = pooling.pass == PoolPass::mean_backward;
  const Extents window = box_of(pooling);
  const std::int64_t rounds =
      kit::ceil_div<std::int64_t>(window.depths * window.rows, Leaves<int>::most_lines);
  const bool pays = (window.columns >= 5 || rounds > 1) && (backward || row.most_reached() >= 3);
  constexpr int most_rounds = 8;  // more would leave a round too few threads
  if (!pays || rounds > most_rounds || !is_tuned(pooling.dtype) || pooling.is_fractional() ||
      window.columns > Leaves<int>::fold_columns ||
      std::any_of(axes, axes + 3, [](const AxisRule& axis) { return axis.dilation > 1; }))
    return {};

  const Extents size = results_of(pooling);
  const std::int64_t row_columns = backward ? row.output : row.input;
  // The columns under so many results, in whole groups of items.
  const auto columns_under = [&](std::int64_t results) {
    const std::int64_t start = row.kind == AxisRule::Kind::strided
                                   ? (results - 1) * row.stride
                                   : kit::ceil_div((results - 1) * row.input, row.output);
    const std::int64_t columns = backward ? row.most_reached(results) : start + row.span;
    return kit::ceil_div<std::int64_t>(std::clamp<std::int64_t>(columns, 1, row_columns),
                                       pool_items) *
           pool_items;
  };
  // In channels-last a warp goes across strips. In channels-first, strips share their lines.
  const std::int64_t wanted_strips = pooling.channels_last ? kit::warp_size : 4;
  std::int64_t results = size.columns;
  while (results > window.columns &&
         wanted_strips * rounds * columns_under(results) > most_strip_leaves)
    results = kit::ceil_div<std::int64_t>(results, 2);
  const std::int64_t columns = columns_under(results);
  if (rounds * columns > most_strip_leaves) return {};

  StripPlan plan{.sites = number_sites<std::int32_t>(pooling, pooling.batches, pooling.channels,
                                                     {size.depths, size.rows, 1}),
                 .row_results = static_cast<int>(size.columns),
                 .row_columns = static_cast<int>(row_columns),
                 .results = static_cast<int>(results),
                 .column_tiles = kit::Divisor<std::uint32_t>(kit::ceil_div(size.columns, results)),
                 .rounds = static_cast<int>(rounds),
                 .item_step = static_cast<int>(columns / pool_items)};
  const std::int64_t to_fill_device = std::int64_t{plan.sites.count} * plan.column_tiles.value() /
                                      (std::int64_t{4} * device.multiprocessors);
  plan.strips = static_cast<int>(
      std::min({most_strip_leaves / (rounds * columns), std::max(to_fill_device, wanted_strips),
                std::int64_t{most_strips}}));
  plan.column_step = pooling.channels_last ? plan.strips : 1;
  plan.round_step = plan.column_step * static_cast<int>(columns);
  plan.strip_step = pooling.channels_last ? 1 : plan.round_step * plan.rounds;
  plan.leaf_loop =
      kit::Divisor<std::uint32_t>(pooling.channels_last ? plan.strips : plan.item_step);
  plan.result_loop =
      kit::Divisor<std::uint32_t>(pooling.channels_last ? plan.strips : plan.results);
  return plan;
}

template <class Int>
TeamPlan<Int> plan_teams(const Pooling& pooling, const kit::DeviceLimits& device) {
  TeamPlan<Int> plan;
  plan.item_kind = sizeof(Int) == 8                 ? ItemKind::single
                   : has_packs(pooling, pool_items) ? ItemKind::packed
                                                    : ItemKind::spread;
  const int items = plan.item_kind == ItemKind::single ? 1 : pool_items;
  const std::int64_t groups = kit::ceil_div<std::int64_t>(pooling.channels, items);
  if (plan.item_kind == ItemKind::spread) plan.item_step = static_cast<Int>(groups);
  // More groups side by side read longer runs; fewer leave a team more leaves a round.
  constexpr std::int64_t most_breadth = 16;
  const std::int64_t bundles = pooling.channels_last ? kit::ceil_div(groups, most_breadth) : groups;
  const std::int64_t breadth = kit::ceil_div(groups, bundles);
  plan.sites = number_sites<Int>(pooling, pooling.batches, bundles, results_of(pooling));

  const Extents window = box_of(pooling);
  const std::int64_t leaves =
      Leaves<std::int64_t>{window.depths, window.rows, window.columns}.count();
  // Small teams spend least on their trees. They grow, and then split, until the GPU is full.
  const auto windows = static_cast<std::int64_t>(plan.sites.count);
  const std::int64_t wanted_threads = 2 * resident_threads(device);
  const auto is_full = [&](std::int64_t threads) {
    return windows >= wanted_threads / (breadth * threads);
  };
  // In channels-first a wide team also reads its whole window at once, and so shares its halo with
  // the neighbours in the cache. For 16-bit types that saves less than the larger tree costs.
  const bool starts_wide = !pooling.channels_last && size_of(pooling.dtype) > 2;
  auto team = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(
      starts_wide ? std::clamp<std::int64_t>(leaves, 16, team_threads) : 16));
  while (team < leaves && 2 * team * breadth <= team_threads && !is_full(team)) team *= 2;
  // One round needs no power of two. A team has a thread for each item's result.
  if (leaves <= 2 * team && leaves * breadth <= team_threads)
    team = std::max<std::int64_t>(leaves, items);

  std::int64_t rounds = kit::ceil_div(leaves, team);
  // One thread adds the results of a window's splits, and all of them must fit in the scratch
  // limit.
  const std::int64_t most_splits =
      std::min<std::int64_t>(1024, most_split_results / (items * breadth) / windows);
  std::int64_t splits = 1;
  while (2 * splits <= std::min(rounds, most_splits) && !is_full(2 * splits * team)) splits *= 2;
  if (splits > 1) {  // each block takes a whole subtree
    const auto share =
        static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(kit::ceil_div(rounds, splits)));
    splits = kit::ceil_div(rounds, share);
    rounds = share;
  }
  plan.teams = static_cast<int>(std::min(team_threads / (team * breadth), windows));
  plan.leaves = kit::Divisor<std::uint32_t>(team);
  plan.breadth = kit::Divisor<std::uint32_t>(breadth);
  plan.splits = static_cast<int>(splits);
  plan.rounds = static_cast<Int>(rounds);
  return plan;
}

template TeamPlan<std::int32_t> plan_teams(const Pooling&, const kit::DeviceLimits&);
template TeamPlan<std::int64_t> plan_teams(const Pooling&, const kit::DeviceLimits&);

}  // namespace gridstride::detail
