// Corners of sums and scatters that only the CPU has.
#include <sys/mman.h>

#include <cfenv>
#include <cmath>

#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/exact.hpp"

namespace gridstride::test {
namespace {

TEST(SumsOnTheCpu, TheCallersFloatStateNeitherMattersNorChanges) {
  Random random(1);
  const Dims shape{300, 20};
  const Values terms = random.spread(count_of(shape), DType::float32, -149, -90);
  const Array x(dense(shape), DType::float32, Device::cpu(), terms);
  const std::vector<std::int32_t> index(shape[0]);
  const Values wanted =
      exact_along(terms, nullptr, shape, {0}, DType::float32, Statistic::sum, DType::float32);
  for (const int mode : {FE_UPWARD, FE_DOWNWARD}) {
    for (const int flags : {0, FE_INEXACT}) {
      Array sums(dense({20}), DType::float32, Device::cpu());
      Array row(dense({1, 20}), DType::float32, Device::cpu(), Values(20));
      std::fesetround(mode);
      std::feclearexcept(FE_ALL_EXCEPT);
      std::feraiseexcept(flags);
      sum(x, {0}, sums);
      index_add(row, 0, index, x, 1, row);
      const int flags_after = std::fetestexcept(FE_ALL_EXCEPT);
      const int mode_after = std::fegetround();
      std::fesetround(FE_TONEAREST);
      EXPECT_EQ(flags_after, flags);
      EXPECT_EQ(mode_after, mode);
      EXPECT_EQ(sums.read(), wanted);
      EXPECT_EQ(row.read(), wanted);
    }
  }
}

// Its memory is only reserved, so a scatter that read all of it would take minutes.
TEST(SumsOnTheCpu, AScatterIntoAHugeTensorTouchesOnlyItsRows) {
  constexpr std::int64_t rows = (std::int64_t{1} << 32) + 5;
  for (const std::int64_t width : {1, 3, 16}) {
    const std::size_t bytes = rows * width * sizeof(float);
    void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) GTEST_SKIP() << "the system does not overcommit memory";
    auto* const data = static_cast<float*>(memory);
    const View out(data, {rows, width});
    // Two doubles cannot hold the last row's running sum.
    const std::vector<std::int64_t> index{rows - 1, 4, rows - 1, rows - 1, rows - 1, rows - 1};
    const std::vector<float> values{0x1p120F, 7, 1, 0x1p-120F, -1, -0x1p120F};
    std::vector<float> source;
    for (const float value : values) source.insert(source.end(), width, value);
    index_add(out, 0, index, ConstView(source.data(), {6, width}), 2, out);
    EXPECT_EQ(data[rows * width - 1], 0x1p-119F);
    EXPECT_EQ(data[4 * width], 14);
    EXPECT_EQ(data[5 * width], 0);
    munmap(memory, bytes);
  }
}

TEST(SumsOnTheCpu, UndecidedCellsTakeAsManyExactPassesAsTheScratchNeeds) {
  constexpr std::int64_t cells = 20000;
  std::vector<std::int64_t> index;
  std::vector<double> source;
  for (const double value : {0x1p900, 1.0, 0x1p-900, -1.0, -0x1p900}) {
    for (std::int64_t cell = 0; cell < cells; ++cell) {
      index.push_back(cell);
      source.push_back(value * static_cast<double>(cell));
    }
  }
  std::vector<double> out(cells);
  scatter_add(out, 0, index, source, out);
  for (std::int64_t cell = 0; cell < cells; ++cell)
    ASSERT_EQ(out[cell], std::ldexp(static_cast<double>(cell), -900));
}

TEST(LargeOnTheCpu, AScatterOfMoreEntriesThan32BitsCount) {
  constexpr std::int64_t side = (1 << 16) + 1;
  const std::vector<std::int32_t> zeros(2 * side);
  const double one = 1;
  std::vector<double> totals(side);
  const View out(totals.data(), {side, 1});
  scatter_add(out, 1, ConstView(zeros.data(), {side, side}, {1, 1}),
              ConstView(&one, {side, side}, {0, 0}), out);
  EXPECT_EQ(totals, std::vector<double>(side, side));
}

}  // namespace
}  // namespace gridstride::test
