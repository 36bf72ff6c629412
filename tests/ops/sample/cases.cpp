#include "ops/sample/cases.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/table.hpp"

namespace gridstride::test {
namespace {

constexpr std::array<double, 14> wild_numbers{NAN,  INFINITY, -INFINITY, 1e38,  -1e38, 3e38, 1e300,
                                              -4e9, 70000,    -0.0,      1e-42, 1,     -1,   -3};

double halves(std::int64_t low, std::int64_t high, Random& random) {
  return static_cast<double>(random.integer(2 * low, 2 * high)) / 2;
}

/// The two edges of a box along an axis of `size` pixels. `shared` is one place for all boxes.
std::array<double, 2> draw_edges(BoxKind kind, std::int64_t size, double shared, Random& random) {
  const auto length = static_cast<double>(size);
  const double start = uniform(-2, length, random);
  switch (kind) {
    case BoxKind::on_pixels: {
      const double first = halves(-2, size + 1, random);
      return {first, first + halves(-2, std::min<std::int64_t>(size, 16), random)};
    }
    case BoxKind::tiny: return {start, start + std::exp2(uniform(-20, 0, random))};
    case BoxKind::huge: {
      const double reach =
          length * std::exp2(uniform(0, random.pick(std::array{1, 4, 40}), random));
      // A symmetric box keeps its middle sample on the image, however far off the others are.
      if (random.one_in(2)) return {start - reach, start + reach};
      return {random.one_in(2) ? start : start - reach * uniform(0, 1, random), start + reach};
    }
    case BoxKind::one_place:
      return {shared + uniform(-0.3, 0, random), shared + uniform(2, 2.3, random)};
    default: break;
  }
  std::array edges{start, start + std::pow(length + 1, uniform(0, 1, random))};
  if (kind == BoxKind::wild && random.one_in(3)) std::swap(edges[0], edges[1]);
  for (double& edge : edges) {
    if (kind == BoxKind::wild && random.one_in(5)) edge = random.pick(wild_numbers);
  }
  return edges;
}

}  // namespace

double uniform(double low, double high, Random& random) {
  return std::uniform_real_distribution<double>(low, high)(random.engine());
}

std::vector<Sampling> all_samplings() {
  std::vector<Sampling> samplings;
  for (const SampleMode mode : {SampleMode::linear, SampleMode::nearest, SampleMode::cubic}) {
    for (const SamplePadding padding :
         {SamplePadding::zeros, SamplePadding::border, SamplePadding::reflection}) {
      for (const bool align_corners : {false, true})
        samplings.push_back({mode, padding, align_corners});
    }
  }
  return samplings;
}

Sampling random_sampling(int rank, Random& random) {
  Sampling sampling = random.pick(all_samplings());
  if (random.one_in(3)) sampling.mode = SampleMode::linear;
  if (random.one_in(5)) {
    const std::int64_t most = random.one_in(4) ? 5 : sampling.mode == SampleMode::cubic ? 2 : 1;
    for (int axis = 0; axis < rank; ++axis) sampling.derivatives.push_back(random.integer(0, most));
  }
  return sampling;
}

double coordinate_of(const GridCase& grid, int axis, double position) {
  const auto size = static_cast<double>(grid.extent(axis));
  if (!grid.sampling.align_corners) return (2 * position + 1) / size - 1;
  return 2 * position / std::max(size - 1, 1.0) - 1;
}

GridCase with_points(GridCase grid, Points points, Random& random) {
  std::array<std::array<double, 3>, 16> cells{};
  for (auto& cell : cells) {
    for (int axis = 0; axis < grid.rank(); ++axis)
      cell[axis] = static_cast<double>(random.integer(-1, grid.extent(axis) - 1));
  }
  grid.grid.clear();
  for (std::int64_t point = 0; point < grid.points(); ++point) {
    std::size_t cluster = 0;
    while (points == Points::clustered && cluster + 1 < cells.size() && random.one_in(2)) ++cluster;
    const bool is_odd = random.one_in(2);
    std::int64_t rest = point;
    for (int axis = 0; axis < grid.rank(); ++axis) {
      const std::int64_t outputs = grid.sizes[grid.rank() - 1 - axis];
      const auto size = static_cast<double>(grid.extent(axis));
      double position = uniform(-1.5, size + 0.5, random);
      if (points == Points::flow) {
        position = static_cast<double>(rest % outputs) * size / static_cast<double>(outputs) +
                   uniform(-1, 1, random);
      } else if (points == Points::on_pixels) {
        position = halves(-3, grid.extent(axis) + 2, random);
      } else if (points == Points::one_cell || points == Points::clustered) {
        position = cells[cluster][axis] + uniform(0, 1, random);
      } else if (points == Points::half_outside && is_odd) {
        position = uniform(-4, 5, random) * size;
      }
      double coordinate = coordinate_of(grid, axis, position);
      if (points == Points::wild && is_odd && random.one_in(2)) {
        const double nudge = std::ldexp(static_cast<double>(random.integer(-1, 1)),
                                        1 - range_of(grid.dtype).precision);
        coordinate = random.pick(wild_numbers) * (1 + nudge);
      }
      grid.grid.push_back(encode(coordinate, grid.dtype));
      rest /= outputs;
    }
  }
  return grid;
}

BoxSampling random_box_sampling(Random& random) {
  return {random.pick(std::array{1.0, 1.0, 0.25, 0.3, 2.0, -0.5}),
          random.pick(std::array{-1, 0, -1, 1, 2, 2, 3, 7}), random.one_in(2)};
}

BoxCase with_boxes(BoxCase boxes, std::int64_t count, BoxKind kind, Random& random) {
  const Dims& input = boxes.input_shape;
  // Every batch index must be a value of the boxes' type.
  const std::int64_t last_image =
      std::min(input[0] - 1, std::int64_t{1} << range_of(boxes.box_type).precision);
  const std::int64_t shared_image = random.integer(0, last_image);
  const double shared = uniform(0, 1, random);
  const double scale = boxes.sampling.spatial_scale != 0 ? boxes.sampling.spatial_scale : 1;
  std::vector<double> fields;
  for (std::int64_t box = 0; box < count; ++box) {
    const auto x = draw_edges(kind, input[3], shared * static_cast<double>(input[3] - 1), random);
    const auto y = draw_edges(kind, input[2], shared * static_cast<double>(input[2] - 1), random);
    const std::int64_t image =
        kind == BoxKind::one_place ? shared_image : random.integer(0, last_image);
    fields.insert(fields.end(), {static_cast<double>(image), x[0] / scale, y[0] / scale,
                                 x[1] / scale, y[1] / scale});
  }
  boxes.boxes = encode(fields, boxes.box_type);
  return boxes;
}

Values offsets_of_rows(const SparseCase& matrix) {
  Values offsets(matrix.output_shape()[0] + 1);
  for (const Bits row : matrix.rows) ++offsets[row + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

void compressed_sparse_matmul(const ConstView& offsets, const ConstView& columns,
                              const ConstView& values, const ConstView& dense, const View& out,
                              Stream stream) {
  detail::invoke(detail::find_operator("compressed_sparse_matmul"),
                 {offsets, columns, values, dense}, {out}, {}, stream);
}

SparseCase with_terms(SparseCase matrix, std::int64_t count, RowOrder order, bool is_skewed,
                      Random& random) {
  const std::int64_t busiest = random.integer(0, matrix.num_rows - 1);
  matrix.rows.resize(count);
  matrix.columns.resize(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t step =
        is_skewed ? random.any_size(14) : random.integer(0, matrix.num_rows - 1);
    matrix.rows[i] = (busiest + step) % matrix.num_rows;
    matrix.columns[i] = random.integer(0, matrix.dense_shape[0] - 1);
  }
  if (order != RowOrder::shuffled) std::ranges::sort(matrix.rows);
  if (order == RowOrder::nearly_sorted && count > 0) {
    const auto next = std::ranges::upper_bound(matrix.rows, random.pick(matrix.rows));
    if (next != matrix.rows.end()) std::iter_swap(next - 1, next);
  }
  return matrix;
}

}  // namespace gridstride::test
