#include "ops/pool/cuda/plan_tiles.hpp"

#include <algorithm>

#include "ops/pool/cuda/plan.hpp"

namespace gridstride::detail {
namespace {

/// Blocks that one multiprocessor should hold, so that one's barriers hide behind another's work.
constexpr int resident_blocks = 2;

class TilePlanner {
 public:
  TilePlanner(const Pooling& pooling, const kit::DeviceLimits& device)
      : pooling_(pooling), device_(device) {}

  std::optional<TilePlan> plan() {
    const AxisRule* const axes = pooling_.geometry.axes;
    plan_.row_phases = static_cast<int>(axes[2].most_reached());
    plan_.phases = plan_.row_phases * static_cast<int>(axes[1].most_reached());
    for (int along = 0; along < 3; ++along) {
      plan_.dilated |= axes[along].dilation > 1;
      plan_.dilations[along] = kit::Divisor<std::uint32_t>(axes[along].dilation);
    }
    plan_.radix_h = kit::Divisor<std::uint32_t>(pooling_.radix(1));
    plan_.radix_w = kit::Divisor<std::uint32_t>(pooling_.radix(2));

    // A ring holds a whole window. If that is very deep, tiles are no deeper than their ring.
    constexpr std::int64_t longest_ring = 16;
    constexpr std::int64_t deepest_tile = 128;
    resize(0, even_share(0, axes[0].span > longest_ring ? longest_ring / 2 : deepest_tile));
    plan_.ring = static_cast<int>(std::min<std::int64_t>(axes[0].span, plan_.extents[0]));

    // A small tensor gets small tiles, which spread it over the GPU.
    const std::int64_t most_bytes = device_.shared_bytes_per_block / resident_blocks - 2048;
    const std::int64_t cells = pooling_.batches * size(0) * size(1) * size(2) * size(3);
    budget_ = std::min<std::int64_t>(
        std::max<std::int64_t>(cells * cell_bytes() / device_.multiprocessors, 8 << 10),
        most_bytes);
    if (!shape_layer()) return {};
    lay_out_layer();
    plan_runs();
    plan_blocks();
    return plan_;
  }

 private:
  int axis(int place) const { return axis_at(place, pooling_.channels_last); }
  int cell_bytes() const { return std::max(size_of(pooling_.dtype), 4); }

  std::int64_t size(int axis) const {
    return axis == channel_axis ? pooling_.channels : pooling_.geometry.axes[axis].input;
  }

  std::int64_t tiles(int axis) const {
    return kit::ceil_div<std::int64_t>(size(axis), plan_.extents[axis]);
  }

  void resize(int axis, std::int64_t extent) {
    extent = std::min(extent, size(axis));
    plan_.extents[axis] = static_cast<int>(extent);
    plan_.reached[axis] = static_cast<int>(
        axis == channel_axis ? extent : pooling_.geometry.axes[axis].most_reached(extent));
    plan_.layer_cells =
        kit::ceil_div(plan_.extents[1] * plan_.extents[2] * plan_.extents[3], 4) * 4;
  }

  std::int64_t shared_bytes() const {
    return std::int64_t{plan_.ring} * plan_.layer_cells * cell_bytes() +
           plan_.reached[0] * std::int64_t{sizeof(OutputLayer)} +
           (plan_.extents[1] + plan_.extents[2] + 2) * std::int64_t{sizeof(std::uint32_t)};
  }

  bool fits() const {
    return shared_bytes() <= budget_ &&
           plan_.reached[1] * plan_.reached[2] * plan_.reached[3] <= tile_items * tile_threads;
  }

  /// Grows a layer as far as it fits, towards the shape that fewest outputs reach.
  bool shape_layer() {
    for (int place = 0; place < 3; ++place) resize(axis(place), 1);
    // The fastest axis comes first: its runs must be long for the writes to be efficient. Channels
    // stop early where they would leave little but halo. Runs that end inside a sector cost most.
    const bool splits_sectors = pooling_.channels * size_of(pooling_.dtype) % sector_bytes != 0;
    const bool wide_halo = plan_.phases > plan_.row_phases;
    const std::int64_t channels =
        (wide_halo ? 16 : 64) * (splits_sectors ? (wide_halo ? 3 : 2) : 1);
    const std::int64_t columns = plan_.phases > 32 ? 32 : plan_.phases > 1 ? 128 : 1024;
    std::int64_t run = pooling_.channels_last ? channels : columns;
    for (resize(axis(0), even_share(axis(0), run)); !fits(); resize(axis(0), run)) {
      if (run == 1) return false;
      run /= 2;
    }
    bool stuck[4] = {};
    for (;;) {
      int chosen = -1;
      for (int place = 0; place < 3; ++place) {
        if (stuck[axis(place)] || tiles(axis(place)) == 1) continue;
        if (chosen < 0 || halo(axis(place)) > halo(chosen)) chosen = axis(place);
      }
      if (chosen < 0) return true;
      // The least step that saves tiles, unless that is a tiny one.
      const std::int64_t before = plan_.extents[chosen];
      const std::int64_t fewer =
          std::min(tiles(chosen) - 1, kit::ceil_div(size(chosen), before + before / 8 + 1));
      resize(chosen, round_up(chosen, kit::ceil_div(size(chosen), fewer)));
      stuck[chosen] = !fits();
      if (stuck[chosen]) resize(chosen, before);
    }
  }

  /// Tiles hold whole sectors of memory, and begin where windows do.
  std::int64_t round_up(int along, std::int64_t extent) const {
    const std::int64_t stride = along == channel_axis ? 1 : pooling_.geometry.axes[along].stride;
    const std::int64_t unit = along == axis(0) ? 8 : stride <= 4 ? stride : 1;
    return kit::ceil_div(extent, unit) * unit;
  }

  /// The least extent that needs no more tiles than `most` does.
  std::int64_t even_share(int axis, std::int64_t most) const {
    return std::min(most,
                    round_up(axis, kit::ceil_div(size(axis), kit::ceil_div(size(axis), most))));
  }

  /// How much of the work along this axis is done by the neighbouring tile too.
  double halo(int axis) const {
    if (axis == channel_axis || pooling_.geometry.axes[axis].most_reached() == 1) return 0;
    return static_cast<double>(pooling_.geometry.axes[axis].span - 1) / plan_.extents[axis];
  }

  void lay_out_layer() {
    for (int place = 0, step = 1; place < 3; step *= plan_.extents[axis(place++)]) {
      plan_.cell_steps[axis(place)] = step;
      plan_.outputs.add_axis(plan_.reached[axis(place)]);
    }
    plan_.workers =
        kit::ceil_div<int>(plan_.outputs.count(), tile_items * kit::warp_size) * kit::warp_size;
  }

  void plan_runs() {
    const PoolDestination& tensor = pooling_.destination;
    const auto stride = [&](int place) {
      return axis(place) == channel_axis ? tensor.channel_stride : tensor.strides[axis(place)];
    };
    plan_.run = plan_.extents[axis(0)];
    plan_.run_stride = size(axis(0)) > 1 ? static_cast<int>(stride(0)) : 1;
    std::int64_t whole = size(axis(0));  // of the merged axes
    int merged = 1;
    for (; merged < 3 && plan_.run == whole; ++merged) {
      if (size(axis(merged)) > 1 && stride(merged) != whole * plan_.run_stride) break;
      plan_.run *= plan_.extents[axis(merged)];
      whole *= size(axis(merged));
    }
    const int width = slot_width(size_of(pooling_.dtype));
    plan_.run_slots = kit::Divisor<std::uint32_t>(kit::ceil_div(plan_.run, width));
    plan_.layer_slots = static_cast<int>(plan_.run_slots.value());
    std::int64_t offsets = plan_.run | whole | tensor.batch_stride | tensor.strides[0];
    for (int place = merged; place < 3; ++place) {
      if (place == merged) plan_.lines = kit::Divisor<std::uint32_t>(plan_.extents[axis(place)]);
      plan_.line_strides[place - merged] = static_cast<int>(stride(place));
      plan_.layer_slots *= plan_.extents[axis(place)];
      offsets |= stride(place);
    }
    plan_.packed =
        plan_.run_stride == 1 && offsets % width == 0 &&
        reinterpret_cast<std::uintptr_t>(tensor.data) % (width * size_of(pooling_.dtype)) == 0;
  }

  /// Longer sweeps share a block's tables; shorter ones balance the multiprocessors.
  void plan_blocks() {
    const std::int64_t wanted = std::int64_t{4} * resident_blocks * device_.multiprocessors;
    const auto sweeps = [&] {
      return pooling_.batches * tiles(0) * tiles(1) * tiles(2) * tiles(3);
    };
    while (sweeps() < wanted && plan_.extents[0] >= 8 * plan_.ring) {
      resize(0, even_share(0, (plan_.extents[0] + 1) / 2));
    }
    plan_.batch_sets =
        kit::Divisor<std::uint32_t>(pooling_.channels_last ? 1 : tiles(channel_axis));
    plan_.sets = static_cast<int>(plan_.batch_sets.value() * pooling_.batches);
    plan_.blocks.add_axis(pooling_.channels_last ? tiles(channel_axis) : 1);
    for (int along = 2; along >= 0; --along) plan_.blocks.add_axis(tiles(along));
    plan_.repeats =
        kit::ceil_div<int>(plan_.sets, std::max<std::int64_t>(wanted / plan_.blocks.count(), 1));
    plan_.blocks.add_axis(kit::ceil_div(plan_.sets, plan_.repeats));
    const int writers = kit::ceil_div(plan_.layer_slots, 4 * kit::warp_size) * kit::warp_size;
    plan_.launch = {.blocks = plan_.blocks.count(),
                    .threads = std::clamp(std::max(plan_.workers, writers), 128, tile_threads),
                    .shared_bytes = static_cast<std::size_t>(shared_bytes())};
  }

  const Pooling& pooling_;
  const kit::DeviceLimits& device_;
  std::int64_t budget_ = 0;
  TilePlan plan_;
};

}  // namespace

Pooling swap_axes(Pooling pooling) {
  AxisRule* const axes = pooling.geometry.axes;
  if (!pooling.channels_last || axes[0].input > 1 || axes[0].output > 1 || axes[0].span > 1)
    return pooling;
  std::swap(axes[0], axes[1]);
  for (std::int64_t* strides :
       {pooling.source.strides, pooling.destination.strides, pooling.winners.strides}) {
    std::swap(strides[0], strides[1]);
  }
  return pooling;
}

std::optional<TilePlan> plan_tiles(const Pooling& pooling, const kit::DeviceLimits& device) {
  if (!pooling.geometry.has_few_overlaps()) return {};
  return TilePlanner(pooling, device).plan();
}

}  // namespace gridstride::detail
