// The vector loops of pooling on the CPU. They are compiled for each instruction set, and the
// traversals that call them only once. `Wide` is the type that arithmetic is done in, and a lane is
// one element of a SIMD vector.
//
// A loop may read and write up to a vector past the end of its data in scratch. It never does so in
// a tensor, unless its comment says so.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <variant>

#include "ops/pool/arithmetic.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail::cpu {

inline constexpr int most_vector_bytes = 64;
inline constexpr int most_lines = Leaves<int>::most_lines;
inline constexpr int fold_columns = Leaves<int>::fold_columns;
/// The longest line that folds into one leaf a column.
inline constexpr int most_folded = most_lines * fold_columns;

/// A code numbers the taps of a window in row-major order. It is as wide as a value, so that one
/// mask selects both. The first of equal taps wins, but the last NaN does. So a NaN's code is
/// complemented, and then the lesser code wins every tie.
template <class Wide>
using Code = std::conditional_t<sizeof(Wide) == 4, std::int32_t, std::int64_t>;

/// Sums in scratch, or maxima with their codes.
template <class Wide>
struct Partials {
  Wide* values;
  /// Null for sums.
  Code<Wide>* codes;

  Partials operator+(std::int64_t offset) const {
    return {values + offset, codes == nullptr ? nullptr : codes + offset};
  }
};

/// Three axes of a tensor, such as rows, columns and channels. In scratch they are dense, in that
/// order.
struct Block {
  std::int64_t counts[3];
  std::int64_t strides[3];
};

/// Calls `move(tensor_offset, scratch_offset, count, stride)` on the longest possible runs of a
/// block.
template <class Move>
[[gnu::always_inline]] inline void for_runs(const Block& block, Move move) {
  std::int64_t rows = block.counts[0];
  std::int64_t columns = block.counts[1];
  std::int64_t length = block.counts[2];
  const std::int64_t stride = block.strides[length == 1 ? 1 : 2];
  if (length == 1 || block.strides[1] == length * stride) {
    length *= std::exchange(columns, 1);
    if (block.strides[0] == length * stride) length *= std::exchange(rows, 1);
  }
  for (std::int64_t row = 0, done = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column, done += length)
      move(row * block.strides[0] + column * block.strides[1], done, length, stride);
  }
}

/// Parallel lines, to be reduced element by element. Each is `runs` runs of `length` contiguous
/// elements. A run that is shorter than a vector is read as a whole vector.
template <class Wide>
struct Lines {
  const void* data;
  int count;
  /// Where each line begins in `data`.
  const std::int64_t* offsets;
  std::int64_t runs;
  std::int64_t run_stride;
  std::int64_t length;

  /// For maxima: a tap's code is its line's plus its element's.
  const Code<Wide>* line_codes;
  const Code<Wide>* element_codes;
  /// If not null, `length` masks for each line, set where that element of every run is no tap.
  const Code<Wide>* skipped;
  /// Whether the results compete with the maxima that are there already.
  bool merges;
  /// The prefetch distance, in bytes ahead of each line.
  std::int64_t ahead;
};

/// Windows over columns of `width` lanes, to be reduced lane by lane.
template <class Wide>
struct Columns {
  const Run<std::int32_t>* windows;
  std::int64_t count;
  std::int64_t width;

  /// For sums: each column has a leaf in each of `layers` buffers.
  std::int64_t layers = 1;
  std::int64_t layer_pitch = 0;
  /// Whether each column is a single term, so that windows of up to `most_folded` are folded.
  bool folds = false;

  /// For maxima.
  std::int64_t dilation = 1;
  /// If not null, `windows` are hulls, and each lane of each has `kernel` taps from its own start.
  const Code<Wide>* starts = nullptr;
  Code<Wide> kernel = 0;
};

/// Where the winners of a run of outputs may lie along one axis: from `first` to `first + slack`.
struct Limits {
  std::uint32_t* first;
  std::uint32_t* slack;
};

/// How to turn a run of stored winners into places in a tile of the input.
struct Placement {
  /// Winners outside the tile go to spare places after it. There are several, because additions to
  /// a single one would wait for each other.
  static constexpr std::uint32_t spare_places = 16;

  /// Whether winners are offsets, which count from the start of their hull.
  bool is_relative;
  bool is_dilated;
  /// Whether the input has more than one depth.
  bool is_deep;
  /// A stored winner's steps along D and along H.
  kit::Divisor<std::uint32_t> sheet;
  kit::Divisor<std::uint32_t> row;
  kit::Divisor<std::uint32_t> dilations[3];
  /// All outputs of a run have the same depth, and so the same limits along D.
  std::uint32_t first_depth;
  std::uint32_t depth_slack;
  Limits rows;
  Limits columns;
  /// Where the plane of each output begins in the tile.
  const std::uint32_t* planes;
  std::uint32_t tile_first[3];
  std::uint32_t tile_size[3];
  std::uint32_t column_stride;
  std::uint32_t first_spare;
};

template <class Wide>
struct Kernels {
  int lanes;

  /// These copy between a tensor and scratch, and convert between its type and `Wide`.
  void (*load)(const void* source, const Block& block, Wide* values);
  void (*store)(const Wide* values, const Block& block, void* destination);
  /// A winner that does not fit in 31 bits is loaded as 2^31 - 1, which is invalid.
  void (*load_winners)(const void* source, WinnerFormat format, const Block& block,
                       std::uint32_t* winners);
  /// Stores `base + code - origin` for each code.
  void (*store_winners)(const Code<Wide>* codes, const Code<Wide>* origins, std::int64_t base,
                        WinnerFormat format, const Block& block, void* destination);

  /// `reduce_lines` reads the tensors' own type, and `reduce_wide_lines` reads `Wide`.
  void (*reduce_lines)(const Lines<Wide>& lines, Partials<Wide> results);
  void (*reduce_wide_lines)(const Lines<Wide>& lines, Partials<Wide> results);
  void (*reduce_columns)(Partials<Wide> leaves, const Columns<Wide>& columns,
                         Partials<Wide> results);

  /// `rows` must be a multiple of `lanes`. The destination needs room for `columns` rounded up
  /// likewise.
  void (*transpose)(Partials<Wide> source, std::int64_t rows, std::int64_t columns,
                    Partials<Wide> destination);

  /// Divides value i by `factor * factors[i]`, or by `factor` alone if `factors` is null.
  void (*divide)(Wide* values, std::int64_t count, Wide factor, const Wide* factors);

  /// Writes the start of the fractional window, minus `origin`, for each of `outputs` and each
  /// sample.
  void (*find_starts)(const AxisRule& rule, Run<std::int64_t> outputs, const double* samples,
                      std::int64_t count, DType sample_type, std::int64_t origin,
                      Code<Wide>* starts);

  /// Replaces winners by their places. Returns whether all of them are valid.
  bool (*place_winners)(const Placement& placement, std::uint32_t* winners, std::int64_t count);
};

using AnyKernels =
    std::variant<Kernels<float>, Kernels<double>, Kernels<std::int32_t>, Kernels<std::int64_t>>;

/// The loops for the best instruction set of this machine.
AnyKernels kernels_for(DType dtype);

}  // namespace gridstride::detail::cpu
