// The max of small windows, read straight from global memory.
//
// A thread owns one output position, and works out its window once. It then uses that window for
// four items at a time, which are usually channels, and iterates over further planes. Windows of up
// to 3 x 3 taps a layer are unrolled, so that all of a layer's loads are in flight together. There
// is no shared memory: the caches serve the taps that windows have in common.
//
// Fractional windows differ from plane to plane. There the items are four rows of one plane, and
// each iteration finds their windows anew.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"

namespace gridstride::detail {
namespace {

/// The windows of a thread's items. They all have `counts` taps along the three axes.
struct ItemWindows {
  int counts[3];
  /// For each window's first tap: its offset in the plane, and the winner to store if it wins.
  int starts[pool_items];
  std::int64_t codes[pool_items];
};

__device__ ItemWindows common_windows(const Pooling& pooling, const Site<int>& site) {
  const AxisRule* const axes = pooling.geometry.axes;
  const Run<int> d = axes[0].hull(site.d);
  const Run<int> h = axes[1].hull(site.h);
  const Run<int> w = axes[2].hull(site.w);
  const int start = opaque(pooling.source.offset(d.first, h.first, w.first));
  const std::int64_t code = pooling.format == WinnerFormat::indices
                                ? winner_code<std::int64_t>(pooling, d.first, h.first, w.first)
                                : 0;
  return {{h.count == 0 || w.count == 0 ? 0 : d.count, h.count, w.count},
          {start, start, start, start},
          {code, code, code, code}};
}

__device__ ItemWindows fractional_windows(const Pooling& pooling,
                                          const ItemSites<ItemKind::rows, pool_items>& items,
                                          const int (&code_origins)[pool_items],
                                          FaultReporter fault) {
  const Site<int>& site = items.site();
  ItemWindows windows;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    windows.counts[axis] = static_cast<int>(pooling.geometry.axes[axis].kernel);
  }
  with_fractional_starts(pooling, site.batch, site.group, fault, [&](auto start) {
    const int d = start(0, site.d);
    const int w = start(2, site.w);
#pragma unroll
    for (int item = 0; item < pool_items; ++item) {
      const int h = start(1, items.row(item));
      windows.starts[item] = pooling.source.offset(d, h, w);
      windows.codes[item] =
          static_cast<unsigned>(winner_code(pooling, d, h, w) - code_origins[item]);
    }
  });
  return windows;
}

/// Each item's best tap so far, and that tap's code relative to the first of its window.
template <class Number>
struct Maxima {
  Number best[pool_items] = {lowest_value<Number>, lowest_value<Number>, lowest_value<Number>,
                             lowest_value<Number>};
  int winners[pool_items] = {};

  template <class Taps>
  __device__ void compare(const Taps& taps, int code) {
#pragma unroll
    for (int item = 0; item < pool_items; ++item) {
      const bool wins = displaces(taps[item], best[item]);
      best[item] = wins ? taps[item] : best[item];
      winners[item] = wins ? code : winners[item];
    }
  }
};

/// Scans the windows in row-major order. `Whole` promises that each layer has all Side x Side taps.
template <class Number, int Side, bool Adjacent, bool Whole, class Reader, class Square>
__device__ Maxima<Number> find_maxima(Reader read, Square& square, const int (&counts)[3],
                                      const TapSteps<int>& steps) {
  Maxima<Number> maxima;
  const int rows = Whole ? Side : counts[1];
  const int columns = Whole ? Side : counts[2];
  const auto code = [&](int d, int h, int w) {
    return d * steps.codes[0] + h * steps.codes[1] + w * steps.codes[2];
  };
  if constexpr (Side > 0) {
    // A layer is compared one iteration after it is loaded. If both were in the same iteration, the
    // compiler would save registers by waiting for each load before it issued the next.
#pragma unroll 1
    for (int d = opaque(-1);; d = opaque(d + 1)) {
      if (d >= 0) {
#pragma unroll
        for (int h = 0; h < Side; ++h) {
#pragma unroll
          for (int w = 0; w < Side; ++w) maxima.compare(square.taps[h][w], code(d, h, w));
        }
      }
      if (d + 1 >= counts[0]) break;
      if (d >= 0) read = read.moved(steps.offsets[0]);
      read.template read_square<Side, Adjacent>(square, rows, columns, steps.offsets[1],
                                                steps.offsets[2]);
    }
  } else {
#pragma unroll 1
    for (int d = 0; d < counts[0]; ++d) {
#pragma unroll 1
      for (int h = 0; h < rows; ++h) {
#pragma unroll 2
        for (int w = 0; w < columns; ++w) {
          maxima.compare(read(d * steps.offsets[0] + h * steps.offsets[1] + w * steps.offsets[2]),
                         code(d, h, w));
        }
      }
    }
  }
  return maxima;
}

template <class T, ItemKind Kind, int Side, bool Adjacent>
__global__ void __launch_bounds__(direct_threads, Side == 3 ? 3 : 4)
    direct_max(const __grid_constant__ Pooling pooling, const __grid_constant__ DirectPlan plan,
               FaultReporter fault) {
  constexpr bool fractional = Kind == ItemKind::rows;

  // 1. Find this thread's output position, and what is the same in all of its planes.
  Site<int> site;
  if (!plan.sites.locate(blockIdx.x * direct_threads + threadIdx.x, site)) return;
  ItemSites<Kind, pool_items> items(pooling, plan, site);
  const TapSteps<int> steps(pooling);
  const int input_origin = items.origin(pooling.source, 0, 0, 0);
  const int output_origin = items.origin(pooling.destination);
  const int winner_origin = items.origin(pooling.new_winners);
  ItemWindows windows;
  int code_origins[pool_items] = {};
  if constexpr (!fractional) {
    windows = common_windows(pooling, site);
  } else if (pooling.format == WinnerFormat::offsets) {
    const AxisRule* const axes = pooling.geometry.axes;
#pragma unroll
    for (int item = 0; item < pool_items; ++item) {
      code_origins[item] =
          winner_code(pooling, axes[0].fractional_floor(site.d),
                      axes[1].fractional_floor(items.row(item)), axes[2].fractional_floor(site.w));
    }
  }
  using Reader = ItemReader<T, Kind, pool_items>;
  typename Reader::template Square<Side> square(lowest_value<kit::Wide<T>>);
  do {
    if constexpr (fractional) windows = fractional_windows(pooling, items, code_origins, fault);

    // 2. Load each item's window, and keep its best tap.
    const Reader read(pooling.source.data, [&](int item) {
      return items.offset(input_origin + windows.starts[item], plan.source, item);
    });
    const auto maxima = find_maxima<kit::Wide<T>, Side, Adjacent, (fractional && Side > 0)>(
        read, square, windows.counts, steps);

    // 3. Store the maxima and their winners, and move on to the next planes.
    items.template store<T>(pooling.destination, plan.destination, output_origin,
                            [&](int item) { return maxima.best[item]; });
    const auto winner = [&](int item) {
      return windows.codes[item] + static_cast<unsigned>(maxima.winners[item]);
    };
    if (pooling.format == WinnerFormat::indices) {
      items.template store<std::int64_t>(pooling.new_winners, plan.winners, winner_origin, winner);
    } else if (pooling.format == WinnerFormat::offsets) {
      items.template store<std::uint8_t>(pooling.new_winners, plan.winners, winner_origin, winner);
    }
  } while (items.advance());
}

template <class T, ItemKind Kind>
auto choose_side(const DirectPlan& plan) {
  if constexpr (is_tuned(dtype_of<T>)) {
    constexpr bool can_be_adjacent = Kind != ItemKind::packed;
    if (plan.side == 2)
      return plan.adjacent_taps ? direct_max<T, Kind, 2, can_be_adjacent>
                                : direct_max<T, Kind, 2, false>;
    if (plan.side == 3)
      return plan.adjacent_taps ? direct_max<T, Kind, 3, can_be_adjacent>
                                : direct_max<T, Kind, 3, false>;
  }
  return direct_max<T, Kind, 0, false>;
}

}  // namespace

void launch_direct_max(const PoolLaunch& launch, const DirectPlan& plan) {
  const auto kernel = dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>)) {
      if (plan.item_kind == ItemKind::packed) return choose_side<T, ItemKind::packed>(plan);
    }
    return plan.item_kind == ItemKind::rows ? choose_side<T, ItemKind::rows>(plan)
                                            : choose_side<T, ItemKind::spread>(plan);
  });
  kit::launch(launch.call.name(), kernel, plan.launch(), launch.call.stream().handle,
              launch.pooling, plan, launch.fault);
}

}  // namespace gridstride::detail
