// The mean of small windows, and its gradient, read straight from global memory.
//
// Either result is the sum of a small box: of a window's taps, or of the gradients of the outputs
// that reach an input. The gradient thus gathers, and needs neither atomics nor a cleared
// destination.
//
// A thread owns one position, and works out its box once. It then sums that box in several channels
// at a time, and iterates over further planes. A box has at most 16 lines, so each column is one
// leaf of the sum that arithmetic.hpp defines, and the thread adds the columns as a tree. Boxes of
// up to 3 x 3 terms a layer are unrolled, so that all of a layer's loads are in flight together.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/reducers.cuh"

namespace gridstride::detail {
namespace {

template <class Real, int Items, class Taps, class Scale>
__device__ void add_taps(ItemPartials<Real, Items>& sums, const Taps& taps, Scale scale) {
#pragma unroll
  for (int item = 0; item < Items; ++item) sums.items[item] += scale(taps[item]);
}

enum class MeanKind {
  mean,
  /// All windows have one divisor, so a sum is divided once.
  gradient,
  /// Windows differ in their divisors, so each term is divided by its own.
  weighted_gradient,
};

/// Sums the same box in plane after plane. For a weighted gradient it also keeps the divisors.
template <class Real, int Side, MeanKind Mean>
class BoxAdder {
  static constexpr bool weighted = Mean == MeanKind::weighted_gradient;

 public:
  __device__ BoxAdder(const Geometry& geometry, const Run<int> (&runs)[3]) : geometry_(geometry) {
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      runs_[axis] = runs[axis];
#pragma unroll
      for (int i = 0; weighted && i < Side; ++i) sizes_[axis][i] = size(axis, i);
    }
#pragma unroll
    for (int h = 0; weighted && h < Side; ++h) {
#pragma unroll
      for (int w = 0; w < Side; ++w) {
        reciprocals_[h * Side + w] =
            Divider<Real>::by(sizes_[0][0] * sizes_[1][h] * sizes_[2][w]).reciprocal;
      }
    }
  }

  template <class Sum, bool Adjacent, class Reader, class Square>
  __device__ Sum sum(const PoolStrides& source, Reader read, Square& square) const {
    if constexpr (Side == 0) {
      return add_columns<direct_columns, Sum>(0, runs_[2].count, [&](int w) {
        Sum leaf;
#pragma unroll 1
        for (int d = 0; d < runs_[0].count; ++d) {
#pragma unroll(weighted ? 1 : 4)
          for (int h = 0; h < runs_[1].count; ++h) {
            add(leaf, read(source.offset(d, h, w)),
                [&] { return Divider<Real>::by(size(0, d) * size(1, h) * size(2, w)); });
          }
        }
        return leaf;
      });
    } else {
      Sum leaves[Side];
#pragma unroll 1
      for (int d = 0; d < runs_[0].count; ++d) {
        if (d > 0) read = read.moved(source.offset(1, 0, 0));
        read.template read_square<Side, Adjacent>(square, runs_[1].count, runs_[2].count,
                                                  source.offset(0, 1, 0), source.offset(0, 0, 1));
        const Real depth = !weighted ? 0 : d == 0 ? sizes_[0][0] : size(0, d);
#pragma unroll
        for (int tap = 0; tap < Side * Side; ++tap) {
          const int h = tap / Side;
          const int w = tap % Side;
          // A missing term is +0. Adding it is cheaper than a branch, unless it must first be
          // divided.
          if (weighted && (h >= runs_[1].count || w >= runs_[2].count)) continue;
          add(leaves[w], square.taps[h][w], [&] {
            const Real divisor = depth * sizes_[1][h] * sizes_[2][w];
            return d == 0 ? Divider<Real>{divisor, reciprocals_[tap]} : Divider<Real>::by(divisor);
          });
        }
      }
      return add_subtree<4>(0, Side, [&](int w) { return leaves[w % Side]; });
    }
  }

 private:
  __device__ Real size(int axis, int i) const {
    return geometry_.axes[axis].mean_size(runs_[axis].first + i, geometry_.count_padding);
  }

  template <class Sum, class Taps, class Divide>
  __device__ static void add(Sum& sum, const Taps& taps, Divide divider) {
    if constexpr (weighted) {
      add_taps(sum, taps, divider());
    } else {
      add_taps(sum, taps, [](Real value) { return value; });
    }
  }

  const Geometry& geometry_;
  Run<int> runs_[3];
  /// For a weighted gradient: each output's factor of its divisor along each axis, and the
  /// reciprocals of the first layer's divisors.
  Real sizes_[3][kit::max(Side, 1)];
  Real reciprocals_[kit::max(Side * Side, 1)];
};

/// Sums one box in each of a thread's planes, and stores it in `rows` rows from the site's on.
template <class T, ItemKind Kind, int Side, bool Adjacent, MeanKind Mean>
__device__ void sum_in_planes(const Pooling& pooling, const DirectPlan& plan, const Site<int>& site,
                              const Run<int> (&runs)[3], int rows) {
  constexpr int item_count = Kind == ItemKind::packed ? packed_mean_items(sizeof(T)) : pool_items;
  using Real = kit::Wide<T>;
  using Reader = ItemReader<T, Kind, item_count>;
  const Geometry& geometry = pooling.geometry;
  const BoxAdder<Real, Side, Mean> box(geometry, runs);
  const auto divide =
      Divider<Real>::by(Mean == MeanKind::mean ? geometry.divisor<Real>(site.d, site.h, site.w)
                                               : static_cast<Real>(geometry.common_divisor));
  const PoolSource& source = pooling.source;
  const PoolDestination& destination = pooling.destination;
  ItemSites<Kind, item_count> items(pooling, plan, site);
  const int start = items.origin(source, runs[0].first, runs[1].first, runs[2].first);
  const int origin = items.origin(destination);
  typename Reader::template Square<Side> square(0);
  do {
    // 2. Load and sum the box in each item's plane.
    const Reader read(source.data,
                      [&](int item) { return items.offset(start, plan.source, item); });
    // Most loads of 3 x 3 boxes hit the cache, so too few new bytes are in flight to keep memory
    // busy without a prefetch.
    if constexpr (Side == 3) items.template prefetch<T>(source, plan.source, start);
    const auto sum =
        box.template sum<ItemPartials<Real, item_count>, Adjacent>(source, read, square);

    // 3. Divide, store, and move on to the next planes.
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      items.template store<T>(
          destination, plan.destination, origin + destination.offset(0, row, 0), [&](int item) {
            return Mean == MeanKind::weighted_gradient ? sum.items[item] : divide(sum.items[item]);
          });
    }
  } while (items.advance());
}

/// The blocks that a multiprocessor should hold. A small square has few loads in flight, so it
/// needs many threads; a large one needs registers.
template <ItemKind Kind, int Side, MeanKind Mean>
constexpr int resident_blocks() {
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900  // these hold 2048 threads
  if (Side == 1 && Kind == ItemKind::spread && Mean == MeanKind::gradient) return 8;
#endif
  return Side == 3 ? 3 : 4;
}

template <class T, ItemKind Kind, int Side, bool Adjacent, MeanKind Mean>
__global__ void __launch_bounds__(direct_threads, resident_blocks<Kind, Side, Mean>())
    direct_mean(const __grid_constant__ Pooling pooling, const __grid_constant__ DirectPlan plan) {
  // 1. Find this thread's position and its box. `sum_in_planes` does the rest.
  Site<int> site;
  if (!plan.sites.locate(blockIdx.x * direct_threads + threadIdx.x, site)) return;
  const AxisRule* const axes = pooling.geometry.axes;
  const auto run = [&](int axis, int at) {
    return Mean == MeanKind::mean ? axes[axis].hull(at) : axes[axis].reach(at);
  };
  constexpr auto sum = sum_in_planes<T, Kind, Side, Adjacent, Mean>;
  if constexpr (Mean == MeanKind::mean || !shares_rows(Side)) {
    sum(pooling, plan, site, {run(0, site.d), run(1, site.h), run(2, site.w)}, 1);
  } else {  // rows that the same outputs reach have the same gradient
    site.h *= plan.site_rows;
    const int end = kit::min(site.h + plan.site_rows, static_cast<int>(axes[1].input));
    Run<int> runs[] = {run(0, site.d), run(1, site.h), run(2, site.w)};
    while (site.h < end) {
      int rows = 1;
      Run<int> next = runs[1];
      for (; site.h + rows < end; ++rows) {
        next = run(1, site.h + rows);
        if (next.first != runs[1].first || next.count != runs[1].count) break;
      }
      sum(pooling, plan, site, runs, rows);
      site.h += rows;
      runs[1] = next;
    }
  }
}

using Kernel = void (*)(Pooling, DirectPlan);

template <class T, ItemKind Kind, MeanKind Mean>
Kernel choose_side(const DirectPlan& plan) {
  if constexpr (is_tuned(dtype_of<T>)) {
    constexpr bool can_be_adjacent = Kind != ItemKind::packed;
    if (plan.side == 1) return direct_mean<T, Kind, 1, false, Mean>;
    if (plan.side == 2) return direct_mean<T, Kind, 2, false, Mean>;
    if (plan.side == 3) {
      return plan.adjacent_taps ? direct_mean<T, Kind, 3, can_be_adjacent, Mean>
                                : direct_mean<T, Kind, 3, false, Mean>;
    }
  }
  return direct_mean<T, Kind, 0, false, Mean>;
}

template <class T, MeanKind Mean>
Kernel choose_item_kind(const DirectPlan& plan) {
  if constexpr (is_tuned(dtype_of<T>)) {
    if (plan.item_kind == ItemKind::packed) return choose_side<T, ItemKind::packed, Mean>(plan);
  }
  return choose_side<T, ItemKind::spread, Mean>(plan);
}

template <class T>
Kernel choose_mean_kind(const Pooling& pooling, const DirectPlan& plan) {
  if (pooling.pass == PoolPass::mean) return choose_item_kind<T, MeanKind::mean>(plan);
  if (pooling.geometry.common_divisor != 0) return choose_item_kind<T, MeanKind::gradient>(plan);
  return choose_item_kind<T, MeanKind::weighted_gradient>(plan);
}

}  // namespace

void launch_direct_mean(const PoolLaunch& launch, const DirectPlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (kit::is_float<T>) {
      kit::launch(launch.call.name(), choose_mean_kind<T>(launch.pooling, plan), plan.launch(),
                  launch.call.stream().handle, launch.pooling, plan);
    }
  });
}

}  // namespace gridstride::detail
