// The GPU's plans for whole sums and sums along axes, at sizes that could not be allocated too.
#include <gtest/gtest.h>

#include "ops/reduce/cuda/axes_plan.hpp"
#include "ops/reduce/cuda/whole_plan.hpp"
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

TEST(AxesPlan, PacksFollowMemory) {
  EXPECT_EQ(choose_packing(middle_sums(100, 1024, 1)), Packing::terms);
  EXPECT_EQ(choose_packing(middle_sums(100, 1023, 1)), Packing::terms);
  EXPECT_EQ(choose_packing(middle_sums(1, 1023, 1024)), Packing::outputs);
  EXPECT_EQ(choose_packing(middle_sums(1, 1024, 1023)), Packing::none);
  EXPECT_EQ(choose_packing(middle_sums(100, 4, 1)), Packing::none);
}

TEST(AxesPlan, ThreadFieldsFillABlockAndSplitsFitTheDevice) {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const auto reduction =
        middle_sums(1 + random.any_size(16), random.any_size(24), random.any_size(16));
    const std::int64_t resident = random.pick(std::array{1, 9, 396});
    const detail::AxesPlan plan = plan_axes(reduction, choose_packing(reduction), resident);
    const unsigned masks[] = {plan.output_threads.mask(), plan.run_threads.mask(),
                              plan.rest_threads.mask()};
    ASSERT_EQ(masks[0] + masks[1] + masks[2], detail::axes_threads - 1U);
    ASSERT_EQ(masks[0] | masks[1] | masks[2], detail::axes_threads - 1U);
    ASSERT_EQ(plan.tiles, kit::ceil_div<std::int64_t>(plan.outputs.count(), plan.tile_outputs()));
    ASSERT_LE(plan.launch().blocks, plan.splits() > 1 ? resident : kit::max_grid_blocks);
    ASSERT_FALSE(plan.launch().cooperative);
    ASSERT_GE(plan.run_threads.count, plan.is_ragged ? 2 * plan.shape.terms_per_load - 2 : 1);
  }
}

TEST(AxesPlan, FewLongSumsUseTheWholeDevice) {
  for (const auto& reduction : {middle_sums(2, 1 << 30, 1), middle_sums(1, 1 << 30, 3)})
    EXPECT_GT(plan_axes(reduction, choose_packing(reduction), 396).launch().blocks, 390);
}

TEST(Plan, ReductionsFitEachDeviceAndStopGrowing) {
  for (const int multiprocessors : {1, 40, 132}) {
    const auto plan = [&](std::int64_t loads) {
      return detail::plan_reduction(loads, {multiprocessors}, 2);
    };
    EXPECT_EQ(plan(std::int64_t{1} << 50).blocks, 2 * multiprocessors);
    EXPECT_LE(plan(1 << 16).blocks, detail::small_reduction_blocks);
    EXPECT_EQ(plan(0).blocks, 1);
    for (const std::int64_t loads : {33792 / 2, 1 << 26})
      EXPECT_TRUE(!plan(loads).cooperative && plan(loads).cluster_blocks == 1);
  }
}

}  // namespace
}  // namespace gridstride::test
