// The kernel for small resizings, whose time is that of their launches. It needs one launch and no
// scratch memory, because each block writes the tables for itself, in shared memory.
//
// A thread computes a result on its own, as a sum of sums. That repeats the inner sums which
// neighbouring results share, but adds them in the same order as filtering axis by axis.
#include "ops/resample/cuda/common.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

constexpr int levels = DirectResizingPlan::level_count;

/// The operands of the nest over the results. The source's leaves out the filtered axes. Operand
/// `along_level + k` is the position along level k.
enum Operand : std::uint8_t { in_destination, in_source, along_level };

template <class T>
struct Direct {
  const T* source;
  T* destination;
  NestMap<along_level + levels> results;
  DirectResizingPlan plan;
};

/// A `Band` that shared memory can hold, since it has no initialisers.
struct alignas(8) ShortBand {
  int first;
  int count;
};

template <class Real>
struct Tables {
  ShortBand bands[most_direct_positions];
  Real totals[most_direct_positions];
  Real weights[most_direct_weights];
};

template <class Real>
__device__ void write_tables(const DirectResizingPlan& plan, Tables<Real>& tables) {
  // The warps take the levels in turn, since a row is a long chain of dependent instructions.
  constexpr int level_threads = direct_resizing_threads / levels;
  const auto thread = static_cast<int>(threadIdx.x) % level_threads;
  const DirectResizingPlan::Level& level = plan.levels[threadIdx.x / level_threads];
  const AxisMatrix& matrix = level.matrix;
  const auto rows = static_cast<int>(matrix.rows());
  ShortBand* const bands = tables.bands + level.first_position;
  Real* const totals = tables.totals + level.first_position;

  for (int row = thread; row < rows; row += level_threads) {
    const Band band = matrix.band<Real>(row);
    bands[row] = {static_cast<int>(band.first), static_cast<int>(band.count)};
  }
  if (matrix.filter.antialias) {
    for (int output = thread; output < matrix.filter.output_size; output += level_threads)
      totals[output] = matrix.filter.total<Real>(output);
  }
  __syncthreads();
  for (int item = thread; item < rows * level.taps; item += level_threads) {
    const int row = item / level.taps;
    const int tap = item - row * level.taps;
    if (tap < bands[row].count)
      tables.weights[level.first_weight + item] =
          matrix.weight(row, bands[row].first + tap, totals);
  }
  __syncthreads();
}

/// Filters the source around `at` along the levels up to `Last`, for one row of each.
template <int Last, class T>
__device__ kit::Wide<T> filter(const DirectResizingPlan& plan, const Tables<kit::Wide<T>>& tables,
                               const std::int64_t* rows, const T* at) {
  if constexpr (Last < 0) {
    return kit::widen(*at);
  } else {
    const DirectResizingPlan::Level& level = plan.levels[Last];
    const auto row = static_cast<int>(rows[Last]);
    const ShortBand band = tables.bands[level.first_position + row];
    const kit::Wide<T>* const weights = tables.weights + level.first_weight + row * level.taps;
    kit::Wide<T> sum = 0;
#pragma unroll(Last == 0 ? 4 : 1)
    for (int tap = 0; tap < band.count; ++tap) {
      const T* const line = at + (band.first + tap) * level.source_stride;
      sum = add_tap(sum, weights[tap], filter<Last - 1>(plan, tables, rows, line));
    }
    return sum;
  }
}

template <class T>
__global__ void __launch_bounds__(direct_resizing_threads)
    resize_directly(const __grid_constant__ Direct<T> job) {
  // 1. Write the bands and weights of every filtered axis.
  __shared__ Tables<kit::Wide<T>> tables;
  write_tables(job.plan, tables);

  // 2. Compute the results.
  for (std::int64_t index = blockIdx.x * direct_resizing_threads + threadIdx.x;
       index < job.results.count(); index += gridDim.x * direct_resizing_threads) {
    const auto at = job.results.locate(index);
    const auto sum =
        filter<levels - 1>(job.plan, tables, at.of + along_level, job.source + at.of[in_source]);
    job.destination[at.of[in_destination]] = kit::narrow<T>(finish(sum));
  }
}

}  // namespace

void launch_direct(const Call& call, const DirectResizingPlan& plan, const Resampling& problem) {
  LoopNest nest{.operands = along_level + levels};
  for (int number = problem.rank - 1; number >= 0; --number) {
    const Resampling::Axis& axis = problem.axes[number];
    LoopNest::Axis loop{
        axis.matrix.rows(),
        {axis.destination_stride, axis.matrix.is_identity() ? axis.source_stride : 0}};
    for (int k = 0; k < levels; ++k)
      loop.strides[along_level + k] = plan.levels[k].axis == number ? 1 : 0;
    nest.add_axis(loop);
  }
  nest.simplify();
  dispatch_float(problem.source_type, [&]<class T>(T) {
    kit::launch(
        call.name(), resize_directly<T>, plan.launch, call.stream().handle,
        Direct<T>{static_cast<const T*>(problem.source), static_cast<T*>(problem.destination),
                  NestMap<along_level + levels>(nest), plan});
  });
}

}  // namespace gridstride::detail
