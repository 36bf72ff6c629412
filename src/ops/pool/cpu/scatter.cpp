// The gradient of a max. A thread holds a tile of it in scratch. It visits the outputs that can
// reach the tile in row-major order, adds each one's gradient at its winner's *place* in the tile,
// and then writes the tile once.
#include <algorithm>
#include <limits>
#include <numeric>

#include "gridstride/kit/error.hpp"
#include "ops/pool/backends.hpp"
#include "ops/pool/cpu/traversals.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {
namespace {

struct TileScatterPlan {
  std::int64_t channels;
  /// The size of a tile, and the tiles along each axis.
  std::int64_t sizes[3];
  std::int64_t counts[3];
  /// The most outputs whose places are found at once. A run is whole rows of those that reach a
  /// tile.
  std::int64_t run;
  /// Whether channels lie outermost in scratch. Then a tile is several whole 2-D planes, and takes
  /// one run.
  bool is_stacked;

  std::int64_t tile_elements() const { return channels * sizes[0] * sizes[1] * sizes[2]; }
  std::int64_t tiles_per_block() const { return counts[0] * counts[1] * counts[2]; }
};

TileScatterPlan plan_scatter(const Pooling& pooling, const Workers& workers,
                             std::int64_t lane_bytes) {
  // Tiles near a cube share the fewest outputs, but rows shorter than this waste the memory bus.
  constexpr std::int64_t long_row = 1024;
  constexpr std::int64_t most_channels = 128;
  // Small planes share the fixed costs of a tile, as long as it stays in the first-level cache.
  constexpr std::int64_t stacked_elements = 2048;
  const AxisRule* const axes = pooling.geometry.axes;
  const std::int64_t most_run = workers.bytes() / 4 / (6 * 4 + lane_bytes);
  const std::int64_t most_elements = workers.bytes() * 3 / 4 / lane_bytes;
  TileScatterPlan plan{
      channel_block(pooling, std::min(most_channels, most_run / axes[2].most_reached())),
      {axes[0].input, axes[1].input, axes[2].input},
      {1, 1, 1}};
  const auto row_outputs = [&] { return axes[2].most_reached(plan.sizes[2]) * plan.channels; };
  const auto halve = [&](int axis) {
    plan.sizes[axis] = kit::ceil_div<std::int64_t>(plan.sizes[axis], 2);
    plan.counts[axis] = kit::ceil_div(axes[axis].input, plan.sizes[axis]);
  };
  if (!pooling.channels_last && axes[0].input == 1 && axes[0].output == 1) {
    const std::int64_t outputs = plane_size(pooling, &AxisRule::output);
    const std::int64_t planes =
        std::min({most_run / outputs, stacked_elements / plan.tile_elements(), pooling.channels});
    if (planes > 1)
      return {planes, {1, axes[1].input, axes[2].input}, {1, 1, 1}, planes * outputs, true};
  }
  while (row_outputs() > most_run) halve(2);
  const std::int64_t least_tiles =
      kit::ceil_div(workers.enough_tasks(), block_count(pooling, plan.channels));
  while (plan.tile_elements() > most_elements ||
         (plan.tiles_per_block() < least_tiles && plan.tile_elements() > long_row)) {
    const int outer = plan.sizes[0] >= plan.sizes[1] ? 0 : 1;
    const bool is_wide =
        plan.sizes[2] > plan.sizes[outer] && plan.sizes[2] * plan.channels > long_row;
    halve(is_wide || plan.sizes[outer] == 1 ? 2 : outer);
  }
  plan.run = std::min(most_run, row_outputs() * axes[1].most_reached(plan.sizes[1]));
  return plan;
}

/// The outputs whose hulls span some of `inputs`.
Run<std::int64_t> reach(const AxisRule& rule, Run<std::int64_t> inputs) {
  const std::int64_t first = rule.reach(inputs.first).first;
  const Run<std::int64_t> last = rule.reach(inputs.first + inputs.count - 1);
  return {first, last.first + last.count - first};
}

/// One thread's scratch, and its work on one tile after another.
template <class Wide>
class TileScatter {
 public:
  TileScatter(const Call& call, const Pooling& pooling, const Kernels<Wide>& kernels,
              const TileScatterPlan& plan)
      : call_(call),
        pooling_(pooling),
        axes_(pooling.geometry.axes),
        kernels_(kernels),
        plan_(plan),
        element_bytes_(size_of(pooling.dtype)),
        sums_(plan.tile_elements() + Placement::spare_places),
        gradients_(plan.run),
        places_(plan.run),
        tables_(5 * plan.run) {
    placement_.is_relative = pooling.format == WinnerFormat::offsets;
    placement_.is_deep = axes_[0].input > 1;
    placement_.sheet = kit::Divisor<std::uint32_t>(pooling.radix(1) * pooling.radix(2));
    placement_.row = kit::Divisor<std::uint32_t>(pooling.radix(2));
    for (int axis = 0; axis < 3; ++axis) {
      placement_.dilations[axis] = kit::Divisor<std::uint32_t>(axes_[axis].dilation);
      placement_.is_dilated |= axes_[axis].dilation > 1;
    }
    placement_.rows = {&tables_[0], &tables_[plan.run]};
    placement_.columns = {&tables_[2 * plan.run], &tables_[3 * plan.run]};
    placement_.planes = &tables_[4 * plan.run];
    placement_.first_spare = plan.tile_elements();
  }

  /// Tiles are numbered by batch, block of channels, D, H and W.
  void run(std::int64_t begin, std::int64_t end) {
    const std::int64_t blocks = kit::ceil_div(pooling_.channels, plan_.channels);
    const std::int64_t block = begin / plan_.tiles_per_block();
    std::int64_t tile = begin % plan_.tiles_per_block();
    Point corner{block / blocks,
                 block % blocks * plan_.channels,
                 {tile / (plan_.counts[1] * plan_.counts[2]) * plan_.sizes[0],
                  tile / plan_.counts[2] % plan_.counts[1] * plan_.sizes[1],
                  tile % plan_.counts[2] * plan_.sizes[2]}};
    for (tile = begin; tile < end; ++tile) {
      run_tile(corner);
      advance(pooling_, &AxisRule::input, plan_.channels, plan_.sizes, corner);
    }
  }

 private:
  Block block(const PoolStrides& tensor, std::int64_t rows, std::int64_t columns) const {
    if (!plan_.is_stacked) return block_of(tensor, rows, columns, channels_);
    return {{channels_, rows, columns},
            {tensor.channel_stride, tensor.strides[1], tensor.strides[2]}};
  }

  void run_tile(const Point& corner) {
    move_to(corner);
    const auto& [depth, height, width] = placement_.tile_size;
    const std::int64_t sheet = std::int64_t{height} * width * channels_;
    std::fill_n(sums_.data(), depth * sheet, Wide{0});
    const std::int64_t end = outputs_[1].first + outputs_[1].count;
    const std::int64_t last_depth = outputs_[0].first + outputs_[0].count - 1;
    for (std::int64_t d = outputs_[0].first; d <= last_depth && outputs_[2].count > 0; ++d) {
      for (std::int64_t h = outputs_[1].first; h < end; h += rows_per_run_) {
        const std::int64_t rows = std::min(rows_per_run_, end - h);
        const Point first = corner.at(d, h, outputs_[2].first);
        Point next = first.at(d, h + rows, outputs_[2].first);
        if (h + rows == end && d < last_depth)
          next = first.at(d + 1, outputs_[1].first, outputs_[2].first);
        if (plan_.is_stacked) next = {first.batch, first.channel + channels_, {}};
        add_run(first, rows, next);
      }
    }
    const PoolDestination& target = pooling_.destination;
    for (std::int64_t d = 0; d < depth; ++d) {
      const std::int64_t offset = corner.offset_in(target) + d * target.strides[0];
      kernels_.store(&sums_[d * sheet], block(target, height, width),
                     target.address(offset, element_bytes_));
    }
  }

  /// Moves to another tile, and recomputes only what changes. For small planes, that is nothing.
  void move_to(const Point& corner) {
    const std::int64_t channels = std::min(plan_.channels, pooling_.channels - corner.channel);
    const bool is_first = channels_ == 0;
    const bool keeps_columns =
        channels == channels_ && corner.position[2] == placement_.tile_first[2];
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t first = corner.position[axis];
      if (!is_first && first == placement_.tile_first[axis]) continue;
      const std::int64_t size = std::min(plan_.sizes[axis], axes_[axis].input - first);
      placement_.tile_first[axis] = first;
      placement_.tile_size[axis] = size;
      outputs_[axis] = reach(axes_[axis], {first, size});
    }
    if (keeps_columns) return;
    channels_ = channels;
    if (plan_.is_stacked) return fill_stacked_tables();
    fill_column_tables();
  }

  void fill_column_tables() {
    placement_.column_stride = channels_;
    limited_rows_ = {};
    const std::int64_t length = outputs_[2].count * channels_;
    if (length == 0) return;
    rows_per_run_ = plan_.run / length;
    set_limits(placement_.columns, 2, outputs_[2], channels_);
    std::uint32_t* const planes = &tables_[4 * plan_.run];
    std::iota(planes, planes + channels_, 0);
    repeat({planes}, channels_);
    repeat({placement_.columns.first, placement_.columns.slack}, length);
  }

  void fill_stacked_tables() {
    placement_.column_stride = 1;
    limited_rows_ = outputs_[1];
    rows_per_run_ = outputs_[1].count;
    const std::int64_t outputs = outputs_[1].count * outputs_[2].count;
    set_limits(placement_.columns, 2, outputs_[2], 1);
    repeat({placement_.columns.first, placement_.columns.slack}, outputs_[2].count);
    set_limits(placement_.rows, 1, outputs_[1], outputs_[2].count);
    repeat({placement_.rows.first, placement_.rows.slack}, outputs);
    for (std::int64_t plane = 0; plane < channels_; ++plane) {
      std::fill_n(&tables_[4 * plan_.run + plane * outputs], outputs,
                  plane * plan_.sizes[1] * plan_.sizes[2]);
    }
  }

  /// Fills each table with copies of its first `period` entries.
  void repeat(std::initializer_list<std::uint32_t*> tables, std::int64_t period) const {
    for (std::uint32_t* const table : tables) {
      for (std::int64_t done = period; done < plan_.run; done *= 2)
        std::copy_n(table, std::min(done, plan_.run - done), table + done);
    }
  }

  /// Writes the limits of each of `outputs`, `repeats` times in a row.
  void set_limits(Limits limits, int axis, Run<std::int64_t> outputs, std::int64_t repeats) const {
    for (std::int64_t i = 0; i < outputs.count; ++i) {
      const Run<std::int64_t> hull = axes_[axis].hull(outputs.first + i);
      std::fill_n(limits.first + i * repeats, repeats, hull.first);
      std::fill_n(limits.slack + i * repeats, repeats, (hull.count - 1) * axes_[axis].dilation);
    }
  }

  /// The vector loop only says that these rows hold an invalid winner. This finds it.
  void raise_bad_winner(const Point& first, std::int64_t rows) const {
    const std::int64_t columns = outputs_[2].count;
    Point output = first;
    for (std::int64_t i = 0; i < rows * columns * channels_; ++i) {
      output.channel = first.channel + i % channels_;
      output.position[2] = first.position[2] + i / channels_ % columns;
      output.position[1] = first.position[1] + i / channels_ / columns;
      if (find_winner(pooling_, output).status == Winner::Status::invalid) break;
    }
    raise_fault(call_.name(), winner_fault(pooling_.pass), bad_winner(pooling_, output));
  }

  /// Adds the gradients of some rows, and meanwhile prefetches those from `next` on.
  void add_run(const Point& first, std::int64_t rows, const Point& next) {
    const std::int64_t columns = outputs_[2].count;
    const std::int64_t count = rows * columns * channels_;
    set_limits({&placement_.first_depth, &placement_.depth_slack}, 0, {first.position[0], 1}, 1);
    if (limited_rows_.first != first.position[1] || limited_rows_.count < rows) {
      limited_rows_ = {first.position[1], rows};
      set_limits(placement_.rows, 1, limited_rows_, columns * channels_);
    }
    const PoolSource& source = pooling_.source;
    const PoolSource& winners = pooling_.winners;
    const std::int64_t bytes = winner_bytes(pooling_.format);
    kernels_.load(source.address(first.offset_in(source), element_bytes_),
                  block(source, rows, columns), gradients_.data());
    kernels_.load_winners(winners.address(first.offset_in(winners), bytes), pooling_.format,
                          block(winners, rows, columns), places_.data());
    if (!kernels_.place_winners(placement_, places_.data(), count)) raise_bad_winner(first, rows);
    constexpr std::int64_t group = 16;
    const std::int64_t next_gradient = next.offset_in(source);
    const std::int64_t next_winner = next.offset_in(winners);
    for (std::int64_t done = 0; done < count; done += group) {
      prefetch(source.data, (next_gradient + done) * element_bytes_, group * sizeof(Wide));
      prefetch(winners.data, (next_winner + done) * bytes, group * sizeof(std::int64_t));
      if (done + group <= count) {
        add_terms(done, group);
      } else {
        add_terms(done, count - done);
      }
    }
  }

  void add_terms(std::int64_t first, std::int64_t count) {
    using Sum = SumOf<Wide>;
    Wide* const sums = sums_.data();
    const Wide* const gradients = &gradients_[first];
    const std::uint32_t* const places = &places_[first];
    for (std::int64_t i = 0; i < count; ++i) {
      Wide& sum = sums[places[i]];
      sum = static_cast<Wide>(static_cast<Sum>(sum) + static_cast<Sum>(gradients[i]));
    }
  }

  const Call& call_;
  const Pooling& pooling_;
  const AxisRule* const axes_;
  const Kernels<Wide>& kernels_;
  const TileScatterPlan plan_;
  const std::int64_t element_bytes_;
  Buffer<Wide> sums_;
  Buffer<Wide> gradients_;
  Buffer<std::uint32_t> places_;
  Buffer<std::uint32_t> tables_;

  Placement placement_{};
  std::int64_t channels_ = 0;
  /// The outputs that reach the tile.
  Run<std::int64_t> outputs_[3]{};
  std::int64_t rows_per_run_ = 1;
  /// The rows whose limits are in the tables.
  Run<std::int64_t> limited_rows_{};
};

template <class Wide>
void scatter(const Call& call, const Pooling& pooling, const Kernels<Wide>& kernels,
             const Workers& workers) {
  const TileScatterPlan plan = plan_scatter(pooling, workers, sizeof(Wide));
  const std::int64_t tiles = block_count(pooling, plan.channels) * plan.tiles_per_block();
  workers.share(tiles, [&](std::int64_t begin, std::int64_t end) {
    TileScatter<Wide>(call, pooling, kernels, plan).run(begin, end);
  });
}

}  // namespace

bool scatter_gradients(const Call& call, const Pooling& pooling, const AnyKernels& kernels,
                       const Workers& workers) {
  const Geometry& geometry = pooling.geometry;
  if (!geometry.has_few_overlaps() || !std::ranges::all_of(geometry.axes, &AxisRule::is_small) ||
      plane_size(pooling, &AxisRule::input) >= std::numeric_limits<std::int32_t>::max()) {
    return false;
  }
  std::visit([&](const auto& typed) { scatter(call, pooling, typed, workers); }, kernels);
  return true;
}

}  // namespace gridstride::detail::cpu
