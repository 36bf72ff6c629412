// What the float32 pass decides. It must never be wrong, and it must leave little to the exact
// pass, which no operator's test would notice.

#include <cfloat>
#include <cmath>

#include "exact/cuda/one_sided_sum.cuh"
#include "support/backend.hpp"
#include "support/exact.hpp"

namespace gridstride::test {
namespace {

using detail::Float32Sum;
using detail::OneSidedSum;
using detail::Rounding;
using Float32Sums = OnGpu;

constexpr DType single = DType::float32;
constexpr std::array narrow_types{DType::float32, DType::bfloat16, DType::float16};

/// Each block adds `length` terms as two partial sums, and writes its verdict as two words.
template <class Sum>
__global__ void sums_kernel(const float* a, const float* b, int length, Rounding rounding,
                            std::int64_t* out) {
  Sum halves[2] = {};
  for (int i = 0; i < length; ++i) {
    const int at = static_cast<int>(blockIdx.x) * length + i;
    Sum& sum = halves[2 * i / length];
    if (b != nullptr) {
      sum.add(a[at], b[at]);
    } else if constexpr (requires { sum.add(a[at]); }) {
      sum.add(a[at]);
    }
  }
  const detail::Verdict verdict = (halves[0] + halves[1]).verdict(rounding);
  out[2 * blockIdx.x] = verdict.decided ? 1 : 0;
  out[2 * blockIdx.x + 1] = static_cast<std::int64_t>(verdict.bits);
}

/// Sums each run of `length` values of `a`, or of their products with `b` if that has any. Returns
/// how many sums are undecided. The others must be right.
template <class Sum>
int undecided(const Values& a, const Values& b, int length, DType dtype,
              Statistic statistic = Statistic::sum) {
  const auto on_gpu = [](const Values& values) {
    std::vector<std::int32_t> words(values.begin(), values.end());
    return Tensor::from(words, Device::cuda());
  };
  Tensor left = on_gpu(a);
  Tensor right = on_gpu(b.empty() ? a : b);
  const int sums = static_cast<int>(a.size()) / length;
  Tensor out({sums, 2}, DType::int64, Device::cuda());
  sums_kernel<Sum><<<sums, 1>>>(static_cast<const float*>(left.view().data()),
                                b.empty() ? nullptr : static_cast<float*>(right.view().data()),
                                length, {dtype, statistic, length},
                                static_cast<std::int64_t*>(out.view().data()));
  const std::vector<std::int64_t> verdicts = out.to_vector<std::int64_t>();
  Values actual;
  Values expected;
  Exact exact(single);
  for (int sum = 0; sum < sums; ++sum) {
    if (verdicts[2 * sum] == 0) continue;
    exact.clear();
    for (int i = sum * length; i < (sum + 1) * length; ++i)
      b.empty() ? exact.add(a[i]) : exact.add(a[i], b[i]);
    actual.push_back(verdicts[2 * sum + 1]);
    expected.push_back(exact.result(dtype, statistic));
  }
  EXPECT_TRUE(same_values(actual, expected, dtype)) << typeid(Sum).name() << ", length " << length;
  return sums - static_cast<int>(actual.size());
}

/// The most that either size of accumulator leaves.
int undecided(const Values& a, const Values& b, int length, DType dtype,
              Statistic statistic = Statistic::sum) {
  return std::max(undecided<Float32Sum<1>>(a, b, length, dtype, statistic),
                  undecided<Float32Sum<2>>(a, b, length, dtype, statistic));
}

Values with_11_bits(Values values) {
  for (Bits& bits : values) bits &= ~Bits{0x1fff};
  return values;
}

bool decides(const std::vector<double>& a, const std::vector<double>& b, DType dtype = single) {
  return undecided(encode(a, single), encode(b, single), static_cast<int>(a.size()), dtype) == 0;
}

TEST(Float32Pass, TakesThePlaceOfOnlyTheNarrowTypesAccumulator) {
  using namespace detail;
  const auto is_float32 = []<class Sum>(Sum) { return std::is_same_v<Sum, Float32Sum<1>>; };
  for (const FirstPass pass : {FirstPass::float32, FirstPass::float64}) {
    const ForceFirstPass forced(pass);
    EXPECT_EQ(with_first_pass<BoundsOf<float>>(is_float32), pass == FirstPass::float32);
    EXPECT_EQ(with_first_pass<BoundsOf<BFloat16>>(is_float32), pass == FirstPass::float32);
    EXPECT_FALSE(with_first_pass<BoundsOf<double>>(is_float32));
  }
}

TEST_F(Float32Sums, OrdinaryDataIsNearlyAlwaysDecided) {
  Random random(1);
  const int sums = scaled(4000);
  for (const int length : {2, 3, 16, 100}) {
    const Values a = random.ordinary(sums * length, single);
    const Values b = random.ordinary(sums * length, single);
    for (const DType dtype : narrow_types) {
      for (const Statistic statistic : {Statistic::sum, Statistic::mean}) {
        EXPECT_LE(undecided(a, {}, length, dtype, statistic), 1);
        EXPECT_LE(undecided(a, b, length, dtype, statistic), 1 + sums / 500);
      }
      EXPECT_LE(undecided(a, a, length, dtype, Statistic::norm), 1);
    }
  }
}

TEST_F(Float32Sums, AOneSidedSumDecidesNarrowResults) {
  Random random(4);
  const int sums = scaled(4000);
  for (const int length : {2, 16, 100}) {
    const Values weights = random.ordinary(sums * length, single);
    const Values values = with_11_bits(random.ordinary(sums * length, single));
    for (const DType dtype : {DType::bfloat16, DType::float16})
      EXPECT_LE(undecided<OneSidedSum>(weights, values, length, dtype), 1);
    undecided<OneSidedSum>(weights, values, length, single);
  }
  const Values specials = encode({1, NAN, INFINITY, -INFINITY, -FLT_MAX, INFINITY}, single);
  EXPECT_EQ(undecided<OneSidedSum>(specials, Values(6, encode(4, single)), 2, DType::float16), 0);
  const Values ties_and_zero = encode({1, 0x1p-8, 1 + 0x1p-7, 0x1p-8, 3, -3}, single);
  EXPECT_EQ(undecided<OneSidedSum>(ties_and_zero, Values(6, encode(1, single)), 2, DType::bfloat16),
            0);
}

TEST_F(Float32Sums, TwoPartsDecideLongSumsOfProducts) {
  Random random(2);
  const int length = scaled(20000);
  EXPECT_EQ(undecided<Float32Sum<2>>(random.ordinary(40 * length, single),
                                     random.ordinary(40 * length, single), length, single),
            0);
}

TEST_F(Float32Sums, TiesAndZerosAreDecided) {
  for (const DType dtype : narrow_types) {
    const double half = std::ldexp(1, -range_of(dtype).precision);
    for (const std::vector<double>& factors : {std::vector<double>{}, {-0.5, -0.5, -0.5}}) {
      EXPECT_TRUE(decides({1, half, 0}, factors, dtype));
      EXPECT_TRUE(decides({1, 2 * half, half}, factors, dtype));
      // Rounding these to float32 first would make them ties.
      EXPECT_TRUE(decides({1, half, 0x1p-40}, factors, dtype));
      EXPECT_TRUE(decides({1, 3 * half, -0x1p-40}, factors, dtype));
      EXPECT_TRUE(decides({3, -0.0, -3}, factors, dtype));
      EXPECT_TRUE(decides({-0.0, -0.0, -0.0}, factors, dtype));
    }
  }
}

TEST_F(Float32Sums, TermsThatAreNotFiniteAreDecidedEvenIfOthersOverflow) {
  for (const DType dtype : narrow_types) {
    for (const std::vector<double>& factors : {std::vector<double>{}, {3e30, 3e30, 1e-40, 0}}) {
      EXPECT_TRUE(decides({1, NAN, 3, 4}, factors, dtype));
      EXPECT_TRUE(decides({INFINITY, 2, -INFINITY, 4}, factors, dtype));
      EXPECT_TRUE(decides({1, 2, 3, INFINITY}, factors, dtype));
      EXPECT_TRUE(decides({FLT_MAX, FLT_MAX, -INFINITY, 4}, factors, dtype));
    }
  }
}

TEST_F(Float32Sums, OverflowAndUnderflowAreLeftToTheExactPass) {
  EXPECT_FALSE(decides({FLT_MAX, FLT_MAX, -FLT_MAX, 0}, {}));
  EXPECT_FALSE(decides({1e30, 1e30, 1}, {1e30, -1e30, 1}));
  EXPECT_FALSE(decides({1e-30, 1e-30}, {-1e-30, -1e-30}));
  // Here only the errors overflow, and the sum is a quarter of the largest float32.
  EXPECT_EQ(undecided<OneSidedSum>(Values(3, encode(FLT_MAX, single)),
                                   encode({2.25, -1, -1}, single), 3, DType::bfloat16),
            1);
}

TEST_F(Float32Sums, NothingWrongIsDecidedAtTheEndsOfTheRange) {
  Random random(3);
  const int sums = scaled(1500);
  // The exponents of the values, and of their factors.
  constexpr int ranges[][4] = {{-149, 127, -149, 127}, {120, 127, -3, 1},    {60, 66, 60, 66},
                               {-149, -120, -3, 30},   {-80, -50, -80, -50}, {-30, 30, -30, 30}};
  for (const auto& [low, high, low_factor, high_factor] : ranges) {
    int left = 0;
    for (const int length : {1, 2, 3, 7}) {
      Values a = random.spread(sums * length, single, low, high);
      Values b = random.spread(sums * length, single, low_factor, high_factor);
      // Some significands are all ones or all zeros, and some terms nearly cancel the one before.
      for (std::size_t i = 1; i < a.size(); ++i) {
        if (random.one_in(4)) a[i] = random.one_in(2) ? a[i] | 0x7fffff : a[i] & ~Bits{0x7fffff};
        if (random.one_in(4)) a[i] = a[i - 1] ^ 0x80000000 ^ random.integer(0, 3), b[i] = b[i - 1];
      }
      for (const DType dtype : narrow_types) {
        const Statistic statistic = random.one_in(3) ? Statistic::mean : Statistic::sum;
        left += undecided(a, {}, length, dtype, statistic);
        left += undecided(a, b, length, dtype, statistic);
      }
      undecided(a, a, length, single, Statistic::norm);
      undecided<OneSidedSum>(a, with_11_bits(b), length, DType::bfloat16);
      undecided<OneSidedSum>(a, with_11_bits(b), length, DType::float16);
      // Such narrow results would hide nearly every bound that is a little wrong.
      undecided<OneSidedSum>(a, with_11_bits(b), length, single);
    }
    EXPECT_LT(left, 4 * 3 * 2 * sums * 2 / 3) << "too few were checked, from exponent " << low;
  }
}

}  // namespace
}  // namespace gridstride::test
