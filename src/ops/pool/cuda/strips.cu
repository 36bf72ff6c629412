// Wide or tall windows that overlap much: their max, their mean, and the mean's gradient.
//
// The windows of one row of results cover the same lines of the source, and differ only in their
// columns. A leaf (see arithmetic.hpp) is up to 16 lines of one column, so those windows share
// their leaves. A block takes several *strips*, each a row of results or a piece of one. It reduces
// every leaf under them once, into shared memory, and then each window joins its own leaves. So a
// result costs about its window's height plus its width in reads, and not their product. For 3 x 5
// windows with stride 1:
//
//   source    x  x  x  x  x  x  x
//             x  x  x  x  x  x  x
//             x  x  x  x  x  x  x
//             |  |  |  |  |  |  |    reduce each column once
//   leaves    a  b  c  d  e  f  g    (shared memory)
//             '-----------'          result 0 joins a to e
//                '-----------'       result 1 joins b to f
//                   '-----------'    result 2 joins c to g
//
// Windows of more than 16 lines have several leaves in a column, one for each *round*. In a mean's
// gradient, the window of an input is the outputs that reach it.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/reducers.cuh"
#include "traverse/float_types.hpp"

namespace gridstride::detail {
namespace {

constexpr int leaf_lines = Leaves<int>::most_lines;

/// What the windows of one row of results have in common.
struct Strip {
  /// Where the row lies, and the offsets of its start in the destination and in the winners.
  int d;
  int h;
  int result_offset;
  int winner_offset;
  /// The windows' first line and its offset in the source, their rows in a layer, and all their
  /// lines.
  int first_d;
  int first_h;
  int source_offset;
  int height;
  int lines;
};

/// One block's work. `Partial` is a max or a sum, from reducers.cuh. `Weighted` is for a mean's
/// gradient whose windows differ in their divisors, so that each term is divided by its own.
template <class T, class Partial, bool Weighted>
class StripBlock {
  using Real = kit::Wide<T>;
  static constexpr bool is_max = Partial::merges_in_any_order;

 public:
  __device__ StripBlock(const Pooling& pooling, const StripPlan& plan, Partial* leaves)
      : pooling_(pooling), plan_(plan), leaves_(leaves), steps_(pooling) {
    const auto [band, tile] = plan.column_tiles.divmod_small(blockIdx.x);
    first_strip_ = band * plan.strips;
    first_result_ = static_cast<int>(tile) * plan.results;
    results_ = kit::min(plan.results, plan.row_results - first_result_);
    first_column_ = run(2, first_result_).first;
  }

  __device__ int strips() const {
    return kit::min<int>(plan_.strips, plan_.sites.count - first_strip_);
  }
  __device__ int results() const { return results_; }

  __device__ Strip describe(int strip) const {
    Site<int> site;
    plan_.sites.locate(first_strip_ + strip, site);
    const Run<int> depths = run(0, site.d);
    const Run<int> rows = run(1, site.h);
    const auto offset = [&](const PoolStrides& tensor, int d, int h) {
      return tensor.plane_offset(site.batch, site.group) + tensor.offset(d, h, 0);
    };
    return {site.d,
            site.h,
            offset(destination(), site.d, site.h),
            offset(pooling_.new_winners, site.d, site.h),
            depths.first,
            rows.first,
            depths.count * rows.count > 0 ? offset(source(), depths.first, rows.first) : 0,
            rows.count,
            depths.count * rows.count};
  }

  /// Reduces one leaf in each item's column, for the block's strip number `place`.
  __device__ void reduce_leaves(const Strip& strip, int place, int round, int group) const {
    const auto column = [&](int item) { return group + item * plan_.item_step; };
    const auto position = [&](int item) {
      return kit::min(first_column_ + column(item), plan_.row_columns - 1);
    };
    const ItemReader<T, ItemKind::spread, pool_items> read(source().data, [&](int item) {
      return strip.source_offset + source().offset(0, 0, position(item));
    });
    int left = kit::min(strip.lines - round * leaf_lines, leaf_lines);
    if (left <= 0) return;
    int d = round == 0 ? 0 : round * leaf_lines / strip.height;
    int h = round * leaf_lines - d * strip.height;
    const auto code = [&](int depth, int row) {
      return depth * steps_.codes[0] + row * steps_.codes[1];
    };
    // With the strides in ordinary registers, a mean's loop needs one instruction for each address.
    const int strides[] = {is_max ? 0 : opaque(source().offset(1, 0, 0)),
                           is_max ? 0 : opaque(source().offset(0, 1, 0))};
    const auto line_offset = [&](int depth, int row) {
      return is_max ? source().offset(depth, row, 0) : depth * strides[0] + row * strides[1];
    };
    Partial partials[pool_items];
#pragma unroll
    for (Partial& partial : partials) partial = Partial::start(code(d, h));
#pragma unroll 1
    for (; left > 0; ++d, h = 0) {
      const int end = kit::min(h + left, strip.height);
      left -= end - h;
#pragma unroll(Weighted ? 1 : 4)
      for (; h < end; ++h) {
        const auto taps = read(line_offset(d, h));
#pragma unroll
        for (int item = 0; item < pool_items; ++item) {
          Real value = taps[item];
          if constexpr (Weighted) {
            // Without `opaque`, the compiler hoists parts of the divisors and spills registers.
            value = Divider<Real>::by(pooling_.geometry.divisor<Real>(
                strip.first_d + d, strip.first_h + h, opaque(position(item))))(value);
          }
          partials[item].take(value, code(d, h));
        }
      }
    }
#pragma unroll
    for (int item = 0; item < pool_items; ++item) leaf(place, round, column(item)) = partials[item];
  }

  /// Joins the leaves of one window, and stores its result.
  __device__ void join(const Strip& strip, int place, int result) const {
    const int w = first_result_ + result;
    const Run<int> columns = run(2, w);
    const int rounds = kit::ceil_div(strip.lines, leaf_lines);
    const auto own = [&](int round, int column) {
      return leaf(place, round, columns.first - first_column_ + column);
    };
    T& stored =
        static_cast<T*>(destination().data)[strip.result_offset + destination().offset(0, 0, w)];
    if constexpr (is_max) {
      Partial best = own(0, 0);
#pragma unroll 1
      for (int round = 0; round < rounds; ++round) {
#pragma unroll 4
        for (int column = 0; column < columns.count; ++column) {
          const Partial next = own(round, column);
          best = best + Partial{next.best, next.code + column};
        }
      }
      stored = kit::narrow<T>(best.best);
      const int at = strip.winner_offset + pooling_.new_winners.offset(0, 0, w);
      if (pooling_.format == WinnerFormat::offsets) {
        static_cast<std::uint8_t*>(pooling_.new_winners.data)[at] = best.code;
      } else if (pooling_.format == WinnerFormat::indices) {
        static_cast<std::int64_t*>(pooling_.new_winners.data)[at] =
            winner_code(pooling_, strip.first_d, strip.first_h, columns.first) + best.code;
      }
    } else {
      const Real sum = add_leaf_tree<Real>(
          rounds, columns.count, [&](int round, int column) { return own(round, column).sum; });
      const Geometry& geometry = pooling_.geometry;
      stored = kit::narrow<T>(
          Weighted ? sum : Divider<Real>::by(geometry.divisor<Real>(strip.d, strip.h, w))(sum));
    }
  }

 private:
  __device__ bool is_gradient() const {
    return !is_max && pooling_.pass == PoolPass::mean_backward;
  }
  __device__ const PoolSource& source() const { return pooling_.source; }
  __device__ const PoolDestination& destination() const { return pooling_.destination; }
  /// The source positions that result `at` reads along one axis.
  __device__ Run<int> run(int axis, int at) const {
    const AxisRule& rule = pooling_.geometry.axes[axis];
    return is_gradient() ? rule.reach(at) : rule.hull(at);
  }
  __device__ Partial& leaf(int place, int round, int column) const {
    return leaves_[place * plan_.strip_step + round * plan_.round_step +
                   column * plan_.column_step];
  }

  const Pooling& pooling_;
  const StripPlan& plan_;
  Partial* leaves_;
  TapSteps<int> steps_;
  unsigned first_strip_;
  int first_result_;
  int results_;
  int first_column_;
};

template <class T, class Partial, bool Weighted>
__global__ void __launch_bounds__(strip_threads, sizeof(T) == 8 ? 3 : 4)
    reduce_strips(const __grid_constant__ Pooling pooling, const __grid_constant__ StripPlan plan) {
  __shared__ Strip strips[most_strips];
  __shared__ Partial leaves[most_strip_leaves];
  const StripBlock<T, Partial, Weighted> block(pooling, plan, leaves);
  const int count = block.strips();

  // 1. One thread for each strip works out where it lies.
  if (threadIdx.x < count) strips[threadIdx.x] = block.describe(static_cast<int>(threadIdx.x));
  __syncthreads();

  // Shares the pairs of a strip and a column out among the threads. Neighbouring threads are
  // neighbours in memory: they take strips in channels-last, and columns in channels-first.
  const auto for_each = [&](const kit::Divisor<std::uint32_t>& inner, int outer, auto visit) {
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < inner.value() * outer; index += strip_threads) {
      const auto [slow, fast] = inner.divmod_small(index);
      const auto place = static_cast<int>(pooling.channels_last ? fast : slow);
      if (place < count) visit(place, static_cast<int>(pooling.channels_last ? slow : fast));
    }
  };

  // 2. Reduce every leaf under the strips into shared memory.
#pragma unroll 1
  for (int round = 0; round < plan.rounds; ++round) {
    for_each(
        plan.leaf_loop, pooling.channels_last ? plan.item_step : count,
        [&](int place, int group) { block.reduce_leaves(strips[place], place, round, group); });
  }
  __syncthreads();

  // 3. Join each window's leaves, and store its result.
  for_each(plan.result_loop, pooling.channels_last ? block.results() : count,
           [&](int place, int result) {
             if (result < block.results()) block.join(strips[place], place, result);
           });
}

}  // namespace

void launch_strips(const PoolLaunch& launch, const StripPlan& plan) {
  const Pooling& pooling = launch.pooling;
  const bool weighted =
      pooling.pass == PoolPass::mean_backward && pooling.geometry.common_divisor == 0;
  dispatch_float(pooling.dtype, [&]<class T>(T) {
    auto kernel = weighted ? reduce_strips<T, PartialMean<T, int>, true>
                           : reduce_strips<T, PartialMean<T, int>, false>;
    if constexpr (is_tuned(dtype_of<T>)) {
      if (pooling.pass == PoolPass::max) kernel = reduce_strips<T, PartialMax<T, int>, false>;
    }
    kit::launch(launch.call.name(), kernel, plan.launch(), launch.call.stream().handle, pooling,
                plan);
  });
}

}  // namespace gridstride::detail
