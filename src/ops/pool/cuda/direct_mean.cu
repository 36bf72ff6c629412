// The mean of small windows, and its gradient. Both are sums of boxes with one leaf a column.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/lanes.cuh"

namespace gridstride::detail {
namespace {

/// One number a lane.
template <class Real, int Lanes>
struct Sums {
  Real lanes[Lanes] = {};

  __device__ Sums operator+(const Sums& other) const {
    Sums sum;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) sum.lanes[lane] = lanes[lane] + other.lanes[lane];
    return sum;
  }

  template <class Taps, class Scale>
  __device__ void add(const Taps& taps, Scale scale) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) lanes[lane] += scale(taps[lane]);
  }
};

/// The same sum as `add_subtree`, as loops, so that `column` is compiled once.
template <int Width, class Sum, class Column>
__device__ Sum add_columns(int first, int end, Column column) {
  if constexpr (Width == 1) {
    return column(first);
  } else {
    Sum sum;
#pragma unroll 1
    for (int half = first; half < kit::min(first + Width, end); half += Width / 2) {
      sum = sum + add_columns<Width / 2, Sum>(half, end, column);
    }
    return sum;
  }
}

enum class Job {
  mean,
  gradient,
  /// Windows differ in their divisors, so each term is divided by its own.
  weighted_gradient,
};

/// The box that one thread sums, in plane after plane.
template <class Real, int Side, Job TheJob>
class Box {
  static constexpr bool weighted = TheJob == Job::weighted_gradient;

 public:
  __device__ Box(const Geometry& geometry, const Run<int> (&runs)[3]) : geometry_(geometry) {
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
  __device__ Sum sum(const PoolTensor& source, Reader read, Square& square) const {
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
          // A missing tap adds +0, which is cheaper than a branch unless it is divided.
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
      sum.add(taps, divider());
    } else {
      sum.add(taps, [](Real value) { return value; });
    }
  }

  const Geometry& geometry_;
  Run<int> runs_[3];
  /// For weights: each output's factors of its divisor, and the first layer's reciprocals.
  Real sizes_[3][kit::max(Side, 1)];
  Real reciprocals_[kit::max(Side * Side, 1)];
};

/// Sums one box in each of a thread's planes, and stores it in `rows` rows from the site's on.
template <class T, LaneKind Kind, int Side, bool Adjacent, Job TheJob>
__device__ void sum_in_planes(const Pooling& pooling, const DirectPlan& plan, const Site<int>& site,
                              const Run<int> (&runs)[3], int rows) {
  constexpr int lane_count = Kind == LaneKind::packed ? packed_mean_lanes(sizeof(T)) : pool_lanes;
  using Real = kit::Wide<T>;
  using Reader = LaneReader<T, Kind, lane_count>;
  const Geometry& geometry = pooling.geometry;
  const Box<Real, Side, TheJob> box(geometry, runs);
  const auto divide =
      Divider<Real>::by(TheJob == Job::mean ? geometry.divisor<Real>(site.d, site.h, site.w)
                                            : static_cast<Real>(geometry.common_divisor));
  const PoolTensor& source = TheJob == Job::mean ? pooling.input : pooling.output;
  const PoolTensor& destination = TheJob == Job::mean ? pooling.output : pooling.input;
  const LaneSteps& source_steps = TheJob == Job::mean ? plan.input : plan.output;
  const LaneSteps& destination_steps = TheJob == Job::mean ? plan.output : plan.input;
  LaneSites<Kind, lane_count> lanes(pooling, plan, site);
  const int start = lanes.origin(source, runs[0].first, runs[1].first, runs[2].first);
  const int origin = lanes.origin(destination);
  typename Reader::template Square<Side> square(0);
  do {
    const Reader read(source.data,
                      [&](int lane) { return lanes.offset(start, source_steps, lane); });
    // Windows that overlap this much have too few new bytes in flight to keep the memory busy.
    if constexpr (Side == 3) lanes.template prefetch<T>(source, source_steps, start);
    const auto sum = box.template sum<Sums<Real, lane_count>, Adjacent>(source, read, square);
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      lanes.template store<T>(
          destination, destination_steps, origin + destination.offset(0, row, 0), [&](int lane) {
            return TheJob == Job::weighted_gradient ? sum.lanes[lane] : divide(sum.lanes[lane]);
          });
    }
  } while (lanes.advance());
}

/// A small square has few loads in flight, so it needs many threads; a large one needs registers.
template <LaneKind Kind, int Side, Job TheJob>
constexpr int resident_blocks() {
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900  // these hold 2048 threads
  if (Side == 1 && Kind == LaneKind::spread && TheJob == Job::gradient) return 8;
#endif
  return Side == 3 ? 3 : 4;
}

template <class T, LaneKind Kind, int Side, bool Adjacent, Job TheJob>
__global__ void __launch_bounds__(direct_threads, resident_blocks<Kind, Side, TheJob>())
    direct_mean(const __grid_constant__ Pooling pooling, const __grid_constant__ DirectPlan plan) {
  Site<int> site;
  if (!plan.sites.locate(blockIdx.x * direct_threads + threadIdx.x, site)) return;
  const AxisRule* const axes = pooling.geometry.axes;
  const auto run = [&](int axis, int at) {
    return TheJob == Job::mean ? axes[axis].hull(at) : axes[axis].reach(at);
  };
  constexpr auto sum = sum_in_planes<T, Kind, Side, Adjacent, TheJob>;
  if constexpr (TheJob == Job::mean || !shares_rows(Side)) {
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

template <class T, LaneKind Kind, Job TheJob>
Kernel choose_side(const DirectPlan& plan) {
  if constexpr (is_tuned(dtype_of<T>)) {
    constexpr bool can_be_adjacent = Kind != LaneKind::packed;
    if (plan.side == 1) return direct_mean<T, Kind, 1, false, TheJob>;
    if (plan.side == 2) return direct_mean<T, Kind, 2, false, TheJob>;
    if (plan.side == 3) {
      return plan.adjacent_taps ? direct_mean<T, Kind, 3, can_be_adjacent, TheJob>
                                : direct_mean<T, Kind, 3, false, TheJob>;
    }
  }
  return direct_mean<T, Kind, 0, false, TheJob>;
}

template <class T, Job TheJob>
Kernel choose_lanes(const DirectPlan& plan) {
  if constexpr (is_tuned(dtype_of<T>)) {
    if (plan.lanes == LaneKind::packed) return choose_side<T, LaneKind::packed, TheJob>(plan);
  }
  return choose_side<T, LaneKind::spread, TheJob>(plan);
}

template <class T>
Kernel choose_job(const Pooling& pooling, const DirectPlan& plan) {
  if (pooling.pass == PoolPass::mean) return choose_lanes<T, Job::mean>(plan);
  if (pooling.geometry.common_divisor != 0) return choose_lanes<T, Job::gradient>(plan);
  return choose_lanes<T, Job::weighted_gradient>(plan);
}

}  // namespace

void launch_direct_mean(const PoolLaunch& launch, const DirectPlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (kit::is_float<T>) {
      kit::launch(launch.call.name(), choose_job<T>(launch.pooling, plan), plan.launch(),
                  launch.call.stream().handle, launch.pooling, plan);
    }
  });
}

}  // namespace gridstride::detail
