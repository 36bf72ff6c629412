// Poolings whose results are known, and inputs of the kinds that broke other libraries.
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/pool/check.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(PoolKnown);

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

void expect_max(const Dims& shape, const Windows& windows, DType dtype, Device device,
                const std::vector<double>& input, const std::vector<double>& values,
                const Values& indices) {
  const Array x(dense(shape), dtype, device, encode(input, dtype));
  Array y(dense(pooled_shape(shape, windows)), dtype, device);
  Array winners(dense(pooled_shape(shape, windows)), DType::int64, device);
  max_pool(x, windows, y, winners.view());
  EXPECT_TRUE(same_values(y.read(), encode(values, dtype), dtype));
  EXPECT_EQ(winners.read(), indices) << to_string(dtype);
}

/// The mean of a square plane that holds one value.
double mean_of_constant(std::int64_t side, double value, DType dtype, Device device) {
  Tensor x({1, side, side}, dtype, device);
  fill(x, value);
  Array y(dense({1, 1, 1}), dtype, device);
  avg_pool(x, AdaptiveWindows{{1, 1}}, y);
  return decode(y.read()[0], dtype);
}

TEST_P(PoolKnown, TiesAndSpecialValues) {
  const std::vector<double> input{
      1,         not_a_number, 5,         not_a_number, 2,    5,   5,  1,
      -infinity, -infinity,    -infinity, -infinity,    -0.0, 0.0, -1, -1};
  const std::vector<double> values{not_a_number, 5, -infinity, -0.0};
  for (const DType dtype : float_types) {
    expect_max({4, 4}, StridedWindows{{4}}, dtype, device(), input, values, {3, 1, 0, 0});
    expect_max({4, 2, 2}, AdaptiveWindows{{1, 1}}, dtype, device(), input, values, {3, 1, 0, 0});
  }
}

TEST_P(PoolKnown, FractionalStarts) {
  const auto starts = [&](std::int64_t size, std::int64_t outputs, double u, DType sample_type) {
    const Array samples(dense({1, 1, 2}), sample_type, device(), encode({u, 0}, sample_type));
    const Array x(dense({1, 1, size}), DType::float32, device(), Values(size, 0));
    Array y(dense({1, 1, outputs}), DType::float32, device());
    Array indices(dense({1, 1, outputs}), DType::int64, device());
    max_pool(x, FractionalWindows{{1, 2}, {1, outputs}, ConstView(samples)}, y, indices.view());
    return indices.read();  // the first tap wins a tie
  };
  EXPECT_EQ(starts(7, 3, 0.1, DType::float32), (Values{0, 2, 5}));
  EXPECT_EQ(starts(7, 3, 0.3, DType::float32), (Values{0, 3, 5}));
  EXPECT_EQ(starts(5, 4, 1 - 0x1p-24, DType::float32), (Values{0, 2, 3, 3}));
  EXPECT_EQ(starts(13, 9, 0.25, DType::float32), (Values{0, 1, 3, 4, 5, 7, 8, 9, 11}));
  EXPECT_EQ(starts(18, 12, 0.5, DType::float32), (Values{0, 2, 3, 5, 6, 8, 9, 10, 12, 13, 15, 16}));
  EXPECT_EQ(starts(28, 23, 0, DType::float32)[11], 12);
  EXPECT_EQ(starts(28, 23, 0, DType::float64)[11], 13);
}

TEST_P(PoolKnown, MindSporesExample) {
  std::vector<double> ramp(16);
  std::iota(ramp.begin(), ramp.end(), 1);
  const Array samples(dense({1, 1, 3}), DType::float32, device(),
                      encode({0.7, 0.7, 0.7}, DType::float32));
  for (const DType dtype : all_types) {
    expect_max({1, 1, 2, 2, 4}, FractionalWindows{{1, 1, 1}, {1, 1, 3}, ConstView(samples)}, dtype,
               device(), ramp, {13, 14, 16}, {12, 13, 15});
  }
}

TEST_P(PoolKnown, DilationCanLeaveNoTap) {
  const StridedWindows windows{{2}, {1}, {1}, {2}};
  expect_max({1, 1}, windows, DType::float32, device(), {7}, {-infinity}, {1});
  expect_max({1, 1}, windows, DType::int32, device(), {7}, {-0x1p31}, {1});
  Random random(1);
  for (const DType dtype : std::span(all_types).first(scaled(all_types.size()))) {
    check_pooling({{2, 8, 1}, windows, dtype}, device(), random);
    check_pooling({{2, 8, 9, 2}, StridedWindows{{3, 2}, {2, 1}, {1, 1}, {1, 3}}, dtype}, device(),
                  random);
    check_pooling(
        {{3, 1, 4, 17}, StridedWindows{{2, 2, 2}, {1, 1, 1}, {1, 1, 1}, {2, 1, 2}}, dtype},
        device(), random);
  }
}

TEST_P(PoolKnown, MorePlanesThanAGridAxis) {
  if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  Random random(2);
  for (const auto& [shape, windows] :
       {std::pair{Dims{70000, 1, 4, 4, 4}, FractionalWindows{{2, 2, 2}, {2, 2, 2}}},
        std::pair{Dims{1, 70000, 4, 4}, FractionalWindows{{2, 2}, {2, 2}}}}) {
    const PoolCase pooling{shape, windows, DType::int32};
    const Dims pooled = pooling.output_shape();
    const Values input = random.bits(count_of(shape), DType::int32);
    const Maxima maxima = naive_max(pooling, input);
    std::vector<std::int32_t> wanted(input.begin(), input.end());
    Tensor x = Tensor::from(ConstView(wanted.data(), shape), device());
    Array y(dense(pooled), DType::int32, device());
    Array indices(dense(pooled), DType::int64, device());
    max_pool(x, windows, y, indices.view());
    EXPECT_TRUE(same_values(y.read(), maxima.values, DType::int32));
    EXPECT_TRUE(same_values(indices.read(), maxima.indices, DType::int64));
    fill(y, 1);
    max_pool_backward(y, indices, windows, x);
    wanted.assign(wanted.size(), 0);
    for (const std::int64_t source : maxima.sources) ++wanted[source];
    EXPECT_TRUE(x.to_vector<std::int32_t>() == wanted) << to_string(pooling);
  }
}

TEST_P(PoolKnown, AdaptiveBoundsPast32Bits) {
  if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  Random random(3);
  for (const bool is_mean : {false, true})
    check_pooling({{1, 70001}, AdaptiveWindows{{70000}}, DType::float32, is_mean}, device(),
                  random);
}

TEST_P(PoolKnown, NoBufferGrowsWithASize) {
  if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  Random random(4);
  for (const PoolCase& pooling : std::vector<PoolCase>{
           {{1, 4099, 3, 4}, StridedWindows{{2, 2}, {1, 1}}, DType::float16, true},
           {{1, 4099, 3, 4}, FractionalWindows{{2, 2}, {2, 2}}},
           {{1, 1, 300000}, FractionalWindows{{1, 3}, {1, 100001}}, DType::bfloat16},
           {{1, 300000}, StridedWindows{{5}, {4}, {2}}, DType::float32, true},
           {{1, 300000}, AdaptiveWindows{{1}}},
           {{1, 300000}, AdaptiveWindows{{1}}, DType::float32, true}}) {
    check_pooling(pooling, device(), random);
  }
}

TEST_P(PoolKnown, KernelsFarLargerThanTheInput) {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  const StridedWindows windows{{huge}, {huge}, {huge / 2}};
  expect_max({1, 3}, windows, DType::float32, device(), {1, 5, 2}, {5}, {1});
  Array x(dense({1, 3}), DType::float32, device(), encode({1, 5, 2}, DType::float32));
  Array y(dense({1, 1}), DType::float32, device());
  avg_pool(x, windows, y);
  EXPECT_EQ(y.read(), encode(std::vector{0x1p-37}, DType::float32));
  avg_pool_backward(y, windows, x);
  EXPECT_EQ(x.read(), Values(3, encode(0x1p-77, DType::float32)));
}

TEST_P(PoolKnown, LongMeansDoNotDrift) {
  EXPECT_EQ(mean_of_constant(96, 1, DType::float16, device()), 1);
  EXPECT_NEAR(mean_of_constant(scaled(4096), 0.1, DType::float32, device()), 0.1F, 4 * 0x1p-27);
}

TEST_P(PoolKnown, ManyGradientsMeetInOneElement) {
  if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  const Array dy(dense({1, 70000}), DType::bfloat16, device(),
                 Values(70000, encode(1, DType::bfloat16)));
  const Array indices(dense({1, 70000}), DType::int64, device(), Values(70000, 0));
  Array dx(dense({1, 1}), DType::bfloat16, device());
  max_pool_backward(dy, indices, AdaptiveWindows{{70000}}, dx);
  EXPECT_EQ(decode(dx.read()[0], DType::bfloat16), 70144);
  fill(dx, 0);
  avg_pool_backward(dy, AdaptiveWindows{{70000}}, dx);
  EXPECT_EQ(decode(dx.read()[0], DType::bfloat16), 70144);
}

TEST_P(PoolKnown, EmptyTensors) {
  for (const auto& [shape, windows] :
       std::vector<std::pair<Dims, Windows>>{{{0, 3, 4, 4}, StridedWindows{{2, 2}}},
                                             {{2, 3, 4, 4}, AdaptiveWindows{{0, 2}}},
                                             {{2, 3, 4, 4}, FractionalWindows{{2, 2}, {2, 0}}}}) {
    Array x(dense(shape), DType::float32, device());
    Array y(dense(pooled_shape(shape, windows)), DType::float32, device());
    Array indices(dense(pooled_shape(shape, windows)), DType::int64, device());
    max_pool(x, windows, y, indices.view());
    EXPECT_TRUE(y.untouched() && indices.untouched());
    max_pool_backward(y, indices, windows, x);
    EXPECT_EQ(x.read(), Values(count_of(shape), 0));
  }
}

}  // namespace
}  // namespace gridstride::test
