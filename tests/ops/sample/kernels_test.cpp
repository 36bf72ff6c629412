// Shapes and data that aim at each kernel and at the edges between them.
#include "ops/sample/check.hpp"

namespace gridstride::test {
namespace {

/// One type of 16 bits and one wider, since their packs differ.
std::array<DType, 2> two_types(Random& random) {
  return {random.one_in(2) ? DType::float16 : DType::bfloat16,
          random.one_in(3) ? DType::float64 : DType::float32};
}

class SampleGrids : public OnSampleCases {
 protected:
  void check(const GridCase& grid, Points points, Random& random) {
    SCOPED_TRACE("points of kind " + std::to_string(static_cast<int>(points)));
    check_every_pass(with_points(grid, points, random), random);
  }

  /// The bilinear mode has kernels of its own.
  static Sampling linear_sampling(Random& random) { return all_samplings()[random.integer(0, 5)]; }
};
INSTANTIATE_ON_EVERY_BACKEND(SampleGrids);

TEST_P(SampleGrids, EveryModeAndPadding) {
  for (const Sampling& sampling : all_samplings()) {
    for (const Points points : {Points::half_outside, Points::on_pixels, Points::wild}) {
      if (!takes_case()) continue;
      Random random = case_random();
      const std::int64_t channels = random.pick(std::array{1, 3, 8});
      check({{2, channels, 5, 8}, {9, 11}, sampling, random.pick(float_types)}, points, random);
      check({{2, channels, 4, 3, 5}, {3, 4, 7}, sampling, random.pick(float_types)}, points,
            random);
    }
  }
}

TEST_P(SampleGrids, InputsNarrowerThanTheTaps) {
  for (const Sampling& sampling : all_samplings()) {
    for (const int rank : {2, 3}) {
      if (!takes_case()) continue;
      Random random = case_random();
      GridCase grid{{3, 2}, {}, sampling, random.pick(float_types)};
      for (int axis = 0; axis < rank; ++axis) {
        grid.input_shape.push_back(random.integer(1, 3));
        grid.sizes.push_back(axis == 0 ? 20 : random.integer(1, 2));
      }
      check(grid, random.pick(std::array{Points::spread, Points::on_pixels}), random);
    }
  }
}

TEST_P(SampleGrids, Derivatives) {
  const std::vector<std::vector<std::int64_t>> all_orders{
      {0, 0}, {1, 0}, {0, 1}, {1, 1}, {2, 0}, {3, 2}, {0, 4}, {0, 0, 1}, {1, 1, 1}, {2, 0, 3}};
  for (const auto& orders : all_orders) {
    for (const SampleMode mode : {SampleMode::linear, SampleMode::cubic}) {
      if (!takes_case()) continue;
      Random random = case_random();
      GridCase grid{{2, random.pick(std::array{2, 8}), 6, 5}, {7, 6}, linear_sampling(random)};
      grid.sampling.mode = mode;
      grid.sampling.derivatives = orders;
      grid.dtype = random.pick(float_types);
      if (orders.size() == 3) {
        grid.input_shape.push_back(4);
        grid.sizes.push_back(2);
      }
      check(grid, random.pick(all_points), random);
    }
  }
}

TEST_P(SampleGrids, AnyNumberOfChannels) {
  Random types(1);
  for (const std::int64_t channels : channel_counts) {
    for (const DType dtype : two_types(types)) {
      if (!takes_case(3)) continue;
      Random random = case_random();
      // With several points for each pixel, a channels-first input is worth copying too.
      GridCase grid{{2, channels, 4, 5}, {random.one_in(3) ? 2 : 7, 7}, {}, dtype};
      if (random.one_in(4)) grid = {{1, channels, 2, 3, 3}, {3, 3, 5}, {}, dtype};
      grid.sampling =
          random.one_in(3) ? random_sampling(grid.rank(), random) : linear_sampling(random);
      check(grid, random.pick(all_points), random);
    }
  }
}

/// With few points and few channels, a block groups the points in shared memory for a band of rows.
TEST_P(SampleGrids, FewPointsInBandsOfRows) {
  const std::vector<Dims> images{{1, 5, 7},    {3, 64, 64},  {2, 150, 100}, {1, 700, 33},
                                 {1, 5000, 1}, {1, 1, 300},  {1, 5, 1365},  {1, 3, 2048},
                                 {1, 3, 2049}, {1, 2, 4097}, {280, 9, 4}};
  const std::array counts{1, 31, 256, 257, 1000, 1024, 1025, 2047, 2048, 2049, 4096, 4097};
  for (std::size_t i = 0; i < 5 * images.size(); ++i) {
    if (!takes_case(4)) continue;
    Random random = case_random();
    const Dims& image = images[i % images.size()];
    const std::int64_t count = counts[i % (image[0] > 100 ? 4 : counts.size())];
    const std::int64_t height = count % 8 == 0 ? 8 : 1;
    const std::int64_t channels = random.pick(std::array{1, 1, 2, 3, 4, image[0] > 1 ? 1 : 7});
    const Points points = all_points[i % all_points.size()];
    const GridCase grid = with_points({{image[0], channels, image[1], image[2]},
                                       {height, count / height},
                                       linear_sampling(random),
                                       random.pick(float_types)},
                                      points, random);
    SCOPED_TRACE("points of kind " + std::to_string(static_cast<int>(points)));
    check_pass(backward_pass(grid, varied_values(grid.output_shape(), grid.dtype, random)),
               device(), random);
  }
}

TEST_P(SampleGrids, ManyPoints) {
  const std::vector<GridCase> cases{{{2, 3, 61, 70}, {61, 70}},
                                    {{1, 8, 20, 24}, {50, 101}},
                                    {{1, 1, 12, 13, 14}, {17, 16, 20}},
                                    {{1, 2, 200, 170}, {1, 4500}, {SampleMode::nearest}},
                                    {{1, 1, 30, 31}, {64, 70}, {SampleMode::cubic}}};
  for (GridCase grid : cases) {
    for (const Points points : all_points) {
      if (!takes_case(6)) continue;
      Random random = case_random();
      const SampleMode mode = grid.sampling.mode;
      grid.sampling = linear_sampling(random);
      grid.sampling.mode = mode;
      if (points == Points::half_outside) grid.sampling.padding = SamplePadding::border;
      grid.dtype = random.pick(float_types);
      check(grid, points, random);
    }
  }
}

/// With too many points for bands, but few for each pixel, a thread gathers a strip of pixels.
TEST_P(SampleGrids, FewPointsInStripsOfPixels) {
  const std::vector<Dims> images{{90, 81},     {70, 130},   {7000, 1}, {3, 2503},
                                 {18, 20, 23}, {9, 400, 2}, {40, 44}};
  for (const Dims& image : images) {
    for (const Points points : all_points) {
      if (!takes_case(8)) continue;
      Random random = case_random();
      GridCase grid{{2, 1},
                    image.size() == 2 ? Dims{8, 201} : Dims{2, 3, 150},
                    linear_sampling(random),
                    random.pick(float_types)};
      for (const std::int64_t size : image) grid.input_shape.push_back(size);
      if (random.one_in(3)) grid.sampling.mode = SampleMode::nearest;
      grid = with_points(grid, points, random);
      SCOPED_TRACE("points of kind " + std::to_string(static_cast<int>(points)));
      check_pass(backward_pass(grid, varied_values(grid.output_shape(), grid.dtype, random)),
                 device(), random);
    }
  }
}

TEST_P(SampleGrids, BatchOrChannelsPast65535) {
  filler_ = ordinary_values;
  for (const Dims& input : {Dims{65539, 1, 1, 2}, Dims{1, 65544, 2, 1}}) {
    if (!takes_case()) continue;
    Random random = case_random();
    check({input, {1, 1}}, Points::flow, random);
  }
}

class SampleBoxes : public OnSampleCases {
 protected:
  void check(const BoxCase& boxes, std::int64_t count, BoxKind kind, Random& random) {
    SCOPED_TRACE("boxes of kind " + std::to_string(static_cast<int>(kind)));
    check_every_pass(with_boxes(boxes, count, kind, random), random);
  }
};
INSTANTIATE_ON_EVERY_BACKEND(SampleBoxes);

TEST_P(SampleBoxes, EveryKindOfBox) {
  for (const BoxKind kind : all_box_kinds) {
    for (const std::int64_t ratio : {-1, 1, 2, 5}) {
      for (const bool aligned : {false, true}) {
        if (!takes_case(2)) continue;
        Random random = case_random();
        const Dims input{2, random.pick(std::array{1, 3, 8}), random.integer(1, 30),
                         random.integer(1, 40)};
        check({input,
               {random.integer(1, 7), random.integer(1, 7)},
               {random_box_sampling(random).spatial_scale, ratio, aligned},
               random.pick(float_types),
               random.one_in(2) ? DType::float32 : random.pick(float_types)},
              24, kind, random);
      }
    }
  }
}

TEST_P(SampleBoxes, AnyNumberOfChannels) {
  Random types(2);
  for (const std::int64_t channels : channel_counts) {
    for (const DType dtype : two_types(types)) {
      if (!takes_case(3)) continue;
      Random random = case_random();
      // With more bins than pixels, a channels-first input is worth copying too.
      check({{2, channels, 5, 6}, {3, 2}, random_box_sampling(random), dtype},
            random.one_in(2) ? 3 : 12, BoxKind::ordinary, random);
    }
  }
}

/// A bin is from one pixel to the whole image long, and its few samples may be far apart.
TEST_P(SampleBoxes, BinsOfEverySize) {
  filler_ = ordinary_values;
  const std::vector<Dims> inputs{
      {1, 1, 129, 128}, {2, 4, 33, 65}, {1, 2, 3000, 2}, {1, 1, 1, 70001}};
  for (const Dims& input : inputs) {
    for (const std::int64_t ratio : {-1, 2, 3, 100}) {
      for (const BoxKind kind : {BoxKind::ordinary, BoxKind::huge}) {
        if (!takes_case(6)) continue;
        Random random = case_random();
        check({input,
               {random.integer(1, 3), random.integer(1, 3)},
               {1, ratio, random.one_in(2)},
               random.pick(float_types)},
              kind == BoxKind::huge && ratio < 0 ? 4 : 30, kind, random);
      }
    }
  }
}

/// With few channels, the forward pass reads a table of weights, and the gradient works in tiles of
/// pixels and patches of bins.
TEST_P(SampleBoxes, MasksOfManyBins) {
  const std::vector<Dims> all_bins{{28, 28}, {14, 15}, {33, 32}, {9, 70}};
  for (const Dims& bins : all_bins) {
    for (const BoxKind kind : all_box_kinds) {
      if (!takes_case(8)) continue;
      Random random = case_random();
      const Dims input{2, random.pick(std::array{1, 1, 3}), random.integer(30, 100),
                       random.integer(33, 100)};
      check({input, bins, random_box_sampling(random), random.pick(float_types)}, 5, kind, random);
    }
  }
}

/// Spread out, these boxes take a tile several steps to test. On one place, they overflow its list.
TEST_P(SampleBoxes, ManyBoxesOnManyTiles) {
  filler_ = ordinary_values;
  for (const BoxKind kind : {BoxKind::ordinary, BoxKind::one_place}) {
    if (few_cases() || !takes_case(2)) continue;
    Random random = case_random();
    const BoxCase boxes = with_boxes({{600, 1, 2, 4}, {4, 5}, {1, 2}}, 4500, kind, random);
    check_pass(backward_pass(boxes, ordinary_values(boxes.output_shape(), boxes.dtype, random)),
               device(), random);
  }
}

TEST_P(SampleBoxes, ManyBoxes) {
  for (const BoxKind kind : {BoxKind::ordinary, BoxKind::tiny, BoxKind::one_place}) {
    for (const std::int64_t channels : {1, 3, 8, 40}) {
      if (!takes_case(6)) continue;
      Random random = case_random();
      check({{3, channels, 24, 20}, {4, 5}, random_box_sampling(random), random.pick(float_types)},
            1600 / channels, kind, random);
    }
  }
}

TEST_P(SampleBoxes, BatchOrChannelsPast65535) {
  filler_ = ordinary_values;
  for (const Dims& input : {Dims{65539, 1, 1, 2}, Dims{1, 65544, 2, 1}}) {
    if (!takes_case()) continue;
    Random random = case_random();
    check({input, {1, 1}}, input[0], BoxKind::tiny, random);
  }
}

class SampleSparse : public OnSampleCases {
 protected:
  void check(SparseCase matrix, std::int64_t count, RowOrder order, Random& random) {
    for (DType* const type : {&matrix.row_type, &matrix.column_type})
      *type = random.one_in(2) ? DType::int32 : DType::int64;
    check_every_pass(with_terms(matrix, count, order, random.one_in(2), random), random);
  }
};
INSTANTIATE_ON_EVERY_BACKEND(SampleSparse);

TEST_P(SampleSparse, AnyNumberOfChannels) {
  Random types(3);
  for (const std::int64_t channels : channel_counts) {
    for (const DType dtype : two_types(types)) {
      if (!takes_case(3)) continue;
      Random random = case_random();
      check({random.integer(20, 50), {random.integer(20, 50), channels}, dtype}, 150,
            random.pick(all_row_orders), random);
    }
  }
}

TEST_P(SampleSparse, FromEmptyRowsToFullOnes) {
  filler_ = ordinary_values;
  // The rows, the columns and the terms.
  const std::vector<Dims> sizes{{1, 1, 1},         {1, 50, 3000},     {70001, 3, 40},
                                {3, 70001, 1025},  {300, 300, 20000}, {5000, 4000, 1024},
                                {9000, 500, 30001}};
  for (const Dims& size : sizes) {
    for (const RowOrder order : all_row_orders) {
      if (!takes_case(2)) continue;
      Random random = case_random();
      Dims dense_shape{size[1]};
      if (!random.one_in(3) && size[0] + size[1] < 70000)
        dense_shape.push_back(random.pick(std::array{1, 3, 8}));
      check({size[0], dense_shape, random.pick(float_types)}, size[2], order, random);
    }
  }
}

/// Rows count as sorted only if every pair is in order, across threads, warps and blocks.
TEST_P(SampleSparse, OnePairOutOfOrder) {
  constexpr std::int64_t count = 4100;
  for (const std::int64_t second : {1, 4, 32, 128, 256, 1024, 2048, 4096, 4099}) {
    if (!takes_case(1)) continue;
    Random random = case_random();
    SparseCase matrix = with_terms({count, {9, 2}}, count, RowOrder::sorted, false, random);
    // The rows fall by one, or all the way to row 0, which on the CPU lies in another tile.
    for (const std::int64_t lower : {second - 1, std::int64_t{0}}) {
      for (std::int64_t i = 0; i < count; ++i) matrix.rows[i] = i;
      matrix.rows[second - 1] = second;
      matrix.rows[second] = lower;
      SCOPED_TRACE("row " + std::to_string(lower) + " in term " + std::to_string(second));
      check_pass(forward_pass(matrix, ordinary_values({9, 2}, matrix.dtype, random)), device(),
                 random);
    }
  }
}

TEST_P(SampleSparse, ChannelsPast65535) {
  filler_ = ordinary_values;
  if (!takes_case()) return;
  Random random = case_random();
  check({2, {2, 65544}}, 3, RowOrder::shuffled, random);
}

/// Planned for one multiprocessor, each of these takes several slices of its batch or its channels.
class SampleSlicesOnGpu : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  }

  void check(const SamplePass& pass) { check_pass(pass, device(), random_); }
  Values values(const Dims& shape) { return ordinary_values(shape, DType::float32, random_); }

  Random random_{1};
};

TEST_F(SampleSlicesOnGpu, OfGrids) {
  for (const GridCase& shapes :
       {GridCase{{7, 1, 30, 30}, {150, 160}}, GridCase{{5, 8, 9, 7, 8}, {20, 20, 21}},
        GridCase{{1, 76, 9, 9}, {100, 80}, {SampleMode::nearest}}}) {
    const GridCase grid = with_points(shapes, Points::spread, random_);
    check(backward_pass(grid, values(grid.output_shape())));
  }
  const GridCase grid = with_points({{3, 64, 50, 56}, {80, 71}}, Points::spread, random_);
  const Values input = values(grid.input_shape);
  check(forward_pass(grid, input));
  check(grid_backward_pass(grid, values(grid.output_shape()), input));
}

TEST_F(SampleSlicesOnGpu, OfTheChannelsOfBoxes) {
  const BoxCase boxes =
      with_boxes({{2, 76, 60, 62}, {7, 7}, {1, 1}}, 160, BoxKind::ordinary, random_);
  for (const SamplePass& pass : passes_of(boxes, ordinary_values, random_)) check(pass);
}

TEST_F(SampleSlicesOnGpu, OfTheChannelsOfAMatrix) {
  const SparseCase matrix =
      with_terms({7500, {7400, 76}}, 9000, RowOrder::shuffled, false, random_);
  check(forward_pass(matrix, values(matrix.dense_shape)));
}

}  // namespace
}  // namespace gridstride::test
