// A max's gradient, in a fixed order, without float atomics and without clearing the destination.
//
// A block owns a *tile* of the input's gradient, and accumulates it in *cells* in shared memory. It
// reads every output whose window reaches the tile, including a *halo* that other blocks read too,
// and adds the output's gradient to the cell of its winner if that lies in the tile.
//
// The block sweeps along D, one layer of outputs at a time. Only the layers under the current
// windows are kept, in a *ring*. A layer that no later window reaches is written once, and its
// cells are reused. For windows of depth 3 and stride 2:
//
//   input layer       0  1  2  3  4  5  6
//   place in ring     0  1  2  0  1  2  0
//   output layer 0   [-------]                then write layers 0 and 1
//   output layer 1         [-------]          then write layers 2 and 3
//   output layer 2               [-------]    then write the rest
//
// Outputs of one layer can share a winner, and must then be added in row-major order. So the
// outputs that reach a cell are numbered in that order, and an output is added in the *phase* that
// is its number at its winner. No two additions of one phase meet in a cell, and a barrier
// separates the phases. For windows of width 3 and stride 1, the phase for each possible winner is:
//
//   cell        0  1  2  3  4
//   output 0    0  0  0
//   output 1       1  1  0
//   output 2          2  1  0
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/gradient_tile.cuh"
#include "ops/pool/cuda/kernels.hpp"

namespace gridstride::detail {
namespace {

template <class T, class Code>
__global__ void __launch_bounds__(tile_threads, sizeof(T) == 8 ? 1 : 2)
    max_backward_tiles(const __grid_constant__ Pooling pooling,
                       const __grid_constant__ TilePlan plan,
                       const __grid_constant__ FaultReporter fault) {
  extern __shared__ uint4 memory[];
  __shared__ TilePlace place;

  // 1. Locate the tile, clear its cells, fill its tables, and load the first layer of outputs.
  find_place(pooling, plan, place);
  __syncthreads();
  const GradientTile<T, Code> tile(pooling, plan, place, memory);
  const int layers = place.outputs[0];
  const int end_set = kit::min(place.first_set + plan.repeats, plan.sets);
  const bool works = threadIdx.x < plan.workers && layers > 0;
  ReachingOutput outputs[tile_items];
  LoadedLayer<T, Code> loaded;
  if (works) {
#pragma unroll
    for (int item = 0; item < tile_items; ++item)
      outputs[item] = tile.describe(threadIdx.x + item * plan.workers);
    loaded = tile.load(outputs, tile.planes(place.first_set), 0);
  }
  __syncthreads();

  for (int set = place.first_set; set < end_set; ++set) {
    const PlaneSet planes = tile.planes(set);
    int written = 0;
    int in_ring = 0;
    const auto write_up_to = [&](int end) {
#pragma unroll 1
      for (; written < end; ++written, in_ring = in_ring + 1 == plan.ring ? 0 : in_ring + 1) {
        tile.write(planes, written, in_ring);
      }
    };
    for (int index = 0; index < layers; ++index) {
      // 2. Write the layers that neither these outputs nor later ones reach.
      write_up_to(tile.layer(index).complete);

      // 3. Decode the winners into cells and phases.
      Addend<SumOf<T>> addends[tile_items];
      if (works) {
        if (!tile.decode(outputs, tile.layer(index), loaded, addends))
          atomicOr(&place.has_fault, 1);
        // The next layer's loads are in flight while this one is added and written.
        const bool last = index + 1 == layers;
        if (!last || set + 1 < end_set)
          loaded = tile.load(outputs, last ? tile.planes(set + 1) : planes, last ? 0 : index + 1);
      }

      // 4. Add the gradients, one phase at a time.
      for (int phase = 0; phase < plan.phases; ++phase) {
        __syncthreads();
        tile.add(phase, addends);
      }
      __syncthreads();
    }
    write_up_to(plan.extents[0]);
  }

  // 5. If a winner was invalid, find it and report it.
  if (place.has_fault == 0) return;
  for (int set = place.first_set; set < end_set; ++set)
    tile.report_winners(tile.planes(set), fault);
}

}  // namespace

void launch_tiles(const PoolLaunch& launch, const TilePlan& plan) {
  const auto kernel = dispatch(launch.pooling.dtype, [&]<class T>(T) {
    return launch.pooling.format == WinnerFormat::offsets ? max_backward_tiles<T, std::uint8_t>
                                                          : max_backward_tiles<T, std::uint64_t>;
  });
  kit::launch(launch.call.name(), kernel, plan.launch, launch.call.stream().handle, launch.pooling,
              plan, launch.fault);
}

}  // namespace gridstride::detail
