// A max's gradient, in a fixed order, without float atomics, block barriers or a cleared
// destination.
//
// One warp owns a *tile* of the input's gradient, and accumulates it in *cells* in shared memory.
// It meets every output whose window reaches the tile, including a *halo* that other warps meet
// too, and adds the output's gradient to the cell of its winner if that lies in the tile. A *step*
// takes up to 288 outputs in row-major order, 32 at a time, while the next step's loads are in
// flight.
//
// Outputs that share a winner must be added in that order. Among 32, only near neighbours in one
// row can. Each lane therefore adds those neighbours' gradients to its cell's value, and then its
// own, and the last lane with that cell stores the sum:
//
//   gradient    p      q        r      s          t
//   cell        A      A        B      A          B
//   sum         A+p    A+p+q    B+r    A+p+q+s    B+r+t
//   is stored                          yes        yes
//
// The warp sweeps along D, one layer of outputs at a time. Only the layers under the current
// windows are kept, in a *ring*. A layer that no later window reaches is written once, in aligned
// packs, and its cells are reused. For windows of depth 3 and stride 2:
//
//   input layer       0  1  2  3  4  5  6
//   place in ring     0  1  2  0  1  2  0
//   output layer 0   [-------]                then write layers 0 and 1
//   output layer 1         [-------]          then write layers 2 and 3
//   output layer 2               [-------]    then write the rest
//
// A *segment* is the layers that the warp takes of one set of planes. It then moves on to the same
// tile of the next set.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/tile_outputs.cuh"

namespace gridstride::detail {
namespace {

template <class T, class Decoder>
__global__ void __launch_bounds__(kit::warp_size, tile_resident_warps / (sizeof(T) == 8 ? 2 : 1))
    max_backward_tiles(const __grid_constant__ Pooling pooling,
                       const __grid_constant__ TilePlan plan,
                       const __grid_constant__ FaultReporter fault) {
  extern __shared__ uint4 memory[];
  auto* const cells = reinterpret_cast<SumOf<T>*>(memory);

  // 1. Locate the tile, load the first step, and clear the ring.
  const TilePlace place(pooling, plan, blockIdx.x);
  TileOutputs<T, Decoder> outputs(pooling, plan, place, cells + plan.ring_cells);
  Segment segment = place.segment_at(place.first_layer);
  outputs.start_layer(segment, segment.first_output);
  outputs.load();
  TileRing<T> ring(pooling, plan, cells);
  __syncwarp();

  // Where a lane has met an invalid winner, if it has.
  int bad_segment = -1;
  int bad_layer = 0;
  for (;;) {
    const bool is_last = segment.next == place.end_layer;
    const Segment next = place.segment_at(is_last ? segment.start : segment.next);
    ring.start(place.corner<T>(segment), segment.first, segment.end);
    for (int layer = segment.first_output;; ++layer) {
      // 2. Write the layers that neither these outputs nor later ones reach.
      const bool is_past = layer == segment.end_output;
      TileHull hull{};
      if (!is_past) hull = hull_of(pooling.geometry.axes[0], layer, 0);
      ring.write_up_to(is_past ? segment.end : place.first_reached(layer, hull));
      if (is_past) break;
      const auto entry = outputs.describe_layer(hull, ring);

      for (bool has_steps = true; has_steps;) {
        // 3. Decode the winners into cells.
        Addend<SumOf<T>> addends[tile_items];
        const int items = outputs.items();
        if (!outputs.decode(entry, ring, addends)) bad_segment = segment.start, bad_layer = layer;

        // 4. Load the next step, which may be in the next layer or segment. The last segment is
        //    followed by itself.
        has_steps = outputs.advance();
        if (!has_steps) {
          const bool stays = layer + 1 < segment.end_output;
          outputs.start_layer(stays ? segment : next, stays ? layer + 1 : next.first_output);
        }
        outputs.load();

        // 5. Add this step's gradients.
        ring.add(addends, items);
      }
    }
    if (is_last) break;
    segment = next;
  }

  // 6. If a winner was invalid, find it and report it. Doing so in the loop would cost registers.
  if (bad_segment >= 0) outputs.report(bad_segment, bad_layer, fault);
}

}  // namespace

void launch_tiles(const PoolLaunch& launch, const TilePlan& plan) {
  const auto kernel = dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>)) {
      if (plan.masked_offsets > 0) return max_backward_tiles<T, MaskDecoder>;
    }
    return launch.pooling.format == WinnerFormat::offsets
               ? max_backward_tiles<T, DigitDecoder<std::uint8_t>>
               : max_backward_tiles<T, DigitDecoder<std::uint64_t>>;
  });
  kit::launch(launch.call.name(), kernel, plan.launch(), launch.call.stream().handle,
              launch.pooling, plan, launch.fault);
}

}  // namespace gridstride::detail
