// Plans the kernel in tiles.cu.
#include "ops/pool/cuda/plan_tiles.hpp"

#include <algorithm>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Tiles;

/// A cell holds a sum of at least 32 bits, and the kernel clears and reads 16 bytes of cells at
/// once.
constexpr int least_cell_bytes = 4;
constexpr int layer_multiple = widest_access_bytes / least_cell_bytes;

class TilePlanner {
 public:
  TilePlanner(const Pooling& pooling, const kit::DeviceLimits& device, bool swaps_axes)
      : pooling_(pooling), device_(device), plan_{.swaps_axes = swaps_axes} {}

  /// Returns nothing if not even a tile of one cell fits.
  std::optional<TilePlan> plan() {
    const AxisRule* const axes = pooling_.geometry.axes;
    for (const int along : {1, 2}) overlaps_[along] = static_cast<int>(axes[along].most_reached());
    plan_.row_phases = overlaps_[2];
    plan_.phases = overlaps_[1] * overlaps_[2];
    for (int along = 0; along < 3; ++along) {
      plan_.dilated |= axes[along].dilation > 1;
      plan_.dilations[along] = kit::Divisor<std::uint32_t>(axes[along].dilation);
    }
    plan_.radix_h = kit::Divisor<std::uint32_t>(pooling_.radix(1));
    plan_.radix_w = kit::Divisor<std::uint32_t>(pooling_.radix(2));

    // The ring holds all layers of a window, or the whole tile if that is shallower.
    const bool is_deep = axes[0].span > Tuning::longest_ring;
    resize(0, even_extent(0, is_deep ? Tuning::shallow_tile : Tuning::deepest_tile));
    plan_.ring = static_cast<int>(std::min<std::int64_t>(axes[0].span, plan_.extents[0]));

    // A small tensor gets small tiles, which spread it over the GPU.
    const std::int64_t most_bytes =
        device_.shared_bytes_per_block / Tuning::resident_blocks - Tuning::reserved_shared_bytes;
    const std::int64_t cells = pooling_.batches * size(0) * size(1) * size(2) * size(3);
    budget_ = std::min<std::int64_t>(
        std::max<std::int64_t>(cells * cell_bytes() / device_.multiprocessors,
                               Tuning::least_shared_bytes),
        most_bytes);
    if (!shape_layer()) return {};
    lay_out_layer();
    plan_runs();
    plan_blocks();
    return plan_;
  }

 private:
  int axis(int place) const { return axis_at(place, pooling_.channels_last); }
  int cell_bytes() const { return std::max(size_of(pooling_.dtype), least_cell_bytes); }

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
        kit::ceil_div(plan_.extents[1] * plan_.extents[2] * plan_.extents[3], layer_multiple) *
        layer_multiple;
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

  /// The extent along the fastest axis that a tile starts with.
  int first_run() const {
    if (pooling_.channels_last) {
      const bool has_row_halo = plan_.phases > plan_.row_phases;
      const Tuning::ChannelRun run =
          has_row_halo ? Tuning::channels_with_row_halo : Tuning::channels_without_row_halo;
      const bool splits_sectors =
          pooling_.channels * size_of(pooling_.dtype) % PoolTuning::sector_bytes != 0;
      return splits_sectors ? run.split_sectors : run.whole_sectors;
    }
    if (plan_.phases > Tuning::many_phases) return Tuning::columns_with_many_phases;
    return plan_.phases > 1 ? Tuning::columns_with_overlap : Tuning::columns_without_overlap;
  }

  /// Grows a layer until no more fits, always along the axis with the most halo.
  bool shape_layer() {
    for (int place = 0; place < 3; ++place) resize(axis(place), 1);
    // The fastest axis comes first, because writes are efficient only in long runs.
    std::int64_t run = first_run();
    for (resize(axis(0), even_extent(axis(0), run)); !fits(); resize(axis(0), run)) {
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
      // Grow just enough to save a tile along this axis, but not by a tiny step.
      const std::int64_t before = plan_.extents[chosen];
      const std::int64_t fewer =
          std::min(tiles(chosen) - 1,
                   kit::ceil_div(size(chosen), before + before / Tuning::growth_divisor + 1));
      resize(chosen, round_up(chosen, kit::ceil_div(size(chosen), fewer)));
      stuck[chosen] = !fits();
      if (stuck[chosen]) resize(chosen, before);
    }
  }

  /// Rounds an extent up so that tiles hold whole sectors of memory, and begin where windows do.
  std::int64_t round_up(int along, std::int64_t extent) const {
    const std::int64_t stride = along == channel_axis ? 1 : pooling_.geometry.axes[along].stride;
    const std::int64_t unit = along == axis(0)                           ? Tuning::run_multiple
                              : stride <= Tuning::largest_aligned_stride ? stride
                                                                         : 1;
    return kit::ceil_div(extent, unit) * unit;
  }

  /// The least extent that needs no more tiles than `most` does.
  std::int64_t even_extent(int axis, std::int64_t most) const {
    return std::min(most,
                    round_up(axis, kit::ceil_div(size(axis), kit::ceil_div(size(axis), most))));
  }

  /// How much of the work along this axis is done by the neighbouring tile too.
  double halo(int axis) const {
    if (overlaps_[axis] == 1) return 0;
    return static_cast<double>(pooling_.geometry.axes[axis].span - 1) / plan_.extents[axis];
  }

  /// Numbers a layer's cells, and the outputs that reach it, in the order of global memory.
  void lay_out_layer() {
    for (int place = 0, step = 1; place < 3; step *= plan_.extents[axis(place++)]) {
      plan_.cell_steps[axis(place)] = step;
      plan_.outputs.add_axis(plan_.reached[axis(place)]);
    }
    plan_.workers =
        kit::ceil_div<int>(plan_.outputs.count(), tile_items * kit::warp_size) * kit::warp_size;
  }

  /// Works out how a finished layer is written to the destination.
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

  /// Cuts the work into blocks. Longer sweeps share the setup of a block; shorter ones balance the
  /// multiprocessors.
  void plan_blocks() {
    const std::int64_t wanted =
        std::int64_t{Tuning::waves} * Tuning::resident_blocks * device_.multiprocessors;
    const auto sweeps = [&] {
      return pooling_.batches * tiles(0) * tiles(1) * tiles(2) * tiles(3);
    };
    while (sweeps() < wanted && plan_.extents[0] >= Tuning::least_rings_to_halve * plan_.ring) {
      resize(0, even_extent(0, (plan_.extents[0] + 1) / 2));
    }
    plan_.batch_sets =
        kit::Divisor<std::uint32_t>(pooling_.channels_last ? 1 : tiles(channel_axis));
    plan_.sets = static_cast<int>(plan_.batch_sets.value() * pooling_.batches);
    plan_.blocks.add_axis(pooling_.channels_last ? tiles(channel_axis) : 1);
    for (int along = 2; along >= 0; --along) plan_.blocks.add_axis(tiles(along));
    plan_.repeats =
        kit::ceil_div<int>(plan_.sets, std::max<std::int64_t>(wanted / plan_.blocks.count(), 1));
    plan_.blocks.add_axis(kit::ceil_div(plan_.sets, plan_.repeats));
    const int writers =
        kit::ceil_div(plan_.layer_slots, Tuning::slots_per_writer * kit::warp_size) *
        kit::warp_size;
    plan_.launch = {
        .blocks = plan_.blocks.count(),
        .threads = std::clamp(std::max(plan_.workers, writers), least_tile_threads, tile_threads),
        .shared_bytes = static_cast<std::size_t>(shared_bytes())};
  }

  const Pooling& pooling_;
  const kit::DeviceLimits& device_;
  /// The shared memory that a block may use.
  std::int64_t budget_ = 0;
  /// Along each axis of a layer, the most outputs that reach one position.
  int overlaps_[4] = {1, 1, 1, 1};
  TilePlan plan_;
};

/// A channels-last tile holds many channels, and so few positions. If an image's rows are its
/// layers, the ring takes care of H, and only W is left with a halo.
bool should_swap_axes(const Pooling& pooling) {
  const AxisRule& depth = pooling.geometry.axes[0];
  return pooling.channels_last && depth.input <= 1 && depth.output <= 1 && depth.span <= 1;
}

}  // namespace

Pooling swap_axes(const Pooling& pooling) {
  Pooling swapped = pooling;
  std::swap(swapped.geometry.axes[0], swapped.geometry.axes[1]);
  for (std::int64_t* strides :
       {swapped.source.strides, swapped.destination.strides, swapped.winners.strides}) {
    std::swap(strides[0], strides[1]);
  }
  return swapped;
}

std::optional<TilePlan> plan_tiles(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  // The kernel adds in a plain sequence, which is the defined order only for few overlaps.
  if (pooling.pass != PoolPass::max_backward || !planning.is_32_bit ||
      !pooling.geometry.has_few_overlaps())
    return {};
  if (!should_swap_axes(pooling)) return TilePlanner(pooling, planning.device, false).plan();
  return TilePlanner(swap_axes(pooling), planning.device, true).plan();
}

}  // namespace gridstride::detail
