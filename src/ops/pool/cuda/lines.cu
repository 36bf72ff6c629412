// The max or mean of wide windows with few lines, such as a mean over the tokens of a sequence. It
// also serves a mean's gradient, where the window of an input is the outputs that reach it.
//
// A thread owns one window in four channels, and reads it straight from global memory. Each column
// is one leaf (see arithmetic.hpp), but a leaf alone has too few loads to keep memory busy. So the
// thread takes several columns at a time, line by line, and adds them as one subtree. The mean of a
// single line needs no registers for its leaves, so it takes twice as many.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/reducers.cuh"

namespace gridstride::detail {
namespace {

/// A gradient here has only strided windows. A copy that says so keeps the other rules out of its
/// code.
__device__ AxisRule strided(AxisRule rule) {
  rule.kind = AxisRule::Kind::strided;
  rule.dilation = 1;
  return rule;
}

/// Reduces `Columns` leaves from number `first` on.
template <int Columns, class Partial, class Reader>
__device__ ItemPartials<Partial, pool_items> reduce_columns(const Leaves<int>& leaves, int first,
                                                            const TapSteps<int>& steps,
                                                            const Reader& read) {
  // A max meets the taps of all the columns in row-major order, and so needs only one result.
  constexpr int separate = Partial::merges_in_any_order ? 1 : Columns;
  ItemPartials<Partial, pool_items> columns[separate];
#pragma unroll
  for (int i = 0; i < separate * pool_items; ++i)
    columns[i / pool_items].items[i % pool_items] = Partial::start(first * steps.codes[2]);
  int at[] = {0, 0, first};
  const auto along = [&](const int(&step)[3]) {
    return at[0] * step[0] + at[1] * step[1] + at[2] * step[2];
  };
  // A line is taken one iteration after it is loaded. If both were in the same iteration, the
  // compiler would save registers by waiting for some loads before it issued the others.
  typename Reader::Taps taps[Columns];
  int count = opaque(0);
  int code = 0;
#pragma unroll 1
  for (int left = leaves.lines();; --left) {
#pragma unroll
    for (int w = 0; w < Columns; ++w) {
      if (w >= count) break;
#pragma unroll
      for (int item = 0; item < pool_items; ++item)
        columns[w % separate].items[item].take(taps[w][item], code + w * steps.codes[2]);
    }
    count = leaves.width - at[2];
    if (left == 0 || count <= 0) break;
    code = along(steps.codes);
    const Reader row = read.moved(along(steps.offsets));
#pragma unroll
    for (int w = 0; w < Columns; ++w)
      taps[w] = row(opaque(kit::min(w, count - 1) * steps.offsets[2]));
    if (leaves.is_folded()) {
      at[2] += leaves.fold_columns;
    } else if (++at[1] == leaves.height) {
      at[1] = 0;
      ++at[0];
    }
  }
  return add_subtree<separate>(0, separate, [&](int w) { return columns[w]; });
}

/// The sum of a window that is a single line of `width` taps, `step` apart.
template <int Columns, class Partial, class Reader>
__device__ ItemPartials<Partial, pool_items> add_single_line(int width, int step,
                                                             const Reader& read) {
  using Sums = ItemPartials<Partial, pool_items>;
  const auto add_group = [&](int number) {
    const int count = width - number * Columns;
    typename Reader::Taps taps[Columns] = {};
    Reader column = read.moved(number * Columns * step);
#pragma unroll
    for (int w = 0; w < Columns; ++w, column = column.moved(step)) {
      if (w < count) taps[w] = column(0);
    }
    return add_subtree<Columns>(0, Columns, [&](int w) {
      Sums leaves;
#pragma unroll
      for (int item = 0; item < pool_items; ++item) leaves.items[item] = {taps[w][item]};
      return leaves;
    });
  };
  // These sums start from +0, which makes up for the leaves' not doing so.
  return add_columns<most_line_columns / Columns, Sums>(0, kit::ceil_div(width, Columns),
                                                        add_group);
}

/// The sum of a gradient whose windows differ in their divisors, so that each term is divided by
/// its own. That takes more instructions than the loads, so it goes one leaf at a time.
template <class Partial, class Reader>
__device__ ItemPartials<Partial, pool_items> add_weighted(const Pooling& pooling,
                                                          const Run<int> (&runs)[3],
                                                          const Reader& read) {
  using Real = typename Partial::Real;
  using Sums = ItemPartials<Partial, pool_items>;
  const Leaves<int> leaves{runs[0].count, runs[1].count, runs[2].count};
  const auto size = [&](int axis, int term) {
    const Geometry& geometry = pooling.geometry;
    return static_cast<Real>(
        strided(geometry.axes[axis]).mean_size(runs[axis].first + term, geometry.count_padding));
  };
  return add_columns<most_line_columns, Sums>(0, leaves.count(), [&](int column) {
    Sums sums;
    auto [d, h, w, terms] = leaves[column];
#pragma unroll 1
    for (; terms > 0; --terms) {
      const auto taps = read(pooling.source.offset(d, h, w));
      const auto divide = Divider<Real>::by(size(0, d) * size(1, h) * size(2, w));
#pragma unroll
      for (int item = 0; item < pool_items; ++item) sums.items[item].sum += divide(taps[item]);
      if (leaves.is_folded()) {
        w += leaves.fold_columns;
      } else if (++h == leaves.height) {
        h = 0;
        ++d;
      }
    }
    return sums;
  });
}

template <class T, ItemKind Kind, class Partial>
__global__ void __launch_bounds__(line_threads, line_blocks)
    reduce_lines(const __grid_constant__ Pooling pooling, const __grid_constant__ LinePlan plan) {
  // 1. Find this thread's window.
  Site<int> site;
  if (!plan.sites.locate(blockIdx.x * line_threads + threadIdx.x, site)) return;
  const AxisRule* const axes = pooling.geometry.axes;
  const bool is_gradient = !Partial::merges_in_any_order && pooling.pass == PoolPass::mean_backward;
  const bool is_weighted = is_gradient && pooling.geometry.common_divisor == 0;
  const auto terms = [&](int axis, int result) {
    return is_gradient ? strided(axes[axis]).reach(result) : axes[axis].hull(result);
  };
  const Run<int> runs[] = {terms(0, site.d), terms(1, site.h), terms(2, site.w)};
  const Leaves<int> leaves{runs[0].count, runs[1].count, runs[2].count};
  const auto channel = [&](int item) {
    if (Kind == ItemKind::packed) return site.group * pool_items + item;
    return kit::min<int>(site.group + item * plan.groups, pooling.channels - 1);
  };
  const ItemReader<T, Kind, pool_items> read(pooling.source.data, [&](int item) {
    return pooling.source.plane_offset(site.batch, channel(item)) +
           pooling.source.offset(runs[0].first, runs[1].first, runs[2].first);
  });

  // 2. Reduce its columns, several at a time.
  constexpr int columns = line_columns(Kind == ItemKind::packed);
  const TapSteps<int> steps(pooling);
  const auto group = [&](int number) {
    return reduce_columns<columns, Partial>(leaves, number * columns, steps, read);
  };
  const int groups = kit::ceil_div(leaves.columns(), columns);
  ItemPartials<Partial, pool_items> results;
  if constexpr (Partial::merges_in_any_order) {
    for (Partial& result : results.items) result = Partial::none();
#pragma unroll 1
    for (int number = 0; number < groups; ++number) results = results + group(number);
  } else if (is_weighted) {
    results = add_weighted<Partial>(pooling, runs, read);
  } else if (leaves.lines() == 1) {
    results = add_single_line<2 * columns, Partial>(leaves.width, steps.offsets[2], read);
  } else {
    results = add_columns<most_line_columns / columns, ItemPartials<Partial, pool_items>>(0, groups,
                                                                                          group);
  }

  // 3. Store the results. The means share their divisor.
  if constexpr (Partial::merges_in_any_order) {
    const int first_code = pooling.format == WinnerFormat::indices
                               ? winner_code(pooling, runs[0].first, runs[1].first, runs[2].first)
                               : 0;
#pragma unroll
    for (int item = 0; item < pool_items; ++item)
      results.items[item].store(pooling, {site.batch, channel(item), {site.d, site.h, site.w}},
                                first_code);
  } else {
    using Real = kit::Wide<T>;
    const Geometry& geometry = pooling.geometry;
    const auto divide =
        Divider<Real>::by(is_gradient ? static_cast<Real>(geometry.common_divisor)
                                      : geometry.divisor<Real>(site.d, site.h, site.w));
    const PoolDestination& tensor = pooling.destination;
    T* const first = static_cast<T*>(tensor.data) + tensor.offset(site.d, site.h, site.w);
#pragma unroll
    for (int item = 0; item < pool_items; ++item) {
      const Real sum = results.items[item].sum;
      first[tensor.plane_offset(site.batch, channel(item))] =
          kit::narrow<T>(is_weighted ? sum : divide(sum));
    }
  }
}

template <class T, class Partial>
void launch_with(const PoolLaunch& launch, const LinePlan& plan) {
  auto kernel = reduce_lines<T, ItemKind::spread, Partial>;
  if constexpr (is_tuned(dtype_of<T>)) {
    if (plan.item_kind == ItemKind::packed) kernel = reduce_lines<T, ItemKind::packed, Partial>;
  }
  kit::launch(launch.call.name(), kernel, plan.launch(), launch.call.stream().handle,
              launch.pooling, plan);
}

}  // namespace

void launch_lines(const PoolLaunch& launch, const LinePlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>)) {
      if (launch.pooling.pass == PoolPass::max)
        return launch_with<T, PartialMax<T, int>>(launch, plan);
    }
    if constexpr (kit::is_float<T>) launch_with<T, PartialMean<T, int>>(launch, plan);
  });
}

}  // namespace gridstride::detail
