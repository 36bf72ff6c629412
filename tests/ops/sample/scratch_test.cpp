// The manual's bound on a GPU's scratch memory.
#include <deque>

#include "ops/sample/check.hpp"
#include "support/allocator.hpp"
#include "support/code_paths.hpp"

namespace gridstride::test {
namespace {

/// Scratch memory is taken before any data is seen, so every tensor holds zeros.
class SampleScratchOnGpu : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  }

  View zeros(const Dims& shape, DType dtype, bool is_turned = false) {
    Tensor& tensor = tensors_.emplace_back(shape, dtype, device());
    fill(tensor, 0);
    return {tensor.view().data(), dtype, shape, dense_or_turned(shape, is_turned).strides,
            device()};
  }

  template <class Call>
  static std::int64_t peak_bytes(Call call) {
    CountingAllocator allocator;
    call(Stream{nullptr, &allocator});
    synchronize(device());
    return static_cast<std::int64_t>(allocator.peak_bytes);
  }

  /// `items` are points, bins or sparse terms, and `cells` are pixels or a sparse matrix's rows.
  static std::int64_t bound(std::int64_t items, std::int64_t cells, const View& output) {
    return 32 * items + 8 * cells + output.count() * size_of(output.dtype()) + (16 << 10);
  }

  template <class Check>
  void for_each_storage(Check check) {
    for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
      for (const bool is_turned : {false, true}) {
        SCOPED_TRACE(to_string(dtype) + (is_turned ? ", turned" : ", dense"));
        check(dtype, is_turned);
        tensors_.clear();
      }
    }
  }

 private:
  std::deque<Tensor> tensors_;
};

TEST_F(SampleScratchOnGpu, OfGrids) {
  const std::vector<GridCase> cases{{{1, 1, 1, 1}, {1, 1}},
                                    {{2, 3, 64, 64}, {64, 64}},
                                    {{8, 32, 40, 40}, {300, 4}},
                                    {{2, 64, 8, 8}, {100, 100}},
                                    {{1, 9, 300, 300}, {2, 5}},
                                    {{1, 600, 2, 2}, {50, 50}},
                                    {{2, 1, 1, 1}, {300, 300}},
                                    {{5000, 8, 1, 2}, {1, 3}},
                                    {{1, 2, 40, 40, 40}, {40, 40, 40}},
                                    {{2, 16, 4, 4, 4}, {20, 20, 20}}};
  for (GridCase grid : cases) {
    for_each_storage([&](DType dtype, bool is_turned) {
      const View input = zeros(grid.input_shape, dtype, is_turned);
      const View output = zeros(grid.output_shape(), dtype, is_turned);
      const View points = zeros(grid.grid_shape(), dtype);
      const View grad_grid = zeros(grid.grid_shape(), dtype);
      const std::int64_t most = bound(grid.points(), ChannelRows(grid.input_shape).count(), output);
      for (const SampleMode mode : {SampleMode::linear, SampleMode::nearest, SampleMode::cubic}) {
        const Sampling& sampling = grid.sampling = {mode};
        grid.dtype = dtype;
        SCOPED_TRACE(to_string(grid));
        EXPECT_LE(peak_bytes([&](Stream on) { grid_sample(input, points, sampling, output, on); }),
                  most);
        EXPECT_LE(peak_bytes([&](Stream on) {
                    grid_sample_backward(output, points, sampling, input, on);
                  }),
                  most);
        EXPECT_LE(peak_bytes([&](Stream on) {
                    grid_sample_grid_backward(output, input, points, sampling, grad_grid, on);
                  }),
                  most);
      }
    });
  }
}

TEST_F(SampleScratchOnGpu, ALargeBatchTakesNoMoreThanASliceOfIt) {
  const PretendedGpu pretended(kit::DeviceLimits{2});
  const auto bytes_for = [&](std::int64_t images) {
    const View gradient = zeros({images, 16, 64, 64}, DType::float32);
    const View points = zeros({images, 64, 64, 2}, DType::float32);
    const View result = zeros({images, 16, 32, 32}, DType::float32);
    return peak_bytes([&](Stream on) { grid_sample_backward(gradient, points, {}, result, on); });
  };
  // Slices are made equal, so their size varies a little with the batch.
  EXPECT_LT(bytes_for(512), 2 * bytes_for(32));
}

TEST_F(SampleScratchOnGpu, OfBoxes) {
  // The input's shape and the output's.
  const std::vector<std::array<Dims, 2>> cases{
      {{{1, 1, 1, 1}, {1, 1, 1, 1}}},       {{{2, 64, 50, 68}, {100, 64, 7, 7}}},
      {{{2, 32, 200, 200}, {3, 32, 2, 2}}}, {{{1, 16, 8, 8}, {2000, 16, 3, 3}}},
      {{{1, 1, 1, 100000}, {5, 1, 1, 1}}},  {{{3000, 3, 1, 1}, {50000, 3, 1, 1}}},
      {{{1, 1, 8, 8}, {500, 1, 14, 14}}},   {{{2, 1, 300, 300}, {400, 1, 28, 28}}}};
  for (const std::array<Dims, 2>& shapes : cases) {
    SCOPED_TRACE(to_string(shapes[0]) + " to " + to_string(shapes[1]));
    for_each_storage([&](DType dtype, bool is_turned) {
      const View input = zeros(shapes[0], dtype, is_turned);
      const View output = zeros(shapes[1], dtype, is_turned);
      const View boxes = zeros({shapes[1][0], 5}, DType::float32);
      const std::int64_t most =
          bound(ChannelRows(shapes[1]).count(), ChannelRows(shapes[0]).count(), output);
      EXPECT_LE(peak_bytes([&](Stream on) { roi_align(input, boxes, {}, output, on); }), most);
      EXPECT_LE(peak_bytes([&](Stream on) { roi_align_backward(output, boxes, {}, input, on); }),
                most);
    });
  }
}

TEST_F(SampleScratchOnGpu, OfSparseProducts) {
  // The rows, the columns, the terms and the channels.
  const std::vector<Dims> cases{{1, 1, 1, 1},           {5000, 5000, 70000, 40},
                                {3, 20000, 100000, 64}, {200000, 7, 10, 8},
                                {2, 2, 5000, 600},      {50000, 50000, 50000, 1}};
  for (const Dims& sizes : cases) {
    SCOPED_TRACE(to_string(sizes));
    for_each_storage([&](DType dtype, bool is_turned) {
      const View index = zeros({sizes[2]}, DType::int64);
      const View values = zeros({sizes[2]}, dtype);
      const View operand = zeros({sizes[1], sizes[3]}, dtype, is_turned);
      const View out = zeros({sizes[0], sizes[3]}, dtype, is_turned);
      const std::int64_t most = bound(sizes[2], sizes[0], out);
      EXPECT_LE(
          peak_bytes([&](Stream on) { sparse_matmul(index, index, values, operand, out, on); }),
          most);
      const View offsets = zeros({sizes[0] + 1}, DType::int64);
      fill(offsets.slice(0, 1, sizes[0]), sizes[2]);
      EXPECT_LE(peak_bytes([&](Stream on) {
                  compressed_sparse_matmul(offsets, index, values, operand, out, on);
                }),
                most);
      EXPECT_LE(peak_bytes([&](Stream on) {
                  sparse_matmul_values_backward(index, index, out, operand, values, on);
                }),
                most);
    });
  }
}

}  // namespace
}  // namespace gridstride::test
