// Pooling of windows that are too large or too few for a sweep. A window's leaves are halved, as
// the tree of its sum is, until they fit in scratch. Different threads can take its subtrees.
#include <algorithm>
#include <bit>

#include "ops/pool/cpu/line_reader.hpp"

namespace gridstride::detail::cpu {
namespace {

/// One output, for a block of channels.
struct Window {
  Point output;
  std::int64_t channels;
  Run<std::int64_t> runs[3];
  std::int64_t hull_firsts[3];
  Leaves<std::int64_t> leaves;
};

struct LargePlan {
  std::int64_t channels;
  /// The leaves that scratch holds.
  std::int64_t group;
  /// A bound on the leaves of a window.
  std::int64_t most_leaves;
  std::int64_t windows;
  /// Each window is cut into this many subtrees, of `part_leaves` leaves: a power of two.
  std::int64_t parts;
  std::int64_t part_leaves;
};

LargePlan plan_windows(const Pooling& pooling, const Workers& workers, std::int64_t lane_bytes) {
  const AxisRule* const axes = pooling.geometry.axes;
  // The channels of a fractional pooling have different windows.
  LargePlan plan{
      channel_block(pooling, pooling.is_fractional() ? 1 : workers.bytes() / 128 / lane_bytes)};
  plan.group = std::bit_floor<std::uint64_t>(workers.bytes() / 8 / lane_bytes / plan.channels);
  const std::int64_t lines = axes[0].most_taps() * axes[1].most_taps();
  // A window at an edge can be too short to fold, and so have more leaves.
  plan.most_leaves = std::max(Leaves<std::int64_t>{1, lines, axes[2].most_taps()}.count(),
                              std::min<std::int64_t>(axes[2].most_taps(), fold_columns));
  plan.group = std::min(plan.group, plan.most_leaves);
  plan.windows = block_count(pooling, plan.channels) * plane_size(pooling, &AxisRule::output);
  const std::int64_t wanted = kit::ceil_div(workers.enough_tasks(), plan.windows);
  plan.part_leaves = std::bit_ceil<std::uint64_t>(kit::ceil_div(plan.most_leaves, wanted));
  plan.parts = kit::ceil_div(plan.most_leaves, plan.part_leaves);
  return plan;
}

/// One thread's scratch, and its work on one window after another.
template <class Wide>
class WindowReducer {
 public:
  WindowReducer(const Pooling& pooling, const Kernels<Wide>& kernels, const LargePlan& plan)
      : pooling_(pooling),
        kernels_(kernels),
        plan_(plan),
        is_max_(pooling.pass == PoolPass::max),
        reader_(pooling, kernels),
        leaves_(pooling, plan.group * plan.channels),
        subtrees_(pooling, (kit::bit_width(plan.most_leaves / plan.group) + 2) * plan.channels),
        element_codes_(is_max_ ? plan.group * plan.channels : 0),
        origins_(plan.channels) {
    const AxisRule& rule = pooling.geometry.axes[2];
    dilation_ = std::min(rule.dilation, rule.input);
    lines_.column_stride = dilation_ * pooling.source.strides[2];
    lines_.element_codes = element_codes_.data();
  }

  /// Makes window number `index` the one that the other functions work on.
  const Window& select(std::int64_t index) {
    window_.output = point_at(pooling_, &AxisRule::output, plan_.channels, index);
    window_.channels = std::min(plan_.channels, pooling_.channels - window_.output.channel);
    for (int axis = 0; axis < 3; ++axis) {
      window_.runs[axis] = window(pooling_, window_.output, axis);
      window_.hull_firsts[axis] =
          pooling_.geometry.axes[axis].hull(window_.output.position[axis]).first;
    }
    window_.leaves = {window_.runs[0].count, window_.runs[1].count, window_.runs[2].count};
    if (is_max_ && (lines_.columns == 0 || lines_.channels != window_.channels)) {
      const std::int64_t columns = std::min(plan_.group, pooling_.geometry.axes[2].most_taps());
      fill_columns(element_codes_.data(), columns, window_.channels,
                   [&](std::int64_t column) { return column * dilation_; });
    }
    lines_.channels = window_.channels;
    return window_;
  }

  /// Reduces the leaves of a subtree. The result is valid until the next call with this `level` or
  /// a lower one.
  Partials<Wide> reduce(std::int64_t first, std::int64_t count, int level = 0) {
    const Partials<Wide> result = subtrees_.at(level * window_.channels);
    if (count <= plan_.group) {
      for (std::int64_t done = 0; done < count;)
        done += make_leaves(first + done, count - done, leaves_.at(done * window_.channels));
      return combine(leaves_.at(), count, level);
    }
    const auto left = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(count - 1));
    reduce(first, left, level);
    reduce(first + left, count - left, level + 1);
    return combine(result, 2, level);
  }

  Partials<Wide> combine(Partials<Wide> subtrees, std::int64_t count, int level = 0) {
    const Run<std::int32_t> all{0, static_cast<std::int32_t>(count)};
    const Partials<Wide> result = subtrees_.at(level * window_.channels);
    kernels_.reduce_columns(subtrees, {&all, 1, window_.channels}, result);
    return result;
  }

  void store(Partials<Wide> result) const {
    const Point& output = window_.output;
    if (!is_max_) {
      const auto& [d, h, w] = output.position;
      kernels_.divide(result.values, window_.channels, pooling_.geometry.divisor<Wide>(d, h, w),
                      nullptr);
    }
    kernels_.store(result.values, block_of(pooling_.destination, 1, 1, window_.channels),
                   pooling_.destination.address(output.offset_in(pooling_.destination),
                                                size_of(pooling_.dtype)));
    if (pooling_.format == WinnerFormat::none) return;
    const auto& [d, h, w] = window_.hull_firsts;
    kernels_.store_winners(result.codes, origins_.data(), winner_base(pooling_, d, h, w),
                           pooling_.format, block_of(pooling_.new_winners, 1, 1, window_.channels),
                           new_winner_address(pooling_, output));
  }

 private:
  /// Makes up to `most` leaves that share their lines, from number `index` on. Returns how many.
  std::int64_t make_leaves(std::int64_t index, std::int64_t most, Partials<Wide> results) {
    const Leaves<std::int64_t>& leaves = window_.leaves;
    auto [d, h, w, terms] = leaves[index];
    lines_.count = terms;
    lines_.columns = std::min(most, leaves.columns() - index % leaves.columns());
    if (leaves.is_folded() && terms > 0)  // its last line can be short
      lines_.columns =
          std::min(lines_.columns, leaves.width - w - (terms - 1) * leaves.fold_columns);
    for (int line = 0; line < terms; ++line) {
      set_line(line, {d, h, w});
      if (leaves.is_folded()) {
        w += leaves.fold_columns;
      } else if (++h == leaves.height) {
        h = 0;
        ++d;
      }
    }
    reader_.reduce(lines_, results);
    return lines_.columns;
  }

  void set_line(int line, const std::int64_t (&taps)[3]) {
    Point first = window_.output;
    std::int64_t steps[3];
    for (int axis = 0; axis < 3; ++axis) {
      first.position[axis] =
          window_.runs[axis].first + taps[axis] * pooling_.geometry.axes[axis].dilation;
      steps[axis] = first.position[axis] - window_.hull_firsts[axis];
    }
    lines_.offsets[line] = first.offset_in(pooling_.source);
    if (is_max_) lines_.codes[line] = line_code(pooling_, steps[0], steps[1]) + steps[2];
  }

  const Pooling& pooling_;
  const Kernels<Wide>& kernels_;
  const LargePlan plan_;
  const bool is_max_;
  std::int64_t dilation_;
  LineReader<Wide> reader_;
  PartialsBuffer<Wide> leaves_;
  PartialsBuffer<Wide> subtrees_;
  Buffer<Code<Wide>> element_codes_;
  Buffer<Code<Wide>> origins_;
  Window window_;
  LineSet<Wide> lines_;
};

template <class Wide>
void reduce_windows(const Pooling& pooling, const Kernels<Wide>& kernels, const Workers& workers) {
  const LargePlan plan = plan_windows(pooling, workers, sizeof(Wide));
  const std::int64_t pitch = plan.parts * plan.channels;
  const PartialsBuffer<Wide> parts(pooling, plan.parts > 1 ? plan.windows * pitch : 0);
  workers.share(plan.windows * plan.parts, [&](std::int64_t begin, std::int64_t end) {
    WindowReducer<Wide> reducer(pooling, kernels, plan);
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t index = task / plan.parts;
      const std::int64_t part = task % plan.parts;
      const Window& window = reducer.select(index);
      const std::int64_t first = part * plan.part_leaves;
      const std::int64_t count = window.leaves.count() - first;
      if (plan.parts == 1) {
        reducer.store(reducer.reduce(0, count));
      } else if (count > 0) {
        const Partials<Wide> result = reducer.reduce(first, std::min(count, plan.part_leaves));
        const Partials<Wide> kept = parts.at(index * pitch + part * window.channels);
        std::copy_n(result.values, window.channels, kept.values);
        if (kept.codes != nullptr) std::copy_n(result.codes, window.channels, kept.codes);
      }
    }
  });
  if (plan.parts == 1) return;
  // With no traffic, `parallel_for` stays on this thread. It still sets the default float
  // environment.
  parallel_for(plan.windows, 0, [&](std::int64_t begin, std::int64_t end) {
    WindowReducer<Wide> reducer(pooling, kernels, plan);
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int64_t count =
          kit::ceil_div(reducer.select(index).leaves.count(), plan.part_leaves);
      reducer.store(reducer.combine(parts.at(index * pitch), count));
    }
  });
}

}  // namespace

void reduce_large_windows(const Pooling& pooling, const AnyKernels& kernels,
                          const Workers& workers) {
  std::visit([&](const auto& typed) { reduce_windows(pooling, typed, workers); }, kernels);
}

}  // namespace gridstride::detail::cpu
