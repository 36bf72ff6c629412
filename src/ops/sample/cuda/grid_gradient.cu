// The gradient of grid_sample's grid. The sum over the channels is one binary tree: its lowest
// levels are within a lane, the next ones across the team, and the rest across rounds.
#include "ops/sample/cuda/corners.cuh"

namespace gridstride::detail {
namespace sample {
namespace {

/// The levels of the tree across rounds. No tensor in memory has 2^40 channels.
constexpr int round_levels = 40;

template <class V>
__global__ void __launch_bounds__(point_threads)
    gradient_kernel(const __grid_constant__ PointArguments<typename V::T, typename V::Index> args) {
  using T = typename V::T;
  using Index = typename V::Index;
  using Real = typename V::Real;

  // 1. Find the point's taps, and their derivatives.
  const Point<V> point(args, blockIdx.x);
  AxisTaps<Real, Index, V::taps> raised[V::rank];
  bool is_inside = true;
#pragma unroll
  for (int axis = 0; axis < V::rank; ++axis) {
    raised[axis] = point.taps_of_order(args, axis, 1);
    is_inside &= point.taps[axis].inside != 0;
  }

  Corners<V> corners(args, point,
                     [&](int axis, int tap) { return (point.taps[axis].inside >> tap & 1) != 0; });
  const int lanes = 1 << V::lane_bits(args);
  const Index step = args.steps[args.in_rows];
  const bool has_one_round = V::channels(args) <= V::width * lanes;
  ChannelSum<Real, round_levels> trees[V::rank];
  Real sums[V::rank];
  std::make_unsigned_t<Index> round = 0;
#pragma unroll 1
  for (Index first = 0; first < V::channels(args); first += V::width * lanes, ++round) {
    Real parts[V::rank][V::width] = {};
    const Index channel = first + point.lane * V::width;
    if (channel < V::channels(args)) {
      // 2. Load the corners that are inside, and the output's gradient.
      const auto has = [&](int i) {
        return V::packed || i == 0 || channel + i < V::channels(args);
      };
      const T* const row = args.rows + (point.offsets[args.in_rows] + channel * step);
      kit::Pack<T, 1> gradients[V::width] = {};
      if (V::packed && args.has_packed_rows) {
        const auto pack = kit::Pack < T, V::packed ? V::width : 1 > ::load(row);
#pragma unroll
        for (int i = 0; i < pack.width; ++i)
          gradients[i] = kit::Pack<T, 1>::of([&](int) { return pack[i]; });
      } else {
#pragma unroll
        for (int i = 0; i < V::width; ++i) {
          if (has(i)) gradients[i] = kit::Pack<T, 1>::load(opaque(row) + i * step);
        }
      }
      corners.load(args, channel);

      // 3. Find each channel's part. One past the end has none.
#pragma unroll
      for (int i = 0; i < V::width; ++i) {
        if (!has(i)) break;
#pragma unroll
        for (int by = 0; by < V::rank; ++by) {
          parts[by][i] = gradients[i].wide(0) * corners.weighed(i, [&](int axis) {
            return axis == by ? raised[axis].weights : point.taps[axis].weights;
          });
        }
      }
    }

    // 4. Add them up within the lane, across the team, and with the earlier rounds.
#pragma unroll
    for (int by = 0; by < V::rank; ++by) {
#pragma unroll
      for (int distance = 1; distance < V::width; distance *= 2) {
#pragma unroll
        for (int i = 0; i + distance < V::width; i += 2 * distance)
          parts[by][i] += parts[by][i + distance];
      }
      sums[by] = parts[by][0];
    }
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
      for (Real& sum : sums) sum += __shfl_xor_sync(0xffffffff, sum, distance);
    }
    if (has_one_round) break;
#pragma unroll
    for (int by = 0; by < V::rank; ++by) trees[by].add(round, sums[by]);
  }

  // 5. Store.
  if (!point.exists || point.lane != 0) return;
#pragma unroll
  for (int by = 0; by < V::rank; ++by) {
    const Real sum = has_one_round ? sums[by] : trees[by].total(round);
    const Real factor = point.factor(args, by);
    args.gradient[point.offsets[args.in_gradient] + by * args.steps[args.in_gradient]] =
        kit::narrow<T>(is_inside && factor != 0 ? sum * factor + 0 : 0);
  }
}

struct Gradient {
  static constexpr bool has_nearest = false;
  static constexpr bool has_independent_channels = false;

  template <class V>
  static auto of() {
    return gradient_kernel<V>;
  }
};

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const GridGradient& problem) {
  sample::launch_on_points<sample::Gradient>(call, problem.grid, problem.input, problem.grad_output,
                                             problem.destination);
}

}  // namespace gridstride::detail
