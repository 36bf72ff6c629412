#include "ops/pool/cuda/box.hpp"

#include <algorithm>

#include "ops/pool/cuda/tuning.hpp"

namespace gridstride::detail {

using Tuning = PoolTuning::Boxes;

BoxLayout lay_out_box(const Extents& extents, const PoolStrides& tensor, bool channels_last,
                      BoxOptions options) {
  BoxLayout box;
  int size = 1;
  int outer = 0;
  for (int place = 0; place < 4; ++place) {
    const int axis = axis_at(place, channels_last);
    if (extents[axis] == 1) continue;
    const std::int64_t stride = axis == channel_axis ? tensor.channel_stride : tensor.strides[axis];
    if (size == 1) box.run_stride = static_cast<int>(stride);
    const bool may_merge = outer == 0 && (size == 1 || !options.separates_rows);
    if (may_merge && stride == std::int64_t{box.run} * box.run_stride) {
      box.steps[axis] = box.run;
      box.run *= extents[axis];
    } else {
      const int least = size + (options.separates_runs ? options.pack - 1 : 0);
      box.steps[axis] = least + static_cast<int>((stride - least) & (options.pack - 1));
      if (outer < 2) box.outer_sizes[outer] = kit::Divisor<std::uint32_t>(extents[axis]);
      box.outer_strides[outer] = static_cast<int>(stride);
      box.outer_steps[outer++] = box.steps[axis];
      box.runs *= extents[axis];
    }
    size += box.steps[axis] * (extents[axis] - 1);
  }
  box.size = kit::ceil_div(size + options.pack - 1, options.pack) * options.pack;
  return box;
}

void assign_teams(BoxLayout& box, int pack, int threads) {
  const int wanted = box.run / pack / Tuning::packs_per_thread;
  int team = Tuning::least_team;
  while (team < kit::warp_size && (team < wanted || team * box.runs < threads)) team *= 2;
  if (wanted >= threads || box.runs * team < threads) team = threads;
  box.team = kit::Divisor<std::uint32_t>(team);
  box.teams = threads / team;
}

void describe_seams(TileAxis (&axes)[4], const Pooling& pooling, const float (&scales)[4]) {
  const int element_bytes = size_of(pooling.dtype);
  auto bytes = static_cast<float>(element_bytes);  // from one position to the next
  for (int place = 0; place < 4; ++place) {
    const int axis = axis_at(place, pooling.channels_last);
    axes[axis].seam = Tuning::seam_bytes / (bytes * scales[axis]);
    bytes *= scales[axis] * static_cast<float>(axes[axis].size);
  }
  if (pooling.channels_last && pooling.channels * element_bytes % PoolTuning::sector_bytes == 0) {
    axes[channel_axis].multiple = PoolTuning::sector_bytes / element_bytes;
    axes[channel_axis].seam *= Tuning::aligned_seam_share;
  }
}

std::optional<Extents> grow_tile(const TileAxis (&axes)[4], bool channels_last,
                                 FunctionRef<bool(const Extents&)> fits) {
  Extents tile;
  if (!fits(tile)) return {};
  // An axis doubles until that fails, then grows in fine steps until that fails too.
  int failures[4] = {};
  for (;;) {
    // Choose the axis that wastes most. Of equals, the fastest makes the runs longer soonest.
    int chosen = -1;
    float most = -1;
    bool ends_run = true;
    for (int place = 0; place < 4; ++place) {
      const int axis = axis_at(place, channels_last);
      if (tile[axis] == axes[axis].size) continue;
      const float waste =
          (axes[axis].halo + (ends_run ? axes[axis].seam : 0)) / static_cast<float>(tile[axis]);
      if (failures[axis] < 2 && waste > most) chosen = axis, most = waste;
      ends_run = false;
    }
    if (chosen < 0) return tile;

    // Grow it by at least enough to save a tile.
    const auto size = static_cast<int>(axes[chosen].size);
    const int before = tile[chosen];
    const int step = failures[chosen] == 0 ? before : before / Tuning::fine_growth_divisor + 1;
    const int tiles = std::min(kit::ceil_div(size, before) - 1, kit::ceil_div(size, before + step));
    const int multiple = axes[chosen].multiple;
    tile[chosen] = std::min(kit::ceil_div(kit::ceil_div(size, tiles), multiple) * multiple, size);
    if (!fits(tile)) {
      tile[chosen] = before;
      ++failures[chosen];
    }
  }
}

}  // namespace gridstride::detail
