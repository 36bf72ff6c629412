// What the errors of bad arguments and of bad data say. The fuzzer checks that every bad call
// raises one.
#include <cmath>

#include "ops/sample/check.hpp"

namespace gridstride::test {
namespace {

/// Zeros.
Array blank(const Dims& shape, DType dtype = DType::float32) {
  return {dense(shape), dtype, Device::cpu(), Values(count_of(shape))};
}

/// The message of the `Exception` that `call(result)` must raise, without writing anything.
template <class Exception = ValueError, class Call>
std::string refusal(const Dims& shape, Call call) {
  Array result(dense(shape), DType::float32, Device::cpu());
  std::string message = message_of<Exception>([&] { call(result.view()); });
  EXPECT_TRUE(result.untouched()) << message;
  return message;
}

TEST(SampleErrors, OfGrids) {
  const auto forward = [](const Dims& input, const Dims& grid, const Sampling& sampling = {}) {
    return refusal({2, 3, 6, 7},
                   [&](const View& out) { grid_sample(blank(input), blank(grid), sampling, out); });
  };
  const Dims input{2, 3, 4, 5};
  const Dims grid{2, 6, 7, 2};
  EXPECT_EQ(
      forward({3, 4, 5}, grid),
      "grid_sample: expected input to be (N, C, H, W) or (N, C, D, H, W), got shape (3, 4, 5)");
  EXPECT_EQ(forward(input, {1, 6, 7, 2}),
            "grid_sample: expected grid to be (2, H, W, 2) to suit input, got shape (1, 6, 7, 2)");
  EXPECT_EQ(
      forward({2, 3, 4, 5, 6}, {2, 1, 6, 7, 2}),
      "grid_sample: expected grid to be (2, D, H, W, 3) to suit input, got shape (2, 1, 6, 7, 2)");
  EXPECT_EQ(
      forward({2, 3, 0, 5}, grid),
      "grid_sample: expected the input's spatial sizes to be at least 1, got shape (2, 3, 0, 5)");
  EXPECT_EQ(forward(input, {2, 7, 6, 2}),
            "grid_sample: expected output to have shape (2, 3, 7, 6), got (2, 3, 6, 7)");
  EXPECT_EQ(forward(input, grid, {static_cast<SampleMode>(3)}),
            "grid_sample: expected mode to be one of bilinear, nearest, bicubic, got 3");
  EXPECT_EQ(forward(input, grid, {.padding = static_cast<SamplePadding>(3)}),
            "grid_sample: expected padding_mode to be one of zeros, border, reflection, got 3");
  EXPECT_EQ(forward(input, grid, {.derivatives = {1}}),
            "grid_sample: expected derivatives for each of the 2 coordinates, or none, got 1");
  EXPECT_EQ(forward(input, grid, {.derivatives = {1, -1}}),
            "grid_sample: expected derivatives of at least 0, got -1");
  EXPECT_EQ(
      refusal<TypeError>({2, 3, 6, 7},
                         [&](const View& out) {
                           grid_sample(blank(input), blank(grid, DType::float64), {}, out);
                         }),
      "grid_sample: expected grid to be float32 like input, got float64; convert them to one type");

  const auto backward = [&](const Dims& gradient, const Dims& result) {
    return refusal(result, [&](const View& out) {
      grid_sample_backward(blank(gradient), blank(grid), {}, out);
    });
  };
  EXPECT_EQ(
      backward({2, 3, 6, 6}, input),
      "grid_sample_backward: expected grad_output to have shape (2, 3, 6, 7), got (2, 3, 6, 6)");
  EXPECT_EQ(
      backward({2, 3, 6, 7}, {2, 3, 4}),
      "grid_sample_backward: expected a size for each of the 2 spatial axes of grad_output, got 1");
  EXPECT_EQ(
      refusal(grid,
              [&](const View& out) {
                grid_sample_grid_backward(blank({2, 1, 6, 7}), blank(input), blank(grid), {}, out);
              }),
      "grid_sample_grid_backward: expected grad_output to have shape (2, 3, 6, 7), got (2, 1, 6, "
      "7)");
}

TEST(SampleErrors, OfBoxes) {
  const auto forward = [](const Dims& input, const Dims& boxes, const BoxSampling& sampling = {},
                          const Dims& output = {6, 3, 2, 2}) {
    return refusal<Error>(
        output, [&](const View& out) { roi_align(blank(input), blank(boxes), sampling, out); });
  };
  const Dims input{2, 3, 4, 5};
  EXPECT_EQ(forward({3, 4, 5}, {6, 5}),
            "roi_align: expected input to have 4 axes, got shape (3, 4, 5)");
  EXPECT_EQ(forward(input, {6, 4}), "roi_align: expected boxes to be (K, 5), got shape (6, 4)");
  EXPECT_EQ(forward(input, {6, 5}, {INFINITY}),
            "roi_align: expected a finite spatial_scale, got inf");
  EXPECT_EQ(forward(input, {6, 5}, {1, 65537}),
            "roi_align: expected a sampling_ratio of at most 65536, got 65537");
  EXPECT_EQ(forward(input, {6, 5}, {}, {6, 3, 2}),
            "roi_align: expected output_size to be a height and a width, got 1 sizes");
  EXPECT_EQ(
      forward({2, 3, 4, 0}, {6, 5}),
      "roi_align: expected the input's spatial sizes to be at least 1, got shape (2, 3, 4, 0)");
  EXPECT_EQ(forward({0, 3, 4, 5}, {6, 5}),
            "roi_align: expected no boxes, since there are no images, got 6");
  EXPECT_EQ(
      refusal(input,
              [](const View& out) {
                roi_align_backward(blank({5, 3, 2, 2}), blank({6, 5}), {}, out);
              }),
      "roi_align_backward: expected grad_output to have shape (6, 3, 2, 2), got (5, 3, 2, 2)");
}

TEST(SampleErrors, OfSparseProducts) {
  const auto product = [](const Dims& rows, const Dims& columns, const Dims& values,
                          const Dims& dense_shape, DType index_type = DType::int32) {
    return refusal<Error>({4, 3}, [&](const View& out) {
      sparse_matmul(blank(rows, index_type), blank(columns, DType::int64), ConstView(blank(values)),
                    blank(dense_shape), out);
    });
  };
  EXPECT_EQ(product({2, 3}, {6}, {6}, {5, 3}),
            "sparse_matmul: expected rows to have one axis, got shape (2, 3)");
  EXPECT_EQ(product({6}, {5}, {6}, {5, 3}),
            "sparse_matmul: expected columns to have shape (6,), got (5,)");
  EXPECT_EQ(product({6}, {6}, {7}, {5, 3}),
            "sparse_matmul: expected values to have shape (6,), got (7,)");
  EXPECT_EQ(product({6}, {6}, {6}, {5, 3, 1}),
            "sparse_matmul: expected dense to have one axis or two, got shape (5, 3, 1)");
  EXPECT_EQ(product({6}, {6}, {6}, {5, 2}),
            "sparse_matmul: expected out to have shape (4, 2), got (4, 3)");
  EXPECT_EQ(product({6}, {6}, {6}, {5, 3}, DType::float32),
            "sparse_matmul: expected rows to be int32 or int64, got float32; convert it");
  EXPECT_EQ(
      refusal({6},
              [](const View& out) {
                const Array index = blank({6}, DType::int64);
                sparse_matmul_values_backward(index, index, blank({4, 2}), blank({5, 3}), out);
              }),
      "sparse_matmul_values_backward: expected grad_output to have shape (4, 3), got (4, 2)");
}

/// The reference drops the terms of a bad box or index, as a GPU must.
class SampleBadData : public OnEveryBackend {
 protected:
  void check(const std::vector<SamplePass>& passes, const std::string& reason, Random& random) {
    for (const SamplePass& pass : passes) {
      std::string name = pass.story.substr(0, pass.story.find(' '));
      check_pass(pass, device(), random, name.append(": ").append(reason));
    }
  }
};
INSTANTIATE_ON_EVERY_BACKEND(SampleBadData);

TEST_P(SampleBadData, ABatchIndexThatNamesNoImage) {
  const std::vector<std::pair<double, std::string>> indices{
      {3, "3"},          {-1, "-1"},  {-0.5, "-0.5"}, {0x1p32, "4294967296"},
      {INFINITY, "inf"}, {NAN, "nan"}};
  for (const auto& [index, text] : indices) {
    for (const std::int64_t count : {1, 100}) {
      if (!takes_next(4)) continue;
      Random random = case_random();
      BoxCase boxes = with_boxes({{3, random.pick(std::array{1, 8}), 6, 7},
                                  {2, 3},
                                  random_box_sampling(random),
                                  random.pick(float_types)},
                                 count, random.pick(all_box_kinds), random);
      for (const std::int64_t box : {random.integer(0, count - 1), count - 1})
        boxes.boxes[5 * box] = encode(index, boxes.box_type);
      check(passes_of(boxes, ordinary_values, random),
            "expected each box's batch index to be at least 0 and less than 3, the number of "
            "images, got " +
                text,
            random);
    }
  }
}

TEST_P(SampleBadData, AnIndexOutsideTheSparseMatrix) {
  for (const bool is_row : {true, false}) {
    const std::int64_t limit = is_row ? 9 : 12;
    for (const std::int64_t index : {limit, -1L, (1L << 32) + 1, INT64_MIN}) {
      for (const RowOrder order : {RowOrder::sorted, RowOrder::shuffled}) {
        if (!takes_next(4)) continue;
        Random random = case_random();
        const std::int64_t count = random.pick(std::array{5, 200, scaled(12000)});
        const std::int64_t channels = random.pick(std::array{1, 8, count < 1000 ? 130 : 3});
        SparseCase matrix =
            with_terms({9, {12, channels}, random.pick(float_types)}, count, order, false, random);
        if (std::in_range<std::int32_t>(index) && random.one_in(2))
          matrix.row_type = matrix.column_type = DType::int32;
        // At this end, a bad row leaves sorted rows sorted.
        Values& spoiled = is_row ? matrix.rows : matrix.columns;
        (index < 0 ? spoiled.front() : spoiled.back()) = wrapped(index, matrix.row_type);
        if (random.one_in(2)) spoiled[count / 2] = wrapped(index, matrix.row_type);
        const char* const name = is_row ? "rows" : "columns";
        check(passes_of(matrix, ordinary_values, random),
              std::string("expected each of ") + name + " to be at least 0 and less than " +
                  std::to_string(limit) + ", the sparse matrix's number of " + name + ", got " +
                  std::to_string(index),
              random);
      }
    }
  }
}

/// Only one offset is bad, so the message is certain. A GPU leaves the rows beside it empty.
TEST_P(SampleBadData, AnOffsetOfCompressedRows) {
  struct Fault {
    std::int64_t position;
    std::int64_t offset;
    std::vector<Bits> empty_rows;
  };
  // Each of the 4 rows has 3 terms.
  const std::vector<Fault> faults{{0, 1, {0}},
                                  {0, -1, {0}},
                                  {4, 11, {3}},
                                  {4, 13, {3}},
                                  {2, 13, {1, 2}},
                                  {2, -1, {1, 2}},
                                  {2, (1L << 32) + 6, {1, 2}},
                                  {1, INT64_MIN, {0, 1}}};
  for (const auto& [position, offset, empty_rows] : faults) {
    for (const std::int64_t channels : {1, 3, 8}) {
      if (!takes_next(4)) continue;
      Random random = case_random();
      SparseCase matrix = with_terms({4, {5, channels}, random.pick(float_types)}, 12,
                                     RowOrder::sorted, false, random);
      if (std::in_range<std::int32_t>(offset) && random.one_in(2)) matrix.row_type = DType::int32;
      for (std::int64_t i = 0; i < 12; ++i) matrix.rows[i] = i / 3;
      matrix.values = ordinary_values({12}, matrix.dtype, random);
      SamplePass pass =
          compressed_pass(matrix, ordinary_values(matrix.dense_shape, matrix.dtype, random));
      pass.parts[0].values[position] = wrapped(offset, matrix.row_type);
      for (const Bits row : empty_rows)
        std::fill_n(&pass.parts.back().values[row * channels], channels, 0);
      check(
          {pass},
          "expected offsets that start at 0, never fall, and end at 12, the number of terms, got " +
              std::to_string(offset) + " at position " + std::to_string(position),
          random);
    }
  }
}

/// The rows are long and overlap, so their pieces overflow the room that a GPU has for them.
TEST_P(SampleBadData, OffsetsThatFall) {
  const std::int64_t terms = scaled(20000);
  Values offsets(402);
  for (std::size_t i = 1; i < offsets.size(); i += 2) offsets[i] = terms;
  const Array starts(dense({402}), DType::int64, device(), offsets);
  const Array columns(dense({terms}), DType::int32, device(), Values(terms));
  const Array values(dense({terms}), DType::float32, device(), Values(terms));
  const Array operand(dense({1, 16}), DType::float32, device(), Values(16));
  Array out(dense({401, 16}), DType::float32, device());
  const std::string message = message_of<IndexError>([&] {
    compressed_sparse_matmul(starts, columns, values, operand, out);
    synchronize(device());
  });
  EXPECT_NE(message.find("the number of terms, got 0 at position"), message.npos) << message;
  if (device().is_cuda()) {
    EXPECT_EQ(out.read(), Values(std::size_t{401} * 16));
  }
}

}  // namespace
}  // namespace gridstride::test
