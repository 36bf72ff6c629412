// divmod and unravel_index.
#include "gridstride/index.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Index);

TEST_P(Index, DivisionAtTheEdges) {
  using Integers = std::vector<std::int64_t>;
  const auto divided = [&](std::int64_t value, std::int64_t divisor) {
    Tensor results = Tensor::from(Integers{value, 0}, device());
    const View x = results.view().slice(0, 0, 1);
    divmod(x, divisor, x, results.view().slice(0, 1, 1));
    return results.to_vector<std::int64_t>();
  };
  EXPECT_EQ(divided(41, 41), (Integers{1, 0}));
  EXPECT_EQ(divided(INT64_MAX, 1), (Integers{INT64_MAX, 0}));
  EXPECT_EQ(divided(INT64_MAX, 7), (Integers{1317624576693539401, 0}));
  EXPECT_EQ(divided(INT64_MIN, 3), (Integers{-3074457345618258603, 1}));
  EXPECT_EQ(divided(INT64_MIN, -1), (Integers{INT64_MIN, 0}));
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
