// grid_sample's forward pass.
#include "ops/sample/cuda/corners.cuh"

namespace gridstride::detail {
namespace sample {
namespace {

template <class V>
__global__ void __launch_bounds__(point_threads)
    values_kernel(const __grid_constant__ PointArguments<typename V::T, typename V::Index> args) {
  using T = typename V::T;
  using Index = typename V::Index;
  using Real = typename V::Real;

  // 1. Find the point's taps.
  const kit::DivMod<std::uint32_t> block = V::has_one_round
                                               ? kit::DivMod<std::uint32_t>{blockIdx.x, 0}
                                               : args.parts.divmod_small(blockIdx.x);
  const Point<V> point(args, block.quotient);
  if (!point.exists) return;
  const Real factor = point.factor(args);
  Corners<V> corners(args, point,
                     [&](int axis, int tap) { return point.taps[axis].weights[tap] != 0; });
  const Index step = args.steps[args.in_rows];

  const int round = V::width << V::lane_bits(args);
  const Index stride = V::has_one_round ? round : round * static_cast<Index>(args.parts.value());
#pragma unroll 1
  for (Index channel = static_cast<Index>(block.remainder) * round + point.lane * V::width;
       channel < V::channels(args); channel += stride) {
    // 2. Load the corners that have a weight.
    corners.load(args, channel);

    // 3. Weigh them, and store.
    const auto sample = [&](int i) {
      const Real sum = corners.weighed(i, [&](int axis) { return point.taps[axis].weights; });
      return V::has_derivatives ? sum * factor : sum;
    };
    T* const out = args.rows + (point.offsets[args.in_rows] + channel * step);
    if constexpr (V::packed) {
      if (args.has_packed_rows) {
        kit::Pack<T>::narrowed(sample).store(out);
        continue;
      }
    }
#pragma unroll
    for (int i = 0; i < V::width; ++i) {
      if (!V::packed && i > 0 && channel + i >= V::channels(args)) break;
      out[i * step] = kit::narrow<T>(sample(i));
    }
  }
}

struct Values {
  static constexpr bool has_nearest = true;
  static constexpr bool has_independent_channels = true;

  template <class V>
  static auto of() {
    return values_kernel<V>;
  }
};

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const GridSampling& problem) {
  sample::launch_on_points<sample::Values>(call, problem.grid, problem.source, problem.destination,
                                           problem.grid.points);
}

}  // namespace gridstride::detail
