// The benchmarks' own checks must be able to fail.
#include <gtest/gtest.h>

#include "../benchmarks/scatter_check.hpp"

namespace gridstride::test {
namespace {

TEST(BenchmarkChecks, AScatterIsWrongIfAnyElementIs) {
  const auto agrees = [](const std::vector<double>& out) {
    return bench::agrees_with_float64({1, 1, 2, 2, 3, 3}, {2, 0, 2}, {1, 2, 3, 4, 5, 6}, out,
                                      DType::float32);
  };
  const std::vector<double> right{4, 5, 2, 2, 9, 11};
  EXPECT_TRUE(agrees(right));
  for (std::size_t i = 0; i < right.size(); ++i) {
    for (const double factor : {1 + 0x1p-22, std::nan("")}) {
      std::vector<double> wrong = right;
      wrong[i] *= factor;
      EXPECT_FALSE(agrees(wrong)) << i;
    }
  }
}

}  // namespace
}  // namespace gridstride::test
