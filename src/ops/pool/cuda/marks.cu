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
// Boxes differ much in size, so a thread of the second kernel takes one leaf of a box, and not the
// whole box. Each marked element lists its leaves, the block shares them out, and the element then
// joins their sums.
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

/// From one line of a box to the next in a tensor.
__device__ int row_step(const PoolStrides& tensor, bool is_folded) {
  return is_folded ? tensor.offset(0, 0, fold) : tensor.offset(0, 1, 0);
}

/// What the leaves of one marked element have in common.
struct alignas(8) LeafOwner {
  /// The element's index in its plane.
  int index;
  /// The rows of its box in each layer, or 0 if the box is folded.
  int rows;
};

/// The part of one leaf that lies in a box.
struct alignas(16) LeafTask {
  /// The offsets of its first term.
  int gradient_at;
  int index_at;
  unsigned terms : 8;
  /// The thread that listed it.
  unsigned owner : 8;
  /// A bit for each term that is in the last row of its layer.
  unsigned layer_ends : 16;
  /// Its place in the tree.
  unsigned leaf;
};
static_assert(mark_threads <= 1 << 8);

/// The outputs that reach one marked element, as lines and columns, and the box that holds all
/// those that chose it. It lists the leaves that meet the box, in the order of the tree.
class MarkedBox {
 public:
  /// It has no leaves.
  MarkedBox() = default;

  __device__ MarkedBox(const Pooling& pooling, const MarkPlan& plan, const Site<int>& input,
                       unsigned mark) {
    const AxisRule* const axes = pooling.geometry.axes;
    const Run<int> d = axes[0].reach(input.d);
    const Run<int> h = axes[1].reach(input.h);
    const Run<int> w = axes[2].reach(input.w);
    const Site<int> corner{input.batch, input.group, d.first, h.first, w.first};
    gradient_at_ = offset_of(pooling.source, corner);
    index_at_ = offset_of(pooling.winners, corner);
    layers_ = marked_range(plan.fields[0], mark, d);
    rows_ = marked_range(plan.fields[1], mark, h);
    columns_ = marked_range(plan.fields[2], mark, w);
    height_ = h.count;
    width_ = last_width_ = w.count;
    is_folded_ = Leaves<int>{d.count, h.count, w.count}.is_folded();
    if (is_folded_) fold_row(pooling.winners, winner_code(pooling, input.d, input.h, input.w));

    round_ = (layers_.first * height_ + rows_.first) / leaf_lines;
    column_ = columns_.first;
    const int last_round = (layers_.last * height_ + rows_.last) / leaf_lines;
    unlisted_ = (last_round - round_ + 1) * columns_.count();
  }

  __device__ int owner_rows() const { return is_folded_ ? 0 : rows_.count(); }
  __device__ int unlisted() const { return unlisted_; }

  /// Writes the next `count` leaves.
  __device__ void list(const Pooling& pooling, LeafTask* tasks, int count) {
    unlisted_ -= count;
#pragma unroll 1
    while (count > 0) {
      // 1. The leaves of one round have the same lines.
      const Line first = first_line_from(round_ * leaf_lines);
      const int terms = first_line_from((round_ + 1) * leaf_lines).rank - first.rank;
      const int last_terms = first.row + terms == height_ ? terms - 1 : terms;
      const auto start = [&](const PoolStrides& tensor) {
        return tensor.offset(first.layer, 0, column_) + first.row * row_step(tensor, is_folded_);
      };
      LeafTask task{.gradient_at = gradient_at_ + start(pooling.source),
                    .index_at = index_at_ + start(pooling.winners),
                    .owner = threadIdx.x,
                    .layer_ends = layer_ends(first.row),
                    .leaf = static_cast<unsigned>(round_ * width_ + column_)};

      // 2. Go along its columns.
#pragma unroll 1
      for (; count > 0 && column_ <= columns_.last; --count, ++column_, ++task.leaf) {
        task.terms = column_ < last_width_ ? terms : last_terms;
        *tasks++ = task;
        task.gradient_at += pooling.source.offset(0, 0, 1);
        task.index_at += pooling.winners.offset(0, 0, 1);
      }
      if (column_ > columns_.last) column_ = columns_.first, ++round_;
    }
  }

 private:
  /// A line of the box, and how many of the box's lines come before it.
  struct Line {
    int layer;
    int row;
    int rank;
  };

  /// Turns a single long row into lines of 64, which then count as rows.
  __device__ void fold_row(const PoolSource& winners, int index) {
    // A bit stands for many outputs here, and each would be a leaf, so the range is first trimmed.
    const auto is_other = [&](int column) {
      const int at = index_at_ + winners.offset(0, 0, column);
      return static_cast<const std::int64_t*>(winners.data)[at] != index;
    };
    auto [first, last] = columns_;
    while (first < last && is_other(first)) ++first;
    while (first < last && is_other(last)) --last;
    rows_ = {first / fold, last / fold};
    columns_ = rows_.count() == 1 ? Range{first % fold, last % fold} : Range{0, fold - 1};
    height_ = kit::ceil_div(width_, fold);
    last_width_ = width_ - (height_ - 1) * fold;
    width_ = fold;
  }

  /// The box's first line from `line` on, which counts all the lines that reach the element.
  __device__ Line first_line_from(unsigned line) const {
    int layer = static_cast<int>(line / height_);
    int row = kit::max(static_cast<int>(line % height_), rows_.first);
    if (row > rows_.last) ++layer, row = rows_.first;
    if (layer < layers_.first) layer = layers_.first, row = rows_.first;
    const int rank = (layer - layers_.first) * rows_.count() + row - rows_.first;
    return {layer, row, kit::min(rank, layers_.count() * rows_.count())};
  }

  /// See `LeafTask`. `row` is that of the first term.
  __device__ unsigned layer_ends(int row) const {
    unsigned bits = 1;
#pragma unroll 1
    for (int lines = rows_.count(); lines < leaf_lines; lines *= 2) bits |= bits << lines;
    return is_folded_ ? 0 : bits << kit::min(rows_.last - row, leaf_lines);
  }

  /// The offsets of the first output that reaches the element. The ranges count from there.
  int gradient_at_;
  int index_at_;
  Range layers_;
  Range rows_;
  Range columns_;
  /// The rows and columns that reach the element. Only a folded row has a shorter last line.
  int height_;
  int width_;
  int last_width_;
  bool is_folded_;
  /// The next leaf to list, and how many are left.
  int round_;
  int column_;
  int unlisted_ = 0;
};

/// Goes down a column of a box in one tensor: row by row, and then on to the next layer.
template <class Element>
class ColumnWalk {
 public:
  __device__ ColumnWalk(const PoolSource& tensor, int first, LeafOwner owner)
      : row_step_(row_step(tensor, owner.rows == 0)),
        layer_step_(opaque(tensor.offset(1, 1 - owner.rows, 0))),
        at_(static_cast<const Element*>(tensor.data) + first) {}

  __device__ const Element* at() const { return opaque(at_); }
  __device__ void step(bool ends_layer) { at_ = at() + (ends_layer ? layer_step_ : row_step_); }

 private:
  int row_step_;
  int layer_step_;
  const Element* at_;
};

/// The sum of the gradients that one leaf sends to its element.
template <class T>
__device__ SumOf<T> sum_leaf(const Pooling& pooling, LeafTask task, LeafOwner owner) {
  ColumnWalk<std::int64_t> index(pooling.winners, task.index_at, owner);
  ColumnWalk<T> gradient(pooling.source, task.gradient_at, owner);
  SumOf<T> sum = 0;
  unsigned layer_ends = task.layer_ends;
#pragma unroll 1
  for (int terms = task.terms; terms > 0; terms -= mark_lines, layer_ends >>= mark_lines) {
    int indices[mark_lines];
    kit::Pack<T, 1> gradients[mark_lines];
#pragma unroll
    for (int i = 0; i < mark_lines; ++i) {
      const std::int64_t* const own_index = index.at();
      const T* const own_gradient = gradient.at();
      indices[i] = -1;
      if (i < terms) {
        indices[i] = static_cast<int>(*own_index);
        gradients[i] = kit::Pack<T, 1>::load(own_gradient);
      }
      index.step((layer_ends >> i & 1) != 0);
      gradient.step((layer_ends >> i & 1) != 0);
    }
#pragma unroll
    for (int i = 0; i < mark_lines; ++i) {
      if (indices[i] == owner.index) sum += static_cast<SumOf<T>>(gradients[i].wide(0));
    }
  }
  return sum;
}

/// Returns the sum of each thread's box. Every thread of the block must call it.
template <class T>
__device__ SumOf<T> sum_boxes(const Pooling& pooling, MarkedBox& box, int index) {
  __shared__ LeafTask tasks[mark_tasks];
  __shared__ SumOf<T> sums[mark_tasks];
  __shared__ LeafOwner owners[mark_threads];
  __shared__ int taken;
  if (box.unlisted() > 0) owners[threadIdx.x] = {index, box.owner_rows()};
  typename SparseTreeSum<SumOf<T>>::Stack pending;
  SparseTreeSum<SumOf<T>> tree(pending);
  for (;;) {
    if (threadIdx.x == 0) taken = 0;
    if (!__syncthreads_or(box.unlisted() > 0)) return tree.total();

    // 1. List as many leaves as there is room for. Which boxes get the room changes no sum.
    const int wanted = kit::min(box.unlisted(), mark_tasks);
    const int first = wanted > 0 ? kit::min(atomicAdd(&taken, wanted), mark_tasks) : 0;
    const int count = kit::min(wanted, mark_tasks - first);
    box.list(pooling, tasks + first, count);
    __syncthreads();

    // 2. All threads sum them.
    const int end = kit::min(taken, mark_tasks);
#pragma unroll 1
    for (int i = threadIdx.x; i < end; i += mark_threads) {
      const LeafTask task = tasks[i];
      sums[i] = sum_leaf<T>(pooling, task, owners[task.owner]);
    }
    __syncthreads();

    // 3. Each box adds its own to its tree.
#pragma unroll 1
    for (int i = first; i < first + count; ++i) tree.add(tasks[i].leaf, sums[i]);
  }
}

/// `marks` may be the destination.
template <class T>
__global__ void __launch_bounds__(mark_threads, mark_blocks)
    sum_marked(const __grid_constant__ Pooling pooling, const __grid_constant__ MarkPlan plan,
               const unsigned* marks) {
  __shared__ std::uint16_t listed[mark_threads * mark_items];
  __shared__ int count;
  const unsigned first = blockIdx.x * (mark_threads * mark_items);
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

  // 2. Each thread finds the box of one listed element, and the block sums those boxes.
  for (int done = 0; done < count; done += mark_threads) {
    const bool has_element = done + threadIdx.x < count;
    MarkedBox box;
    int index = 0;
    int result_at = 0;
    if (has_element) {
      const unsigned number = first + listed[done + threadIdx.x];
      Site<int> input;
      plan.inputs.locate(number, input);
      box = MarkedBox(pooling, plan, input, marks[number]);
      index = winner_code(pooling, input.d, input.h, input.w);
      result_at = offset_of(pooling.destination, input);
    }
    const auto sum = static_cast<kit::Wide<T>>(sum_boxes<T>(pooling, box, index));
    if (has_element) results[result_at] = kit::narrow<T>(sum);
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
