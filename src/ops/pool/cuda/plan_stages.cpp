// Plans the kernels in staged_max.cu and staged_mean.cu.
#include "ops/pool/cuda/plan_stages.hpp"

#include <algorithm>
#include <cmath>

#include "ops/pool/cuda/planners.hpp"

namespace gridstride::detail {
namespace {

using Tuning = PoolTuning::Stages;
using Divisor = kit::Divisor<std::uint32_t>;

/// The tables hold 16-bit offsets, and a max numbers a window's taps in 15 bits.
constexpr int most_box_elements = 0xffff;
constexpr std::int64_t most_taps = 0x8000;

bool can_run(const PoolPlanning& planning) {
  const Pooling& pooling = planning.pooling;
  const auto& [d, h, w] = pooling.geometry.axes;
  if (!planning.is_32_bit || !reduces_boxes(pooling.pass) || !is_tuned(pooling.dtype) ||
      pooling.geometry.is_dilated())
    return false;
  if (pooling.pass != PoolPass::max) return planning.window.columns <= Leaves<int>::fold_columns;
  // A separable max is compiled only for adjacent taps.
  if (pooling.channels_last &&
      std::max(planning.window.rows, planning.window.columns) > largest_unrolled_side)
    return false;
  return d.span * h.span <= most_taps && d.span * h.span * w.span <= most_taps;
}

class StagePlanner {
 public:
  explicit StagePlanner(const PoolPlanning& planning)
      : pooling_(planning.pooling),
        device_(planning.device),
        axes_(pooling_.geometry.axes),
        window_{static_cast<int>(planning.window.depths), static_cast<int>(planning.window.rows),
                static_cast<int>(planning.window.columns)},
        element_bytes_(size_of(pooling_.dtype)),
        is_max_(pooling_.pass == PoolPass::max) {
    for (int axis = 0; axis < 3; ++axis) {
      const AxisRule& rule = axes_[axis];
      sources_[axis] = static_cast<int>(rule.*pooling_.source_size());
      results_[axis] = static_cast<int>(rule.*pooling_.destination_size());
      float step = static_cast<float>(rule.input) / static_cast<float>(rule.output);
      if (rule.kind == AxisRule::Kind::strided) step = static_cast<float>(rule.stride);
      if (rule.kind == AxisRule::Kind::fractional && rule.output > 1) step = rule.alpha32;
      steps_[axis] = is_gradient() ? 1 / step : step;
      // A fractional hull is usually one position longer than a window.
      lengths_[axis] = window_[axis] + (rule.kind == AxisRule::Kind::fractional ? 1 : 0);
    }
    sources_[channel_axis] = results_[channel_axis] = static_cast<int>(pooling_.channels);
    choose_passes();
  }

  /// Returns nothing if not even the terms of one result fit.
  std::optional<StagePlan> plan() {
    int blocks = resident_blocks();
    std::optional<Extents> tile = grow(bytes_for(blocks) - Tuning::unestimated_bytes);
    if (!tile || overfetch(*tile, estimate_box(*tile)) > Tuning::usual_overfetch) {
      blocks = Tuning::least_resident_blocks;
      tile = grow(bytes_for(blocks) - Tuning::unestimated_bytes);
    }
    if (!tile || !adopt(*tile)) return {};
    // If the estimate was low, try once more with as much less.
    if (const std::int64_t bytes = plan_.launch.shared_bytes; bytes > bytes_for(blocks)) {
      const auto smaller = grow(estimate_bytes(*tile) * bytes_for(blocks) / bytes);
      if (smaller && !adopt(*smaller)) return {};
    }
    if (plan_.launch.shared_bytes + Tuning::static_shared_bytes >
        static_cast<std::size_t>(device_.shared_bytes_per_block))
      return {};
    for (int place = 0; place < 4; ++place) {
      const int axis = axis_at(place, pooling_.channels_last);
      plan_.tiles.add_axis(kit::ceil_div(results_[axis], plan_.results[axis]));
    }
    plan_.tiles.add_axis(pooling_.batches);
    plan_.launch.blocks = plan_.tiles.count();
    return plan_;
  }

 private:
  int resident_blocks() const {
    if (pooling_.channels_last || plan_.is_separable) return Tuning::usual_blocks;
    const std::int64_t bytes =
        extents_of(pooling_.geometry, &AxisRule::input).count() * element_bytes_;
    if (bytes <= Tuning::small_plane_bytes) return Tuning::small_plane_blocks;
    return has_small_source(1) ? Tuning::small_source_blocks : Tuning::usual_blocks;
  }

  /// The shared memory of each block, if a multiprocessor is to hold so many.
  int bytes_for(int blocks) const {
    return device_.shared_bytes_per_block / blocks - PoolTuning::driver_shared_bytes;
  }

  /// Plans a block for this tile. Returns false if the tables cannot address its box.
  bool adopt(const Extents& tile) {
    plan_.results = tile;
    plan_.box[channel_axis] = tile[channel_axis];
    for (int axis = 0; axis < 3; ++axis) plan_.box[axis] = measure_box(axis);
    plan_.overfetch = overfetch(tile, plan_.box);
    const int resident = is_max_ ? Tuning::resident_max_threads : Tuning::resident_mean_threads;
    plan_crews(static_cast<int>(resident * estimate_bytes(tile) / device_.shared_bytes_per_block));
    return lay_out_memory();
  }

  bool is_gradient() const { return pooling_.pass == PoolPass::mean_backward; }
  bool has_small_source(int axis) const {
    return is_gradient() && 2 * sources_[axis] <= results_[axis];
  }
  int pack() const { return widest_access_bytes / element_bytes_; }

  void choose_passes() {
    if (is_max_) {
      const int side = std::max({window_[1], window_[2], PoolTuning::least_max_side});
      plan_.is_separable = side > largest_unrolled_side;
      plan_.side = plan_.is_separable ? 0 : side;
      plan_.span_h = Divisor(axes_[1].span);
      plan_.span_w = Divisor(axes_[2].span);
    } else {
      plan_.rounds = kit::ceil_div(window_[0] * window_[1], Leaves<int>::most_lines);
      plan_.has_short_leaves = window_[0] == 1 && window_[1] <= largest_unrolled_side;
      plan_.side = plan_.rounds == 1 ? unrolled_columns() : 0;
    }
  }

  /// How far a mean's second pass is unrolled. For wide windows that pays only if they overlap,
  /// since a thread then has many rows.
  int unrolled_columns() const {
    const int columns = window_[2];
    if (columns <= largest_unrolled_side) return columns;
    if (columns > widest_staged_mean || steps_[1] > 1) return 0;
    return columns <= widest_staged_mean / 2 ? widest_staged_mean / 2 : widest_staged_mean;
  }

  Extents estimate_box(const Extents& tile) const {
    Extents box = tile;
    for (int axis = 0; axis < 3; ++axis) {
      const auto moved =
          static_cast<int>(std::ceil(static_cast<float>(tile[axis] - 1) * steps_[axis]));
      box[axis] = tile[axis] == results_[axis] ? sources_[axis]
                                               : std::min(moved + lengths_[axis], sources_[axis]);
    }
    return box;
  }

  /// The most source positions that a tile's results read along one axis.
  int measure_box(int axis) const {
    const AxisRule& rule = axes_[axis];
    const int extent = plan_.results[axis];
    // All of an axis is loaded even if its end is in no window, since the runs are then longer.
    if (extent == results_[axis]) return sources_[axis];
    const auto terms = [&](int result) {
      return is_gradient() ? rule.reach(result) : rule.hull(result);
    };
    std::int64_t most = 1;
    if (results_[axis] / extent < Tuning::most_measured_tiles) {
      for (int first = 0; first < results_[axis]; first += extent) {
        const int origin = std::min(first, results_[axis] - extent);
        const Run<int> last = terms(origin + extent - 1);
        most = std::max<std::int64_t>(most, last.first + last.count - terms(origin).first);
      }
    } else if (is_gradient()) {
      most = rule.most_reached(extent);
    } else if (rule.kind == AxisRule::Kind::strided) {
      most = (extent - 1) * rule.stride + rule.span;
    } else if (rule.kind == AxisRule::Kind::adaptive) {
      most = kit::ceil_div((extent - 1) * rule.input, rule.output) + rule.span;
    } else {
      most = ((extent - 1) * rule.alpha_high >> rule.alpha_shift) + 2 * rule.span - rule.kernel;
    }
    return static_cast<int>(std::min<std::int64_t>(most, sources_[axis]));
  }

  float overfetch(const Extents& tile, const Extents& box) const {
    float ratio = 1;
    for (int axis = 0; axis < 4; ++axis) {
      // With a small source, what counts is the results that are written twice.
      const bool by_results = has_small_source(axis);
      ratio *= static_cast<float>(kit::ceil_div(results_[axis], tile[axis])) *
               static_cast<float>(by_results ? tile[axis] : box[axis]) /
               static_cast<float>(by_results ? results_[axis] : sources_[axis]);
    }
    return ratio;
  }

  /// A bound on a tile's rows of results. A gradient counts equal neighbours once, and neither end
  /// of their terms ever moves back.
  std::int64_t distinct_rows(const Extents& tile, const Extents& box) const {
    const auto along = [&](int axis) -> std::int64_t {
      if (!is_gradient()) return tile[axis];
      const AxisRule& rule = axes_[axis];
      // Where windows abut, both ends move together.
      const bool abut = rule.kind == AxisRule::Kind::strided && rule.kernel == rule.stride;
      return std::min(tile[axis], (abut ? 1 : 2) * box[axis] + 1);
    };
    return along(0) * along(1);
  }

  std::int64_t estimate_bytes(const Extents& tile) const {
    const Extents box = estimate_box(tile);
    const std::int64_t positions = std::int64_t{tile[0]} + tile[1] + tile[2];
    if (is_max_) {
      const std::int64_t partials =
          plan_.is_separable ? std::int64_t{box[0]} * box[1] * round_up(tile[2] * tile[3], 2) : 0;
      const int window_channels = pooling_.is_fractional() ? tile[channel_axis] : 1;
      return box.count() * element_bytes_ + partials * (element_bytes_ + 2) +
             positions * window_channels * std::int64_t{sizeof(WindowStart)};
    }
    const std::int64_t leaf_line = round_up(box[2] * box[3], staged_mean_items) + 1;
    const std::int64_t row_bytes =
        plan_.rounds * (leaf_line * sizeof(float) + sizeof(LeafRow)) + sizeof(ResultRow);
    return std::max(box.count(), tile.count()) * element_bytes_ +
           distinct_rows(tile, box) * row_bytes + positions * std::int64_t{sizeof(TermRun)};
  }

  std::optional<Extents> grow(std::int64_t most_bytes) const {
    TileAxis sides[4];
    float scales[4] = {1, 1, 1, 1};
    std::int64_t elements = pooling_.batches * pooling_.channels;
    for (int axis = 0; axis < 3; ++axis) {
      const AxisRule& rule = axes_[axis];
      sides[axis].size = results_[axis];
      sides[axis].halo = std::max(static_cast<float>(lengths_[axis]) / steps_[axis] - 1, 0.0F);
      // A small source costs so little to read twice that only long runs of results count.
      if (has_small_source(axis)) sides[axis].halo = 0;
      if (!is_gradient()) scales[axis] = steps_[axis];
      elements *= rule.input;
    }
    sides[channel_axis].size = pooling_.channels;
    if (pooling_.channels_last && sides[1].halo == 0) sides[1].halo = Tuning::disjoint_row_halo;
    describe_seams(sides, pooling_, scales);
    // A small tensor gets small tiles, which spread it over the GPU.
    const std::int64_t share = std::max<std::int64_t>(
        elements / (std::int64_t{Tuning::least_blocks} * device_.multiprocessors),
        Tuning::least_elements);
    return grow_tile(sides, pooling_.channels_last, [&](const Extents& tile) {
      // The second pass of a separable max reads the same rows for all channels.
      if (plan_.is_separable && pooling_.is_fractional() && tile[channel_axis] > 1) return false;
      const auto volume = static_cast<float>(tile.count()) * scales[0] * scales[1] * scales[2];
      return estimate_bytes(tile) <= most_bytes &&
             (tile.count() == 1 || volume <= static_cast<float>(share));
    });
  }

  Crews crews_for(int columns, int items, int threads, std::int64_t rows) const {
    const int channels = plan_.results[channel_axis];
    const int crew = kit::ceil_div(columns * channels, items);
    return {.line = columns * channels,
            .threads = Divisor(crew),
            .count = static_cast<int>(std::clamp<std::int64_t>(threads / crew, 1, rows)),
            .fastest = Divisor(pooling_.channels_last ? channels : columns)};
  }

  /// Chooses the block size, near `usual`, that idles the fewest threads in the longer pass.
  void plan_crews(int usual) {
    const Extents& tile = plan_.results;
    const int items = is_max_ ? staged_max_items : staged_mean_items;
    const auto rows = static_cast<int>(distinct_rows(tile, plan_.box));
    const int first_rows = is_max_ ? plan_.box[0] * plan_.box[1] : rows * plan_.rounds;
    const int first_columns = is_max_ ? tile[2] : plan_.box[2];
    const auto assign = [&](int threads) {
      plan_.launch.threads = threads;
      plan_.first_pass = crews_for(first_columns, items, threads, first_rows);
      plan_.last_pass =
          crews_for(tile[2], is_max_ ? items : joined_items(plan_.side), threads, rows);
      const auto turns = [&](const Crews& crews, int count) {
        return kit::ceil_div<int>(crews.threads.value(), threads) *
               kit::ceil_div(count, crews.count);
      };
      int last_turns = turns(plan_.last_pass, rows);
      if (is_max_) {
        const int row_crews = kit::ceil_div(tile[1], kit::ceil_div(tile[1], plan_.last_pass.count));
        plan_.depth_crews = plan_.last_pass.count / row_crews;
        plan_.row_crews = Divisor(row_crews);
        plan_.last_pass.count = row_crews * plan_.depth_crews;
        last_turns = turns(plan_.last_pass, 1) * kit::ceil_div(tile[1], row_crews) *
                     kit::ceil_div(tile[0], plan_.depth_crews);
      }
      const int first_turns =
          is_max_ && !plan_.is_separable ? 0 : turns(plan_.first_pass, first_rows);
      return threads * (Tuning::setup_turns + first_turns + last_turns);
    };
    const int least =
        std::clamp(round_up(usual, kit::warp_size), Tuning::least_threads, stage_threads);
    int best = least;
    int least_cost = assign(best);
    for (int threads = least + kit::warp_size; threads <= std::min(2 * least, stage_threads);
         threads += kit::warp_size) {
      if (const int cost = assign(threads); cost < least_cost) best = threads, least_cost = cost;
    }
    assign(best);
  }

  /// Returns false if the tables cannot address the box.
  bool lay_out_memory() {
    const Extents& tile = plan_.results;
    const bool last = pooling_.channels_last;
    // If a warp spans many rows of the box, they should not all start in the same few banks.
    const bool separates_rows = !last && plan_.is_separable && tile[2] <= Tuning::narrow_line &&
                                plan_.box[2] * element_bytes_ % (2 * widest_access_bytes) == 0;
    plan_.source = lay_out_box(plan_.box, pooling_.source, last, {pack(), true, separates_rows});
    assign_teams(plan_.source, pack(), plan_.launch.threads);
    plan_.dense_count =
        plan_.source.run_stride == 1
            ? static_cast<int>(dense_count(pooling_, pooling_.source, pooling_.source_size()))
            : 0;

    // An unrolled loop also reads, and ignores, the taps that a window at an edge lacks.
    const int(&steps)[4] = plan_.source.steps;
    const int unrolled_rows = is_max_ && !plan_.is_separable ? plan_.side : largest_unrolled_side;
    const int overshoot = unrolled_rows * steps[1] + std::max(plan_.side, window_[2]) * steps[2];
    std::int64_t elements = plan_.source.size;
    if (!is_max_) {
      plan_.destination = lay_out_box(tile, pooling_.destination, last, {.pack = pack()});
      assign_teams(plan_.destination, pack(), plan_.launch.threads);
      elements = std::max(plan_.source.size, plan_.destination.size);
    }
    if (elements > most_box_elements) return false;

    std::int64_t bytes = 0;
    const auto place = [&](std::int64_t size) {
      const auto at = static_cast<int>(bytes);
      bytes += kit::ceil_div<std::int64_t>(size, widest_access_bytes) * widest_access_bytes;
      return at;
    };
    place(std::max<std::int64_t>(elements, plan_.source.size + overshoot) * element_bytes_);
    const std::int64_t crew = plan_.first_pass.threads.value();
    const std::int64_t positions = std::int64_t{tile[0]} + tile[1] + tile[2];
    if (is_max_) {
      const std::int64_t pairs = plan_.is_separable ? plan_.box[0] * plan_.box[1] * crew : 0;
      plan_.window_channels = Divisor(pooling_.is_fractional() ? tile[channel_axis] : 1);
      plan_.partials_at = place(pairs * staged_max_items * element_bytes_);
      plan_.partial_codes_at = place(pairs * std::int64_t{sizeof(std::uint32_t)});
      plan_.axes_at =
          place(positions * plan_.window_channels.value() * std::int64_t{sizeof(WindowStart)});
    } else {
      const std::int64_t rows = distinct_rows(tile, plan_.box);
      plan_.partials_at =
          place(rows * plan_.rounds * (crew * staged_mean_items + 1) * std::int64_t{sizeof(float)});
      plan_.axes_at = place((positions + 2) * std::int64_t{sizeof(TermRun)});
      plan_.leaf_rows_at = place(rows * plan_.rounds * std::int64_t{sizeof(LeafRow)});
      plan_.result_rows_at = place(rows * std::int64_t{sizeof(ResultRow)});
    }
    plan_.launch.shared_bytes = bytes;
    return true;
  }

  const Pooling& pooling_;
  const kit::DeviceLimits& device_;
  const AxisRule* axes_;
  /// The most terms of one result along each axis.
  int window_[3];
  int element_bytes_;
  bool is_max_;
  Extents sources_;
  Extents results_;
  /// About how far the terms move from one result to the next, and how far those of one extend.
  float steps_[3] = {};
  int lengths_[3] = {};
  StagePlan plan_;
};

}  // namespace

std::optional<StagePlan> plan_stages(const PoolPlanning& planning) {
  if (!can_run(planning)) return {};
  return StagePlanner(planning).plan();
}

}  // namespace gridstride::detail
