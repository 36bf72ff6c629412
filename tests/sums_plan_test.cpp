// The GPU's plans for sums along axes and for scatters, at sizes that could not be allocated too.
#include <gtest/gtest.h>

#include "reduce/axes_plan.hpp"
#include "scatter/plan.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {
namespace {

using detail::Packing;

/// The float32 sums along the middle axis of a dense (outer, terms, inner) tensor.
detail::AxisReduction middle_sums(std::int64_t outer, std::int64_t terms, std::int64_t inner) {
  detail::AxisReduction reduction{.outputs = {.operands = 3, .element_sizes = {4, 4, 4}},
                                  .terms = {.operands = 1, .element_sizes = {4}}};
  reduction.outputs.add_axis({inner, {1, 1, 1}});
  reduction.outputs.add_axis({outer, {terms * inner, terms * inner, inner}});
  reduction.terms.add_axis({terms, {inner}});
  reduction.outputs.simplify();
  reduction.terms.simplify();
  return reduction;
}

std::int64_t any_size(Random& random, int most_bits) {
  return random.integer(1, std::int64_t{1} << random.integer(0, most_bits));
}

TEST(AxesPlan, PacksFollowMemory) {
  EXPECT_EQ(choose_packing(middle_sums(100, 1024, 1)), Packing::terms);
  EXPECT_EQ(choose_packing(middle_sums(100, 1023, 1)), Packing::terms);
  EXPECT_EQ(choose_packing(middle_sums(1, 1023, 1024)), Packing::outputs);
  EXPECT_EQ(choose_packing(middle_sums(1, 1024, 1023)), Packing::none);
  EXPECT_EQ(choose_packing(middle_sums(100, 4, 1)), Packing::none);
}

TEST(AxesPlan, LanesFillABlockAndSplitsFitTheDevice) {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const auto reduction =
        middle_sums(1 + any_size(random, 16), any_size(random, 24), any_size(random, 16));
    const std::int64_t resident = random.pick(std::array{1, 9, 396});
    const detail::AxesPlan plan = plan_axes(reduction, choose_packing(reduction), resident);
    const unsigned masks[] = {plan.output_lanes.mask(), plan.run_lanes.mask(),
                              plan.rest_lanes.mask()};
    ASSERT_EQ(masks[0] + masks[1] + masks[2], detail::axes_threads - 1U);
    ASSERT_EQ(masks[0] | masks[1] | masks[2], detail::axes_threads - 1U);
    ASSERT_EQ(plan.tiles, kit::ceil_div<std::int64_t>(plan.outputs.count(), plan.tile_outputs()));
    ASSERT_LE(plan.launch().blocks, plan.splits() > 1 ? resident : kit::max_grid_blocks);
    ASSERT_FALSE(plan.launch().cooperative);
    ASSERT_GE(plan.run_lanes.count, plan.is_ragged ? 2 * plan.shape.terms_per_load - 2 : 1);
  }
}

TEST(AxesPlan, FewLongSumsUseTheWholeDevice) {
  for (const auto& reduction : {middle_sums(2, 1 << 30, 1), middle_sums(1, 1 << 30, 3)})
    EXPECT_GT(plan_axes(reduction, choose_packing(reduction), 396).launch().blocks, 390);
}

TEST(ScatterPlan, ScratchKeepsItsPromiseAtAnySize) {
  Random random(2);
  for (int round = 0; round < 2000; ++round) {
    const std::int64_t entries = any_size(random, 34);
    const std::int64_t columns = any_size(random, 16);
    const std::int64_t keys = any_size(random, 34);
    detail::Scatter scatter{.repeats = entries == 1 ? any_size(random, 40) : 1,
                            .dtype = random.one_in(2) ? DType::float32 : DType::float64};
    scatter.entries.add_axis({entries, {columns, 0, 1}});
    scatter.columns.add_axis({columns, {1, 1}});
    scatter.keys.add_axis({keys, {0, columns}});
    const int total_bytes = scatter.dtype == DType::float32 ? 184 : 1096;
    const detail::ScatterPlan plan = plan_scatter(scatter, total_bytes, {132, 2048});
    const __int128_t sorted = __int128_t{entries} * plan.sorted_bytes();
    const __int128_t totals = __int128_t{plan.cuts / 2} * columns * total_bytes;
    const __int128_t promised = 32 * (entries + __int128_t{keys} * columns) + (4 << 20);
    // The sort's own workspace is left a byte an entry and half a mebibyte.
    ASSERT_TRUE(sorted + totals + __int128_t{16} * plan.pieces + entries + (1 << 19) < promised)
        << entries << " entries, " << columns << " columns, " << keys << " keys";
    ASSERT_EQ(plan.cargo_bytes == 8, plan.cargo == detail::Cargo::term
                                         ? scatter.dtype == DType::float64
                                         : (entries - 1) * columns > UINT32_MAX);
  }
}

}  // namespace
}  // namespace gridstride::test
