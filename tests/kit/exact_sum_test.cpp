// The kit's exact sum on the host.
#include "gridstride/kit/exact_sum.hpp"

#include "kit/sum_cases.hpp"

namespace gridstride::test {
namespace {

template <class T>
void check_type(int count) {
  constexpr DType dtype = dtype_of<T>;
  Random random(count);
  for (const auto& [a, b] : sum_cases(dtype, count, random)) {
    const std::vector<T> x = elements_of<T>(a);
    const std::vector<T> y = elements_of<T>(b);
    kit::ExactSum<T, 1> narrow[2];
    kit::ExactSum<T> values;
    kit::ExactSum<T> products[2];
    for (int i = 0; i < count; ++i) {
      narrow[i % 2].add(x[i]);
      values.add(x[i]);
      products[i < count / 9 ? 0 : 1].add_product(x[i], y[i]);
    }
    narrow[0].merge(narrow[1]);
    products[0].merge(products[1]);
    const std::array<Bits, 4> sums = exact_sums(a, nullptr, dtype);
    EXPECT_TRUE(rounds_to(narrow[0], sums)) << to_string(dtype);
    EXPECT_TRUE(rounds_to(values, sums)) << to_string(dtype);
    EXPECT_TRUE(rounds_to(products[0], exact_sums(a, &b, dtype))) << to_string(dtype);
  }
}

TEST(KitExactSum, RoundsTheTrueSumToEveryType) {
  for (const int count : {5, 100, scaled(20000)}) {
    check_type<Float16>(count);
    check_type<BFloat16>(count);
    check_type<float>(count);
    check_type<double>(count);
  }
}

TEST(KitExactSum, CarriesBeforeALimbOverflows) {
  for (int exponent = 0; exponent < 32; ++exponent) {
    const float full = std::ldexp(0xffffff, exponent);
    kit::ExactSum<float> sum;
    for (int i = 0; i < 1 << 17; ++i) sum.add_product(full, 0xffffff);
    EXPECT_EQ(sum.round<double>(), 0x1p17 * full * 0xffffff);
  }
}

TEST(KitExactSum, StartsAtZeroAndCanBeRoundedAtAnyTime) {
  kit::ExactSum<float> sum;
  sum.add(-0.0F);
  EXPECT_EQ(bits_of(sum.round()), 0U);
  sum.add(-1e30F);
  EXPECT_EQ(sum.round(), -1e30F);
  sum.add(1);
  sum.merge(sum);
  sum.add_product(1e30F, 2);
  EXPECT_EQ(sum.round(), 2);
}

}  // namespace
}  // namespace gridstride::test
