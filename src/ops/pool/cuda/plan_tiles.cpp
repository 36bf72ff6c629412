// Plans the kernel in tiles.cu.
#include "ops/pool/cuda/plan_tiles.hpp"

#include <algorithm>
#include <limits>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Tiles;

constexpr int step_lanes = tile_items * kit::warp_size;

/// The most positions that one hull covers. A fractional rule's `span` also allows for roundings
/// that few sizes meet, so its hulls are measured if they are few.
std::int64_t longest_hull(const AxisRule& rule) {
  if (rule.kind != AxisRule::Kind::fractional || rule.output > Tuning::most_measured_hulls)
    return rule.span;
  int longest = 1;
  for (int o = 0; o < rule.output; ++o) longest = std::max(longest, rule.hull(o).count);
  return longest;
}

class TilePlanner {
 public:
  TilePlanner(const Pooling& pooling, const kit::DeviceLimits& device, bool swaps_axes)
      : pooling_(pooling),
        axes_(pooling.geometry.axes),
        device_(device),
        pack_(cells_per_pack(size_of(pooling.dtype))),
        plan_{.swaps_axes = swaps_axes} {
    for (int axis = 0; axis < 3; ++axis) overlaps_[axis] = axes_[axis].most_reached();
  }

  /// Returns nothing if not even a tile of one cell fits.
  std::optional<TilePlan> plan() {
    describe_winners();
    plan_ring();
    if (!shape_layer()) return {};
    plan_steps();
    lay_out_memory();
    if (plan_.warp_bytes > device_.shared_bytes_per_block) return {};
    plan_pieces();
    return plan_;
  }

 private:
  int cell_bytes() const { return widest_access_bytes / pack_; }

  std::int64_t tiles(int axis) const {
    const std::int64_t size = axis == channel_axis ? pooling_.channels : axes_[axis].input;
    return kit::ceil_div<std::int64_t>(size, plan_.extents[axis]);
  }

  int reached(int axis) const {
    return static_cast<int>(axes_[axis].most_reached(plan_.extents[axis]));
  }

  void describe_winners() {
    const auto digit = [&](int axis) {
      const auto radix = static_cast<std::uint32_t>(pooling_.radix(axis));
      return WinnerDigit{kit::Divisor<std::uint32_t>(radix), (1U << 16) / radix + 1};
    };
    plan_.digit_h = digit(1);
    plan_.digit_w = digit(2);
    plan_.dilated = pooling_.geometry.is_dilated();
    for (int axis = 0; axis < 3; ++axis) {
      plan_.dilations[axis] = kit::Divisor<std::uint32_t>(axes_[axis].dilation);
    }
    const auto& [d, h, w] = pooling_.geometry.axes;
    if (pooling_.format == WinnerFormat::offsets && is_tuned(pooling_.dtype) && !plan_.dilated &&
        d.span + h.span + w.span <= most_masked_digits)
      plan_.masked_offsets = static_cast<int>(d.span * h.span * w.span);
  }

  /// The ring holds all layers of a window if that pays, and otherwise all those of a segment.
  void plan_ring() {
    const std::int64_t window = std::min(longest_hull(axes_[0]), axes_[0].input);
    const bool is_sparse = axes_[0].output * Tuning::sparse_layers <= axes_[0].input;
    const bool is_whole = window <= Tuning::longest_ring && (!is_sparse || overlaps_[0] > 2);
    plan_.ring = is_whole ? static_cast<int>(window) : is_sparse ? 1 : Tuning::shallow_ring;
    plan_.longest_segment = is_whole ? static_cast<int>(axes_[0].input) : plan_.ring;
  }

  bool shape_layer() {
    TileAxis sides[4];
    float densities[3] = {};  // outputs for each position
    for (const int axis : {1, 2}) {
      const AxisRule& rule = axes_[axis];
      densities[axis] = static_cast<float>(rule.output) / static_cast<float>(rule.input);
      sides[axis].size = rule.input;
      if (overlaps_[axis] > 1)
        sides[axis].halo = std::max(static_cast<float>(rule.kernel) - 1 / densities[axis], 1.0F);
      if (rule.stride <= Tuning::largest_aligned_stride)
        sides[axis].multiple = static_cast<int>(rule.stride);
    }
    sides[channel_axis].size = pooling_.channels;
    describe_seams(sides, pooling_, {1, 1, 1, 1});

    // A small tensor gets small tiles, which spread it over the GPU.
    const std::int64_t even_share = pooling_.batches * pooling_.channels * axes_[0].input *
                                    axes_[1].input * axes_[2].input * cell_bytes() /
                                    (std::int64_t{device_.multiprocessors} * tile_resident_warps);
    const int warp_share = device_.shared_bytes_per_block / tile_resident_warps -
                           Tuning::reserved_shared_bytes -
                           plan_.masked_offsets * int{sizeof(MaskedCell)};
    const std::int64_t budget = std::max<std::int64_t>(
        std::min<std::int64_t>(even_share, warp_share), Tuning::least_shared_bytes);
    // A step holds all channels, and in channels-first whole rows of each.
    std::int64_t lanes = pooling_.channels_last ? 1 : axes_[2].output;
    if (!pooling_.channels_last && pooling_.format == WinnerFormat::indices)
      lanes *= std::min(kit::ceil_div<std::int64_t>(Tuning::least_neighbouring_indices, lanes),
                        axes_[1].output);
    const auto tile = grow_tile(sides, pooling_.channels_last, [&](const Extents& tried) {
      if (tried[channel_axis] > 1 && tried[channel_axis] * lanes > step_lanes) return false;
      const float entries =
          static_cast<float>(tried[1]) * densities[1] + static_cast<float>(tried[2]) * densities[2];
      return tried.count() * plan_.ring * cell_bytes() +
                 static_cast<std::int64_t>(entries) * std::int64_t{sizeof(TileHull)} <=
             budget;
    });
    if (tile) plan_.extents = *tile;
    return tile.has_value();
  }

  void plan_steps() {
    const int channels = plan_.extents[channel_axis];
    const int columns = reached(2);
    plan_.step_columns = kit::ceil_div(columns, kit::ceil_div(columns, step_lanes / channels));
    plan_.fastest =
        kit::Divisor<std::uint32_t>(pooling_.channels_last ? channels : plan_.step_columns);
    plan_.neighbour_lanes = pooling_.channels_last ? channels : 1;
    plan_.other_lanes = (channels - plan_.neighbour_lanes) * plan_.step_columns;
    const int others = std::min(static_cast<int>(overlaps_[2]), plan_.step_columns) - 1;
    plan_.neighbours = std::min(others, (kit::warp_size - 1) / plan_.neighbour_lanes);

    // Outputs of different rows that can share a winner must not meet in one warp's instruction.
    // So short rows are padded, until such outputs are a warp apart or each row starts a warp.
    int lanes = plan_.step_columns * channels;
    if (overlaps_[1] > 1) {
      lanes = std::min(std::max(lanes, kit::warp_size + others * plan_.neighbour_lanes),
                       round_up(lanes, kit::warp_size));
    }
    plan_.row_lanes = kit::Divisor<std::uint32_t>(lanes);
    const int rows = reached(1);
    if (plan_.step_columns == columns)
      plan_.step_rows = kit::ceil_div(rows, kit::ceil_div(rows, step_lanes / lanes));
    // Idle lanes read a hull too, up to a step beyond the last.
    plan_.table_rows = rows + plan_.step_rows;
    plan_.table_columns = round_up(columns, plan_.step_columns);
  }

  void lay_out_memory() {
    const PoolDestination& tensor = pooling_.destination;
    plan_.layer = lay_out_box(plan_.extents, tensor, pooling_.channels_last, {.pack = pack_});
    assign_teams(plan_.layer, pack_, kit::warp_size);
    plan_.layer_step = plan_.layer.size + static_cast<int>(tensor.strides[0] & (pack_ - 1));
    plan_.ring_cells = round_up(plan_.ring * plan_.layer_step, pack_);
    const int table_bytes =
        (plan_.table_rows + plan_.table_columns + plan_.masked_offsets + 2) * int{sizeof(TileHull)};
    plan_.warp_bytes = round_up(plan_.ring_cells * cell_bytes() + table_bytes, widest_access_bytes);
  }

  /// Longer pieces share the setup of a warp, and have less halo along D. Shorter ones balance the
  /// multiprocessors.
  void plan_pieces() {
    const std::int64_t batch_sets = pooling_.channels_last ? 1 : tiles(channel_axis);
    plan_.batch_sets = kit::Divisor<std::uint32_t>(batch_sets);
    plan_.set_layers = kit::Divisor<std::uint32_t>(axes_[0].input);
    plan_.all_layers = static_cast<int>(pooling_.batches * batch_sets * axes_[0].input);
    plan_.warps.add_axis(pooling_.channels_last ? tiles(channel_axis) : 1);
    plan_.warps.add_axis(tiles(2));
    plan_.warps.add_axis(tiles(1));
    const int block_bytes = plan_.warp_bytes + PoolTuning::driver_shared_bytes;
    const int blocks =
        (device_.shared_bytes_per_block + PoolTuning::driver_shared_bytes) / block_bytes;
    const int resident = device_.multiprocessors * std::min(tile_resident_warps, blocks);
    // Each wave lasts for a piece, its halo and a warp's setup. Take the number that ends soonest.
    const std::int64_t places = plan_.warps.count();
    std::int64_t least_time = std::numeric_limits<std::int64_t>::max();
    for (std::int64_t waves = 1; waves <= Tuning::most_waves; ++waves) {
      const std::int64_t pieces = std::max<std::int64_t>(waves * resident / places, 1);
      const auto layers = kit::ceil_div<std::int64_t>(plan_.all_layers, pieces);
      const std::int64_t time = kit::ceil_div<std::int64_t>(places * pieces, resident) *
                                (layers + plan_.ring - 1 + Tuning::setup_layers);
      if (time < least_time) least_time = time, plan_.piece_layers = static_cast<int>(layers);
      if (layers == 1) break;
    }
    plan_.warps.add_axis(kit::ceil_div(plan_.all_layers, plan_.piece_layers));
  }

  const Pooling& pooling_;
  const AxisRule* axes_;
  const kit::DeviceLimits& device_;
  int pack_;
  /// Along each axis, the most outputs that reach one position.
  std::int64_t overlaps_[3] = {};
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
