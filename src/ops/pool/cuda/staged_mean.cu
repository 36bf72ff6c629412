// The mean of windows that are staged in shared memory, and its gradient. See stage.cuh.
//
// Either result is the sum of a box of terms: a window's taps, or the gradients of the outputs that
// reach an input. The results of one row have the same lines, and so share their leaves (see
// arithmetic.hpp). A first pass adds every leaf once, and a second joins each result's own. So a
// result costs its window's height plus its width.
//
//   box       x  x  x  x  x  x  x
//             x  x  x  x  x  x  x
//             |  |  |  |  |  |  |    first pass
//   leaves    a  b  c  d  e  f  g
//             '-----'                second pass: result 0 joins a to c
//                '-----'                          result 1 joins b to d
//
// In a gradient, neighbouring rows often have the same terms, and are then computed once. The
// results take the place of the box in shared memory, and leave it in aligned 16-byte packs.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/reducers.cuh"
#include "ops/pool/cuda/stage.cuh"
#include "traverse/lanes.cuh"

namespace gridstride::detail {
namespace {

constexpr int items = staged_mean_items;
constexpr int leaf_lines = Leaves<int>::most_lines;

/// One block's work.
template <class T>
class StagedMean {
  static constexpr int element_bytes = sizeof(T);

 public:
  /// `run_counts` is two integers of shared memory.
  __device__ StagedMean(const Pooling& pooling, const StagePlan& plan, uint4* memory,
                        int* run_counts)
      : pooling_(pooling),
        plan_(plan),
        place_(pooling, plan, true),
        box_(fetch_box<T>(pooling, plan, place_, memory)),
        corner_(static_cast<T*>(pooling.destination.data) +
                place_.offset(pooling.destination, place_.results)),
        results_(reinterpret_cast<T*>(memory) + misalignment<kit::Pack<T>::width>(corner_)),
        leaves_(table_at<float>(memory, plan.partials_at)),
        runs_(table_at<TermRun>(memory, plan.axes_at)),
        run_counts_(run_counts),
        leaf_rows_(table_at<LeafRow>(memory, plan.leaf_rows_at)),
        result_rows_(table_at<ResultRow>(memory, plan.result_rows_at)) {}

  /// Lists the runs of terms along each axis. One warp takes D, one H, and the others W.
  __device__ void find_runs() const {
    const int warp = threadIdx.x / kit::warp_size;
    if (warp >= 2) {
#pragma unroll 1
      for (int i = threadIdx.x - 2 * kit::warp_size; i < plan_.results[2];
           i += blockDim.x - 2 * kit::warp_size)
        runs(2)[i] = run_of(2, i, place_.results[2], place_.box[2]);
      return;
    }
    const int axis = warp;
    const int extent = plan_.results[axis];
    const int origin = axis == 0 ? place_.results[0] : place_.results[1];
    const int box_origin = axis == 0 ? place_.box[0] : place_.box[1];
    int count = 0;
    unsigned previous = ~0U;
#pragma unroll 1
    for (int first = 0; first < extent; first += kit::warp_size) {
      const int i = first + lane_of_warp();
      const TermRun run = run_of(axis, kit::min(i, extent - 1), origin, box_origin);
      const unsigned terms = run.first | unsigned{run.count} << 16;
      const unsigned before = __shfl_up_sync(all_lanes, terms, 1);
      const bool is_new =
          i < extent && (!is_gradient() || terms != (lane_of_warp() == 0 ? previous : before));
      const unsigned new_lanes = __ballot_sync(all_lanes, is_new);
      if (is_new) runs(axis)[count + __popc(new_lanes & ((1U << lane_of_warp()) - 1))] = run;
      count += __popc(new_lanes);
      previous = __shfl_sync(all_lanes, terms, kit::warp_size - 1);
    }
    if (lane_of_warp() != 0) return;
    runs(axis)[count].result = extent;
    run_counts_[axis] = count;
  }

  /// Describes each pair of a run along D and one along H, in each round.
  __device__ void find_rows() const {
    const int(&steps)[4] = plan_.source.steps;
#pragma unroll 1
    for (int number = threadIdx.x; number < rows() * plan_.rounds; number += blockDim.x) {
      const int row = plan_.rounds == 1 ? number : number / plan_.rounds;
      const int round = number - row * plan_.rounds;
      const int layer = run_counts_[0] == 1 ? 0 : row / run_counts_[1];
      const TermRun* const depths = runs(0) + layer;
      const TermRun* const heights = runs(1) + (row - layer * run_counts_[1]);
      const int all_lines = depths->count * heights->count;
      const int lines = kit::min(kit::max(all_lines - round * leaf_lines, 0), leaf_lines);
      const int line = lines == 0 ? 0 : round * leaf_lines;
      const int skipped = line == 0 ? 0 : line / heights->count;
      const int d = lines == 0 ? 0 : depths->first + skipped;
      const int h = lines == 0 ? 0 : heights->first + line - skipped * heights->count;
      const auto narrow = [](int value) { return static_cast<std::uint16_t>(value); };
      leaf_rows_[number] = {(d * steps[0] + h * steps[1]) * element_bytes,
                            lines,
                            narrow(d),
                            narrow(h),
                            heights->first,
                            narrow(heights->first + heights->count)};
      *zero_leaf(number) = 0;
      if (round > 0) continue;
      const int(&result_steps)[4] = plan_.destination.steps;
      result_rows_[row] = {
          (depths->result * result_steps[0] + heights->result * result_steps[1]) * element_bytes,
          heights[1].result - heights->result, narrow(depths[1].result - depths->result),
          narrow(kit::ceil_div(all_lines, leaf_lines)), depths->size * heights->size};
    }
  }

  /// The first pass.
  __device__ void add_leaves() const {
    const Crews& crews = plan_.first_pass;
    const int(&steps)[4] = plan_.source.steps;
    for_each_member<items>(pooling_, crews, [&](int crew, int member, const auto& places) {
      const T* columns[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        columns[item] = opaque_shared(
            box_ + (places[item].column * steps[2] + places[item].channel * steps[3]));
      }
      const int row_bytes = pinned(steps[1] * element_bytes);
      const auto term = [&](int item, int bytes) {
        return kit::widen(*add_bytes(columns[item], bytes));
      };
      const auto add_line = [&](int bytes, float(&sums)[items]) {
#pragma unroll
        for (int item = 0; item < items; ++item) sums[item] += term(item, bytes);
      };
      const auto for_each_row = [&](auto add) {
        const int item_bytes = pinned(crews.threads.value() * sizeof(float));
        const int turn = pinned(crews.count);
        const int turn_step = pinned(crews.count * leaf_line());
        const LeafRow* const end = opaque_shared(leaf_rows_ + rows() * plan_.rounds);
        float* leaves = leaves_ + (crew * leaf_line() + member);
#pragma unroll 1
        for (const LeafRow* row = leaf_rows_ + crew; shared_address(row) < shared_address(end);
             row = opaque_shared(row + turn)) {
          float sums[items] = {};
          add(*row, sums);
#pragma unroll
          for (int item = 0; item < items; ++item)
            *add_bytes(leaves, item * item_bytes) = sums[item];
          leaves = opaque_shared(leaves + turn_step);
        }
      };
      if (is_weighted()) {
        float sizes[items];
#pragma unroll
        for (int item = 0; item < items; ++item) sizes[item] = output_size(2, places[item].column);
        for_each_row([&](const LeafRow& row, float(&sums)[items]) {
          for_each_line<1>(row, row_bytes, [&](int d, int h, int bytes) {
            const float size = output_size(0, d) * output_size(1, h);
#pragma unroll
            for (int item = 0; item < items; ++item)
              sums[item] += Divider<float>::by(size * sizes[item])(term(item, bytes));
          });
        });
      } else if (plan_.has_short_leaves) {
        for_each_row([&](const LeafRow& row, float(&sums)[items]) {
          const int bytes = row.bytes;
          const int lines = row.lines;
          if (lines == largest_unrolled_side) {
#pragma unroll
            for (int h = 0; h < largest_unrolled_side; ++h)
              add_line(opaque(bytes + h * row_bytes), sums);
          } else {
#pragma unroll 1
            for (int h = 0; h < lines; ++h) add_line(opaque(bytes + h * row_bytes), sums);
          }
        });
      } else {
        for_each_row([&](const LeafRow& row, float(&sums)[items]) {
          for_each_line<2>(row, row_bytes, [&](int, int, int bytes) { add_line(bytes, sums); });
        });
      }
    });
  }

  /// The second pass, for results that have one round of at most `Side` leaves.
  template <int Side>
  __device__ void join_few_leaves() const {
    constexpr int items = joined_items(Side);
    const Crews& crews = plan_.last_pass;
    const auto common = Divider<float>::by(static_cast<float>(pooling_.geometry.common_divisor));
    const bool has_own_divisors = pinned(!is_gradient() && common.divisor == 0) != 0;
    for_each_member<items>(pooling_, crews, [&](int crew, int member, const auto& places) {
      Column columns[items];
      const float* leaves[items][Side];
      bool is_own[items];  // and not a repeat of the line's last place
#pragma unroll
      for (int item = 0; item < items; ++item) {
        columns[item] = column_of(places[item]);
#pragma unroll
        for (int w = 0; w < Side; ++w) {
          leaves[item][w] = opaque_shared(
              w < columns[item].count ? columns[item].leaves + w * leaf_step() : zero_leaf(0));
        }
        is_own[item] = opaque(member + item * crews.threads.value() < crews.line) != 0;
      }
      const int turn = pinned(crews.count);
      const int line_bytes = pinned(leaf_line() * sizeof(float));
      const ResultRow* const result_rows = opaque_shared(result_rows_);
      const int end = rows();
#pragma unroll 1
      for (int number = crew; number < end; number += turn) {
        const ResultRow row = result_rows[number];
        float sums[items];
#pragma unroll
        for (int item = 0; item < items; ++item) {
          sums[item] = add_subtree<widest_staged_mean>(0, Side, [&](int w) {
            return *add_bytes(leaves[item][w % Side], number * line_bytes);
          });
        }
        if (common.divisor != 0) {
#pragma unroll
          for (float& sum : sums) sum = common(sum);
        } else if (has_own_divisors) {
#pragma unroll
          for (int item = 0; item < items; ++item)
            sums[item] = Divider<float>::by(row.size * columns[item].size)(sums[item]);
        }
        T values[items];
#pragma unroll
        for (int item = 0; item < items; ++item) values[item] = kit::narrow<T>(sums[item]);
        for_each_repeat(row, [&](int bytes) {
#pragma unroll
          for (int item = 0; item < items; ++item) {
            if (is_own[item]) *add_bytes(columns[item].results, bytes) = values[item];
          }
        });
      }
    });
  }

  /// The second pass for any window. A thread takes one result at a time.
  __device__ void join_many_leaves() const {
    const Crews& crews = plan_.last_pass;
    const auto common = static_cast<float>(pooling_.geometry.common_divisor);
    const int row_step = blockDim.x / crews.line;
    const int place_step = blockDim.x % crews.line;
    const int end = rows();
#pragma unroll 1
    for (int number = threadIdx.x / crews.line, place = threadIdx.x % crews.line; number < end;) {
      const ResultRow row = result_rows_[number];
      const Column column = column_of(line_place(pooling_, crews, place));
      const float* const leaves = column.leaves + number * plan_.rounds * leaf_line();
      float sum = add_leaf_tree<float>(row.rounds, column.count, [&](int round, int w) {
        return leaves[round * leaf_line() + w * leaf_step()];
      });
      if (!is_weighted())
        sum = Divider<float>::by(common != 0 ? common : row.size * column.size)(sum);
      for_each_repeat(row,
                      [&](int bytes) { *add_bytes(column.results, bytes) = kit::narrow<T>(sum); });
      number += row_step;
      place += place_step;
      if (place >= crews.line) place -= crews.line, ++number;
    }
  }

  __device__ void write_results() const {
    using Pack = kit::Pack<T>;
    const T* const results = opaque_shared(results_);
    for_each_pack<Pack::width>(
        plan_.destination, corner_, threadIdx.x,
        [&](T* address, int at) { Pack::load(results + at).store(address); },
        [&](T* address, int at) { *address = results[at]; });
  }

 private:
  /// What the results at one place of a line have in common, with addresses for the first row.
  struct Column {
    const float* leaves;
    int count;
    float size;
    T* results;
  };

  __device__ bool is_gradient() const { return pooling_.pass == PoolPass::mean_backward; }
  /// Whether windows differ in their divisors, so that a gradient divides each term by its own.
  __device__ bool is_weighted() const {
    return is_gradient() && pooling_.geometry.common_divisor == 0;
  }

  /// The lists for D and H each end with an entry that holds the tile's extent.
  __device__ TermRun* runs(int axis) const {
    return runs_ + (axis > 0 ? plan_.results[0] + 1 : 0) + (axis > 1 ? plan_.results[1] + 1 : 0);
  }
  __device__ int rows() const { return run_counts_[0] * run_counts_[1]; }

  /// The distances between the leaves of neighbouring rows or rounds, and of neighbouring columns.
  __device__ int leaf_line() const { return items * plan_.first_pass.threads.value() + 1; }
  __device__ int leaf_step() const { return pooling_.channels_last ? plan_.box[channel_axis] : 1; }

  /// Each row of leaves ends with a +0, which stands in for those that a result at an edge lacks.
  __device__ float* zero_leaf(int row) const { return leaves_ + ((row + 1) * leaf_line() - 1); }

  __device__ TermRun run_of(int axis, int result, int origin, int box_origin) const {
    const AxisRule rule = staged_rule(pooling_.geometry.axes[axis], true);
    const Run<int> terms = terms_of(rule, origin + result, is_gradient());
    const int size =
        is_gradient() ? 1 : rule.mean_size(origin + result, pooling_.geometry.count_padding);
    return {static_cast<std::uint16_t>(terms.first - box_origin),
            static_cast<std::uint16_t>(terms.count), static_cast<std::uint16_t>(result),
            static_cast<float>(size)};
  }

  /// One axis's factor of the divisor of the output at a position in a gradient's box.
  __device__ float output_size(int axis, int position) const {
    const Geometry& geometry = pooling_.geometry;
    return staged_rule(geometry.axes[axis], true)
        .mean_size(place_.box[axis] + position, geometry.count_padding);
  }

  __device__ Column column_of(LinePlace place) const {
    const TermRun run = runs(2)[place.column];
    const int channel_step = pooling_.channels_last ? 1 : plan_.box[2];
    const int(&steps)[4] = plan_.destination.steps;
    return {
        opaque_shared(leaves_ + (run.first * leaf_step() + place.channel * channel_step)),
        run.count, run.size,
        opaque_shared(results_ + (place.column * steps[2] + place.channel * steps[channel_axis]))};
  }

  /// Calls `visit(d, h, bytes)` for each line of a leaf in order, with its place in the box.
  template <int Unrolled, class Visit>
  __device__ void for_each_line(const LeafRow row, int row_bytes, Visit visit) const {
    int h = row.h;
#pragma unroll 1
    for (int d = row.d, left = row.lines; left > 0; ++d, h = row.first_row) {
      const int end = kit::min<int>(h + left, row.end_row);
      const int layer = d * plan_.source.steps[0] * element_bytes;
      left -= end - h;
#pragma unroll Unrolled
      for (; h < end; ++h) visit(d, h, opaque(layer + h * row_bytes));
    }
  }

  /// Calls `visit(bytes)` with the offset of each of the equal rows that `row` stands for.
  template <class Visit>
  __device__ void for_each_repeat(const ResultRow& row, Visit visit) const {
    int bytes = row.bytes;
    int depths = row.depths;
#pragma unroll 1
    for (;;) {
      int rows = row.rows;
#pragma unroll 1
      for (int at = bytes;; at = opaque(at + result_row_bytes_)) {
        visit(at);
        if (--rows == 0) break;
      }
      if (--depths == 0) break;
      bytes += plan_.destination.steps[0] * element_bytes;
    }
  }

  const Pooling& pooling_;
  const StagePlan& plan_;
  StagePlace place_;
  const T* box_;
  /// The tile's first result in the destination, and in shared memory.
  T* corner_;
  T* results_;
  float* leaves_;
  TermRun* runs_;
  int* run_counts_;
  LeafRow* leaf_rows_;
  ResultRow* result_rows_;
  int result_row_bytes_ = pinned(plan_.destination.steps[1] * element_bytes);
};

template <class T>
__global__ void __launch_bounds__(stage_threads, 2)
    staged_mean(const __grid_constant__ Pooling pooling, const __grid_constant__ StagePlan plan) {
  extern __shared__ uint4 memory[];
  __shared__ int run_counts[2];

  // 1. Start to copy the box, and meanwhile find the terms of each row and column of results.
  const StagedMean<T> block(pooling, plan, memory, run_counts);
  block.find_runs();
  __syncthreads();
  block.find_rows();
  wait_for_box();

  // 2. Add each leaf.
  block.add_leaves();
  __syncthreads();

  // 3. Join the leaves of each result, and divide.
  switch (plan.side) {
    case 1: block.template join_few_leaves<1>(); break;
    case 2: block.template join_few_leaves<2>(); break;
    case 3: block.template join_few_leaves<3>(); break;
    case widest_staged_mean / 2: block.template join_few_leaves<widest_staged_mean / 2>(); break;
    case widest_staged_mean: block.template join_few_leaves<widest_staged_mean>(); break;
    default: block.join_many_leaves();
  }
  __syncthreads();

  // 4. Write the tile.
  block.write_results();
}

}  // namespace

void launch_staged_mean(const PoolLaunch& launch, const StagePlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>)) {
      kit::launch(launch.call.name(), staged_mean<T>, plan.launch, launch.call.stream().handle,
                  launch.pooling, plan);
    }
  });
}

}  // namespace gridstride::detail
