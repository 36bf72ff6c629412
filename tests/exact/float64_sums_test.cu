// What the GPU's float64 accumulators decide. A result is right either way, so no operator's test
// would notice if they left it to the exact pass.
#include "exact/cuda/float64_sums.cuh"

#include <algorithm>
#include <cmath>

#include "support/backend.hpp"
#include "support/exact.hpp"

namespace gridstride::test {
namespace {

using Float64Sums = OnGpu;

/// Adds the terms, times `factor` if it is not 0, as two partial sums. Gives whether the result is
/// decided, and its bits.
template <class Sum>
__global__ void sum_kernel(const double* terms, int count, double factor, std::int64_t* out) {
  Sum halves[2] = {};
  for (int i = 0; i < count; ++i) {
    Sum& sum = halves[2 * i / count];
    factor == 0 ? sum.add(terms[i]) : sum.add(factor, terms[i]);
  }
  const detail::Verdict verdict = (halves[0] + halves[1]).verdict({DType::float64});
  out[0] = verdict.decided ? 1 : 0;
  out[1] = static_cast<std::int64_t>(verdict.bits);
}

/// Whether the sum is decided. If so, it must be right.
template <class Sum>
bool decides(const std::vector<double>& terms, double factor) {
  Tensor on_gpu = Tensor::from(terms, Device::cuda());
  Tensor out({2}, DType::int64, Device::cuda());
  sum_kernel<Sum><<<1, 1>>>(static_cast<const double*>(on_gpu.view().data()),
                            static_cast<int>(terms.size()), factor,
                            static_cast<std::int64_t*>(out.view().data()));
  const std::vector<std::int64_t> verdict = out.to_vector<std::int64_t>();
  if (verdict[0] == 0) return false;
  Exact exact(DType::float64);
  for (const Bits term : encode(terms, DType::float64))
    exact.add_scaled(term, factor == 0 ? 1 : factor);
  EXPECT_TRUE(
      same_values({static_cast<Bits>(verdict[1])}, {exact.result(DType::float64)}, DType::float64));
  return true;
}

TEST_F(Float64Sums, TermsThatAreNotFiniteAreDecidedUnlessOthersMayOverflow) {
  using detail::GuardedSum;
  for (const double factor : {0.0, -0.3}) {
    EXPECT_TRUE(decides<GuardedSum>({1, NAN, 3, 4}, factor));
    EXPECT_TRUE(decides<GuardedSum>({1e100, 2, -INFINITY, 4}, factor));
    EXPECT_TRUE(decides<GuardedSum>({INFINITY, 2, 3, -INFINITY}, factor));
  }
  EXPECT_FALSE(decides<GuardedSum>({1e308, 1e308, -INFINITY, 4}, 0));
  EXPECT_FALSE(decides<GuardedSum>({1e200, 2, -INFINITY, 4}, 1e200));
}

TEST_F(Float64Sums, ACascadeDecidesTermsThatCancel) {
  Random random(1);
  for (int round = 0; round < scaled(40); ++round) {
    const int reach = round % 2 == 0 ? 60 : 1000;
    std::vector<double> terms(round % 3, 0.1);
    for (const Bits bits : random.spread(500, DType::float64, -reach, reach))
      terms.insert(terms.end(), {decode(bits, DType::float64), -decode(bits, DType::float64)});
    std::ranges::shuffle(terms, random.engine());
    EXPECT_EQ(decides<detail::CascadedSum<1>>(terms, 0), reach == 60);
    EXPECT_EQ(decides<detail::CascadedSum<2>>(terms, 1.0 / 3), reach == 60);
  }
}

}  // namespace
}  // namespace gridstride::test
