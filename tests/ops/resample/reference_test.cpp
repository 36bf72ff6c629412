// The definition of the bits against the mathematics. No operator runs here.
#include "ops/resample/cases.hpp"

namespace gridstride::test {
namespace {

testing::AssertionResult follows_formulas(const ResampleCase& resampling, Random& random) {
  const Values source = plain_floats(count_of(resampling.source_shape()), resampling.dtype, random);
  return close_to_formulas(resampling, source, defined_result(resampling, source));
}

TEST(ResampleReference, IsCloseToTheFormulas) {
  Random random(1);
  for (int i = 0; i < 1000; ++i) {
    ResampleCase resampling = with_any_pass(random_resizing(600, random), random);
    if (is_float(resampling.dtype)) {
      ASSERT_TRUE(follows_formulas(resampling, random));
    }
  }
}

TEST(ResampleReference, LongSumsAreCloseToTheFormulas) {
  Random random(2);
  for (const Resizing& resizing : all_resizings()) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      ASSERT_TRUE(follows_formulas({{1, 1, 2, 3}, {1, 1, 3, 2900}, resizing, dtype, true}, random));
      ASSERT_TRUE(follows_formulas({{1, 1, 2900, 3}, {1, 1, 2, 4}, resizing, dtype}, random));
    }
  }
}

TEST(ResampleReference, TheFormulasTellEachFilterFromEveryOther) {
  Random random(3);
  const std::vector<Resizing>& all = all_resizings();
  for (const bool is_backward : {false, true}) {
    const auto case_of = [&](std::size_t i) {
      return ResampleCase{{1, 1, 23, 9}, {1, 1, 10, 14}, all[i], DType::float32, is_backward};
    };
    const Values source = plain_floats(count_of(case_of(0).source_shape()), DType::float32, random);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Values result = defined_result(case_of(i), source);
      for (std::size_t k = 0; k < all.size(); ++k)
        EXPECT_EQ(static_cast<bool>(close_to_formulas(case_of(k), source, result)), i == k);

      // An error of a thousandth is far more than they allow.
      Values nudged = result;
      nudged[70] = encode(decode(result[70], DType::float32) + 1e-3, DType::float32);
      EXPECT_FALSE(close_to_formulas(case_of(i), source, nudged)) << to_string(case_of(i));
    }
  }
}

}  // namespace
}  // namespace gridstride::test
