// Tensors past 2^31 and 2^32 elements. They need 20 GB on a GPU, and run under `make test-large`.
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using Large = OnGpu;

double total(const ConstView& x) {
  Tensor out({}, DType::float64, x.device());
  sum(x, out);
  return out.item<double>();
}

TEST_F(Large, FillStopsJustShortOfTheCountersMaximum) {
  constexpr std::int64_t count = (std::int64_t{1} << 31) - 16384;
  Tensor x({count + 20000}, DType::float16, device());
  fill(x, 0);
  fill(x.view().slice(0, 0, count), 1);
  EXPECT_EQ(total(x.view().slice(0, 0, count)), count);
  EXPECT_EQ(total(x.view().slice(0, count, 20000)), 0);
}

TEST_F(Large, DotIsRightAtBothEnds) {
  constexpr std::int64_t count = (std::int64_t{1} << 32) + 8;
  Tensor x({count}, DType::bfloat16, device());
  fill(x, 1);
  fill(x.view().slice(0, 0, 2, count - 1), 3);
  Tensor out({}, DType::float64, device());
  dot(x, x, out);
  EXPECT_EQ(out.item<double>(), count + 16);
  dot(x, x.view().slice(0, count - 1, count, -1), out);
  EXPECT_EQ(out.item<double>(), count + 16);
  fill(x.view().slice(0, 0, 1), 0x1p100);  // only the exact pass sees through these
  fill(x.view().slice(0, count - 1, 1), -0x1p100);
  fill(x.view().slice(0, 5, 1), 0x1p-21);
  fill(x.view().slice(0, 6, 1), 0x1p-100);
  EXPECT_EQ(total(x), count - 4 + 0x1p-20);
}

TEST_F(Large, TransposedAdd) {
  constexpr std::int64_t side = 66000;
  Tensor x({side, side}, DType::float16, device());
  Tensor out({side, side}, DType::float16, device());
  fill(x, 1);
  fill(x.view().slice(0, side - 1, 1), 2);
  add(x, x.view().permute({1, 0}), out);
  EXPECT_EQ(total(out), 2 * side * (side + 1));
  EXPECT_EQ(total(out.view().slice(1, side - 1, 1)), 3 * side + 1);
}

}  // namespace
}  // namespace gridstride::test
