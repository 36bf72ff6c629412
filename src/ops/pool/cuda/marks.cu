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
// A team of up to 32 lanes sums a box, and each lane takes one of its leaves at a time.
//
// So the cost follows the number of outputs, and not the area of a window.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/check_winner.cuh"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "runtime/scratch.hpp"
#include "traverse/lanes.cuh"

namespace gridstride::detail {
namespace {

/// A thread takes one position of the output, in several planes.
__global__ void __launch_bounds__(mark_threads, mark_blocks)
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
    // Beside the fence of a fault's report, `atomicOr` would be compiled to fetch the old word.
    if (is_first && is_tap)
      asm volatile("red.global.or.b32 [%0], %1;" ::"l"(marks + winner), "r"(ends));
  }
  if (bad_channel >= 0)
    check_winner(pooling, {site.batch, bad_channel, {site.d, site.h, site.w}}, fault);
}

/// A `TreeSum` whose values are +0, except those that are added, in rising order of their places.
template <class Sum>
class SparseTreeSum {
 public:
  /// One sum for each level. It is not a member, which would put all the others in local memory.
  using Stack = Sum[32];

  __device__ explicit SparseTreeSum(Stack& pending) : pending_(pending) {}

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
#pragma unroll 1
    for (; (levels_ & levels) != 0; levels_ &= levels_ - 1) sum_ = pending_[--depth_] + sum_;
  }

  Stack& pending_;
  Sum sum_ = 0;
  unsigned levels_ = 0;
  unsigned place_ = 0;
  int depth_ = 0;
};

constexpr int leaf_lines = Leaves<int>::most_lines;
constexpr int fold = Leaves<int>::fold_columns;

struct Range {
  int first;
  int last;

  __device__ int count() const { return last - first + 1; }
};

/// The outputs whose bits are set, counted from the first of `run`.
__device__ Range marked_range(const MarkField& field, unsigned mark, Run<int> run) {
  const int first_group = run.first >> field.shift;
  const std::uint64_t ones = (std::uint64_t{1} << field.width) - 1;
  const std::uint64_t bits = mark >> field.place & ones;
  const auto rotated =
      static_cast<int>((bits | bits << field.width) >> (first_group & (field.width - 1)) & ones);
  const int first = (first_group + __ffs(rotated) - 1) << field.shift;
  const int end = (first_group + 32 - __clz(rotated)) << field.shift;
  return {kit::max(first - run.first, 0), kit::min(end - run.first, run.count) - 1};
}

__device__ int offset_of(const PoolStrides& tensor, const Site<int>& site) {
  return tensor.plane_offset(site.batch, site.group) + tensor.offset(site.d, site.h, site.w);
}

/// The outputs that reach one marked element, and the box that holds all those that chose it. The
/// box counts from the first of those outputs.
struct alignas(16) MarkedBox {
  /// The element's offset in the destination, and its index in its plane.
  int result;
  int index;
  /// The offsets of the first output that reaches it.
  int first_gradient;
  int first_index;
  /// The rows and columns of those outputs. The lines of a folded row count as rows.
  unsigned height;
  unsigned width;
  /// The length of a folded row, and otherwise 0.
  int folded_length;
  /// Of 16 lines of the box, from the last row of a layer on, a bit for each that ends a layer.
  unsigned layer_ends;
  Range layers;
  Range rows;
  Range columns;
  Range leaves;
};

__device__ MarkedBox find_box(const Pooling& pooling, const Site<int>& input, const MarkPlan& plan,
                              unsigned mark) {
  const AxisRule* const axes = pooling.geometry.axes;
  const Run<int> d = axes[0].reach(input.d);
  const Run<int> h = axes[1].reach(input.h);
  const Run<int> w = axes[2].reach(input.w);
  const Site<int> corner{input.batch, input.group, d.first, h.first, w.first};
  MarkedBox box{.result = offset_of(pooling.destination, input),
                .index = winner_code(pooling, input.d, input.h, input.w),
                .first_gradient = offset_of(pooling.source, corner),
                .first_index = offset_of(pooling.winners, corner),
                .height = static_cast<unsigned>(h.count),
                .width = static_cast<unsigned>(w.count),
                .layers = marked_range(plan.fields[0], mark, d),
                .rows = marked_range(plan.fields[1], mark, h),
                .columns = marked_range(plan.fields[2], mark, w)};
  if (Leaves<int>{d.count, h.count, w.count}.is_folded()) {
    // A bit stands for many outputs here, and each would be a leaf, so the range is first trimmed.
    const auto* const indices = static_cast<const std::int64_t*>(pooling.winners.data);
    const auto is_other = [&](int column) {
      return indices[box.first_index + pooling.winners.offset(0, 0, column)] != box.index;
    };
    auto [first, last] = box.columns;
    while (first < last && is_other(first)) ++first;
    while (first < last && is_other(last)) --last;
    box.rows = {first / fold, last / fold};
    box.columns = box.rows.count() == 1 ? Range{first % fold, last % fold} : Range{0, fold - 1};
    box.height = kit::ceil_div(w.count, fold);
    box.width = fold;
    box.folded_length = w.count;
  }
  box.layer_ends = 1;
  for (int lines = box.rows.count(); lines < leaf_lines; lines *= 2)
    box.layer_ends |= box.layer_ends << lines;
  const auto leaf_at = [&](int layer, int row, int column) {
    return static_cast<int>((layer * box.height + row) / leaf_lines * box.width + column);
  };
  box.leaves = {leaf_at(box.layers.first, box.rows.first, box.columns.first),
                leaf_at(box.layers.last, box.rows.last, box.columns.last)};
  return box;
}

/// A line of a box, and how many of the box's lines come before it.
struct BoxLine {
  int layer;
  int row;
  int rank;
};

/// The first line of the box from `line` on, which counts all the lines that reach the element.
__device__ BoxLine first_line_from(const MarkedBox& box, unsigned line) {
  int layer = static_cast<int>(line / box.height);
  int row = kit::max(static_cast<int>(line % box.height), box.rows.first);
  if (row > box.rows.last) ++layer, row = box.rows.first;
  if (layer < box.layers.first) layer = box.layers.first, row = box.rows.first;
  const int rank = (layer - box.layers.first) * box.rows.count() + row - box.rows.first;
  return {layer, row, kit::min(rank, box.layers.count() * box.rows.count())};
}

/// Goes down a column of a box in one tensor: row by row, and then on to the next layer.
template <class Element>
class ColumnWalk {
 public:
  __device__ ColumnWalk(const PoolSource& tensor, int corner, const MarkedBox& box, BoxLine line,
                        int column)
      : row_step_(box.folded_length > 0 ? tensor.offset(0, 0, fold) : tensor.offset(0, 1, 0)),
        layer_step_(opaque(tensor.offset(1, 0, 0) - (box.rows.count() - 1) * row_step_)),
        at_(opaque(static_cast<const Element*>(tensor.data) +
                   (corner + tensor.offset(line.layer, 0, column) + line.row * row_step_))) {}

  __device__ const Element* at() const { return at_; }
  __device__ void step(bool ends_layer) {
    at_ = opaque(at_ + (ends_layer ? layer_step_ : row_step_));
  }

 private:
  int row_step_;
  int layer_step_;
  const Element* at_;
};

/// The sum of the gradients that one leaf sends to the element.
template <class T>
__device__ SumOf<T> sum_leaf(const Pooling& pooling, const MarkedBox& box, unsigned leaf) {
  // 1. Find the leaf's lines in the box.
  const auto column = static_cast<int>(leaf % box.width);
  const unsigned line = leaf / box.width * leaf_lines;
  unsigned end = line + leaf_lines;
  if (box.folded_length > 0)
    end = kit::min<unsigned>(end, kit::ceil_div(box.folded_length - column, fold));
  const BoxLine first = first_line_from(box, line);
  const bool is_in_box = column >= box.columns.first && column <= box.columns.last;
  int terms = is_in_box ? first_line_from(box, end).rank - first.rank : 0;
  unsigned layer_ends = box.layer_ends << kit::min(box.rows.last - first.row, leaf_lines);

  // 2. Load several at once, and add those that chose the element.
  ColumnWalk<std::int64_t> index(pooling.winners, box.first_index, box, first, column);
  ColumnWalk<T> gradient(pooling.source, box.first_gradient, box, first, column);
  SumOf<T> sum = 0;
#pragma unroll 1
  for (; terms > 0; terms -= mark_lines, layer_ends >>= mark_lines) {
    int indices[mark_lines];
    kit::Pack<T, 1> gradients[mark_lines];
#pragma unroll
    for (int i = 0; i < mark_lines; ++i) {
      indices[i] = -1;
      if (i < terms) {
        indices[i] = static_cast<int>(*index.at());
        gradients[i] = kit::Pack<T, 1>::load(gradient.at());
      }
      index.step((layer_ends >> i & 1) != 0);
      gradient.step((layer_ends >> i & 1) != 0);
    }
#pragma unroll
    for (int i = 0; i < mark_lines; ++i) {
      if (indices[i] == box.index) sum += static_cast<SumOf<T>>(gradients[i].wide(0));
    }
  }
  return sum;
}

/// The tree sum of one value from each of `team` neighbouring lanes, which `members` names.
template <class Sum>
__device__ Sum join_team(Sum value, int team, unsigned members) {
  for (int lanes = 1; lanes < team; lanes *= 2) value += __shfl_xor_sync(members, value, lanes);
  return value;
}

/// A *team* of 2^team_bits neighbouring lanes must call it, and all of them get the sum. The team
/// takes an aligned group of leaves at a time, which is a subtree.
template <class T>
__device__ SumOf<T> sum_box(const Pooling& pooling, const MarkedBox& box, int team_bits) {
  const int team = 1 << team_bits;
  const int member = lane_of_warp() & (team - 1);
  const unsigned members = (all_lanes >> (kit::warp_size - team)) << (lane_of_warp() - member);
  typename SparseTreeSum<SumOf<T>>::Stack pending;
  SparseTreeSum<SumOf<T>> tree(pending);
#pragma unroll 1
  for (int leaf = box.leaves.first;;) {
    const int group = leaf >> team_bits;
    SumOf<T> subtree = sum_leaf<T>(pooling, box, group * team + member);
    // A shuffle among some lanes first takes several instructions to gather them.
    subtree = team == kit::warp_size ? join_team(subtree, kit::warp_size, all_lanes)
                                     : join_team(subtree, team, members);
    tree.add(group, subtree);

    // Move on to the next leaf that lies in one of the box's columns.
    leaf = (group + 1) * team;
    if (leaf > box.leaves.last) return tree.total();
    const auto column = static_cast<int>(leaf % box.width);
    if (column < box.columns.first) leaf += box.columns.first - column;
    if (column > box.columns.last) leaf += box.columns.first - column + box.width;
  }
}

/// `marks` may be the destination.
template <class T>
__global__ void __launch_bounds__(mark_threads, mark_blocks)
    sum_marked(const __grid_constant__ Pooling pooling, const __grid_constant__ MarkPlan plan,
               const unsigned* marks) {
  constexpr int elements = mark_threads * mark_items;
  __shared__ std::uint16_t listed[elements];
  __shared__ int count;
  __shared__ MarkedBox boxes[mark_threads];
  const unsigned first = blockIdx.x * elements;
  T* const results = static_cast<T*>(pooling.destination.data);
  if (threadIdx.x == 0) count = 0;
  __syncthreads();

  // 1. Clear the block's elements that have no mark, and list the others in any order.
  unsigned marked_items = 0;
#pragma unroll
  for (int item = 0; item < mark_items; ++item) {
    const unsigned number = first + item * mark_threads + threadIdx.x;
    if (number < plan.inputs.count && marks[number] != 0) marked_items |= 1U << item;
  }
#pragma unroll 1
  for (int item = 0; item < mark_items && !plan.marks_destination; ++item) {
    const unsigned number = first + item * mark_threads + threadIdx.x;
    if (number >= plan.inputs.count || (marked_items >> item & 1) != 0) continue;
    Site<int> input;
    if (!plan.is_dense) plan.inputs.locate(number, input);
    results[plan.is_dense ? static_cast<int>(number) : offset_of(pooling.destination, input)] = T{};
  }
  for (; marked_items != 0; marked_items &= marked_items - 1) {
    const int item = __ffs(static_cast<int>(marked_items)) - 1;
    listed[atomicAdd(&count, 1)] = item * mark_threads + threadIdx.x;
  }
  __syncthreads();

  // The fewer elements are marked, the larger are their boxes, and their teams.
  int team_bits = 0;
  while (1 << team_bits < kit::warp_size &&
         (count * outputs_per_mark_lane << (team_bits + 1)) <= elements)
    ++team_bits;
  for (int done = 0; done < count; done += mark_threads) {
    // 2. Each thread finds the box of one listed element.
    const int batch = kit::min(count - done, mark_threads);
    if (threadIdx.x < batch) {
      const unsigned number = first + listed[done + threadIdx.x];
      Site<int> input;
      plan.inputs.locate(number, input);
      boxes[threadIdx.x] = find_box(pooling, input, plan, marks[number]);
    }
    __syncthreads();

    // 3. The teams take turns at summing those boxes.
#pragma unroll 1
    for (int i = threadIdx.x >> team_bits; i < batch; i += mark_threads >> team_bits) {
      const auto sum = static_cast<kit::Wide<T>>(sum_box<T>(pooling, boxes[i], team_bits));
      if ((threadIdx.x & ((1U << team_bits) - 1)) == 0)
        results[boxes[i].result] = kit::narrow<T>(sum);
    }
    __syncthreads();
  }
}

}  // namespace

void launch_marks(const PoolLaunch& launch, const MarkPlan& plan) {
  const Call& call = launch.call;
  const std::size_t bytes = std::size_t{plan.inputs.count} * sizeof(unsigned);
  const Scratch scratch(call, plan.marks_destination ? 0 : bytes);
  auto* const marks = plan.marks_destination
                          ? static_cast<unsigned*>(launch.pooling.destination.data)
                          : scratch.as<unsigned>();
  cuda::clear(marks, bytes, call);
  kit::launch(call.name(), mark_winners, plan.marking(), call.stream().handle, launch.pooling, plan,
              launch.fault, marks);
  const auto kernel = dispatch(launch.pooling.dtype, []<class T>(T) { return sum_marked<T>; });
  kit::launch(call.name(), kernel, plan.summing(), call.stream().handle, launch.pooling, plan,
              marks);
}

}  // namespace gridstride::detail
