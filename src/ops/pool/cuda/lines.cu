// The max or mean of wide windows with few lines, such as a mean over the tokens of a sequence.
//
// A thread owns one window in four channels, and reads it straight from global memory. Each column
// is one leaf (see arithmetic.hpp), but a leaf alone has too few loads to keep memory busy. So the
// thread takes eight columns at a time, line by line, and adds them as one subtree.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/reducers.cuh"

namespace gridstride::detail {
namespace {

/// Reduces `line_columns` leaves from number `first` on.
template <class Partial, class Reader>
__device__ ItemPartials<Partial, pool_items> reduce_columns(const Leaves<int>& leaves, int first,
                                                            const TapSteps<int>& steps,
                                                            const Reader& read) {
  // A max meets the taps of all the columns in row-major order, and so needs only one result.
  constexpr int separate = Partial::merges_in_any_order ? 1 : line_columns;
  ItemPartials<Partial, pool_items> columns[separate];
#pragma unroll
  for (int i = 0; i < separate * pool_items; ++i)
    columns[i / pool_items].items[i % pool_items] = Partial::start(first * steps.codes[2]);
  int at[] = {0, 0, first};
#pragma unroll 1
  for (int line = leaves.lines(); line > 0 && at[2] < leaves.width; --line) {
    const auto along = [&](const int(&step)[3]) {
      return at[0] * step[0] + at[1] * step[1] + at[2] * step[2];
    };
    const int count = leaves.width - at[2];
    const Reader row = read.moved(along(steps.offsets));
    typename Reader::Taps taps[line_columns];
#pragma unroll
    for (int w = 0; w < line_columns; ++w)
      taps[w] = row(opaque(kit::min(w, count - 1) * steps.offsets[2]));
#pragma unroll
    for (int i = 0; i < line_columns * pool_items; ++i) {
      const int w = i / pool_items;
      if (w < count)
        columns[w % separate].items[i % pool_items].take(taps[w][i % pool_items],
                                                         along(steps.codes) + w * steps.codes[2]);
    }
    if (leaves.is_folded()) {
      at[2] += leaves.fold_columns;
    } else if (++at[1] == leaves.height) {
      at[1] = 0;
      ++at[0];
    }
  }
  return add_subtree<separate>(0, separate, [&](int w) { return columns[w]; });
}

template <class T, ItemKind Kind, class Partial>
__global__ void __launch_bounds__(line_threads, line_blocks)
    reduce_lines(const __grid_constant__ Pooling pooling, const __grid_constant__ LinePlan plan) {
  // 1. Find this thread's window.
  Site<int> site;
  if (!plan.sites.locate(blockIdx.x * line_threads + threadIdx.x, site)) return;
  const AxisRule* const axes = pooling.geometry.axes;
  const Run<int> hulls[] = {axes[0].hull(site.d), axes[1].hull(site.h), axes[2].hull(site.w)};
  const Leaves<int> leaves{hulls[0].count, hulls[1].count, hulls[2].count};
  const auto channel = [&](int item) {
    if (Kind == ItemKind::packed) return site.group * pool_items + item;
    return kit::min<int>(site.group + item * plan.groups, pooling.channels - 1);
  };
  const ItemReader<T, Kind, pool_items> read(pooling.source.data, [&](int item) {
    return pooling.source.plane_offset(site.batch, channel(item)) +
           pooling.source.offset(hulls[0].first, hulls[1].first, hulls[2].first);
  });

  // 2. Reduce its columns, eight at a time.
  const TapSteps<int> steps(pooling);
  const auto group = [&](int number) {
    return reduce_columns<Partial>(leaves, number * line_columns, steps, read);
  };
  const int groups = kit::ceil_div(leaves.columns(), line_columns);
  ItemPartials<Partial, pool_items> results;
  if constexpr (Partial::merges_in_any_order) {
    for (Partial& result : results.items) result = Partial::none();
#pragma unroll 1
    for (int number = 0; number < groups; ++number) results = results + group(number);
  } else {
    results = add_columns<most_line_columns / line_columns, ItemPartials<Partial, pool_items>>(
        0, groups, group);
  }

  // 3. Store the results.
  const int first_code = pooling.format == WinnerFormat::indices
                             ? winner_code(pooling, hulls[0].first, hulls[1].first, hulls[2].first)
                             : 0;
#pragma unroll
  for (int item = 0; item < pool_items; ++item)
    results.items[item].store(pooling, {site.batch, channel(item), {site.d, site.h, site.w}},
                              first_code);
}

template <class T, class Partial>
void launch_with(const PoolLaunch& launch, const LinePlan& plan) {
  const auto kernel = plan.item_kind == ItemKind::packed
                          ? reduce_lines<T, ItemKind::packed, Partial>
                          : reduce_lines<T, ItemKind::spread, Partial>;
  kit::launch(launch.call.name(), kernel, plan.launch(), launch.call.stream().handle,
              launch.pooling, plan);
}

}  // namespace

void launch_lines(const PoolLaunch& launch, const LinePlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>)) {
      if (launch.pooling.pass == PoolPass::max)
        return launch_with<T, PartialMax<T, int>>(launch, plan);
      launch_with<T, PartialMean<T, int>>(launch, plan);
    }
  });
}

}  // namespace gridstride::detail
