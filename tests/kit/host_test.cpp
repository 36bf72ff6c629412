// The parts of the kit that run on the host.
#include <limits>

#include "gridstride/kit/divisor.hpp"
#include "gridstride/kit/float16.hpp"
#include "gridstride/kit/index_space.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "gridstride/kit/pack_plan.hpp"
#include "gridstride/kit/range.hpp"
#include "kit/division.hpp"

namespace gridstride::test {
namespace {

static_assert(kit::Divisor<std::uint32_t>(41).divmod(41).quotient == 1);
static_assert(kit::Divisor<std::uint64_t>(7).divmod(~0ULL).quotient == 2635249153387078802U);

static_assert(kit::Divisor<int>(-1).divmod(-2147483647 - 1).quotient == -2147483647 - 1);
static_assert(kit::Divisor<int>(3).divmod(-2147483647 - 1).quotient == -715827882);
static_assert(kit::Divisor<long long>(-2).floor_divmod(7).remainder == -1);

TEST(KitPacks, ARowSplitsIntoAlignedPacksAndFewEdges) {
  alignas(16) const Float16 memory[48] = {};
  for (int start = 0; start < 8; ++start) {
    for (int count = 0; count <= 40; ++count) {
      const kit::PackPlan plan = kit::split_row(memory + start, count);
      std::vector<int> visits(count);
      for (int edge = 0; edge < plan.edges(); ++edge) ++visits.at(plan.edge_index(edge));
      for (int i = 0; i < plan.packs * 8; ++i) ++visits.at(plan.head + i);
      EXPECT_EQ(visits, std::vector<int>(count, 1));
      EXPECT_TRUE(plan.packs == 0 || (start + plan.head) % 8 == 0);
      EXPECT_LT(plan.edges(), 15);
    }
  }
}

template <class T>
void check_division() {
  for (const auto& [divisor, dividend] : hard_divisions<T>()) {
    ASSERT_TRUE(divides_right(kit::Divisor<T>(divisor), dividend)) << dividend << " / " << divisor;
  }
  EXPECT_TRUE(divides_right(kit::Divisor<T>(), std::numeric_limits<T>::max()));
  EXPECT_THROW(kit::Divisor<T>(0), ValueError);
}

TEST(Kit, DivisionIsExact) {
  check_division<std::uint32_t>();
  check_division<std::int32_t>();
  check_division<std::uint64_t>();
  check_division<std::int64_t>();
}

TEST(Kit, OffsetsFollowTheStrides) {
  kit::OffsetMap<std::uint64_t, 2> map;
  map.add_axis(41, std::array<std::int64_t, 2>{1, -3}.data());
  map.add_axis(70000, std::array<std::int64_t, 2>{41, 0}.data());
  map.add_axis(70000, std::array<std::int64_t, 2>{2870000, 200}.data());
  const auto last = map.locate(map.space().count() - 1);
  EXPECT_EQ(last.offsets[0], 200899999999);
  EXPECT_EQ(last.offsets[1], -120 + 69999 * 200);
  EXPECT_EQ(last.coordinates[1], 69999U);

  kit::IndexSpace<std::uint32_t> narrow;
  narrow.add_axis(65536);
  EXPECT_THROW(narrow.add_axis(32768), ValueError);
  EXPECT_THROW(narrow.add_axis(0), ValueError);
}

template <class Index>
void check_range_near_the_maximum() {
  constexpr Index count = std::numeric_limits<Index>::max() - 1;
  for (const std::uint64_t step : {7ULL, 1ULL << 40, ~0ULL}) {
    std::vector<Index> seen;
    for (const Index index : kit::StridedRange<Index>(count - 10, count, step))
      seen.push_back(index);
    EXPECT_EQ(seen, (step == 7 ? std::vector<Index>{count - 10, count - 3}
                               : std::vector<Index>{count - 10}));
  }
}

TEST(Kit, RangesDoNotWrap) {
  check_range_near_the_maximum<std::int32_t>();
  check_range_near_the_maximum<std::uint32_t>();
  check_range_near_the_maximum<std::int64_t>();
  check_range_near_the_maximum<std::uint64_t>();
  for (const int index : kit::StridedRange<int>(std::uint64_t{1} << 32, 5, 1))
    ADD_FAILURE() << index;
  for (const int index : kit::StridedRange<int>(0, -5, 1)) ADD_FAILURE() << index;
}

TEST(Kit, GridsStayWithinTheDevice) {
  const kit::DeviceLimits device{132, 2048};
  EXPECT_EQ(kit::plan_grid_stride(0, device).blocks, 0);
  EXPECT_EQ(kit::plan_grid_stride(257, device).blocks, 2);
  EXPECT_EQ(kit::plan_grid_stride(std::numeric_limits<std::int64_t>::max(), device, 256, 1).blocks,
            1056);
  EXPECT_THROW(kit::plan_grid_stride(1, device, 1025), ValueError);
}

TEST(Kit, PacksStayInsideTheirArrays) {
  alignas(128) static std::uint16_t memory[256];
  for (int shift = 0; shift < 64; ++shift) {
    for (int other_shift = 0; other_shift < 8; ++other_shift) {
      for (int count = 0; count < 150; ++count) {
        const void* const other = memory + other_shift;
        const kit::PackPlan plan = kit::plan_packs(count, 2, memory + shift, {&other, 1});
        ASSERT_LT(plan.edges(), 256);
        if (plan.packs == 0) continue;
        ASSERT_EQ((shift + plan.head) % 8, 0);
        const std::int64_t back = (other_shift + plan.head) % 8;
        ASSERT_GE(plan.head - back, 0);
        ASSERT_LE(plan.head + 8 * plan.packs + (8 - back) % 8, count);
      }
    }
  }
}

template <class T>
void check_conversions() {
  constexpr DType dtype = dtype_of<T>;
  for (Bits bits = 0; bits < 65536; ++bits) {
    const float wide = kit::widen(T{static_cast<std::uint16_t>(bits)});
    ASSERT_TRUE(same_values({encode(wide, DType::float64)},
                            {encode(decode(bits, dtype), DType::float64)}, DType::float64));
    // Every float32 exponent, with the low bits on and around each type's ties.
    for (const Bits low :
         {0x0, 0x1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      const double value = decode(bits << 16 | low, DType::float32);
      ASSERT_TRUE(same_values({kit::narrow<T>(static_cast<float>(value)).bits},
                              {encode(value, dtype)}, dtype));
    }
  }
}

TEST(Kit, SixteenBitConversions) {
  check_conversions<Float16>();
  check_conversions<BFloat16>();
}

}  // namespace
}  // namespace gridstride::test
