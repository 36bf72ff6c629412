// divmod and unravel_index.
#include <deque>

#include "gridstride/index.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Index);

constexpr std::array integer_types{DType::int32, DType::int64};

std::int64_t signed_value(Bits bits, DType dtype) {
  return dtype == DType::int32 ? static_cast<std::int32_t>(bits) : static_cast<std::int64_t>(bits);
}

Bits bits_of(__int128_t value, DType dtype) {
  return dtype == DType::int32 ? static_cast<std::uint32_t>(value) : static_cast<Bits>(value);
}

Dims any_shape(Random& random) {
  Dims shape;
  for (auto rank = random.integer(0, 3); rank > 0; --rank) shape.push_back(random.integer(0, 17));
  return shape;
}

TEST_P(Index, DivmodRoundsDownInAnyLayout) {
  Random random(1);
  for (int round = 0; round < scaled(200) && !HasFailure(); ++round) {
    const DType dtype = random.pick(integer_types);
    const Bits lowest = Bits{1} << (8 * size_of(dtype) - 1);
    const Dims shape = any_shape(random);
    Values values = random.bits(count_of(shape), dtype);
    for (Bits& value : values)
      value =
          random.one_in(4) ? random.pick(std::array<Bits, 4>{0, 41, lowest, lowest - 1}) : value;
    const std::int64_t any =
        signed_value(random.engine()(), dtype) >> random.integer(0, 8 * size_of(dtype) - 2) | 1;
    const std::int64_t divisor = random.pick(
        std::array<std::int64_t, 8>{1, -1, 3, 41, -64, signed_value(lowest, dtype), any, any});
    Values quotients;
    Values remainders;
    for (const Bits bits : values) {
      const __int128_t x = signed_value(bits, dtype);
      const __int128_t remainder = (x % divisor + divisor) % divisor;
      quotients.push_back(bits_of((x - remainder) / divisor, dtype));
      remainders.push_back(bits_of(remainder, dtype));
    }
    const Layout layout = random_layout(shape, random);
    Array x(layout, dtype, device(), values);
    Array own(random.one_in(2) ? layout : random_layout(shape, random), dtype, device());
    Array remainder(random.one_in(2) ? layout : random_layout(shape, random), dtype, device());
    Array& quotient = random.one_in(3) ? x : own;
    divmod(x, divisor, quotient, remainder);
    EXPECT_EQ(quotient.read(), quotients) << divisor;
    EXPECT_EQ(remainder.read(), remainders) << divisor;
  }
}

TEST_P(Index, UnravelledCoordinatesGiveTheIndexBack) {
  Random random(2);
  for (int round = 0; round < scaled(100) && !HasFailure(); ++round) {
    const DType dtype = random.pick(integer_types);
    const Dims shape = any_shape(random);
    const auto rank = static_cast<int>(random.integer(1, max_rank));
    Dims space;
    std::vector<Values> wanted(rank);
    Values indices(count_of(shape));
    for (int axis = 0; axis < rank; ++axis) {
      space.push_back(random.integer(1, std::int64_t{1} << (8 * size_of(dtype) - 2) / rank));
      for (Bits& index : indices)
        index = index * space[axis] + wanted[axis].emplace_back(random.integer(0, space[axis] - 1));
    }
    const Layout usual = random_layout(shape, random);
    std::deque<Array> coordinates;
    std::vector<View> views;
    views.reserve(rank);
    for (int axis = 0; axis < rank; ++axis) {
      views.push_back(coordinates.emplace_back(
          random.one_in(4) ? random_layout(shape, random) : usual, DType::int64, device()));
    }
    unravel_index(
        Array(random.one_in(2) ? usual : random_layout(shape, random), dtype, device(), indices),
        space, views);
    synchronize(device());
    for (int axis = 0; axis < rank; ++axis)
      EXPECT_EQ(coordinates[axis].read(), wanted[axis]) << to_string(space);
  }
}

TEST_P(Index, BadInputIsRefused) {
  Array x(dense({3}), DType::int32, device(), {0, 5, 2});
  Array out(dense({3}), DType::int32, device());
  Array other(dense({3}), DType::int32, device());
  Array wide(dense({3}), DType::int64, device());
  const std::array<View, 1> one{wide};
  EXPECT_EQ(message_of<ValueError>([&] { divmod(x, 0, out, other); }),
            "divmod: expected a divisor other than 0");
  EXPECT_THROW(divmod(x, std::int64_t{1} << 31, out, other), ValueError);
  EXPECT_THROW(divmod(x, 2, out, out), ValueError);
  EXPECT_THROW(divmod(x, 2, out, wide), TypeError);
  EXPECT_THROW(divmod(Array(dense({3}), DType::float32, device()), 2, out, other), TypeError);
  EXPECT_THROW(unravel_index(x, {3, 2}, one), ValueError);
  EXPECT_THROW(unravel_index(x, {-6}, one), ValueError);
  EXPECT_TRUE(out.untouched() && other.untouched() && wide.untouched());

  for (const auto& [index, size] :
       {std::pair<std::int64_t, std::int64_t>{-7, 6}, {6, 6}, {1LL << 32, 6}, {0, 0}}) {
    const Array indices(dense({3}), DType::int64, device(), {0, static_cast<Bits>(index), 0});
    const std::string message = message_of<ValueError>([&, size = size] {
      unravel_index(indices, {size}, one);
      synchronize(device());
    });
    EXPECT_TRUE(message.starts_with("unravel_index: expected each of indices to lie in the shape"))
        << message;
  }
}

}  // namespace
}  // namespace gridstride::test
