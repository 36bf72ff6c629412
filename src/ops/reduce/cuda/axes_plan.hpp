// The launch plan for sums along axes. Plain C++, so it can be tested without a GPU.
//
// The summed axes are divided into the "run", which is the longest and makes the inner loop, and
// the "rest". The threads of a block form a three-dimensional grid: outputs by run by rest. A block
// takes one tile of outputs. Where there are too few tiles to fill the GPU, several blocks split
// the terms of each. axes.cu has a diagram.
#pragma once

#include <cstdint>

#include "gridstride/kit/pack_plan.hpp"
#include "ops/reduce/problem.hpp"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {

/// More threads can share one long sum without a split; fewer make more tiles to fill the GPU.
inline constexpr int axes_threads = 256;

/// What one 16-byte load holds: consecutive terms of one output, or one term each of consecutive
/// outputs. With `none`, threads load single elements.
enum class Packing : std::uint8_t { terms, outputs, none };

/// The work of one thread in one iteration of its loop.
struct ThreadShape {
  int terms_per_load;
  int outputs;
  /// The steps along the run that it loads before it adds. More hide more latency, and take more
  /// registers.
  int items;
};

GRIDSTRIDE_HOST_DEVICE constexpr ThreadShape thread_shape(Packing packing, int element_size,
                                                          int factors) {
  const int width = kit::pack_bytes / element_size;
  if (packing == Packing::terms) return {width, 1, 8 / factors};
  if (packing == Packing::outputs) return {1, width, (element_size <= 2 ? 4 : 8) / factors};
  return {1, 4, (element_size == 8 ? 4 : 8) / factors};
}

/// A bit field of `threadIdx.x`, which is the thread's coordinate in one dimension of the block.
/// `count` is a power of two.
struct ThreadField {
  int count = 1;
  int shift = 0;

  GRIDSTRIDE_HOST_DEVICE int of(unsigned thread) const {
    return static_cast<int>(thread >> shift) & (count - 1);
  }
  GRIDSTRIDE_HOST_DEVICE unsigned mask() const { return (count - 1) << shift; }
};

struct AxesPlan {
  ThreadShape shape;
  /// From an output's number to its first term in each factor, and to its result.
  NestMap<3> outputs;
  /// Whether a thread's results would be one aligned pack, if they had the type of the terms.
  bool packs_results;
  /// Whether the run is the axis nearest in memory. If not, packs of terms lie along the rest.
  bool run_is_inner;
  /// Whether runs may start or end between two aligned packs, so that some elements are loaded
  /// singly.
  bool is_ragged;
  /// The length of the run in elements, and its stride in each factor.
  std::int64_t run;
  std::int64_t run_strides[2];
  NestMap<2> rest;
  ThreadField output_threads;
  ThreadField run_threads;
  ThreadField rest_threads;
  std::int64_t tiles;
  /// How many blocks share the run of one tile, and how many share its rest.
  int run_splits = 1;
  int rest_splits = 1;

  GRIDSTRIDE_HOST_DEVICE int splits() const { return run_splits * rest_splits; }
  GRIDSTRIDE_HOST_DEVICE int tile_outputs() const { return output_threads.count * shape.outputs; }

  kit::LaunchPlan launch(std::int64_t first_tile = 0) const {
    return {.blocks = kit::min((tiles - first_tile) * splits(), kit::max_grid_blocks),
            .threads = axes_threads};
  }
};

Packing choose_packing(const AxisReduction& reduction);

/// `resident_blocks` is how many blocks of the kernel for `packing` the GPU can run at once.
AxesPlan plan_axes(const AxisReduction& reduction, Packing packing, std::int64_t resident_blocks);

}  // namespace gridstride::detail
