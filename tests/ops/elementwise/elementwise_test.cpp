#include <cmath>
#include <numeric>

#include "support/arithmetic.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Elementwise);

constexpr std::array operations{Operation::add, Operation::subtract, Operation::multiply,
                                Operation::axpy};
constexpr double alpha = -0.3;

Values expected(Operation operation, const Values& a, const Values& b, DType dtype) {
  return apply_each(operation, a, b, dtype, alpha);
}

/// Checks one operation, a copy and a fill on these layouts.
void check_layouts(const Layout& first, const Layout& second, const Layout& result, DType dtype,
                   Device device, Random& random) {
  SCOPED_TRACE(to_string(first) + ", " + to_string(second) + " into " + to_string(result));
  const Values a = random.ordinary(count_of(first.shape), dtype);
  const Values b = random.bits(count_of(second.shape), dtype);
  const Array x(first, dtype, device, a);
  const Array y(second, dtype, device, b);
  const Values whole_b = broadcast(b, second.shape, result.shape);
  Array out(result, dtype, device);

  const Operation operation = operations[random.integer(0, is_float(dtype) ? 3 : 2)];
  run(operation, x, y, out, alpha);
  ASSERT_TRUE(same_values(
      out.read(), expected(operation, broadcast(a, first.shape, result.shape), whole_b, dtype),
      dtype));
  copy(y, out);
  ASSERT_TRUE(out.read() == whole_b) << "copy, which must keep NaN payloads too";
  fill(out, -7);
  ASSERT_TRUE(same_values(out.read(), Values(whole_b.size(), encode(-7, dtype)), dtype));
  ASSERT_TRUE(x.untouched() && y.untouched());
}

TEST_P(Elementwise, ContiguousAtEveryAlignment) {
  Random random(1);
  for (const DType dtype : all_types) {
    for (const std::int64_t count : {0, 1, 7, 8, 65, 73, 137, 1024, 4099}) {
      for (int shift = 0; shift < 8; ++shift) {
        if (few_cases() && !takes_next(15)) continue;
        check_layouts(dense({count}, shift), dense({count}, shift * 3 % 8),
                      dense({count}, shift % 2 == 0 ? 0 : shift + 58), dtype, device(), random);
      }
    }
  }
}

TEST_P(Elementwise, RandomShapesAndStrides) {
  for (int round = 0; round < 600; ++round) {
    if (!takes_next(20)) continue;
    Random random = case_random();
    Dims shape;
    for (auto rank = random.integer(0, 8); rank > 0; --rank) {
      const std::int64_t size = random.pick(std::array{1, 2, 3, 5, 8, 16, 17, 24, 64, 72, 131});
      shape.push_back(count_of(shape) * size <= 20000 ? size : random.integer(1, 2));
    }
    if (!shape.empty() && random.one_in(30)) shape[0] = 0;
    const auto input = [&] {
      if (!random.one_in(3)) return random_layout(shape, random);
      Dims part;
      for (auto axis = static_cast<int>(random.integer(0, 1)); axis < shape.size(); ++axis) {
        part.push_back(random.one_in(2) ? 1 : shape[axis]);
      }
      return random_layout(part, random);
    };
    const Layout first = input();
    const Layout second = input();
    const Layout out = random.one_in(2) ? dense(shape) : random_layout(shape, random);
    check_layouts(first, second, out, random.pick(all_types), device(), random);
  }
}

TEST_P(Elementwise, BiasAndTransposition) {
  Random random(3);
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::int64}) {
    for (const Dims& shape : {Dims{2, 72, 8, 17}, Dims{3, 67, 7, 7}, Dims{2, 3, 20, 20}}) {
      const Layout last = ordered(shape, {0, 2, 3, 1});
      const Layout bias = dense({shape[1], 1, 1});
      for (const Layout& out : {dense(shape), dense(shape, 1), last}) {
        if (few_cases() && !takes_next(4)) continue;
        check_layouts(dense(shape), bias, out, dtype, device(), random);
        check_layouts(bias, last, out, dtype, device(), random);
        check_layouts(last, dense(shape), out, dtype, device(), random);
        check_layouts(last, last, out, dtype, device(), random);
      }
    }
  }
}

TEST_P(Elementwise, OutputLargeEnoughToBeStreamed) {
  const std::int64_t count = scaled((32 << 20) / 8, 100) + 5;
  std::vector<std::int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = Tensor::from(values, device());
  Tensor out({count + 2}, DType::int64, device());
  fill(out, -1);
  add(x, x, out.view().slice(0, 1, count));
  for (std::int64_t& value : values) value *= 2;
  values.insert(values.begin(), -1);
  values.push_back(-1);
  EXPECT_TRUE(out.to_vector<std::int64_t>() == values);
}

TEST_P(Elementwise, EverySixteenBitValue) {
  Random random(5);
  Values all(65536);
  std::iota(all.begin(), all.end(), 0);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Values other = random.bits(65536, dtype);
    const Array x(dense({65536}), dtype, device(), all);
    const Array y(dense({65536}), dtype, device(), other);
    Array out(dense({65536}), dtype, device());
    for (const Operation operation : operations) {
      run(operation, x, y, out, alpha);
      EXPECT_TRUE(same_values(out.read(), expected(operation, all, other, dtype), dtype));
    }
    for (const double scale : {1.0, 0.5, 1.5, 0x1p-10}) {  // ties, among subnormals too
      multiply(x, scale, out);
      const Values scales(65536, encode(scale, dtype));
      EXPECT_TRUE(
          same_values(out.read(), expected(Operation::multiply, all, scales, dtype), dtype));
    }
  }
}

TEST_P(Elementwise, FloatScalarOnEitherSide) {
  Random random(6);
  for (const DType dtype : float_types) {
    Values values = encode({0.0, -0.0, INFINITY, NAN, 0.1}, dtype);
    for (const Bits value : random.ordinary(95, dtype)) values.push_back(value);
    const Array x(dense({100}), dtype, device(), values);
    Array out(dense({100}), dtype, device());
    for (const double scalar : {0.1, 0.0, -0.0, 70000.5, -1e300}) {
      for (const Operation operation : {Operation::add, Operation::subtract, Operation::multiply}) {
        Values left;
        Values right;
        for (const Bits value : values) {
          left.push_back(apply_floats(operation, scalar, decode(value, dtype), dtype));
          right.push_back(apply_floats(operation, decode(value, dtype), scalar, dtype));
        }
        run(operation, scalar, x, out);
        EXPECT_TRUE(same_values(out.read(), left, dtype)) << scalar;
        run(operation, x, scalar, out);
        EXPECT_TRUE(same_values(out.read(), right, dtype)) << scalar;
      }
    }
  }
}

TEST_P(Elementwise, IntegerScalarsWrap) {
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  Tensor x = Tensor::from(std::vector<std::int64_t>{0, 1, -1}, device());
  subtract(x, lowest, x);
  EXPECT_EQ(x.to_vector<std::int64_t>(), (std::vector{lowest, lowest + 1, -(lowest + 1)}));
  multiply(2, x, x);
  subtract(5, x, x);
  EXPECT_EQ(x.to_vector<std::int64_t>(), (std::vector<std::int64_t>{5, 3, 7}));
}

TEST_P(Elementwise, InPlaceAndBetweenDisjointSlices) {
  Tensor tensor = Tensor::from(std::vector{1, 2, 3, 4, 5, 6}, device());
  const View x = tensor;
  add(x, x, x);
  add(x.slice(0, 0, 3, 2), 1, x.slice(0, 1, 3, 2));
  EXPECT_EQ(tensor.to_vector<int>(), (std::vector{2, 3, 6, 7, 10, 11}));
  copy(x.slice(0, 5, 3, -1), x.slice(0, 0, 3));
  EXPECT_EQ(tensor.to_vector<int>(), (std::vector{11, 10, 7, 7, 10, 11}));
}

}  // namespace
}  // namespace gridstride::test
