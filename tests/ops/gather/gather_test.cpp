// What the contract's random shapes seldom reach: rows of every length and alignment, and bad
// indices among them.
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(GatherRows);

/// Selects 301 of 7 rows in each of two batches. A `bad` index, unless it is 0, goes in a few
/// places.
void check_rows(Device device, DType dtype, std::int64_t width, std::int64_t bad, Random random) {
  constexpr std::int64_t rows = 7;
  constexpr std::int64_t count = 301;
  const auto shift = [&] { return static_cast<int>(random.one_in(2) ? 0 : random.integer(1, 7)); };
  Values values(2 * rows * width);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i + 1;
  Values indices(count);
  for (Bits& index : indices) index = random.integer(0, rows - 1);
  if (bad != 0) indices[0] = indices[count - 1] = indices[random.integer(0, count - 1)] = bad;
  Values wanted;
  for (std::int64_t batch = 0; batch < 2; ++batch) {
    for (const Bits index : indices) {
      for (std::int64_t column = 0; column < width; ++column)
        wanted.push_back(index < rows ? values[(batch * rows + index) * width + column] : 0);
    }
  }
  const Array input(dense({2, rows, width}, shift()), dtype, device, values);
  const Array index(dense({count}), DType::int64, device, indices);
  Array out(dense({2, count, width}, shift()), dtype, device);
  const auto call = [&] {
    index_select(input, 1, index, out);
    synchronize(device);
  };
  if (bad == 0) {
    call();
  } else {
    const std::string message = message_of<IndexError>(call);
    EXPECT_NE(message.find("less than 7, the size of axis 1, got " + std::to_string(bad)),
              std::string::npos)
        << message;
    if (device.is_cpu()) {
      EXPECT_TRUE(out.untouched());
      return;
    }
  }
  EXPECT_TRUE(same_values(out.read(), wanted, DType::int64));
}

TEST_P(GatherRows, EveryLengthAndAlignmentWithAndWithoutBadIndices) {
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::int64}) {
    for (const std::int64_t width :
         {1, 2, 3, 4, 5, 7, 8, 9, 10, 12, 15, 16, 17, 33, 64, 127, 2051}) {
      for (const std::int64_t bad : {0L, 0L, 7L, -1L, 1L << 32}) {
        if (!takes_next() || (width > 1000 && bad != 0)) continue;
        SCOPED_TRACE(to_string(dtype) + ", width " + std::to_string(width));
        check_rows(device(), dtype, width, bad, case_random());
      }
    }
  }
}

}  // namespace
}  // namespace gridstride::test
