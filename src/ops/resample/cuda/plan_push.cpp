// The plan of a push: the shape of its tiles, the length of its segments and its shared memory.
#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "core/sizes.hpp"
#include "gridstride/kit/pack_plan.hpp"
#include "ops/resample/cuda/plan.hpp"
#include "ops/resample/cuda/tables.hpp"
#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::detail {
namespace {

using Tiling = PushPlan::Tiling;

/// Even tiles of at most `most` results, which is a multiple of `unit`.
Tiling cut(const AxisMatrix& matrix, std::int64_t most, std::int64_t unit = 1) {
  const std::int64_t rows = matrix.rows();
  const std::int64_t results = round_up(kit::ceil_div(rows, kit::ceil_div(rows, most)), unit);
  return {.results = static_cast<int>(results),
          .count = static_cast<int>(kit::ceil_div(rows, results)),
          .span = static_cast<int>(matrix.span(results))};
}

/// The most results, up to `most`, whose taps span at most `room` columns. It may be 0.
std::int64_t most_results(const AxisMatrix& matrix, std::int64_t room, std::int64_t most) {
  most = std::min(most, matrix.rows());
  if (matrix.span(most) <= room) return most;
  std::int64_t fits = 0;
  while (fits + 1 < most) {
    const std::int64_t middle = (fits + most) / 2;
    (matrix.span(middle) <= room ? fits : most) = middle;
  }
  return fits;
}

class PushPlanner {
 public:
  PushPlanner(const Slices& slices, const kit::DeviceLimits& limits)
      : slices_(slices),
        limits_(limits),
        element_size_(size_of(slices.dtype)),
        items_(push_items(element_size_)),
        middle_taps_(static_cast<int>(slices.middle.matrix.most_taps())),
        row_taps_(static_cast<int>(slices.row.matrix.most_taps())),
        shortest_segments_(cut(slices.sweep.matrix, push_batch, push_batch)) {}

  /// Tries tiles of this many channels and middle results, with the widest row that then fits.
  void consider(int threads, Tiling channels, Tiling middle, int width) {
    // 1. Find the widest row whose source, results and weights all fit.
    const int capacity = threads * items_;
    const std::int64_t room = capacity / middle.span;
    if (room < std::int64_t{row_taps_} * channels.results) return;
    const std::int64_t whole_row = slices_.row.sizes[lead] * channels.results;
    // A row that starts inside a pack loads the whole pack.
    const int slack = channels.results % width != 0 ? width - 1 : 0;
    const std::int64_t columns =
        whole_row <= room ? whole_row : (room / width * width - slack) / channels.results;
    const std::int64_t results =
        most_results(slices_.row.matrix, columns,
                     std::max(std::min(most_row_weights / static_cast<int>(table_pitch(row_taps_)),
                                       capacity / (middle.results * channels.results)),
                              1));
    if (results == 0) return;
    const Tiling row = cut(slices_.row.matrix, results);
    const auto row_pitch = static_cast<int>(
        std::min(round_up(std::int64_t{row.span} * channels.results + slack, width), whole_row));

    // 2. Fill the block with planes.
    const int plane = middle.span * row_pitch;
    const std::int64_t planes = slices_.planes.axes[0].size;
    // Where the inner axes grow, it is the results that fill the tile.
    const int filtered = middle.results * std::max(row_pitch, row.results * channels.results);
    if (filtered > capacity) return;
    const Tiling group =
        cut(identity_matrix(planes), std::max(capacity / std::max(plane, filtered), 1));
    const int used =
        round_up(kit::ceil_div(group.results * std::max(plane, filtered), items_), kit::warp_size);

    // 3. The cost is what the threads load, halos and idle threads included, and more for short
    // runs.
    const int run =
        channels.count > 1 ? channels.results : row_pitch * (row.count > 1 ? 1 : middle.span);
    double cost =
        static_cast<double>(used) * group.count * middle.count * row.count * channels.count;
    if (channels.count > 1 || row.count > 1)
      cost *= 1 + static_cast<double>(run_overhead_bytes) / (run * element_size_);
    if (used > usual_push_threads) cost *= large_block_cost;
    if (cost >= least_cost_) return;

    PushPlan plan{.slices = slices_,
                  .width = width,
                  .planes = group,
                  .middle = middle,
                  .row = row,
                  .channels = channels,
                  .row_pitch = row_pitch,
                  .launch = {.threads = used}};
    plan.middle.taps = middle_taps_;
    plan.row.taps = row_taps_;
    plan.accumulators = static_cast<int>(
        std::bit_ceil<std::uint64_t>(slices_.sweep.matrix.transposed().most_taps()));
    plan.sweep = shortest_segments_;
    lay_out(plan);
    if (std::cmp_greater(plan.launch.shared_bytes, limits_.shared_bytes_per_block)) return;
    least_cost_ = cost;
    best_ = plan;
  }

  bool has_plan() const { return best_.has_value(); }

  /// The best tiles so far, with the sweep cut into segments.
  std::optional<PushPlan> finish() {
    if (!best_) return {};
    PushPlan& plan = *best_;
    const std::int64_t tiles = slices_.planes.count() / slices_.planes.axes[0].size *
                               plan.planes.count * plan.middle.count * plan.row.count *
                               plan.channels.count;
    // The system takes 1 KiB of shared memory for each block, and registers allow 1024 threads.
    const auto bytes = static_cast<int>(plan.launch.shared_bytes);
    const int resident = std::clamp(limits_.shared_bytes_per_block / (bytes + 1024), 1,
                                    kit::max_block_threads / plan.launch.threads);
    // A longer segment has more weights, and each of its results has an end.
    const int most_slice_bytes = 2 * plan.accumulators * std::max(element_size_, 4);
    const int most_slices =
        std::min(most_push_slices, (limits_.shared_bytes_per_block - bytes) / most_slice_bytes);
    plan.sweep =
        cut(slices_.sweep.matrix,
            segment_results(tiles, std::int64_t{resident} * limits_.multiprocessors, most_slices),
            push_batch);
    plan.launch.blocks = tiles * plan.sweep.count;
    lay_out(plan);
    if (std::cmp_greater(plan.launch.shared_bytes, limits_.shared_bytes_per_block) ||
        plan.launch.blocks > kit::max_grid_blocks)
      return {};
    return plan;
  }

 private:
  /// The results in a segment. A block runs for long, so a last wave that is nearly empty costs
  /// much.
  std::int64_t segment_results(std::int64_t tiles, std::int64_t resident, int most_slices) const {
    const AxisMatrix& sweep = slices_.sweep.matrix;
    const std::int64_t batches = kit::ceil_div<std::int64_t>(sweep.rows(), push_batch);
    const double slices_per_batch =
        static_cast<double>(sweep.columns()) / static_cast<double>(batches);
    const double halo =
        std::max(static_cast<double>(sweep.most_taps()) - slices_per_batch / push_batch, 0.0);
    const std::int64_t fitting = most_results(sweep, most_slices, most_slices);
    const std::int64_t most = fitting == sweep.rows() ? batches : fitting / push_batch;
    std::int64_t best = 1;
    double least_time = std::numeric_limits<double>::infinity();
    for (std::int64_t length = 1; length <= most; ++length) {
      const auto waves =
          static_cast<double>(kit::ceil_div(tiles * kit::ceil_div(batches, length), resident));
      const double steps =
          static_cast<double>(length) * slices_per_batch + halo + push_setup_slices;
      const double time = steps * waves;
      if (time >= least_time) continue;
      least_time = time;
      best = length;
    }
    return best * push_batch;
  }

  /// Lays out shared memory.
  void lay_out(PushPlan& plan) const {
    const std::int64_t real_size = std::max(element_size_, 4);
    std::int64_t bytes = 0;
    const auto place = [&](std::int64_t size) {
      return static_cast<int>(std::exchange(bytes, bytes + round_up(size, 32)));
    };
    const auto batch_bytes = [&](std::int64_t elements) {
      return kit::ceil_div<std::int64_t>(elements, kit::warp_size) *
             (push_batch * kit::warp_size + 1) * real_size;
    };
    place(batch_bytes(std::int64_t{plan.launch.threads} * items_));
    const std::int64_t lines = std::int64_t{plan.planes.results} * plan.middle.results;
    const int middle_results = slices_.has_middle() ? plan.middle.results : 0;
    const std::int64_t middle_items = slices_.has_middle() ? lines * plan.row_pitch : 0;
    plan.layout = {.filtered = place(batch_bytes(middle_items)),
                   .zeros = place(batch_bytes(1)),
                   .sweep_weights = place(real_size * plan.sweep.span * plan.accumulators),
                   .middle_weights = place(real_size * middle_results * table_pitch(middle_taps_)),
                   .row_weights = place(real_size * plan.row.results * table_pitch(row_taps_)),
                   .sweep_ends = place(std::int64_t{4} * plan.sweep.results),
                   .middle_items = place(4 * middle_items),
                   .row_items = place(8 * lines * plan.row.results * plan.channels.results)};
    plan.launch.shared_bytes = bytes;
  }

  const Slices& slices_;
  const kit::DeviceLimits& limits_;
  int element_size_;
  int items_;
  int middle_taps_;
  int row_taps_;
  Tiling shortest_segments_;
  double least_cost_ = std::numeric_limits<double>::infinity();
  std::optional<PushPlan> best_;
};

}  // namespace

std::optional<PushPlan> plan_push(const Slices& slices, const kit::DeviceLimits& limits) {
  const std::int64_t most_taps =
      std::max(slices.middle.matrix.most_taps(), slices.row.matrix.most_taps());
  if (slices.sweep.matrix.transposed().most_taps() > 4 || most_taps > most_row_weights) return {};
  const int pack = kit::pack_bytes / size_of(slices.dtype);
  const bool packs_channels = slices.has_packs(lead, pack, 1);
  const bool packs_rows = slices.has_packs(lead, pack, 2);
  const std::int64_t channel_count = slices.channels.sizes[lead];
  const std::int64_t middle_count = slices.middle.sizes[other];

  PushPlanner planner(slices, limits);
  for (const int threads : {usual_push_threads, most_push_threads, usual_push_threads / 2}) {
    // A small block is for a GPU whose shared memory holds no other.
    if (threads < usual_push_threads && planner.has_plan()) break;
    // All the channels, and then fewer and fewer of them.
    for (std::int64_t most = std::min<std::int64_t>(channel_count, most_tile_channels);
         most >= std::min<std::int64_t>(channel_count, pack);
         most = std::bit_floor(static_cast<std::uint64_t>(most - 1))) {
      const Tiling channels = cut(slices.channels.matrix, most, packs_channels ? pack : 1);
      const int width = (channels.count == 1 ? packs_rows : packs_channels) ? pack : 1;
      for (std::int64_t results = std::min<std::int64_t>(middle_count, most_tile_lines);
           results >= 1; results = results * 3 / 4)
        planner.consider(threads, channels, cut(slices.middle.matrix, results), width);
    }
  }
  return planner.finish();
}

}  // namespace gridstride::detail
