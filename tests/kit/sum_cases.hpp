// Terms for the tests of the kit's exact sums.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "gridstride/kit/detail/bits.hpp"
#include "support/backend.hpp"
#include "support/exact.hpp"

namespace gridstride::test {

/// The factors of some products. The first ones also serve as plain terms.
struct SumCase {
  Values a;
  Values b;
};

/// Ordinary terms, terms over the type's whole range that cancel but for a few, terms of one sign
/// that fill their limbs, and a few of any bits.
inline std::vector<SumCase> sum_cases(DType dtype, int count, Random& random) {
  const auto [precision, lowest, highest] = range_of(dtype);
  const Bits sign = Bits{1} << (8 * size_of(dtype) - 1);
  std::vector<SumCase> cases{{random.ordinary(count, dtype), random.ordinary(count, dtype)},
                             {random.bits(count, dtype), random.bits(count, dtype)}};
  SumCase cancelling{random.spread(count, dtype, lowest, highest),
                     random.spread(count, dtype, lowest, highest)};
  for (int i = 0; i < count / 2; ++i) {
    cancelling.a[count - 1 - i] = i < 2 ? random.ordinary(1, dtype)[0] : cancelling.a[i] ^ sign;
    cancelling.b[count - 1 - i] = cancelling.b[i];
    if (i < 2) cancelling.a[i] = sign, cancelling.b[count - 1 - i] = random.ordinary(1, dtype)[0];
  }
  cases.push_back(cancelling);
  const double full = 2 - std::ldexp(1, 1 - precision);
  for (const double factor : {full, -full}) {
    SumCase& same = cases.emplace_back(SumCase{Values(count), Values(count, encode(full, dtype))});
    const int first = static_cast<int>(random.integer(0, 3));
    for (int i = 0; i < count; ++i)
      same.a[i] = encode(std::ldexp(factor, first - 17 + i % 29), dtype);
  }
  for (const double special : {HUGE_VAL, -HUGE_VAL}) {
    cases.push_back(cases.front());
    cases.back().a[count / 2] = encode(special, dtype);
  }
  return cases;
}

template <class T>
std::vector<T> elements_of(const Values& values) {
  std::vector<T> elements(values.size());
  std::ranges::transform(values, elements.begin(), detail::from_bits<T>);
  return elements;
}

template <class T>
Bits bits_of(T value) {
  return kit::bit_cast<detail::BitsOf<T>>(value);
}

/// Whether a sum rounds to each float type as `expected` says, in the order of `float_types`.
template <class Sum>
testing::AssertionResult rounds_to(const Sum& sum, const std::array<Bits, 4>& expected) {
  const std::array actual{
      bits_of(sum.template round<Float16>()), bits_of(sum.template round<BFloat16>()),
      bits_of(sum.template round<float>()), bits_of(sum.template round<double>())};
  for (std::size_t k = 0; k < actual.size(); ++k) {
    if (auto same = same_values({actual[k]}, {expected[k]}, float_types[k]); !same) return same;
  }
  return testing::AssertionSuccess();
}

}  // namespace gridstride::test
