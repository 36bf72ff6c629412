// Results that are known without the reference: PyTorch's own, and the hard cases.
#include <cmath>
#include <numeric>

#include "ops/resample/check.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using enum Interpolation;
using Numbers = std::vector<double>;

ON_EVERY_BACKEND(ResampleKnown);

Values result_of(const ResampleCase& resampling, const Values& source, Device device) {
  Array destination(dense(resampling.destination_shape()), resampling.dtype, device);
  resampling.run(Array(dense(resampling.source_shape()), resampling.dtype, device, source),
                 destination);
  return destination.read();
}

testing::AssertionResult gives(const ResampleCase& resampling, const Numbers& source,
                               const Numbers& wanted, Device device) {
  const DType dtype = resampling.dtype;
  return same_values(result_of(resampling, encode(source, dtype), device), encode(wanted, dtype),
                     dtype)
         << " in " << to_string(resampling);
}

ResampleCase gradient_of(ResampleCase resampling) {
  resampling.is_backward = true;
  return resampling;
}

Numbers counting_from(double first, std::int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

TEST_P(ResampleKnown, ResizingsGivePyTorchsValues) {
  const std::vector<std::pair<Resizing, Numbers>> cases{
      {{nearest}, {1, 2, 4}},
      {{nearest}, {1, 1, 2, 4, 4, 8}},
      {{nearest_exact}, {1, 4, 8}},
      {{nearest_exact}, {1, 2, 2, 4, 8, 8}},
      {{area}, {1.5, 3, 6}},
      {{area}, {1, 1.5, 2, 4, 6, 8}},
      {{linear}, {1, 1.25, 1.75, 2.5, 3.5, 5, 7, 8}},
      {{.mode = linear, .align_corners = true}, {1, 1.5, 2, 3, 4, 6, 8}},
      {{.mode = linear, .align_corners = true}, {1}},
      {{.mode = linear, .antialias = true}, {1.8571429, 5.4285714}},
      {{.mode = linear, .scale_factors = {1, 1.6}}, {1, 1.4375, 2.125, 3.375, 5.25, 7.75}},
      {{cubic}, {0.8945312, 1.15625, 1.5625, 2.4179688, 3.1601562, 5.1171875, 7.1640625, 8.421875}},
      {{.mode = cubic, .align_corners = true}, {1, 1.3125, 2, 2.71875, 4, 6.1875, 8}},
      {{.mode = cubic, .antialias = true}, {1.5578512, 5.7066116}}};
  for (const auto& [resizing, wanted] : cases) {
    const ResampleCase resampling = resizing_case({1, 1, 1, 4}, {1, std::ssize(wanted)}, resizing);
    const Values got = result_of(resampling, encode({1, 2, 4, 8}, DType::float32), device());
    for (std::size_t i = 0; i < wanted.size(); ++i)
      EXPECT_NEAR(decode(got[i], DType::float32), wanted[i], 1e-6) << to_string(resampling);
  }
}

TEST_P(ResampleKnown, PaddingsGivePyTorchsValues) {
  // The gradient is that of outputs weighted 1, 2, 3 and so on.
  const std::vector<std::tuple<Padding, Numbers, Numbers>> cases{
      {{{3, 2}, PadMode::constant, 9}, {9, 9, 9, 1, 2, 4, 8, 9, 9}, {4, 5, 6, 7}},
      {{{-1, 2}, PadMode::constant}, {2, 4, 8, 0, 0}, {0, 1, 2, 3}},
      {{{3, 2}, PadMode::reflect}, {8, 4, 2, 1, 2, 4, 8, 4, 2}, {4, 17, 16, 8}},
      {{{-1, 2}, PadMode::reflect}, {2, 4, 8, 4, 2}, {0, 6, 6, 3}},
      {{{3, 2}, PadMode::replicate}, {1, 1, 1, 1, 2, 4, 8, 8, 8}, {10, 5, 6, 24}},
      {{{-1, 2}, PadMode::replicate}, {2, 4, 8, 8, 8}, {0, 1, 2, 12}},
      {{{3, 2}, PadMode::circular}, {2, 4, 8, 1, 2, 4, 8, 1, 2}, {12, 15, 8, 10}},
      {{{-1, 2}, PadMode::circular}, {2, 4, 8, 2, 4}, {0, 5, 7, 3}}};
  for (const auto& [padding, padded, gradient] : cases) {
    const ResampleCase resampling = padding_case({1, 1, 4}, padding);
    EXPECT_TRUE(gives(resampling, {1, 2, 4, 8}, padded, device()));
    EXPECT_TRUE(
        gives(gradient_of(resampling), counting_from(1, std::ssize(padded)), gradient, device()));
  }
}

TEST_P(ResampleKnown, NearestPicksPyTorchsPixelWhereTheScaleRounds) {
  // Exact arithmetic would pick the next input.
  const std::vector<std::tuple<Interpolation, int, int, int, int>> cases{
      {nearest, 2, 82, 41, 0},
      {nearest, 6, 74, 37, 2},
      {nearest_exact, 2, 61, 30, 0},
      {nearest_exact, 4, 47, 23, 1}};
  for (const auto& [mode, inputs, outputs, output, input] : cases) {
    for (const DType dtype : all_types) {
      const ResampleCase resampling{{1, 1, inputs}, {1, 1, outputs}, Resizing{mode}, dtype};
      EXPECT_EQ(result_of(resampling, encode(counting_from(0, inputs), dtype), device())[output],
                encode(input, dtype))
          << to_string(resampling);
    }
  }
}

TEST_P(ResampleKnown, ZeroWeightsSpreadNoNanOrInfinity) {
  // Outputs 0, 2, 4 and 6 lie on inputs, and give their neighbours a weight of zero.
  const ResampleCase doubling =
      resizing_case({1, 1, 4}, {7}, {.mode = linear, .align_corners = true});
  EXPECT_TRUE(
      gives(doubling, {1, NAN, 4, INFINITY}, {1, NAN, NAN, NAN, 4, INFINITY, INFINITY}, device()));
  EXPECT_TRUE(gives(gradient_of(doubling), {NAN, 2, 2, 2, -INFINITY, 2, 2}, {NAN, 4, -INFINITY, 3},
                    device()));
  const ResampleCase halving =
      resizing_case({1, 1, 3, 3}, {2, 2}, {.mode = cubic, .align_corners = true});
  EXPECT_TRUE(gives(halving, {1, NAN, 2, NAN, NAN, NAN, 3, INFINITY, 4}, {1, 2, 3, 4}, device()));
  EXPECT_TRUE(gives(gradient_of(halving), {NAN, 2, 3, INFINITY},
                    {NAN, 0, 2, 0, 0, 0, 3, 0, INFINITY}, device()));
}

TEST_P(ResampleKnown, MovesKeepEveryBitAndSumsGivePlusZero) {
  for (const DType dtype : float_types) {
    const Bits minus_zero = encode(-0.0, dtype);
    const Bits signalling = encode(-INFINITY, dtype) | 5;
    const Values source{minus_zero, signalling};
    const auto run = [&](const decltype(ResampleCase::method)& method, std::int64_t outputs,
                         bool is_backward, const Values& values) {
      return result_of({{1, 1, 2}, {1, 1, outputs}, method, dtype, is_backward}, values, device());
    };
    EXPECT_EQ(run(Resizing{nearest}, 4, false, source),
              (Values{minus_zero, minus_zero, signalling, signalling}));
    EXPECT_EQ(run(Resizing{cubic}, 2, false, source), source);
    EXPECT_EQ(run(Padding{{1, 0}, PadMode::reflect}, 3, false, source),
              (Values{signalling, minus_zero, signalling}));
    EXPECT_EQ(run(Padding{{1, 0}, PadMode::constant, -0.0}, 3, false, source),
              (Values{minus_zero, minus_zero, signalling}));
    EXPECT_EQ(run(Padding{{1, 0}}, 3, true, {1, minus_zero, signalling}), source);

    EXPECT_EQ(run(Resizing{linear}, 5, false, Values(2, minus_zero)), Values(5));
    EXPECT_EQ(run(Resizing{nearest}, 3, true, Values(3, minus_zero)), Values(2));
    EXPECT_EQ(run(Padding{{1, 0}, PadMode::reflect}, 3, true, Values(3, minus_zero)), Values(2));

    // Half of the least negative number rounds to -0. A 16-bit result keeps that sign, since its
    // sum in float32 is not zero.
    EXPECT_EQ(run(Resizing{linear}, 1, false, {minus_zero, minus_zero | 1}),
              Values{size_of(dtype) == 2 ? minus_zero : 0});
  }
}

TEST_P(ResampleKnown, SixteenBitGradientsAreSummedInFloat32) {
  const auto gradient_of_ones = [&](ResampleCase resampling) {
    resampling.dtype = DType::bfloat16;
    const Values ones(count_of(resampling.output_shape), encode(1, DType::bfloat16));
    return decode(result_of(gradient_of(resampling), ones, device())[0], DType::bfloat16);
  };
  for (const Resizing& resizing : all_resizings()) {
    if (!takes_next()) continue;
    EXPECT_EQ(gradient_of_ones(resizing_case({1, 1, 1, 1}, {512, 512}, resizing)), 262144);
  }
  if (!takes_next()) return;
  EXPECT_EQ(gradient_of_ones(padding_case({1, 1, 1, 1}, {{255, 256, 0, 511}, PadMode::replicate})),
            262144);
}

TEST_P(ResampleKnown, Float16OverflowsOnlyIfTheResultDoes) {
  // Along either axis alone, a sum is twice the largest float16.
  const ResampleCase resampling{{1, 1, 1, 1}, {1, 1, 2, 2}, Resizing{linear}, DType::float16, true};
  EXPECT_TRUE(gives(resampling, {65504, 65504, -65504, -65472}, {32}, device()));
  EXPECT_TRUE(gives(resampling, {65504, -65504, 65504, -65472}, {32}, device()));
  EXPECT_TRUE(gives(resampling, {65504, 65504, 0, 0}, {INFINITY}, device()));
}

TEST_P(ResampleKnown, ExtremeSizes) {
  const std::vector<ResampleCase> cases{
      resizing_case({1, 1, 3000, 20}, {3, 7}, {.mode = linear, .antialias = true}),
      resizing_case({1, 3, 5, 4000}, {3, 4}, {.mode = cubic, .antialias = true}),
      resizing_case({1, 1, 300000}, {300}, {.mode = cubic, .antialias = true}),
      resizing_case({1, 1, 1, 300000}, {2, 170001}, {linear}),
      resizing_case({1, 1, 300000}, {7}, {nearest_exact}),
      resizing_case({65537, 1, 1, 2}, {2, 3}, {linear}),
      resizing_case({1, 65537, 2, 1}, {1, 2}, {cubic}),
      resizing_case({65537, 1, 2}, {3}, {nearest}),
      padding_case({1, 1, 300000}, {{3, 70000}, PadMode::reflect}),
      padding_case({65537, 1, 2}, {{1, 0}, PadMode::replicate}),
      padding_case({1, 65537, 1, 2}, {{1, 0, 0, 1}, PadMode::circular})};
  for (const ResampleCase& forward : cases) {
    for (const ResampleCase& resampling : {forward, gradient_of(forward)}) {
      if (!takes_next() || few_cases()) continue;
      Random random = case_random();
      const Values source =
          plain_floats(count_of(resampling.source_shape()), DType::float32, random);
      check_resampling(resampling, source, device(), random);
    }
  }
}

}  // namespace
}  // namespace gridstride::test
