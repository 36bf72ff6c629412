// Images with square windows of 3 or 5 at stride 1: their max, their mean, and its gradient.
//
// A thread owns a column of results, and slides down a *strip* of its rows. It reads each row of
// the source once, for all the results that have it, and keeps those *open* results in registers.
// When a row has been added the oldest is complete, and the others move up. So a result costs one
// row of loads. For windows of 3:
//
//   source row     0    1    2    3    4
//   result 0       x    x    x                stored after row 2
//   result 1            x    x    x           stored after row 3
//   result 2                 x    x    x      stored after row 4
//
// There is no shared memory. The first-level cache serves the columns that neighbours share, and
// each thread asks the second-level cache for the row that it will need some turns later.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/addresses.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/max_pair.cuh"
#include "traverse/lanes.cuh"
#include "traverse/prefetch.cuh"

namespace gridstride::detail {
namespace {

constexpr int items = slide_items;
static_assert(items == 2, "a max compares two columns at once");

/// The positions of a window of `Side` that begins at `start`, within an axis of `size`.
template <int Side>
__device__ Run<int> clipped(int start, int size) {
  const int first = kit::max(start, 0);
  return {first, kit::min(start + Side, size) - first};
}

/// A thread's columns and its strip.
template <int Side>
struct Slider {
  /// The results' places. A column past the last repeats that one.
  Site<int> sites[items];
  /// The columns of the source that each reads.
  Run<int> terms[items];
  /// The strip's results, and the rows of the source that they read. Some of those may be padding.
  int first_result;
  int first_row;
  int end_row;

  __device__ explicit Slider(const SlidePlan& plan) {
    const auto [strip, block] = plan.strip_blocks.divmod_small(blockIdx.x);
    const unsigned first =
        (block * slide_threads + threadIdx.x - lane_of_warp()) * items + lane_of_warp();
#pragma unroll
    for (int item = 0; item < items; ++item) {
      plan.sites.locate(kit::min(first + item * kit::warp_size, plan.sites.count - 1), sites[item]);
      terms[item] = clipped<Side>(sites[item].w - plan.column_lead, plan.source_columns);
    }
    first_result = strip * plan.strip_rows;
    first_row = first_result - plan.row_lead;
    end_row = first_row + kit::min(plan.strip_rows, plan.result_rows - first_result) + Side - 1;
  }
};

/// A place in each of a thread's columns of one tensor, which moves down the rows.
template <class Value>
class ColumnCursor {
 public:
  /// `column(item)` is where each item starts in `row`. A tensor whose type is known only at run
  /// time has bytes for `Value`, and gives its `element_bytes`.
  template <int Side, class Tensor, class Column>
  __device__ ColumnCursor(const Tensor& tensor, const Slider<Side>& slider, int row, Column column,
                          int element_bytes = sizeof(Value))
      : row_step_(pinned(tensor.offset(0, 1, 0))), element_bytes_(element_bytes) {
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const Site<int>& site = slider.sites[item];
      at_[item] =
          moved(static_cast<Value*>(tensor.data),
                tensor.plane_offset(site.batch, site.group) + tensor.offset(0, row, column(item)));
    }
  }

  __device__ Value* operator[](int item) const { return opaque(at_[item]); }

  __device__ Value* below(Value* address) const { return moved(address, opaque(row_step_)); }

  __device__ void next_row() {
#pragma unroll
    for (Value*& at : at_) at = below(at);
  }

 private:
  __device__ Value* moved(Value* address, int elements) const {
    return opaque(add_bytes(address, std::int64_t{elements} * element_bytes_));
  }

  Value* at_[items];
  int row_step_;
  int element_bytes_;
};

/// Reads a strip's rows of the source in turn, and keeps the cache some rows ahead.
template <class T, int Side>
class RowReader {
 public:
  /// The current row. A term that a result lacks keeps the value `missing`.
  kit::Pack<T, 1> terms[items][Side];

  __device__ RowReader(const Pooling& pooling, const SlidePlan& plan, const Slider<Side>& slider,
                       float missing)
      : cursor_(pooling.source, slider, kit::max(slider.first_row, 0),
                [&](int item) { return slider.terms[item].first; }),
        column_step_(pinned(pooling.source.offset(0, 0, 1))),
        present_(pinned(((1 << slider.terms[0].count) - 1) | ((1 << slider.terms[1].count) - 1)
                                                                 << Side)),
        // Neighbouring lanes prefetch for different items, so a warp covers both.
        ahead_(lane_of_warp() % 2 == 0 ? cursor_[0] : cursor_[1]),
        unasked_(kit::min(slider.end_row, plan.source_rows) - kit::max(slider.first_row, 0) - 1) {
#pragma unroll
    for (int i = 0; i < items * Side; ++i)
      terms[i / Side][i % Side] = kit::Pack<T, 1>::narrowed([&](int) { return missing; });
#pragma unroll 1
    for (int row = 0; row < plan.rows_ahead; ++row) prefetch_row();
  }

  /// Loads the next row.
  __device__ void read() {
    const int present = opaque(present_);
    const auto read_by = [&](auto offset) {
#pragma unroll
      for (int i = 0; i < items * Side; ++i) {
        const int item = i / Side;
        const int w = i % Side;
        if (w == 0 || (present >> i & 1) != 0)
          terms[item][w] = kit::Pack<T, 1>::load(cursor_[item] + offset(w));
      }
    };
    if (column_step_ == 1) {  // a constant offset becomes part of the instruction
      read_by([](int w) { return w; });
    } else {
      read_by([&](int w) { return w == 0 ? 0 : opaque(w * column_step_); });
    }
    cursor_.next_row();
    prefetch_row();
  }

 private:
  __device__ void prefetch_row() {
    ahead_ = cursor_.below(ahead_);
    if (unasked_-- > 0) prefetch(ahead_);
  }

  ColumnCursor<const T> cursor_;
  int column_step_;
  /// A bit for each of `terms` that lies in the source.
  int present_;
  /// The last row that the cache was asked for, and how many follow it in the strip.
  const T* ahead_;
  int unasked_;
};

template <class Value, int Side>
__device__ ColumnCursor<Value> start_writing(const PoolDestination& tensor,
                                             const Slider<Side>& slider,
                                             int element_bytes = sizeof(Value)) {
  return {tensor, slider, slider.first_result, [&](int item) { return slider.sites[item].w; },
          element_bytes};
}

template <class T, int Side>
__global__ void __launch_bounds__(slide_threads, slide_blocks)
    slide_max(const __grid_constant__ Pooling pooling, const __grid_constant__ SlidePlan plan) {
  using Pair = MaxPair<T>;
  const Slider<Side> slider(plan);
  RowReader<T, Side> source(pooling, plan, slider, lowest_value<float>);
  auto values = start_writing<T>(pooling.destination, slider);
  const int winner_size = pinned(plan.winner_size);
  auto winners = start_writing<std::uint8_t>(pooling.new_winners, slider, winner_size);

  // Rows and tap numbers count from the strip's first row that is not padding.
  const int top = kit::max(slider.first_row, 0);
  const int source_rows = pinned(plan.source_rows - top);
  const int first_complete = pinned(slider.first_row + Side - 1 - top);
  const int end = pinned(slider.end_row - top);
  constexpr Halves row_taps = both_halves(Side);
  Pair open[Side - 1];
#pragma unroll
  for (Pair& result : open) result = Pair(0);
  Pair in_row;
#pragma unroll 1
  for (int row = 0; row < end; ++row) {
    // 1. Find the max of each window's part of this row. A row of padding repeats the last row,
    //    which changes neither a max nor its winner.
    if (row < source_rows) {
      source.read();
      const auto taps = [&](int w) { return pair_of(source.terms[0][w], source.terms[1][w]); };
      in_row = Pair(taps(0), 0);
#pragma unroll
      for (int w = 1; w < Side; ++w) in_row.take(taps(w), both_halves(w));
      in_row.codes += row * row_taps;
    }

    // 2. Give it to each open result.
    Pair complete = open[0];
    complete.take(in_row.best, in_row.codes);
#pragma unroll
    for (int i = 0; i < Side - 2; ++i) {
      open[i] = open[i + 1];
      open[i].take(in_row.best, in_row.codes);
    }
    open[Side - 2] = in_row;

    // 3. Store the result that is complete.
    if (row < first_complete) continue;
#pragma unroll
    for (int item = 0; item < items; ++item) *values[item] = complete.best[item];
    if (winner_size == 1) {
      const Halves offsets = complete.codes - kit::max(row - (Side - 1), 0) * row_taps;
#pragma unroll
      for (int item = 0; item < items; ++item) *winners[item] = offsets >> 16 * item;
    } else if (winner_size != 0) {
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const unsigned tap = half_of(complete.codes, item);
        *reinterpret_cast<std::uint64_t*>(winners[item]) =
            (top + tap / Side) * plan.source_columns + slider.terms[item].first + tap % Side;
      }
    }
    values.next_row();
    winners.next_row();
  }
}

/// A mean or its gradient. `Weighted` is for a gradient whose windows differ in their divisors, so
/// that each term is divided by its own.
template <class T, int Side, bool Weighted>
__global__ void __launch_bounds__(slide_threads, Side == 3 ? slide_blocks : slide_blocks / 2)
    slide_mean(const __grid_constant__ Pooling pooling, const __grid_constant__ SlidePlan plan) {
  const Slider<Side> slider(plan);
  const Geometry& geometry = pooling.geometry;
  RowReader<T, Side> source(pooling, plan, slider, 0);
  auto results = start_writing<T>(pooling.destination, slider);

  // If divisors differ, they count the taps inside the input. They change only in the first and the
  // last rows.
  const auto taps_of = [&](int axis, int output) {
    const AxisRule& rule = geometry.axes[axis];
    return clipped<Side>(output - static_cast<int>(rule.padding), static_cast<int>(rule.input))
        .count;
  };
  const bool has_common_divisor = !Weighted && geometry.common_divisor != 0;
  Divider<float> dividers[items][Weighted ? Side : 1];
#pragma unroll
  for (auto& own : dividers)
    own[0] = Divider<float>::by(static_cast<float>(geometry.common_divisor));
  int divided_rows = 0;
  const auto update_dividers = [&](int output_row) {
    const int rows = taps_of(1, output_row);
    if (rows == divided_rows) return;
    divided_rows = rows;
#pragma unroll
    for (int i = 0; i < items * (Weighted ? Side : 1); ++i) {
      const int item = i % items;
      const int w = i / items;
      const int output = Weighted ? kit::min(slider.terms[item].first + w, plan.source_columns - 1)
                                  : slider.sites[item].w;
      dividers[item][w] = Divider<float>::by(static_cast<float>(rows * taps_of(2, output)));
    }
  };

  // Each column of a window is one leaf.
  float open[items][Side][Side - 1] = {};
#pragma unroll 1
  for (int row = slider.first_row; row < slider.end_row; ++row) {
    // 1. Load this row's terms.
    float terms[items][Side] = {};
    if (row >= 0 && row < plan.source_rows) {
      source.read();
      if constexpr (Weighted) update_dividers(row);
#pragma unroll
      for (int i = 0; i < items * Side; ++i) {
        float& term = terms[i / Side][i % Side];
        term = source.terms[i / Side][i % Side].wide(0);
        if constexpr (Weighted) term = dividers[i / Side][i % Side](term);
      }
    }

    // 2. Add each to the open leaves of its column.
    float sums[items];
#pragma unroll
    for (int item = 0; item < items; ++item) {
      sums[item] = add_subtree<8>(0, Side, [&](int w) {
        float(&leaves)[Side - 1] = open[item][w % Side];
        const float term = terms[item][w % Side];
        const float complete = leaves[0] + term;
#pragma unroll
        for (int i = 0; i < Side - 1; ++i)
          leaves[i] = (i + 2 < Side ? leaves[(i + 1) % (Side - 1)] : 0) + term;
        return complete;
      });
    }

    // 3. Divide and store the result that is complete.
    if (row < slider.first_row + Side - 1) continue;
    if (!Weighted && !has_common_divisor) update_dividers(row - (Side - 1) + plan.row_lead);
#pragma unroll
    for (int item = 0; item < items; ++item)
      *results[item] = kit::narrow<T>(Weighted ? sums[item] : dividers[item][0](sums[item]));
    results.next_row();
  }
}

template <class T, int Side>
void launch_with(const PoolLaunch& launch, const SlidePlan& plan) {
  const Pooling& pooling = launch.pooling;
  const auto run = [&](auto kernel) {
    kit::launch(launch.call.name(), kernel, plan.launch(), launch.call.stream().handle, pooling,
                plan);
  };
  if (pooling.pass == PoolPass::max) return run(slide_max<T, Side>);
  const bool is_weighted =
      pooling.pass == PoolPass::mean_backward && pooling.geometry.common_divisor == 0;
  run(is_weighted ? slide_mean<T, Side, true> : slide_mean<T, Side, false>);
}

}  // namespace

void launch_sliding(const PoolLaunch& launch, const SlidePlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>))
      (plan.side == 3 ? launch_with<T, 3> : launch_with<T, 5>)(launch, plan);
  });
}

}  // namespace gridstride::detail
