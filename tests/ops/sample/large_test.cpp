// Tensors too large for the reference. Most are a small case many times over, so that their result
// is the small result many times over.
#include <chrono>
#include <cmath>
#include <deque>

#include "ops/sample/check.hpp"

namespace gridstride::test {
namespace {

using Part = SamplePass::Part;

constexpr std::int64_t past_32_bits = (std::int64_t{1} << 32) + (1 << 26);

/// One integer for each input of a pass that holds indices, and 0 for any other.
using Steps = std::vector<std::int64_t>;

class LargeSampling : public OnGpu {
 protected:
  /// Lays `copies` of each tensor end to end along its first axis. From one copy to the next, the
  /// indices of a sparse matrix, or the batch indices of float32 boxes, grow by their `steps`.
  static void check_copies(const SamplePass& pass, std::int64_t copies, bool is_channels_last,
                           const Steps& steps = {}) {
    SCOPED_TRACE(std::to_string(copies) + " copies of " + pass.story +
                 (is_channels_last ? ", channels-last" : ""));
    std::deque<Array> smalls;
    std::deque<Tensor> larges;
    std::vector<View> views;
    for (const Part& part : pass.parts) {
      const Layout layout = dense_or_turned(part.shape, is_channels_last && part.has_channels);
      const std::int64_t count = count_of(part.shape);
      const std::int64_t step = views.size() < steps.size() ? steps[views.size()] : 0;
      const View small = smalls.emplace_back(layout, part.dtype, device(), part.values);
      if (step == 0) {
        copy(flat(small), larges.emplace_back(Dims{copies, count}, part.dtype, device()));
      } else if (part.dtype == DType::float32) {
        larges.push_back(stepped<float>(part, copies, step));
      } else {
        larges.push_back(stepped<std::int64_t>(part, copies, step));
      }
      Dims shape = part.shape;
      shape[0] *= copies;
      views.emplace_back(larges.back().view().data(), part.dtype, shape, layout.strides, device());
    }
    Tensor& got = larges.back();
    fill(got, NAN);
    ASSERT_NO_THROW(pass.call(views, {}); synchronize(device()));
    subtract(got, flat(smalls.back()), got);
    EXPECT_EQ(length_of(got), 0) << "NaN means unwritten";
  }

  /// The memory of a dense tensor.
  static View flat(const View& view) {
    return {view.data(), view.dtype(), {view.count()}, {1}, view.device()};
  }

  static double length_of(const ConstView& x) {
    Tensor out({}, DType::float64, device());
    norm(x, out);
    return out.item<double>();
  }

  static double total_of(const ConstView& x) {
    Tensor out({}, DType::float64, device());
    sum(x, out);
    return out.item<double>();
  }

  static Array halves(const Dims& shape, const std::vector<double>& numbers) {
    return {dense(shape), DType::float16, device(), encode(numbers, DType::float16)};
  }

  Random random_{1};

 private:
  template <class T>
  static Tensor stepped(const Part& part, std::int64_t copies, std::int64_t step) {
    const std::int64_t width = count_of(part.shape) / part.shape[0];
    std::vector<T> values(copies * part.values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = i < part.values.size()
                      ? static_cast<T>(decode(part.values[i], part.dtype))
                      : values[i - part.values.size()] + static_cast<T>(i % width == 0 ? step : 0);
    }
    return Tensor::from(values, device());
  }
};

/// A batch of 3 shows an offset that wraps, and these batches are all past 65535.
TEST_F(LargeSampling, BatchesOfGridsPast32Bits) {
  const std::vector<std::pair<GridCase, bool>> cases{{{{3, 16, 30, 32}, {32, 31}}, false},
                                                     {{{3, 16, 30, 32}, {32, 31}}, true},
                                                     {{{3, 2, 90, 100}, {10, 20}}, false}};
  for (auto [grid, is_channels_last] : cases) {
    grid.dtype = DType::bfloat16;
    grid = with_points(grid, Points::spread, random_);
    for (const SamplePass& pass : passes_of(grid, ordinary_values, random_))
      check_copies(pass, past_32_bits / count_of(grid.input_shape), is_channels_last);
  }
}

TEST_F(LargeSampling, BatchesOfBoxesPast32Bits) {
  const BoxCase boxes = with_boxes({{3, 64, 16, 18}, {7, 7}, {1, 2}, DType::bfloat16}, 18,
                                   BoxKind::ordinary, random_);
  for (const SamplePass& pass : passes_of(boxes, ordinary_values, random_)) {
    for (const bool is_channels_last : {false, true})
      check_copies(pass, past_32_bits / count_of(boxes.input_shape), is_channels_last, {0, 3});
  }
}

TEST_F(LargeSampling, SparseProductsPast32Bits) {
  for (const RowOrder order : {RowOrder::sorted, RowOrder::shuffled}) {
    const SparseCase matrix =
        with_terms({27, {24, 2056}, DType::bfloat16}, 40, order, false, random_);
    const std::int64_t copies = past_32_bits / count_of(matrix.dense_shape);
    for (const SamplePass& pass : passes_of(matrix, ordinary_values, random_)) {
      if (!pass.story.starts_with("compressed")) check_copies(pass, copies, false, {27, 24});
    }
  }
}

TEST_F(LargeSampling, CompressedProductsPast32Bits) {
  SparseCase matrix =
      with_terms({27, {24, 2056}, DType::bfloat16}, 40, RowOrder::sorted, false, random_);
  matrix.values = ordinary_values({40}, matrix.dtype, random_);
  SamplePass pass =
      compressed_pass(matrix, ordinary_values(matrix.dense_shape, matrix.dtype, random_));
  // Each copy holds only the starts of its rows. The end of the last row comes once, after them
  // all.
  pass.parts[0].values.pop_back();
  pass.parts[0].shape = {27};
  pass.call = [](std::span<const View> v, Stream stream) {
    Tensor offsets({v[0].count() + 1}, DType::int64, device());
    fill(offsets, v[1].count());
    copy(v[0], offsets.view().slice(0, 0, v[0].count()));
    compressed_sparse_matmul(offsets, v[1], v[2], v[3], v[4], stream);
  };
  check_copies(pass, past_32_bits / count_of(matrix.dense_shape), false, {40, 24});
}

TEST_F(LargeSampling, SparseIndicesPast32Bits) {
  // In 32 bits, the first of these is the second.
  const std::vector<std::int64_t> places{(1L << 32) + 7, 7, past_32_bits - 1, 1L << 31};
  const Tensor far = Tensor::from(places, device());
  const Tensor near = Tensor::from(std::vector{0, 1, 2, 3}, device());
  const Array small = halves({4}, {1, 2, 4, 8});
  Tensor large({past_32_bits}, DType::float16, device());
  fill(large, NAN);
  sparse_matmul(far, near, {}, small, large);
  EXPECT_EQ(total_of(large), 15);
  EXPECT_EQ(total_of(large.view().slice(0, places[0], 1)), 1);
  Array out = halves({4}, {});
  sparse_matmul(near, far, {}, large, out);
  EXPECT_EQ(out.read(), small.read());
  sparse_matmul_values_backward(far, near, large, small, out);
  EXPECT_EQ(out.read(), encode({1, 4, 16, 64}, DType::float16));
}

/// A plane of ones, but for its first and last pixels, and one in the middle of each far edge.
class LargeSampledPlane : public LargeSampling {
 protected:
  static constexpr std::int64_t height = 69634;
  static constexpr std::int64_t width = 65538;

  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    plane_ = Tensor({1, 1, height, width}, DType::float16, device());
  }

  View pixel(std::int64_t y, std::int64_t x) { return plane_.view().slice(2, y, 1).slice(3, x, 1); }

  void draw() {
    fill(plane_, 1);
    fill(pixel(0, 0), 3);
    fill(pixel(height - 1, width - 1), 5);
    fill(pixel(height - 1, width / 2), 33);
    fill(pixel(height / 2, width - 1), 65);
  }

  /// The gradient of the four samples, of which the last two give the marked pixel this `share`.
  void check_gradient(double share) {
    EXPECT_EQ(total_of(plane_), 1 + 2 + 4 + 8);
    EXPECT_EQ(total_of(pixel(0, 0)), 1);
    EXPECT_EQ(total_of(pixel(height - 1, width - 1)), 2);
    EXPECT_EQ(total_of(pixel(height - 1, width / 2)), 4 * share);
    EXPECT_EQ(total_of(pixel(height / 2, width - 1)), 8 * share);
  }

  Tensor plane_{{0}, DType::float16};
};

TEST_F(LargeSampledPlane, PointsPast32Bits) {
  // The two corners, and two points that lie halfway between a marked pixel and the one before.
  const Array grid = halves({1, 1, 4, 2}, {-1, -1, 1, 1, 0, 1, 1, 0});
  const Array gradient = halves({1, 1, 1, 4}, {1, 2, 4, 8});
  for (const SampleMode mode : {SampleMode::linear, SampleMode::cubic}) {
    SCOPED_TRACE(mode == SampleMode::linear ? "linear" : "cubic");
    const Sampling sampling{mode, SamplePadding::border, true};
    const double share = mode == SampleMode::linear ? 0.5 : 19.0 / 32;
    draw();
    Array output = halves({1, 1, 1, 4}, {});
    grid_sample(plane_, grid, sampling, output);
    EXPECT_EQ(output.read(), encode({3, 5, 1 + 32 * share, 1 + 64 * share}, DType::float16));
    if (mode == SampleMode::linear) {
      Array grad_grid = halves({1, 1, 4, 2}, {});
      grid_sample_grid_backward(halves({1, 1, 1, 4}, {1, 1, 0x1p-6, 0x1p-7}), plane_, grid,
                                sampling, grad_grid);
      EXPECT_EQ(grad_grid.read(),
                encode({0, 0, 0, 0, (width - 1) / 4.0, 0, 0, (height - 1) / 4.0}, DType::float16));
    }
    fill(plane_, NAN);
    grid_sample_backward(gradient, grid, sampling, plane_);
    check_gradient(share);
  }
}

TEST_F(LargeSampledPlane, BoxesPast32Bits) {
  // The same places. A box is one pixel or two.
  constexpr float bottom = height;
  constexpr float right = width;
  const std::vector<std::array<float, 5>> fields{
      {0, 0, 0, 1, 1},
      {0, right - 1, bottom - 1, right, bottom},
      {0, right / 2 - 1, bottom - 1, right / 2 + 1, bottom},
      {0, right - 1, bottom / 2 - 1, right, bottom / 2 + 1}};
  const Tensor boxes = Tensor::from({fields[0].data(), {4, 5}}, device());
  const BoxSampling sampling{.aligned = true};
  draw();
  Array output = halves({4, 1, 1, 1}, {});
  roi_align(plane_, boxes, sampling, output);
  EXPECT_EQ(output.read(), encode({3, 5, 17, 33}, DType::float16));
  fill(plane_, NAN);
  roi_align_backward(halves({4, 1, 1, 1}, {1, 2, 4, 8}), boxes, sampling, plane_);
  check_gradient(0.5);
}

TEST_F(LargeSampling, ChannelsPast65535) {
  for (const std::int64_t channels : {65537, 70000}) {
    const GridCase grid =
        with_points({{1, channels, 2, 2}, {1, 3}, {}, DType::bfloat16}, Points::flow, random_);
    for (const SamplePass& pass : passes_of(grid, ordinary_values, random_))
      check_copies(pass, 3, channels % 2 == 0);
  }
}

/// An exact sum of 2^13 copies of some terms is 2^13 times the sum of one copy.
TEST_F(LargeSampling, TenMillionPointsInOneCell) {
  constexpr std::int64_t copies = 1 << 13;
  constexpr std::int64_t count = 1221;
  for (const std::int64_t channels : {1, 8}) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const GridCase grid =
          with_points({{1, channels, 50, 60}, {1, count}, {}, dtype}, Points::one_cell, random_);
      SCOPED_TRACE(to_string(grid));
      const Values values = ordinary_values(grid.output_shape(), dtype, random_);
      Tensor points({1, copies, count, 2}, dtype, device());
      Tensor gradient({1, channels, copies, count}, dtype, device());
      copy(Array(dense(grid.grid_shape()), dtype, device(), grid.grid), points);
      copy(Array(dense(grid.output_shape()), dtype, device(), values), gradient);
      Array result(dense(grid.input_shape), dtype, device());
      grid_sample_backward(gradient, points, {}, result);
      Values wanted = defined_input_gradient(grid, values);
      for (Bits& value : wanted) value = encode(copies * decode(value, dtype), dtype);
      EXPECT_TRUE(same_values(result.read(), wanted, dtype));
    }
  }
}

TEST_F(LargeSampling, CrowdedPointsTakeAtMostThreeTimesAsLong) {
  const GridCase shapes{
      {1, 4, 1000, 1000}, {1, 1'000'000}, {SampleMode::linear, SamplePadding::border}};
  const DType dtype = shapes.dtype;
  Tensor input(shapes.input_shape, dtype, device());
  Tensor grad_input(shapes.input_shape, dtype, device());
  Tensor points({1, 10, 1'000'000, 2}, dtype, device());
  Tensor grad_grid(points.shape(), dtype, device());
  Tensor output({1, 4, 10, 1'000'000}, dtype, device());
  copy(Array(dense({1000, 1000}), dtype, device(), ordinary_values({1000, 1000}, dtype, random_)),
       input);
  const auto best_seconds = [&](Points kind) {
    copy(
        Array(dense(shapes.grid_shape()), dtype, device(), with_points(shapes, kind, random_).grid),
        points);
    double best = INFINITY;
    for (int round = 0; round < 5; ++round) {
      synchronize();
      const auto start = std::chrono::steady_clock::now();
      grid_sample(input, points, shapes.sampling, output);
      grid_sample_backward(output, points, shapes.sampling, grad_input);
      grid_sample_grid_backward(output, input, points, shapes.sampling, grad_grid);
      synchronize();
      best = std::min(
          best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    // A point's weights add up to 1.
    EXPECT_NEAR(total_of(grad_input), total_of(output), 1e-3 * length_of(output));
    return best;
  };
  const double spread = best_seconds(Points::spread);
  EXPECT_LT(best_seconds(Points::one_cell), 3 * spread);
  EXPECT_LT(best_seconds(Points::half_outside), 3 * spread);
}

}  // namespace
}  // namespace gridstride::test
