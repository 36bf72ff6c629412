// The rows of sample.hpp.
#include <algorithm>
#include <cmath>

#include "contract/table.hpp"
#include "core/table.hpp"
#include "ops/sample/cases.hpp"

namespace gridstride::test {
namespace {

enum class Result : std::uint8_t { output, input_gradient, other_gradient };

/// Halves the largest of `sizes` until their product is at most `most`, which keeps a reference
/// quick.
void shrink(Dims& sizes, std::int64_t most) {
  while (count_of(sizes) > std::max<std::int64_t>(most, 1)) *std::ranges::max_element(sizes) /= 2;
}

/// Often with a number of channels that packs.
Dims draw_images(Draft& draft, int rank) {
  Dims shape = draft.shape(rank + 2, rank + 2, 2);
  if (shape[1] > 4 && draft.random.one_in(2)) shape[1] -= shape[1] % 4;
  return shape;
}

Sampling draw_sampling(Draft& draft, int rank) {
  Sampling sampling = random_sampling(rank, draft.random);
  sampling.mode = static_cast<SampleMode>(
      static_cast<std::uint8_t>(draft.number("mode", static_cast<int>(sampling.mode))));
  sampling.padding = static_cast<SamplePadding>(
      static_cast<std::uint8_t>(draft.number("padding", static_cast<int>(sampling.padding))));
  if (draft.spoils()) sampling.derivatives.resize(draft.random.integer(0, 9));
  for (std::int64_t& order : sampling.derivatives) order = draft.number("order", order);
  return sampling;
}

/// Whether the case, with the shapes that its tensors got, is one that the operators take.
bool is_sound(const GridCase& grid, const Dims& points, const Dims& output) {
  const Sampling& sampling = grid.sampling;
  const Dims& input = grid.input_shape;
  return (input.size() == 4 || input.size() == 5) && input.size() == grid.rank() + 2 &&
         std::count(input.begin() + 2, input.end(), 0) == 0 && points == grid.grid_shape() &&
         output == grid.output_shape() && sampling.mode <= SampleMode::cubic &&
         sampling.padding <= SamplePadding::reflection &&
         (sampling.derivatives.empty() || std::ssize(sampling.derivatives) == grid.rank()) &&
         std::ranges::all_of(sampling.derivatives, [](std::int64_t order) { return order >= 0; });
}

Dims spatial_sizes(const Dims& shape) {
  return Dims(std::span(shape.begin() + std::min(shape.size(), 2), shape.end()));
}

template <Result Wanted>
void draw_grid(Draft& draft) {
  Random& random = draft.random;
  const int rank = random.one_in(3) ? 3 : 2;
  GridCase grid{draw_images(draft, rank), {}, draw_sampling(draft, rank), random.pick(float_types)};
  Dims& asked = grid.input_shape;
  for (int axis = 2; axis < rank + 2; ++axis) {
    const std::int64_t size = asked[axis];
    grid.sizes.push_back(random.pick(std::array{size, random.integer(1, size), size + 1}));
    if (random.one_in(3)) std::swap(asked[axis], grid.sizes[axis - 2]);
  }
  if (count_of(asked) > 0 && grid.sampling.mode == SampleMode::cubic)
    shrink(grid.sizes, (count_of(asked) / (rank == 2 ? 4 : 16) + 100) / (asked[0] * asked[1]));
  if (count_of(asked) == 0 && random.one_in(2)) {  // no points, instead of no input
    asked[0] = std::max<std::int64_t>(asked[0], 1);
    asked[1] = std::max<std::int64_t>(asked[1], 1);
    grid.sizes[static_cast<int>(random.integer(0, rank - 1))] = 0;
  }

  const auto tensor = [&](const Dims& shape, Result result) -> Argument& {
    return Wanted == result ? draft.output(shape, grid.dtype) : draft.input(shape, grid.dtype);
  };
  Argument& input = tensor(asked, Result::input_gradient);
  Argument& output = tensor(grid.output_shape(), Result::output);
  Argument& points = draft.input(grid.grid_shape(), grid.dtype);
  Argument& like_points =
      Wanted == Result::other_gradient ? draft.output(grid.grid_shape(), grid.dtype) : points;
  grid.input_shape = input.shape;
  grid.sizes = spatial_sizes(output.shape);
  grid.dtype = input.dtype;
  draft.example.story += to_string(grid);
  const auto call = [sampling = grid.sampling](Views v, Stream stream) {
    if (Wanted == Result::output) return grid_sample(v[0], v[2], sampling, v[1], stream);
    if (Wanted == Result::input_gradient)
      return grid_sample_backward(v[1], v[2], sampling, v[0], stream);
    grid_sample_grid_backward(v[1], v[0], v[2], sampling, v[3], stream);
  };
  const bool suit = is_float(grid.dtype) && output.dtype == grid.dtype &&
                    points.dtype == grid.dtype && like_points.is_like(points);
  if (!draft.set_call(suit && is_sound(grid, points.shape, output.shape), call)) return;

  if (random.one_in(6)) {
    draft.fill(points);
  } else {
    points.values = with_points(grid, random.pick(all_points), random).grid;
  }
  grid.grid = points.values;
  if (!input.is_output) draft.fill(input);
  if (!output.is_output) draft.fill(output);
  if (input.is_output) input.values = defined_input_gradient(grid, output.values);
  if (output.is_output) output.values = defined_output(grid, input.values);
  if (like_points.is_output)
    like_points.values = defined_grid_gradient(grid, output.values, input.values);
}

template <Result Wanted>
void draw_boxes(Draft& draft) {
  Random& random = draft.random;
  BoxCase boxes{draw_images(draft, 2),
                {random.any_size(3), random.any_size(3)},
                random_box_sampling(random),
                random.pick(float_types)};
  BoxSampling& sampling = boxes.sampling;
  sampling.sampling_ratio = draft.number("sampling_ratio", sampling.sampling_ratio);
  if (draft.spoils())
    sampling.spatial_scale =
        random.pick(std::array<double, 6>{NAN, INFINITY, 0, 1e300, 1e-44, 3e38});
  Dims& asked = boxes.input_shape;
  // A box can read a whole image, so each image has only a few.
  std::int64_t count = std::min<std::int64_t>(asked[0], 1000) * random.integer(1, 4);
  if (count_of(asked) > 0) {
    shrink(boxes.bins, (2 * count_of(asked) + 100) / (count * asked[1]));
  } else if (random.one_in(2)) {  // no boxes or no bins, instead of no input
    asked[0] = std::max<std::int64_t>(asked[0], 1);
    asked[1] = std::max<std::int64_t>(asked[1], 1);
    (random.one_in(2) ? count : boxes.bins[random.one_in(2) ? 0 : 1]) = 0;
  }

  const auto tensor = [&](const Dims& shape, Result result) -> Argument& {
    return Wanted == result ? draft.output(shape, boxes.dtype) : draft.input(shape, boxes.dtype);
  };
  Argument& input = tensor(asked, Result::input_gradient);
  Argument& output = tensor({count, asked[1], boxes.bins[0], boxes.bins[1]}, Result::output);
  Argument& fields =
      draft.input({count, 5}, random.one_in(2) ? boxes.dtype : random.pick(float_types));
  boxes.input_shape = input.shape;
  boxes.bins = spatial_sizes(output.shape);
  boxes.dtype = input.dtype;
  boxes.box_type = fields.dtype;
  boxes.boxes.resize(fields.count());
  draft.example.story += to_string(boxes);
  const auto call = [sampling](Views v, Stream stream) {
    if (Wanted == Result::output) return roi_align(v[0], v[2], sampling, v[1], stream);
    roi_align_backward(v[1], v[2], sampling, v[0], stream);
  };
  const bool is_sound =
      is_float(input.dtype) && output.dtype == input.dtype && is_float(fields.dtype) &&
      input.shape.size() == 4 && output.shape.size() == 4 && input.shape[1] == output.shape[1] &&
      input.shape[2] > 0 && input.shape[3] > 0 && fields.shape == Dims{output.shape[0], 5} &&
      (input.shape[0] > 0 || output.count() == 0) && std::isfinite(sampling.spatial_scale) &&
      sampling.sampling_ratio <= 65536;
  if (!draft.set_call(is_sound, call)) return;

  boxes = with_boxes(boxes, fields.shape[0], random.pick(all_box_kinds), random);
  fields.values = boxes.boxes;
  if (output.count() > 0) {
    fields.bad_values = encode({-1, NAN, INFINITY}, fields.dtype);
    if (input.shape[0] <= 256)
      fields.bad_values.push_back(encode(static_cast<double>(input.shape[0]), fields.dtype));
    fields.bad_step = 5;
  }
  draft.fill(input.is_output ? output : input);
  if (input.is_output) input.values = defined_input_gradient(boxes, output.values);
  if (output.is_output) output.values = defined_output(boxes, input.values);
}

/// Whether the two are matrices with as many columns, or both vectors.
bool have_like_rows(const Argument& a, const Argument& b) {
  return a.dtype == b.dtype && is_float(a.dtype) && a.shape.size() == b.shape.size() &&
         (a.shape.size() == 1 || (a.shape.size() == 2 && a.shape[1] == b.shape[1]));
}

template <Result Wanted>
void draw_sparse(Draft& draft) {
  Random& random = draft.random;
  const DType dtype = random.pick(float_types);
  Dims from = draft.shape(1, 2);
  Dims to = from;
  Dims terms{from[0] * random.integer(1, 3)};
  if (from[0] > 0) to[0] = random.integer(1, random.one_in(3) ? 4 : 2 * from[0]);
  if (from[0] == 0) to[0] = random.integer(0, 3);
  if (random.one_in(2)) std::swap(from, to);

  const auto index_type = [&] { return random.one_in(2) ? DType::int32 : DType::int64; };
  Argument& rows = draft.input(terms, index_type());
  Argument& columns = draft.input(terms, index_type());
  Argument& dense = draft.input(from, dtype);
  Argument& product = Wanted == Result::output ? draft.output(to, dtype) : draft.input(to, dtype);
  Argument* const values = Wanted != Result::output ? &draft.output(terms, dtype)
                           : random.one_in(4)       ? nullptr
                                                    : &draft.input(terms, dtype);
  const auto call = [](Views v, Stream stream) {
    if (Wanted != Result::output)
      return sparse_matmul_values_backward(v[0], v[1], v[3], v[2], v[4], stream);
    sparse_matmul(v[0], v[1], v.size() > 4 ? std::optional<ConstView>(v[4]) : std::nullopt, v[2],
                  v[3], stream);
  };
  bool is_sound =
      !is_float(rows.dtype) && !is_float(columns.dtype) && rows.shape.size() == 1 &&
      columns.shape == rows.shape && have_like_rows(dense, product) &&
      (values == nullptr || (values->shape == rows.shape && values->dtype == dense.dtype));
  const bool reads_indices = is_sound && rows.count() > 0 && ChannelRows(dense.shape).channels > 0;
  if (reads_indices) is_sound = dense.shape[0] > 0 && product.shape[0] > 0;
  if (!draft.set_call(is_sound, call)) return;
  Argument& result = Wanted == Result::output ? product : *values;
  result.values.resize(result.count());
  if (!reads_indices) return;

  draft.fill_indices(rows, product.shape[0]);
  draft.fill_indices(columns, dense.shape[0]);
  if (random.one_in(2)) std::ranges::sort(rows.values);
  draft.fill(dense);
  SparseCase matrix{product.shape[0], dense.shape, dense.dtype,   rows.dtype,
                    columns.dtype,    rows.values, columns.values};
  if (Wanted == Result::output) {
    if (values != nullptr) {
      draft.fill(*values);
      matrix.values = values->values;
    }
    result.values = defined_output(matrix, dense.values);
  } else {
    draft.fill(product);
    result.values = defined_values_gradient(matrix, product.values, dense.values);
  }
  draft.example.story += to_string(matrix);
}

void draw_compressed(Draft& draft) {
  Random& random = draft.random;
  const DType dtype = random.pick(float_types);
  const Dims from = draft.shape(1, 2);
  Dims to = from;
  const Dims terms{from[0] * random.integer(1, 3)};
  to[0] =
      from[0] == 0 ? random.integer(0, 3) : random.integer(1, random.one_in(3) ? 4 : 2 * from[0]);

  const auto index_type = [&] { return random.one_in(2) ? DType::int32 : DType::int64; };
  Argument& offsets = draft.input({to[0] + 1}, index_type());
  Argument& columns = draft.input(terms, index_type());
  Argument& values = draft.input(terms, dtype);
  Argument& dense = draft.input(from, dtype);
  Argument& product = draft.output(to, dtype);
  const auto call = [](Views v, Stream stream) {
    compressed_sparse_matmul(v[0], v[1], v[2], v[3], v[4], stream);
  };
  bool is_sound = !is_float(offsets.dtype) && !is_float(columns.dtype) &&
                  columns.shape.size() == 1 && values.shape == columns.shape &&
                  values.dtype == dense.dtype && have_like_rows(dense, product) &&
                  offsets.shape.size() == 1 && offsets.shape[0] - 1 == product.shape[0];
  const bool reads_indices = is_sound && columns.count() > 0 && product.count() > 0;
  if (reads_indices) is_sound = dense.shape[0] > 0;
  if (!draft.set_call(is_sound, call)) return;
  product.values.resize(product.count());
  if (!reads_indices) return;

  draft.fill_indices(columns, dense.shape[0]);
  draft.fill(values);
  draft.fill(dense);
  Values rows(columns.count());
  for (Bits& row : rows) row = random.integer(0, product.shape[0] - 1);
  std::ranges::sort(rows);
  const SparseCase matrix{product.shape[0], dense.shape, dense.dtype,    offsets.dtype,
                          columns.dtype,    rows,        columns.values, values.values};
  offsets.values = offsets_of_rows(matrix);
  offsets.bad_values = {encode(-1, offsets.dtype), static_cast<Bits>(columns.count() + 1)};
  product.values = defined_output(matrix, dense.values);
  draft.example.story += to_string(matrix);
}

void draw_expansion(Draft& draft) {
  Random& random = draft.random;
  const Dims terms = draft.shape(1, 1);
  const std::int64_t count = draft.number("terms", terms[0]);
  const std::int64_t height = random.integer(1, random.one_in(3) ? 4 : 2 * terms[0] + 1);
  Argument& offsets = draft.input({height + 1}, random.one_in(2) ? DType::int32 : DType::int64);
  Argument& rows = draft.output(terms, DType::int64);
  const bool is_sound = !is_float(offsets.dtype) && offsets.shape.size() == 1 &&
                        offsets.shape[0] > 0 && rows.is_like({{count}, DType::int64});
  if (is_sound && offsets.shape[0] == 1) throw Unfit{};  // no offset would be good
  const auto call = [=](Views v, Stream stream) {
    detail::invoke(detail::find_operator("expand_offsets"), {ConstView(v[0])}, {v[1]}, {count},
                   stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  rows.values.resize(count);
  for (Bits& row : rows.values) row = random.integer(0, offsets.shape[0] - 2);
  std::ranges::sort(rows.values);
  offsets.values =
      offsets_of_rows({.num_rows = offsets.shape[0] - 1, .dense_shape = {1}, .rows = rows.values});
  offsets.bad_values = {encode(-1, offsets.dtype), static_cast<Bits>(count + 1)};
}

}  // namespace

std::vector<Row> sample_rows() {
  return {{"grid_sample", draw_grid<Result::output>},
          {"grid_sample_backward", draw_grid<Result::input_gradient>},
          {"grid_sample_grid_backward", draw_grid<Result::other_gradient>},
          {"roi_align", draw_boxes<Result::output>},
          {"roi_align_backward", draw_boxes<Result::input_gradient>},
          {"sparse_matmul", draw_sparse<Result::output>},
          {"compressed_sparse_matmul", draw_compressed},
          {"expand_offsets", draw_expansion},
          {"sparse_matmul_values_backward", draw_sparse<Result::other_gradient>}};
}

}  // namespace gridstride::test
