// A max's gradient where more than 256 windows overlap.
//
// Each element of it is a tree sum over all the outputs that reach it (see arithmetic.hpp), but
// nearly all terms are +0: an output adds to one element only. So two kernels find the others:
//
// 1. Each output *marks* its winner. A mark is a word with a field for each axis, and the output
//    sets the bit of its own position in each field, by an atomic OR.
// 2. An element with no mark is 0. For any other, the marks give a box around the outputs that
//    chose it, and only that box is summed. The leaves outside it are +0, and are skipped.
//
//   column's bits   0 0 1 1 1 0 0
//   row's bits   0  . . . . . . .     the outputs that reach one element
//                1  . . x x o . .     x  chose it
//                1  . . x x x . .     o  is read too
//                0  . . . . . . .
//
// So the cost follows the number of outputs, and not the area of a window.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/addresses.cuh"
#include "ops/pool/cuda/check_winner.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "runtime/scratch.hpp"
#include "traverse/lanes.cuh"

namespace gridstride::detail {
namespace {

/// A thread takes one position of the output, in several planes.
__global__ void __launch_bounds__(mark_threads, 4)
    mark_winners(const __grid_constant__ Pooling pooling, const __grid_constant__ MarkPlan plan,
                 const __grid_constant__ FaultReporter fault, unsigned* marks) {
  // 1. Load the indices. A thread past the last output repeats that one.
  Site<int> site;
  plan.outputs.locate(kit::min(blockIdx.x * mark_threads + threadIdx.x, plan.outputs.count - 1),
                      site);
  const auto channels = static_cast<int>(pooling.channels);
  const auto channel = [&](int item) {
    return kit::min(site.group + item * plan.groups, channels - 1);
  };
  const PoolSource& tensor = pooling.winners;
  std::uint64_t indices[mark_planes];
#pragma unroll
  for (int item = 0; item < mark_planes; ++item) {
    indices[item] = static_cast<const std::uint64_t*>(
        tensor.data)[tensor.plane_offset(site.batch, channel(item)) +
                     tensor.offset(site.d, site.h, site.w)];
  }
  const AxisRule* const axes = pooling.geometry.axes;
  const Run<int> hulls[] = {axes[0].hull(site.d), axes[1].hull(site.h), axes[2].hull(site.w)};
  const unsigned bits =
      plan.fields[0].bit_of(site.d) | plan.fields[1].bit_of(site.h) | plan.fields[2].bit_of(site.w);

  int bad_channel = -1;
#pragma unroll
  for (int item = 0; item < mark_planes; ++item) {
    // 2. Check that the index is a tap, and find its mark.
    const auto index = static_cast<unsigned>(indices[item]);
    const auto [rest, w] = plan.inputs.columns.divmod(index);
    const auto [d, h] = plan.inputs.row_bands.divmod(rest);
    const unsigned steps[] = {d - hulls[0].first, h - hulls[1].first, w - hulls[2].first};
    bool is_tap = indices[item] >> 32 == 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const auto dilation = static_cast<unsigned>(axes[axis].dilation);
      is_tap &= steps[axis] <= (hulls[axis].count - 1) * dilation;
      if (plan.dilated) is_tap &= steps[axis] % dilation == 0;
    }
    if (!is_tap) bad_channel = channel(item);
    const unsigned mark = pooling.channels_last
                              ? (site.batch * plan.plane + index) * channels + channel(item)
                              : (site.batch * channels + channel(item)) * plan.plane + index;
    const int winner = is_tap ? static_cast<int>(mark) : -1;

    // 3. Neighbours in a row mostly have the same winner. The first of them sets the bits of the
    //    first and the last, which are enough to bound the others.
    const bool is_first =
        __shfl_up_sync(all_lanes, winner, 1) != winner || lane_of_warp() == 0 || site.w == 0;
    const unsigned lasts = __ballot_sync(all_lanes, is_first) >> 1 | 1U << (kit::warp_size - 1);
    const int last = lane_of_warp() + __ffs(static_cast<int>(lasts >> lane_of_warp())) - 1;
    const unsigned ends = bits | __shfl_sync(all_lanes, bits, last);
    if (is_first && is_tap) atomicOr(marks + winner, ends);
  }
  if (bad_channel >= 0)
    check_winner(pooling, {site.batch, bad_channel, {site.d, site.h, site.w}}, fault);
}

/// A `TreeSum` whose values are +0, except those that are added, in rising order of their places.
template <class Sum>
class SparseTreeSum {
 public:
  __device__ void add(unsigned place, Sum value) {
    if (place != place_) {
      // The two places part at this level. Everything below it on the left is now complete.
      const unsigned level = 1U << (31 - __clz(static_cast<int>(place ^ place_)));
      join(level - 1);
      pending_[depth_++] = sum_;
      levels_ |= level;
      place_ = place;
      sum_ = 0;
    }
    sum_ += value;
  }

  __device__ Sum total() {
    join(~0U);
    return sum_;
  }

 private:
  __device__ void join(unsigned levels) {
    for (; (levels_ & levels) != 0; levels_ &= levels_ - 1) sum_ = pending_[--depth_] + sum_;
  }

  Sum pending_[32];
  Sum sum_ = 0;
  unsigned levels_ = 0;
  unsigned place_ = 0;
  int depth_ = 0;
};

/// The outputs that reach one marked element, as lines and columns, and the box that holds all
/// those that chose it.
template <class T>
class MarkedBox {
  using Sum = SumOf<T>;
  static constexpr int leaf_lines = Leaves<int>::most_lines;
  static constexpr int fold = Leaves<int>::fold_columns;

 public:
  __device__ MarkedBox(const Pooling& pooling, const MarkPlan& plan, const Site<int>& input,
                       unsigned mark) {
    const AxisRule* const axes = pooling.geometry.axes;
    const Run<int> runs[] = {axes[0].reach(input.d), axes[1].reach(input.h),
                             axes[2].reach(input.w)};
    const auto offset = [&](const PoolStrides& tensor) {
      return tensor.plane_offset(input.batch, input.group) +
             tensor.offset(runs[0].first, runs[1].first, runs[2].first);
    };
    gradients_ = opaque(static_cast<const T*>(pooling.source.data) + offset(pooling.source));
    indices_ =
        opaque(static_cast<const std::int64_t*>(pooling.winners.data) + offset(pooling.winners));
    index_ =
        (input.d * static_cast<int>(axes[1].input) + input.h) * static_cast<int>(axes[2].input) +
        input.w;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) box_[axis] = marked(plan.fields[axis], mark, runs[axis]);
    height_ = runs[1].count;
    width_ = runs[2].count;
    last_term_ = width_ - 1;
    is_folded_ = Leaves<int>{runs[0].count, height_, width_}.is_folded();
    if (is_folded_) {  // its lines of 64 count as rows
      // A bit stands for many outputs here, and each would be a leaf, so the box is first trimmed.
      const auto is_other = [&](int w) {
        return indices_[pooling.winners.offset(0, 0, w)] != index_;
      };
      while (box_[2].first < box_[2].last && is_other(box_[2].first)) ++box_[2].first;
      while (box_[2].first < box_[2].last && is_other(box_[2].last)) --box_[2].last;
      box_[1] = {box_[2].first / fold, box_[2].last / fold};
      const bool is_one_line = box_[1].first == box_[1].last;
      box_[2] = is_one_line ? Range{box_[2].first % fold, box_[2].last % fold} : Range{0, fold - 1};
      height_ = kit::ceil_div(width_, fold);
      width_ = fold;
    }
  }

  /// A *team* of 2^team_bits neighbouring lanes must call it, and all of them get the sum. The team
  /// takes an aligned group of leaves at a time, which is a subtree.
  __device__ Sum sum(const Pooling& pooling, int team_bits) const {
    const int team = 1 << team_bits;
    const int member = lane_of_warp() & (team - 1);
    const unsigned members = (all_lanes >> (kit::warp_size - team)) << (lane_of_warp() - member);
    const int last_round = (box_[0].last * height_ + box_[1].last) / leaf_lines;
    SparseTreeSum<Sum> tree;
    int group = 0;
    int layer = box_[0].first;
#pragma unroll 1
    for (int round = (box_[0].first * height_ + box_[1].first) / leaf_lines; round <= last_round;
         ++round) {
      group = kit::max(group, (round * width_ + box_[2].first) >> team_bits);
#pragma unroll 1
      for (; group <= (round * width_ + box_[2].last) >> team_bits; ++group) {
        // A group can begin in an earlier round, which was not in the box, and end in a later one.
        int own_round = round;
        int column = (group << team_bits) + member - round * width_;
        for (; column >= width_; column -= width_) ++own_round;
        Sum subtree = leaf(pooling, own_round * leaf_lines, column, layer);
        for (int lanes = 1; lanes < team; lanes *= 2)
          subtree += __shfl_xor_sync(members, subtree, lanes);
        tree.add(group, subtree);
      }
    }
    return tree.total();
  }

 private:
  struct Range {
    int first;
    int last;
  };

  /// The outputs whose bits are set, counted from the first of `run`.
  __device__ static Range marked(const MarkField& field, unsigned mark, Run<int> run) {
    const int first_group = run.first >> field.shift;
    const std::uint64_t ones = (std::uint64_t{1} << field.width) - 1;
    const std::uint64_t bits = mark >> field.place & ones;
    const auto rotated =
        static_cast<int>((bits | bits << field.width) >> (first_group & (field.width - 1)) & ones);
    const int first = (first_group + __ffs(rotated) - 1) << field.shift;
    const int end = (first_group + 32 - __clz(rotated)) << field.shift;
    return {kit::max(first - run.first, 0), kit::min(end - run.first, run.count) - 1};
  }

  /// The sum of those terms in the box that belong to the leaf from `line` on in `column`. `layer`
  /// follows the lines, which never decrease from call to call.
  __device__ Sum leaf(const Pooling& pooling, int line, int column, int& layer) const {
    Sum sum = 0;
    if (column < box_[2].first || column > box_[2].last) return sum;
    const int last_row =
        is_folded_ ? kit::min(box_[1].last, (last_term_ - column) / fold) : box_[1].last;
    if (last_row < box_[1].first) return sum;
    while (layer * height_ + last_row < line) ++layer;

    // A walk goes down the box's rows, and from the last of a layer to the first of the next.
    struct Walk {
      int at, down, wrap;
    };
    int h = kit::max(line - layer * height_, box_[1].first);
    const auto walk = [&](int first, int layer_step, int row_step) {
      return Walk{first + layer * layer_step + h * row_step, row_step,
                  opaque(layer_step - (last_row - box_[1].first) * row_step)};
    };
    const auto walk_in = [&](const PoolStrides& tensor) {
      return walk(tensor.offset(0, 0, column), tensor.offset(1, 0, 0),
                  is_folded_ ? tensor.offset(0, 0, fold) : tensor.offset(0, 1, 0));
    };
    Walk walks[] = {walk(0, height_, 1), walk_in(pooling.winners), walk_in(pooling.source)};
    const int last_line = kit::min(line + leaf_lines - 1, box_[0].last * height_ + last_row);
#pragma unroll 1
    while (walks[0].at <= last_line) {
      int indices[mark_lines];
      T gradients[mark_lines] = {};
#pragma unroll
      for (int i = 0; i < mark_lines; ++i) {
        indices[i] = -1;
        if (walks[0].at <= last_line) {
          indices[i] = static_cast<int>(indices_[walks[1].at]);
          gradients[i] = gradients_[walks[2].at];
        }
        const bool wraps = h == last_row;
        h = wraps ? box_[1].first : h + 1;
#pragma unroll
        for (Walk& one : walks) one.at += wraps ? one.wrap : one.down;
      }
#pragma unroll
      for (int i = 0; i < mark_lines; ++i) {
        if (indices[i] == index_) sum += static_cast<Sum>(kit::widen(gradients[i]));
      }
    }
    return sum;
  }

  const T* gradients_;
  const std::int64_t* indices_;
  int index_;
  Range box_[3];
  int height_;
  int width_;
  bool is_folded_;
  int last_term_;
};

template <class T>
__global__ void __launch_bounds__(mark_threads, 4)
    sum_marked(const __grid_constant__ Pooling pooling, const __grid_constant__ MarkPlan plan,
               const unsigned* marks) {
  __shared__ std::uint16_t listed[mark_threads * mark_items];
  __shared__ int count;
  const unsigned first = blockIdx.x * (mark_threads * mark_items);
  const auto result = [&](const Site<int>& input) -> T& {
    const PoolDestination& tensor = pooling.destination;
    return static_cast<T*>(tensor.data)[tensor.plane_offset(input.batch, input.group) +
                                        tensor.offset(input.d, input.h, input.w)];
  };
  if (threadIdx.x == 0) count = 0;
  __syncthreads();

  // 1. Clear the block's elements that have no mark, and list the others in any order.
  unsigned own[mark_items];
#pragma unroll
  for (int item = 0; item < mark_items; ++item) {
    const unsigned number = first + item * mark_threads + threadIdx.x;
    own[item] = number < plan.inputs.count ? marks[number] : 0;
  }
#pragma unroll
  for (int item = 0; item < mark_items; ++item) {
    const unsigned place = item * mark_threads + threadIdx.x;
    Site<int> input;
    if (own[item] != 0) {
      listed[atomicAdd(&count, 1)] = place;
    } else if (plan.is_dense) {
      if (first + place < plan.inputs.count)
        static_cast<T*>(pooling.destination.data)[first + place] = T{};
    } else if (plan.inputs.locate(first + place, input)) {
      result(input) = T{};
    }
  }
  __syncthreads();

  // 2. Sum each listed element. The fewer they are, the larger are their boxes, and their teams.
  int team_bits = 0;
  while (team_bits < most_mark_team_bits && count << (team_bits + 1) <= mark_threads) ++team_bits;
  for (int i = threadIdx.x >> team_bits; i < count; i += mark_threads >> team_bits) {
    Site<int> input;
    plan.inputs.locate(first + listed[i], input);
    const MarkedBox<T> box(pooling, plan, input, marks[first + listed[i]]);
    const auto sum = static_cast<kit::Wide<T>>(box.sum(pooling, team_bits));
    if ((threadIdx.x & ((1U << team_bits) - 1)) == 0) result(input) = kit::narrow<T>(sum);
  }
}

}  // namespace

void launch_marks(const PoolLaunch& launch, const MarkPlan& plan) {
  const Call& call = launch.call;
  const std::size_t bytes = std::size_t{plan.inputs.count} * sizeof(unsigned);
  const Scratch marks(call, bytes);
  cuda::clear(marks.as<unsigned>(), bytes, call);
  kit::launch(call.name(), mark_winners, plan.marking(), call.stream().handle, launch.pooling, plan,
              launch.fault, marks.as<unsigned>());
  const auto kernel = dispatch(launch.pooling.dtype, []<class T>(T) { return sum_marked<T>; });
  kit::launch(call.name(), kernel, plan.summing(), call.stream().handle, launch.pooling, plan,
              marks.as<unsigned>());
}

}  // namespace gridstride::detail
