// Tensors past 2^31 and 2^32 elements. They need 60 GB on a GPU, and run under `make test-large`.
#include <chrono>
#include <cmath>
#include <functional>

#include "ops/scatter/strategies.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using Large = OnGpu;

constexpr std::int64_t past_32_bits = (std::int64_t{1} << 32) + 8;

View last_of(const View& x) { return x.slice(0, x.shape()[0] - 1, 1); }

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

TEST_F(Large, SumsAlongEachAxisOfASquare) {
  constexpr std::int64_t side = 66000;
  Tensor x({side, side}, DType::bfloat16, device());
  Tensor out({side}, DType::float32, device());
  for (const int axis : {0, 1}) {
    const View last = x.view().slice(1 - axis, side - 1, 1);
    fill(x, 1);
    fill(last, 2);
    fill(last.slice(axis, 0, 1), 0x1p100);  // only the exact pass sees through these
    fill(last.slice(axis, side - 1, 1), -0x1p100);
    std::vector<float> wanted(side, side);
    wanted.back() = 2 * (side - 2);
    sum(x, {axis}, out);
    EXPECT_TRUE(out.to_vector<float>() == wanted) << axis;
    wanted.back() = INFINITY;
    vecdot(x, x, axis, out);
    EXPECT_TRUE(out.to_vector<float>() == wanted) << axis;
  }
}

TEST_F(Large, MoreThan32BitsOfOutputsOrOfTermsInEach) {
  Tensor x({past_32_bits, 2}, DType::bfloat16, device());
  fill(x, 1);
  fill(last_of(x), 5);
  Tensor rows({past_32_bits}, DType::bfloat16, device());
  sum(x, {1}, rows);
  EXPECT_EQ(total(rows), 2 * past_32_bits + 8);
  EXPECT_EQ(total(last_of(rows)), 10);
  Tensor two({2}, DType::float64, device());
  sum(x, {0}, two);
  EXPECT_EQ(two.to_vector<double>(), std::vector<double>(2, past_32_bits + 4));
  const View halves(x.view().data(), x.dtype(), {2, past_32_bits}, {past_32_bits, 1}, device());
  mean(halves, {1}, two);
  EXPECT_EQ(two.to_vector<double>(), (std::vector{1.0, (past_32_bits + 8.0) / past_32_bits}));
}

TEST_F(Large, ScatterIntoMoreThan32BitsOfKeys) {
  Tensor out({past_32_bits}, DType::bfloat16, device());
  with_every_strategy(device(), [&] {
    fill(out, 1);
    // In 32 bits, the last key is 7.
    const Tensor index = Tensor::from(
        std::vector<std::int64_t>{past_32_bits - 1, 7, past_32_bits - 1, 1L << 31}, device());
    Tensor source({4}, DType::bfloat16, device());
    fill(source, 2);
    index_add(out, 0, index, source, 1, out);
    EXPECT_EQ(total(out), past_32_bits + 8);
    EXPECT_EQ(total(last_of(out)), 5);
    EXPECT_EQ(total(out.view().slice(0, 7, 1)), 3);
    EXPECT_EQ(total(out.view().slice(0, 1L << 31, 1)), 3);
  });
}

TEST_F(Large, ScatterOfRowsPast32Bits) {
  constexpr std::int64_t side = 66000;
  Tensor large({side, side}, DType::float16, device());
  Tensor small({2, side}, DType::float16, device());
  Tensor index({side}, DType::int32, device());
  with_every_strategy(device(), [&] {
    fill(large, 0x1p-4);
    fill(last_of(large), 3);
    fill(small, 0);
    fill(index, 0);
    fill(last_of(index), 1);
    index_add(small, 0, index, large, 1, small);
    EXPECT_EQ(total(small.view().slice(0, 0, 1)), 4124 * side);  // 65999 / 16, rounded
    EXPECT_EQ(total(last_of(small)), 3 * side);
    index_add(large, 0, Tensor::from(std::vector<std::int64_t>{0, side - 1}, device()), small, -1,
              large);
    EXPECT_EQ(total(last_of(large)), 0);
    EXPECT_EQ(total(large), (side - 2) * side / 16 - 4124 * side);
  });
}

TEST_F(Large, GatherOfRowsPast32Bits) {
  for (const std::int64_t side : {66000, 66001}) {  // aligned rows, and misaligned ones
    Tensor large({side, side}, DType::float16, device());
    Tensor out({side, side}, DType::float16, device());
    Tensor index({side}, DType::int32, device());
    fill(large, 1);
    fill(last_of(large), 3);
    fill(index, side - 1);
    fill(last_of(index), 0);
    index_select(large, 0, index, out);
    EXPECT_EQ(total(last_of(out)), side);
    EXPECT_EQ(total(out), side * (3 * side - 2));
  }
}

TEST_F(Large, ScatterOfMoreThan32BitsOfTermsToOnePlace) {
  const Tensor index = Tensor::from(std::vector{1}, device());
  const Tensor one = Tensor::from(std::vector{1.0}, device());
  const auto repeated = [&](const ConstView& x) {
    return ConstView(x.data(), x.dtype(), {past_32_bits}, {0}, device());
  };
  Tensor out = Tensor::from(std::vector{5.0, 0.5}, device());
  scatter_add(out, 0, repeated(index), repeated(one), out);
  EXPECT_EQ(out.to_vector<double>(), (std::vector{5.0, past_32_bits + 0.5}));
}

TEST_F(Large, EqualIndicesAreAboutAsFastAsScatteredOnes) {
  std::vector<std::int32_t> scattered(10'000'000);
  Random random(1);
  for (std::int32_t& index : scattered)
    index = static_cast<std::int32_t>(random.integer(0, (1 << 20) - 1));
  // The first type is added by atomics, and the second in buckets.
  for (const DType dtype : {DType::float32, DType::float64}) {
    Tensor index = Tensor::from(scattered, device());
    Tensor source(index.shape(), dtype, device());
    Tensor out({1 << 20}, dtype, device());
    fill(source, 1);
    const auto best_seconds = [&] {
      double best = INFINITY;
      for (int round = 0; round < 10; ++round) {
        fill(out, 0);
        synchronize();
        const auto start = std::chrono::steady_clock::now();
        index_add(out, 0, index, source, 1, out);
        synchronize();
        best = std::min(
            best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      }
      EXPECT_EQ(total(out), 1e7);
      return best;
    };
    const double usual = best_seconds();
    fill(index, 12345);
    EXPECT_LT(best_seconds(), (dtype == DType::float32 ? 1.25 : 2) * usual);
  }
}

TEST_F(Large, IndexArithmeticIsRightAtBothEnds) {
  const auto whole = [&](const ConstView& x) {
    Tensor out({}, DType::int64, device());
    sum(x, out);
    return out.item<std::int64_t>();
  };
  Tensor x({past_32_bits}, DType::int32, device());
  fill(x, 45);
  fill(last_of(x), 705);
  {
    Tensor remainder(x.shape(), DType::int32, device());
    divmod(x, 7, x, remainder);
    EXPECT_EQ(whole(x), 6 * past_32_bits + 94);
    EXPECT_EQ(whole(remainder), 3 * past_32_bits + 2);
    EXPECT_EQ(whole(last_of(remainder)), 5);
  }
  Tensor coordinates(x.shape(), DType::int64, device());
  unravel_index(x, {101}, std::array{coordinates.view()});
  EXPECT_EQ(whole(coordinates), 6 * past_32_bits + 94);
  EXPECT_EQ(whole(last_of(coordinates)), 100);
  // Few elements, far apart.
  const auto ends = [](const View& of, int skipped) {
    return of.slice(0, skipped, 2, past_32_bits - 2);
  };
  unravel_index(ends(x, 1), {13, 8}, std::array{ends(coordinates, 0), ends(coordinates, 1)});
  EXPECT_EQ(whole(ends(coordinates, 0)), 0 + 12);
  EXPECT_EQ(whole(ends(coordinates, 1)), 6 + 4);
}

TEST_F(Large, AFullDeviceRaisesAndTheNextCallWorks) {
  // Their scratch is more than the pool keeps between calls.
  constexpr std::int64_t count = 1 << 26;
  Tensor index({1, count}, DType::int64, device());
  Tensor x({1, count}, DType::float32, device());
  Tensor out({1, count}, DType::float32, device());
  fill(index, 3);
  fill(x, 1);
  const std::array<std::function<void()>, 2> calls{[&] { max_unpool(x, index, 1, out); },
                                                   [&] { scatter_add(out, 1, index, x, out); }};
  for (const auto& call : calls) call();  // loading a kernel takes memory too
  synchronize();
  {
    std::vector<Tensor> hoard;
    for (std::int64_t words = std::int64_t{1} << 32; words >= 1 << 19;) {
      try {
        hoard.emplace_back(Dims{words}, DType::int64, device());
      } catch (const MemoryError&) {
        words /= 2;
      }
    }
    for (const auto& call : calls) EXPECT_THROW(call(), MemoryError);
  }
  for (const auto& call : calls) call();
  EXPECT_EQ(total(out), count);  // 2^26 + 1, rounded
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
