#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/reduce/run_reduction.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/code_paths.hpp"
#include "support/exact.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Reduce);

constexpr double infinity = std::numeric_limits<double>::infinity();

Bits run(const ConstView& a, const ConstView* b, DType result) {
  Array out(dense({}), result, a.device());
  const Terms terms = b != nullptr ? Terms{a, *b} : Terms{a};
  run_reduction(terms, Statistic::sum, nullptr, out);
  return out.read()[0];
}

/// Checks every result type on every code path against MPFR. `b` is null for a sum.
void check(const Layout& first, const Values& a, const Layout& second, const Values* b, DType dtype,
           Device device) {
  SCOPED_TRACE(to_string(dtype) +
               (b != nullptr ? " dot of " + to_string(second) + " and " : " sum of ") +
               to_string(first));
  const Array x(first, dtype, device, a);
  const Array y(second, dtype, device, b != nullptr ? *b : Values{});
  const ConstView other = y;
  const std::array<Bits, 4> wanted = exact_sums(a, b, dtype);
  for (std::size_t type = 0; type < float_types.size(); ++type) {
    if (few_cases() && float_types[type] != dtype) continue;
    on_every_code_path(device, [&] {
      const Bits got = run(x, b != nullptr ? &other : nullptr, float_types[type]);
      EXPECT_TRUE(same_values({got}, {wanted[type]}, float_types[type]));
    });
  }
}

void check_sum_and_dot(const Values& a, const Values& b, DType dtype, Device device) {
  const Layout layout = dense({static_cast<std::int64_t>(a.size())});
  check(layout, a, layout, nullptr, dtype, device);
  check(layout, a, layout, &b, dtype, device);
}

/// Appends the negated terms and shuffles, so that everything so far cancels.
void cancel(Values& a, Values& b, DType dtype, Random& random) {
  const std::size_t count = a.size();
  for (std::size_t i = 0; i < count; ++i) {
    a.push_back(encode(-decode(a[i], dtype), dtype));
    b.push_back(b[i]);
  }
  auto twin = random.engine();
  std::shuffle(a.begin(), a.end(), twin);
  std::shuffle(b.begin(), b.end(), random.engine());
}

double sum_of(const std::vector<double>& values, DType dtype, Device device) {
  const auto count = static_cast<std::int64_t>(values.size());
  const Array x(dense({count}), dtype, device, encode(values, dtype));
  return decode(run(x, nullptr, dtype), dtype);
}

TEST_P(Reduce, KnownHardCases) {
  EXPECT_EQ(sum_of({3e38, 3e38, -3e38}, DType::float32, device()), 3e38F);
  EXPECT_EQ(sum_of({1, 0x1p-24, 0x1p-100}, DType::float32, device()), 1 + 0x1p-23);
  EXPECT_EQ(sum_of({1.7e308, 1.7e308, -1.7e308}, DType::float64, device()), 1.7e308);
  EXPECT_EQ(sum_of(std::vector(70000, 1.0), DType::bfloat16, device()), 70144);
  for (const auto& zero : {std::vector<double>{}, {-0.0}, {-0.0, -0.0}, {1.5, -1.5}}) {
    for (const DType dtype : float_types)
      EXPECT_EQ(encode(sum_of(zero, dtype, device()), dtype), 0U);
  }
  const Tensor a = Tensor::from(std::vector{1e200, 1e200, 1.0}, device());
  const Tensor b = Tensor::from(std::vector{1e200, -1e200, 5.0}, device());
  Tensor out({}, DType::float64, device());
  dot(a, b, out);
  EXPECT_EQ(out.item<double>(), 5);
}

TEST_P(Reduce, OrdinaryDataOfManySizes) {
  Random random(1);
  for (const DType dtype : float_types) {
    for (const std::int64_t count : {0, 1, 2, 9, 33, 255, 2049, 33792, 300001}) {
      if (few_cases() && count != 9 && count != (dtype == DType::float32 ? 33792 : 2049)) continue;
      check_sum_and_dot(random.ordinary(count, dtype), random.ordinary(count, dtype), dtype,
                        device());
    }
  }
}

TEST_P(Reduce, HeavyCancellationOverTheWholeRange) {
  Random random(2);
  for (int round = 0; round < scaled(120, 30) && !HasFailure(); ++round) {
    const DType dtype = float_types[round % 4];
    const Range range = range_of(dtype);
    const auto draw = [&](std::int64_t count, bool whole_range) {
      const auto low = static_cast<int>(random.integer(range.lowest, range.highest));
      return whole_range ? random.spread(count, dtype, range.lowest, range.highest)
                         : random.spread(count, dtype, low, std::min(low + 30, range.highest));
    };
    const std::int64_t count = round < 4 ? scaled(80000, 40) : random.integer(0, 1500);
    Values a = draw(count, round % 8 < 4);
    Values b = draw(count, round % 8 < 4);
    cancel(a, b, dtype, random);
    const std::int64_t rest = random.integer(0, 5);
    for (const Bits value : draw(rest, false)) a.push_back(value);
    for (const Bits value : draw(rest, false)) b.push_back(value);
    check_sum_and_dot(a, b, dtype, device());
  }
}

TEST_P(Reduce, TiesAndTheirNeighbours) {
  if (few_cases()) GTEST_SKIP() << "ties reach no other kernel";
  for (const DType dtype : float_types) {
    const Range range = range_of(dtype);
    const double least = std::ldexp(1, range.lowest);
    const double top = std::ldexp(1, range.highest);
    const double unit = std::ldexp(top, 1 - range.precision);
    for (const double sign : {1, -1}) {
      // An even value, an odd one, and the largest, whose tie overflows.
      for (const double base : {top, top + unit, top - unit + top}) {
        for (const double nudge : {0.0, least, -least}) {
          check_sum_and_dot(encode({sign * base, sign * unit / 2, nudge}, dtype),
                            encode({1, 1, least}, dtype), dtype, device());
        }
      }
      // Products that fall between subnormals, and below the least.
      for (const double scale : {0.25, 0.5, 0.75, 1.5, 2.5}) {
        for (const double nudge : {0.0, least, -least}) {
          check_sum_and_dot(encode({sign * least, nudge}, dtype), encode({scale, least}, dtype),
                            dtype, device());
        }
      }
    }
  }
}

TEST_P(Reduce, InfinitiesAndNans) {
  Random random(3);
  const std::array<double, 6> specials{infinity, -infinity, NAN, 0, 1, -60000};
  for (int round = 0; round < scaled(160, 40) && !HasFailure(); ++round) {
    const DType dtype = float_types[round % 4];
    const std::int64_t count = random.pick(std::array{2, 3, 5000});
    Values a = random.ordinary(count, dtype);
    Values b = random.ordinary(count, dtype);
    for (int special = 0; special < 3; ++special) {
      (special < 2 ? a : b)[random.integer(0, count - 1)] = encode(random.pick(specials), dtype);
    }
    check_sum_and_dot(a, b, dtype, device());
  }
}

TEST_P(Reduce, AnyLayoutAndThreadCount) {
  Random random(4);
  for (int round = 0; round < scaled(100, 25) && !HasFailure(); ++round) {
    set_num_threads(static_cast<int>(random.integer(1, 5)));
    const DType dtype = random.pick(float_types);
    Dims shape;
    for (auto rank = random.integer(0, 8); rank > 0; --rank) {
      shape.push_back(count_of(shape) < 1000 ? random.integer(1, round % 10 == 0 ? 300 : 20) : 1);
    }
    const Dims flat{count_of(shape)};
    const Values a = random.ordinary(flat[0], dtype);
    const Values b = random.ordinary(flat[0], dtype);
    check(random_layout(shape, random), a, dense({}), nullptr, dtype, device());
    check(random_layout(flat, random), a, random_layout(flat, random), &b, dtype, device());
    check(dense(flat, round % 8), a, dense(flat, round / 8), &b, dtype, device());
  }
}

TEST_P(Reduce, EqualTermsDoNotOverflowADigit) {
  const std::int64_t count = scaled(5 << 20, 512);
  for (const DType dtype : {DType::float32, DType::float64}) {
    const double value = 2 - std::ldexp(1, 1 - range_of(dtype).precision);  // all ones
    const Array x({{count}, {0}}, dtype, device(), encode(std::vector{value}, dtype));
    on_every_code_path(device(),
                       [&] { EXPECT_EQ(run(x, nullptr, dtype), encode(value * count, dtype)); });
  }
}

TEST_P(Reduce, IntegersWrapAtSixtyFourBits) {
  Random random(5);
  for (const DType dtype : {DType::int32, DType::int64}) {
    for (const std::int64_t count : {0, 1, 77, 4099, scaled(200001)}) {
      const Values a = random.bits(count, dtype);
      const Values b = random.bits(count, dtype);
      Bits total = 0;
      Bits products = 0;
      for (std::int64_t i = 0; i < count; ++i) {
        total += signed_value(a[i], dtype);
        products += static_cast<Bits>(signed_value(a[i], dtype)) * signed_value(b[i], dtype);
      }
      const Array x(dense({count}, 1), dtype, device(), a);
      for (const Layout& layout : {dense({count}), Layout{{count}, {-2}}}) {
        const Array y(layout, dtype, device(), b);
        const ConstView other = x;
        EXPECT_EQ(run(y, &other, DType::int64), products);
      }
      EXPECT_EQ(run(x, nullptr, DType::int64), total);
    }
  }
}

}  // namespace
}  // namespace gridstride::test
