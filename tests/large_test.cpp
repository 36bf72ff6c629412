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

TEST_F(Large, MaxPoolingIsRightAtBothEnds) {
  const StridedWindows windows{{5, 5, 5}};
  Tensor storage({70, 32, 100, 100, 100}, DType::float16, device());
  Tensor y({70, 32, 20, 20, 20}, DType::float16, device());
  Tensor indices(y.shape(), DType::int64, device());
  const auto corner = [](View view, bool last) {
    for (int axis = 0; axis < view.rank(); ++axis)
      view = view.slice(axis, last ? view.shape()[axis] - 1 : 0, 1);
    return view;
  };
  const View channels_last(storage.view().data(), DType::float16, storage.shape(),
                           {32000000, 1, 320000, 3200, 32}, device());
  for (const View& x : {storage.view(), channels_last}) {
    fill(x, 1);
    fill(corner(x, false), 2);
    fill(corner(x, true), 3);
    max_pool(x, windows, y, indices.view());
    EXPECT_EQ(total(y), y.view().count() + 3);
    EXPECT_EQ(total(corner(y, true)), 3);
    EXPECT_EQ(indices.to_vector<std::int64_t>().back(), 999999);
    max_pool_backward(y, indices, windows, x);
    EXPECT_EQ(total(x), y.view().count() + 3);
    EXPECT_EQ(total(corner(x, false)), 2);
    EXPECT_EQ(total(corner(x, true)), 3);
  }
}

TEST_F(Large, PoolingOfOnePlanePast32Bits) {
  constexpr std::int64_t side = 66000;
  const StridedWindows windows{{8, 8}};
  Tensor x({1, side, side}, DType::bfloat16, device());
  Tensor y({1, side / 8, side / 8}, DType::bfloat16, device());
  Tensor indices(y.shape(), DType::int64, device());
  const View last = x.view().slice(1, side - 1, 1).slice(2, side - 1, 1);
  fill(x, 1);
  fill(last, 65);
  max_pool(x, windows, y, indices.view());
  EXPECT_EQ(indices.to_vector<std::int64_t>().back(), side * side - 1);
  avg_pool(x, windows, y);
  EXPECT_EQ(total(y), y.view().count() + 1);
  max_pool_backward(y, indices, windows, x);
  EXPECT_EQ(total(x), y.view().count() + 1);
  EXPECT_EQ(total(last), 2);
  avg_pool_backward(y, windows, x);
  EXPECT_EQ(total(x), y.view().count() + 1);
  EXPECT_EQ(total(last), 2.0 / 64);
}

}  // namespace
}  // namespace gridstride::test
