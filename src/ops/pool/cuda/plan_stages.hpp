// How the staged kernels cut a pooling into tiles. The top of stage.cuh describes what they share.
#pragma once

#include <cstdint>

#include "gridstride/kit/index_space.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/pool/cuda/box.hpp"
#include "ops/pool/cuda/tuning.hpp"

namespace gridstride::detail {

/// A *line* is one row of a box in all of its channels, in the order of memory. A *crew* of threads
/// takes lines: each thread keeps a few places in the line, which are its items, and goes down the
/// rows. Several crews take turns at the rows.
struct Crews {
  int line = 1;
  /// The threads of a crew. Item i of thread t has place t + i * threads.
  kit::Divisor<std::uint32_t> threads;
  int count = 1;
  /// The extent of whichever of W and the channels is faster in memory.
  kit::Divisor<std::uint32_t> fastest;
};

/// Where a max's window starts along one axis.
struct alignas(8) WindowStart {
  /// In shared memory.
  std::uint16_t offset;
  std::uint16_t taps;
  /// What the first tap adds to a stored winner.
  int code;
};

/// The terms of a mean's result along one axis, or of neighbouring results that have the same.
struct alignas(4) TermRun {
  /// Counted from the start of the box, and of the tile.
  std::uint16_t first;
  std::uint16_t count;
  std::uint16_t result;
  /// This axis's factor of a mean's divisor.
  float size;
};

/// The lines of the leaves that one row of a mean's results has in one round.
struct alignas(16) LeafRow {
  /// The first line's offset in the box, and the number of lines.
  int bytes;
  int lines;
  /// The first line's position in the box, and the rows of the window.
  std::uint16_t d;
  std::uint16_t h;
  std::uint16_t first_row;
  std::uint16_t end_row;
};

/// A row of a mean's results, which stands for `depths` by `rows` equal ones.
struct alignas(16) ResultRow {
  /// Its offset in the tile.
  int bytes;
  int rows;
  std::uint16_t depths;
  std::uint16_t rounds;
  /// The factors of the divisor along D and H.
  float size;
};

struct StagePlan {
  /// The results in every tile, and the source's box that holds their terms. The last tile along an
  /// axis is moved back to fit, and so writes some results of its neighbour again.
  Extents results;
  Extents box;
  /// The four axes in the order of memory, and then the batches.
  kit::IndexSpace<std::uint32_t, 5> tiles;
  BoxLayout source;
  /// The source's elements if they leave no gaps, so that a copy may overshoot a run; else 0.
  int dense_count = 0;

  /// A max is one pass over whole windows, or is *separable*: a first pass reduces each row of the
  /// box, and a second joins a window's rows. A mean's first pass makes the leaves.
  bool is_separable = false;
  /// Loops over a window's columns, and for a max its rows, are unrolled this far. 0 means never.
  int side = 0;
  Crews first_pass;
  Crews last_pass;

  /// For a max: `row_crews` of the last pass's crews take turns along H, and `depth_crews` such
  /// sets along D.
  kit::Divisor<std::uint32_t> row_crews;
  int depth_crews = 1;
  /// For a max: the channels with windows of their own, and the spans that number a window's taps.
  kit::Divisor<std::uint32_t> window_channels;
  kit::Divisor<std::uint32_t> span_h;
  kit::Divisor<std::uint32_t> span_w;

  /// For a mean: the most leaves in a column, whether a leaf has at most 3 lines in one layer, and
  /// the tile of results, which takes the place of the box in shared memory.
  int rounds = 1;
  bool has_short_leaves = false;
  BoxLayout destination;

  /// Shared memory begins with the box. These are the offsets, in bytes, of the first pass's
  /// results and of the tables.
  int partials_at = 0;
  int partial_codes_at = 0;
  int axes_at = 0;
  int leaf_rows_at = 0;
  int result_rows_at = 0;

  /// The elements that the blocks load for each one of the source.
  float overfetch = 1;
  kit::LaunchPlan launch;
};

}  // namespace gridstride::detail
