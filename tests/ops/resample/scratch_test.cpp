// At ordinary ratios a GPU needs scratch memory only for tables, which grow with the axes' lengths.
#include "ops/resample/cases.hpp"
#include "ops/resample/cuda/plan.hpp"
#include "support/allocator.hpp"

namespace gridstride::test {
namespace {

using ResampleScratchOnGpu = OnGpu;

std::size_t scratch_bytes(ResampleCase resampling, std::int64_t batch, bool is_last) {
  resampling.input_shape[0] = resampling.output_shape[0] = batch;
  const auto arranged = [&](Tensor& tensor) {
    const Dims& shape = tensor.shape();
    return View(tensor.view().data(), tensor.dtype(), shape,
                (is_last ? channels_last(shape) : dense(shape)).strides, tensor.device());
  };
  Tensor source(resampling.source_shape(), resampling.dtype, Device::cuda());
  Tensor destination(resampling.destination_shape(), resampling.dtype, Device::cuda());
  fill(source, 1);
  CountingAllocator allocator;
  resampling.run(arranged(source), arranged(destination), {nullptr, &allocator});
  synchronize();
  return allocator.peak_bytes;
}

/// Twice what the manual gives for a cubic's tables, and room to align them.
std::size_t table_bytes(const ResampleCase& resampling) {
  std::int64_t bytes = 0;
  for (int axis = 2; axis < resampling.input_shape.size(); ++axis) {
    const std::int64_t positions = resampling.input_shape[axis] + resampling.output_shape[axis];
    bytes += 2 * positions * (16 + 4 * size_of(DType::float32)) + 1024;
  }
  return bytes;
}

TEST_F(ResampleScratchOnGpu, DoesNotGrowWithTheBatch) {
  using enum Interpolation;
  if (few_cases()) return;
  const detail::AvoidDirectResizing avoided;  // which needs no scratch at all
  const std::vector<ResampleCase> cases{
      resizing_case({1, 8, 32, 32}, {64, 64}, {nearest}),
      resizing_case({1, 8, 32, 32}, {64, 64}, {linear}),
      resizing_case({1, 21, 9, 9}, {65, 65}, {.mode = linear, .align_corners = true}),
      resizing_case({1, 16, 6, 6}, {64, 64}, {linear}),
      resizing_case({1, 3, 70, 20}, {31, 57}, {cubic}),
      resizing_case({1, 3, 128, 128}, {28, 28}, {.mode = cubic, .antialias = true}),
      resizing_case({1, 4, 8, 8, 16}, {16, 16, 32}, {linear}),
      resizing_case({1, 8, 1000}, {4000}, {linear}),
      padding_case({1, 8, 32, 32}, {{32, 1, 1, 32}, PadMode::replicate}),
      padding_case({1, 4, 16, 16, 16}, {{1, 2, 3, 4, 5, 6}, PadMode::reflect})};
  for (ResampleCase resampling : cases) {
    for (const bool is_backward : {false, true}) {
      for (const bool is_last : {false, true}) {
        resampling.is_backward = is_backward;
        SCOPED_TRACE(to_string(resampling) + (is_last ? ", channels-last" : ""));
        const std::size_t bytes = scratch_bytes(resampling, 256, is_last);
        EXPECT_LE(bytes, scratch_bytes(resampling, 64, is_last));
        EXPECT_LE(bytes, table_bytes(resampling));
      }
    }
  }
}

}  // namespace
}  // namespace gridstride::test
