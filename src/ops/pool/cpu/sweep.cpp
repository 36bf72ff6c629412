// Pooling by rows of results, in two steps:
// 1. Reduce the lines under a row's windows into one leaf for each column (see arithmetic.hpp).
//    This runs along memory in either layout.
// 2. Reduce each window's leaves, with one channel in each lane. Where the channels are too few to
//    fill a vector, a transposition first gives each lane a different row.
//
// A mean's gradient is the same sum, over the outputs that reach each input.
#include <algorithm>
#include <limits>

#include "ops/pool/cpu/line_reader.hpp"
#include "ops/pool/cpu/sample_lanes.hpp"
#include "ops/pool/cpu/sweep_plan.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The columns of a tile: those that it writes, and those that it reads.
struct Segment {
  Run<std::int64_t> results{-1, 0};
  Run<std::int64_t> terms{0, 0};
  /// The arguments that the tables were made for, so that the next tile can reuse them.
  std::int64_t end = 0;
  std::int64_t channels = 0;
};

/// One thread's scratch, and its work on one tile after another.
template <class Wide>
class Sweep {
 public:
  Sweep(const Pooling& pooling, const Kernels<Wide>& kernels, const SweepPlan& plan)
      : pooling_(pooling),
        geometry_(pooling.geometry),
        kernels_(kernels),
        plan_(plan),
        is_max_(pooling.pass == PoolPass::max),
        is_backward_(pooling.pass == PoolPass::mean_backward),
        has_factors_(!is_max_ && geometry_.common_divisor == 0),
        element_bytes_(size_of(pooling.dtype)),
        capacity_(round_up(plan.columns * plan.channels, kernels.lanes) + kernels.lanes),
        reader_(pooling, kernels),
        samples_(pooling, kernels, plan.rows, plan.channels, capacity_),
        leaves_(pooling, plan.layers * plan.rows * capacity_),
        results_(pooling, plan.rows * capacity_),
        transposed_leaves_(pooling, plan.rows > 1 ? plan.layers * plan.rows * capacity_ : 0),
        transposed_results_(pooling, plan.rows > 1 ? plan.rows * capacity_ : 0),
        windows_(plan.columns),
        element_codes_(is_max_ ? capacity_ : 0),
        origins_(is_max_ ? capacity_ : 0),
        factors_(has_factors_ ? capacity_ : 0) {
    lines_.column_stride = pooling.source.strides[2];
    lines_.element_codes = element_codes_.data();
    lines_.element_factors = is_backward_ ? factors_.data() : nullptr;
  }

  /// Writes the results of `rows`, in the columns from `column` up to `end`.
  void run(Run<std::int64_t> rows, std::int64_t column, std::int64_t end) {
    const std::int64_t width = geometry_.axes[2].*plan_.size;
    const Point first = point_at(pooling_, plan_.size, plan_.channels, rows.first * width);
    for (; column < end; column += segment_.results.count) {
      Point row = first;
      row.position[2] = column;
      for (std::int64_t left = rows.count; left > 0;) {
        // A tile has several rows only if all blocks of channels are equal, so any row gives their
        // size.
        cut_segment(column, end, std::min(plan_.channels, pooling_.channels - row.channel));
        run_tile(row, left);
      }
    }
  }

 private:
  /// A row of the tile, until its results are stored.
  struct Row {
    Point point;
    std::int64_t winner_base;
    /// How many rows from this one on have the same terms, and so the same results.
    std::int64_t copies;
  };

  Run<std::int64_t> terms_of(int axis, std::int64_t position) const {
    const AxisRule& rule = geometry_.axes[axis];
    return is_backward_ ? rule.reach(position) : rule.hull(position);
  }

  Wide mean_size(int axis, std::int64_t output) const {
    return static_cast<Wide>(geometry_.axes[axis].mean_size(output, geometry_.count_padding));
  }

  /// Takes as many columns as fit in scratch, and makes their tables unless the last tile had the
  /// same.
  void cut_segment(std::int64_t first, std::int64_t end, std::int64_t channels) {
    if (segment_.results.first == first && segment_.end == end && segment_.channels == channels)
      return;
    const std::int64_t dilation = geometry_.axes[2].dilation;
    const std::int64_t anchor = terms_of(2, first).first;
    // `low` and `high` count from the anchor. With padding, a dilated window can begin before its
    // predecessor.
    std::int64_t low = 0;
    std::int64_t high = 0;
    std::int64_t count = 0;
    for (; count < std::min(end - first, plan_.columns); ++count) {
      const Run<std::int64_t> terms = terms_of(2, first + count);
      const std::int64_t begin = terms.first - anchor;
      const std::int64_t past = begin + (terms.count - 1) * dilation + 1;
      if (std::max(high, past) - std::min(low, begin) > plan_.columns) break;
      low = std::min(low, begin);
      high = std::max(high, past);
      windows_[count] = {static_cast<std::int32_t>(begin), static_cast<std::int32_t>(terms.count)};
    }
    for (std::int64_t i = 0; i < count; ++i) windows_[i].first -= low;
    segment_ = {{first, count}, {anchor + low, high - low}, end, channels};
    lines_.columns = segment_.terms.count;
    lines_.channels = channels;
    samples_.set_segment(segment_.results, segment_.terms.first, channels);
    fill_tables();
  }

  void fill_tables() {
    const std::int64_t channels = segment_.channels;
    if (is_max_) {
      fill_columns(element_codes_.data(), segment_.terms.count, channels, std::identity());
      if (pooling_.format != WinnerFormat::offsets) return;
      fill_columns(origins_.data(), segment_.results.count, channels,
                   [&](std::int64_t column) { return windows_[column].first; });
    } else if (has_factors_) {
      const Run<std::int64_t> outputs = is_backward_ ? segment_.terms : segment_.results;
      fill_columns(factors_.data(), outputs.count, channels,
                   [&](std::int64_t column) { return mean_size(2, outputs.first + column); });
    }
  }

  /// Counts the input rows from `h` on, up to `most`, that exactly these outputs reach.
  std::int64_t count_alike(std::int64_t h, Run<std::int64_t> outputs, std::int64_t most) const {
    const AxisRule& rule = geometry_.axes[1];
    const std::int64_t past = outputs.first + outputs.count;
    // Such rows end where the first of these windows ends, or where the next window begins.
    std::int64_t end = past < rule.output ? rule.hull(past).first : rule.input;
    if (outputs.count > 0) {
      const Run<std::int64_t> first = rule.hull(outputs.first);
      end = std::min(end, first.first + first.count);
    }
    return std::min(end - h, most);
  }

  /// Runs one tile. It takes rows from `next` on, advances `next`, and subtracts them from `left`.
  void run_tile(Point& next, std::int64_t& left) {
    const std::int64_t lanes = kernels_.lanes;
    const std::int64_t pitch = (segment_.terms.count * segment_.channels + lanes - 1) & -lanes;
    const std::int64_t length = segment_.results.count * segment_.channels;
    const std::int64_t result_pitch = (length + lanes - 1) & -lanes;
    const std::int64_t layer_pitch = plan_.rows * capacity_;
    std::int64_t rows = 0;
    for (; rows < plan_.rows && left > 0; ++rows) {
      Row& row = rows_[rows];
      row.point = next;
      const Run<std::int64_t> hulls[] = {terms_of(0, next.position[0]),
                                         terms_of(1, next.position[1])};
      row.copies = is_backward_ ? count_alike(next.position[1], hulls[1], left) : 1;
      left -= row.copies;
      advance(pooling_, plan_.size, plan_.channels, {1, row.copies}, next);
      reduce_lines(rows, hulls, leaves_.at(rows * pitch), layer_pitch);
    }
    const AxisRule& rule = geometry_.axes[2];
    const Columns<Wide> columns{.windows = windows_.data(),
                                .count = segment_.results.count,
                                .width = segment_.channels * plan_.rows,
                                .layers = plan_.layers,
                                .layer_pitch = layer_pitch,
                                .folds = plan_.has_single_lines,
                                .dilation = std::min(rule.dilation, rule.input),
                                .starts = samples_.column_starts(),
                                .kernel = static_cast<Code<Wide>>(rule.most_taps())};
    if (plan_.rows == 1) {
      kernels_.reduce_columns(leaves_.at(), columns, results_.at());
    } else {
      for (std::int64_t at = 0; at < plan_.layers * layer_pitch; at += layer_pitch)
        kernels_.transpose(leaves_.at(at), lanes, pitch, transposed_leaves_.at(at));
      kernels_.reduce_columns(transposed_leaves_.at(), columns, transposed_results_.at());
      kernels_.transpose(transposed_results_.at(), result_pitch, lanes, results_.at());
    }
    if (geometry_.common_divisor != 0) {
      kernels_.divide(results_.at().values, rows * result_pitch,
                      static_cast<Wide>(geometry_.common_divisor), nullptr);
    }
    for (std::int64_t i = 0; i < rows; ++i) store(rows_[i], results_.at(i * result_pitch), length);
  }

  /// Makes the leaves of row `index` of the tile. Layers of leaves for which it has no lines are
  /// +0.
  void reduce_lines(std::int64_t index, const Run<std::int64_t> (&hulls)[2], Partials<Wide> leaves,
                    std::int64_t layer_pitch) {
    Row& row = rows_[index];
    Run<std::int64_t> runs[] = {hulls[0], hulls[1]};
    if (pooling_.is_fractional()) samples_.begin_row(index, row.point, runs);
    row.winner_base = winner_base(pooling_, hulls[0].first, hulls[1].first, segment_.terms.first);
    const PoolSource& source = pooling_.source;
    const std::int64_t origin = row.point.at(0, 0, segment_.terms.first).offset_in(source);
    std::int64_t layer = 0;
    const auto flush = [&] {
      lines_.merges = layer > 0;
      reader_.reduce(lines_, is_max_ ? leaves : leaves + layer * layer_pitch);
      lines_.count = 0;
      ++layer;
    };
    for (std::int64_t i = 0; i < runs[0].count; ++i) {
      const std::int64_t d = runs[0].first + i * geometry_.axes[0].dilation;
      for (std::int64_t j = 0; j < runs[1].count; ++j) {
        const std::int64_t h = runs[1].first + j * geometry_.axes[1].dilation;
        if (lines_.count == most_lines) flush();
        const int line = lines_.count++;
        lines_.offsets[line] = origin + d * source.strides[0] + h * source.strides[1];
        if (is_max_) {
          lines_.codes[line] = line_code(pooling_, d - hulls[0].first, h - hulls[1].first);
          lines_.skipped = samples_.mask_line(line, d, h);
        } else if (lines_.element_factors != nullptr) {
          lines_.factors[line] = mean_size(0, d) * mean_size(1, h);
        }
      }
    }
    do {
      flush();
    } while (layer < plan_.layers);
  }

  void store(const Row& row, Partials<Wide> results, std::int64_t length) const {
    const Point& point = row.point;
    if (has_factors_ && !is_backward_) {
      const Wide factor = mean_size(0, point.position[0]) * mean_size(1, point.position[1]);
      kernels_.divide(results.values, length, factor, factors_.data());
    }
    const auto block = [&](const PoolStrides& tensor) {
      return block_of(tensor, 1, segment_.results.count, segment_.channels);
    };
    const PoolDestination& target = pooling_.destination;
    const std::int64_t offset = point.offset_in(target);
    for (std::int64_t copy = 0; copy < row.copies; ++copy) {
      kernels_.store(results.values, block(target),
                     target.address(offset + copy * target.strides[1], element_bytes_));
    }
    if (pooling_.format == WinnerFormat::none) return;
    kernels_.store_winners(results.codes, origins_.data(), row.winner_base, pooling_.format,
                           block(pooling_.new_winners), new_winner_address(pooling_, point));
  }

  const Pooling& pooling_;
  const Geometry& geometry_;
  const Kernels<Wide>& kernels_;
  const SweepPlan plan_;
  const bool is_max_;
  const bool is_backward_;
  const bool has_factors_;
  const std::int64_t element_bytes_;
  /// The elements of a row in each buffer.
  const std::int64_t capacity_;

  LineReader<Wide> reader_;
  SampleLanes<Wide> samples_;
  PartialsBuffer<Wide> leaves_;
  PartialsBuffer<Wide> results_;
  PartialsBuffer<Wide> transposed_leaves_;
  PartialsBuffer<Wide> transposed_results_;

  /// The tables of the segment.
  Buffer<Run<std::int32_t>> windows_;
  Buffer<Code<Wide>> element_codes_;
  Buffer<Code<Wide>> origins_;
  Buffer<Wide> factors_;

  Segment segment_;
  LineSet<Wide> lines_;
  Row rows_[most_vector_bytes / sizeof(Wide)];
};

template <class Wide>
bool sweep(const Pooling& pooling, const Kernels<Wide>& kernels, const Workers& workers) {
  // The tiles that run with one segment before the next. More share the cost of its tables; fewer
  // stay closer in memory.
  constexpr std::int64_t band = 32;
  using Reader = LineReader<Wide>;
  const std::optional<SweepPlan> planned = plan_sweep(
      pooling, workers, {kernels.lanes, sizeof(Wide), Reader::scratch_bytes, Reader::piece});
  if (!planned) return false;
  const SweepPlan& plan = *planned;
  const std::int64_t tiles = kit::ceil_div(plan.all_rows, plan.rows);
  const std::int64_t width = pooling.geometry.axes[2].*plan.size;
  const std::int64_t part_width = kit::ceil_div(width, plan.parts);
  workers.share(plan.parts * tiles, [&](std::int64_t task, std::int64_t end) {
    Sweep<Wide> worker(pooling, kernels, plan);
    while (task < end) {
      const std::int64_t column = task / tiles * part_width;
      const std::int64_t row = task % tiles * plan.rows;
      const std::int64_t count = std::min({end - task, tiles - task % tiles, band});
      worker.run({row, std::min(count * plan.rows, plan.all_rows - row)}, column,
                 std::min(column + part_width, width));
      task += count;
    }
  });
  return true;
}

}  // namespace

bool sweep_rows(const Pooling& pooling, const AnyKernels& kernels, const Workers& workers) {
  return std::visit([&](const auto& typed) { return sweep(pooling, typed, workers); }, kernels);
}

}  // namespace gridstride::detail::cpu
