// Grids, boxes and sparse matrices for the tests.
#pragma once

#include "ops/sample/reference.hpp"

namespace gridstride::test {

/// Where a grid's points lie.
enum class Points : std::uint8_t {
  /// Anywhere in the input, or a little outside.
  spread,
  /// Near where a resizing would put them, as in optical flow.
  flow,
  /// On pixels and halfway between them, so that weights are zero and the nearest mode meets ties.
  on_pixels,
  one_cell,
  /// In clusters of very different sizes.
  clustered,
  /// Half of them are up to several images away.
  half_outside,
  /// Some are NaN, infinite, vast, tiny or just beside an edge.
  wild,
};
inline constexpr std::array all_points{Points::spread,   Points::flow,      Points::on_pixels,
                                       Points::one_cell, Points::clustered, Points::half_outside,
                                       Points::wild};

/// Every mode, padding and alignment.
std::vector<Sampling> all_samplings();

/// Any of those, and sometimes with derivatives.
Sampling random_sampling(int rank, Random& random);

/// The coordinate of a position in pixels, along x, y or z.
double coordinate_of(const GridCase& grid, int axis, double position);

GridCase with_points(GridCase grid, Points points, Random& random);

/// What the boxes are like.
enum class BoxKind : std::uint8_t {
  /// Of any size up to the image's, and perhaps partly outside.
  ordinary,
  /// With edges on pixels or halfway between them. Some are empty or inverted.
  on_pixels,
  /// From 2^-20 of a pixel to a pixel.
  tiny,
  /// Up to 2^40 times the image, which lies anywhere within them.
  huge,
  /// Nearly the same, on one image.
  one_place,
  /// Some edges are exchanged, NaN, infinite or vast.
  wild,
};
inline constexpr std::array all_box_kinds{BoxKind::ordinary, BoxKind::on_pixels, BoxKind::tiny,
                                          BoxKind::huge,     BoxKind::one_place, BoxKind::wild};

BoxSampling random_box_sampling(Random& random);

BoxCase with_boxes(BoxCase boxes, std::int64_t count, BoxKind kind, Random& random);

/// The order of a sparse matrix's terms.
enum class RowOrder : std::uint8_t {
  sorted,
  /// Sorted, but for one pair of neighbours.
  nearly_sorted,
  shuffled,
};
inline constexpr std::array all_row_orders{RowOrder::sorted, RowOrder::nearly_sorted,
                                           RowOrder::shuffled};

/// Gives the matrix `count` terms, and no values. A skewed one has rows of very different lengths.
SparseCase with_terms(SparseCase matrix, std::int64_t count, RowOrder order, bool is_skewed,
                      Random& random);

/// Where each row's terms start in a sorted matrix, and where the last row's end.
Values offsets_of_rows(const SparseCase& matrix);

/// The operator for compressed rows, which has no public function.
void compressed_sparse_matmul(const ConstView& offsets, const ConstView& columns,
                              const ConstView& values, const ConstView& dense, const View& out,
                              Stream stream = {});

double uniform(double low, double high, Random& random);

}  // namespace gridstride::test
