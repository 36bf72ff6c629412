// Resamplings that reach the corners of the CPU's traversals, which random ones seldom do.
#include <cstring>

#include "gridstride/runtime.hpp"
#include "ops/resample/check.hpp"
#include "support/backend.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::test {
namespace {

using enum Interpolation;

class ResampleTraversals : public OnEveryBackend {
 protected:
  void SetUp() override {
    if (device().is_cuda()) GTEST_SKIP() << "these are the CPU's corners";
    OnEveryBackend::SetUp();
  }

  void check_both_passes(std::vector<ResampleCase> cases) {
    for (ResampleCase& resampling : cases) {
      for (const bool is_backward : {false, true}) {
        if (!takes_next()) continue;
        Random random = case_random();
        resampling.is_backward = is_backward;
        resampling.dtype = random.pick(float_types);
        check_resampling(resampling, device(), random);
      }
    }
  }
};
INSTANTIATE_ON_EVERY_BACKEND(ResampleTraversals);

TEST_P(ResampleTraversals, TapsThatLieFarApart) {
  check_both_passes({resizing_case({1, 2, 90, 700}, {7, 9}, {linear}),
                     resizing_case({1, 17, 40, 50}, {5, 3}, {cubic}),
                     resizing_case({1, 3, 60, 4, 200}, {3, 9, 4}, {linear}),
                     padding_case({1, 13, 6000}, {{2, 3}, PadMode::circular})});
}

TEST_P(ResampleTraversals, FewLinesAlongOneAxis) {
  check_both_passes(
      {resizing_case({1, 1, 20000}, {47001}, {linear}),
       resizing_case({1, 1, 30000}, {70001}, {nearest}),
       resizing_case({1, 11, 4000}, {1501}, {cubic}), resizing_case({1, 12, 4000}, {1501}, {cubic}),
       resizing_case({1, 2, 9000, 3}, {5000, 3}, {nearest_exact}),
       // The second half of the inputs has no readers.
       resizing_case({1, 1, 20000}, {10000}, {.mode = linear, .scale_factors = {1}})});
}

TEST_P(ResampleTraversals, TilesInsideAPadding) {
  for (const PadMode mode : {PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    check_both_passes({padding_case({1, 1, 70000}, {{40, -7}, mode}),
                       padding_case({1, 1, 400, 300}, {{1, 2, -3, 5}, mode})});
  }
}

TEST_P(ResampleTraversals, ManyThreadsGiveTheSameBits) {
  Random random(1);
  for (ResampleCase resampling :
       {resizing_case({1, 17, 30, 40}, {61, 70}, {cubic}),
        resizing_case({1, 1, 2, 2}, {40, 1500}, {linear}),
        padding_case({1, 3, 20, 30, 40}, {{1, 2, 3, 1, 2, 3}, PadMode::reflect})}) {
    for (const bool is_backward : {false, true}) {
      if (!takes_next()) continue;
      resampling.is_backward = is_backward;
      const Dims& shape = resampling.source_shape();
      const Values values = plain_floats(count_of(shape), DType::float32, random);
      const Values expected = defined_result(resampling, values);
      set_num_threads(24);
      for (const auto arrange : {dense, channels_last}) {
        const Array source(arrange(shape, 0), DType::float32, device(), values);
        Array destination(arrange(resampling.destination_shape(), 0), DType::float32, device());
        resampling.run(source, destination);
        EXPECT_TRUE(same_result(resampling, destination.read(), expected)) << to_string(resampling);
      }
    }
  }
}

TEST_P(ResampleTraversals, ResultsThatBypassTheCaches) {
  if (!takes_next()) return;
  // Only some rows start at a cache line.
  const ResampleCase plane = resizing_case({1, 1, 5, 30}, {40, 136}, {linear});
  Random random(2);
  const Values values = plain_floats(count_of(plane.input_shape), DType::float32, random);
  Array source(dense(plane.input_shape), DType::float32, device(), values);
  Array expected(dense(plane.output_shape), DType::float32, device(),
                 defined_result(plane, values));
  const std::int64_t bytes = count_of(plane.output_shape) * size_of(DType::float32);
  const std::int64_t planes = detail::streaming_threshold_bytes / bytes + 1;
  Tensor destination({planes, 1, 40, 136}, DType::float32, device());
  plane.run(ConstView(source.view().data(), DType::float32, {planes, 1, 5, 30}, {0, 0, 30, 1}),
            destination);
  const auto* const results = static_cast<const std::byte*>(destination.view().data());
  for (std::int64_t k = 0; k < planes; ++k)
    ASSERT_EQ(std::memcmp(results + k * bytes, expected.view().data(), bytes), 0) << "plane " << k;
}

}  // namespace
}  // namespace gridstride::test
