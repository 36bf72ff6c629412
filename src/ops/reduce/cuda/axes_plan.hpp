// The launch of sums along axes. Plain C++, so it can be tested without a GPU.
//
// The threads of a block are lanes in three directions: across outputs, along the longest summed
// axis (the run), and across the other summed axes (the rest). A block takes one tile of outputs.
// Where there are too few tiles to fill the GPU, several blocks split the terms of each.
#pragma once

#include <cstdint>

#include "gridstride/kit/pack_plan.hpp"
#include "ops/reduce/problem.hpp"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {

inline constexpr int axes_threads = 256;

/// What the elements of one 16-byte load are.
enum class Packing : std::uint8_t { terms, outputs, none };

/// How much one thread has in hand.
struct ThreadShape {
  int terms_per_load;
  int outputs;
  /// Places along the run that it loads before it adds. More hide more latency, and take registers.
  int items;
};

GRIDSTRIDE_HOST_DEVICE constexpr ThreadShape thread_shape(Packing packing, int element_size,
                                                          int factors) {
  const int width = kit::pack_bytes / element_size;
  if (packing == Packing::terms) return {width, 1, 8 / factors};
  if (packing == Packing::outputs) return {1, width, (element_size == 2 ? 4 : 8) / factors};
  return {1, 4, (element_size == 8 ? 4 : 8) / factors};
}

/// Some bits of a thread's index. `count` is a power of two.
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
  NestMap<3> outputs;
  /// Whether a thread's results would be one aligned pack, if they had the type of the terms.
  bool packs_results;
  /// Whether the run is the axis nearest in memory. If not, packs of terms lie along the rest.
  bool run_is_inner;
  /// Whether packs of terms leave elements over at the ends of a run.
  bool is_ragged;
  std::int64_t run;
  std::int64_t run_strides[2];
  NestMap<2> rest;
  ThreadField output_threads;
  ThreadField run_threads;
  ThreadField rest_threads;
  std::int64_t tiles;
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

/// `resident_blocks` is how many of that packing's kernel the GPU holds.
AxesPlan plan_axes(const AxisReduction& reduction, Packing packing, std::int64_t resident_blocks);

}  // namespace gridstride::detail
