// The inner loops of a filter. They are compiled once for each instruction set, and the traversal
// that calls them only once. Offsets, strides and counts are in elements.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "ops/resample/problem.hpp"

namespace gridstride::detail::cpu {

inline constexpr std::int64_t widest_vector_bytes = 64;

using Offsets = std::span<const std::int64_t>;

/// An axis's matrix, with all that it takes to list its taps.
template <class Real>
struct Matrix {
  AxisMatrix entries;
  bool is_long = false;
  /// With antialiasing: the filter's `total` of each output.
  const Real* totals = nullptr;
  /// Each row's first chunk (see `filter_tiles`). If there are any, each chunk counts as a row.
  Offsets first_chunks;

  std::int64_t rows() const { return first_chunks.empty() ? entries.rows() : first_chunks.back(); }
};

/// Some rows of a matrix, without the taps of weight zero. Sum s has the taps from `starts[s]` to
/// before `starts[s + 1]`. A row is one sum, or on a long axis `partial_sums` of them.
template <class Real>
struct Taps {
  std::vector<std::int64_t> starts;
  std::vector<std::int64_t> columns;
  std::vector<Real> weights;
};

/// For each line and row, a run of `count` results from a run of the source for each tap. A run is
/// contiguous, and at least a vector long.
template <class Real>
struct RunSums {
  const void* source;
  void* destination;
  Offsets source_lines;
  Offsets destination_lines;
  std::int64_t column_stride;
  std::int64_t row_stride;
  std::int64_t count;
  std::int64_t rows;
  bool is_long;
  /// As in `Taps`.
  const std::int64_t* starts;
  const std::int64_t* columns;
  const Real* weights;
  /// A tensor is prefetched, and a buffer is not.
  bool reads_tensor;
  bool writes_tensor;
  /// Whether whole cache lines of results may bypass the caches.
  bool streams;
};

/// A few lines, whose sums are made without a table. Both arrays are dense, and the first line of
/// each is at its start.
template <class Real>
struct LineSums {
  const Real* source;
  Real* destination;
  Offsets source_lines;
  Offsets destination_lines;
  /// From one position to the next, in both.
  std::int64_t stride;
  /// The positions that the two hold.
  Band columns;
  Band rows;
};

/// The loops between elements of one type and `Real`.
template <class Real>
struct Loops {
  std::int64_t lanes;
  std::int64_t element_bytes;

  void (*find_totals)(const AxisFilter& filter, Band outputs, Real* totals);
  void (*list_taps)(const Matrix<Real>& matrix, Band rows, Taps<Real>& taps);
  /// For an axis that is resized, without antialiasing, and is not long.
  void (*add_lines)(const AxisMatrix& matrix, const LineSums<Real>& sums);

  /// From elements to elements, from elements to `Real`, and from `Real` to elements.
  void (*add)(const RunSums<Real>& sums);
  void (*add_from)(const RunSums<Real>& sums);
  void (*add_to)(const RunSums<Real>& sums);

  /// Between up to `lanes` contiguous lines of `count` elements, and `count` vectors that have a
  /// lane for each line. Even from a shorter line, they read or write a whole vector, in the order
  /// of the lines.
  void (*transpose_from)(const void* source, Offsets lines, std::int64_t count, Real* vectors);
  void (*transpose_to)(const Real* vectors, Offsets lines, std::int64_t count, void* destination);

  /// Between lines of `count` elements and a dense array. `elements` are the offsets within a line,
  /// or null if it is contiguous.
  void (*load)(const void* source, Offsets lines, const std::int64_t* elements, std::int64_t count,
               Real* values);
  void (*store)(const Real* values, Offsets lines, const std::int64_t* elements, std::int64_t count,
                void* destination);

  bool is_real() const { return element_bytes == sizeof(Real); }
};

using AnyLoops = std::variant<Loops<float>, Loops<double>>;

/// For a float type, and the best instruction set.
AnyLoops loops_for(DType dtype);

}  // namespace gridstride::detail::cpu
