// The GPU's plans for sampling, checked without a GPU, also at sizes that no test could allocate.
#include "ops/sample/cuda/plan.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "support/numbers.hpp"

namespace gridstride::test {
namespace {

using namespace detail::sample;
using Count = std::int64_t;

constexpr kit::DeviceLimits large_gpu{132, 2048, 227 << 10, 90};

View planar(const Dims& shape, DType dtype = DType::float32) {
  return {nullptr, dtype, shape, contiguous_strides(shape)};
}

detail::TransposedGridSampling gradient_of(const Dims& input, Count height, Count width) {
  return {{.points = planar({input[0], height, width, 2}),
           .rank = 2,
           .mode = SampleMode::linear,
           .sizes = {input[3], input[2], 1}},
          planar({input[0], input[1], height, width}),
          planar(input)};
}

GatherPlan plan_of(const detail::TransposedGridSampling& problem,
                   const kit::DeviceLimits& limits = large_gpu) {
  return plan_gather(problem.source, problem.destination, count_terms(problem), true, limits);
}

TEST(SamplePlan, WarpsTakeEveryRunOnce) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const View result =
        planar({random.integer(1, 4), 3, random.integer(1, 70), random.integer(1, 200)});
    const auto run_rows = static_cast<int>(random.integer(1, 32));
    const int warps = random.pick(std::array{4, 8});
    const WarpTiling tiling(result, run_rows, warps);
    std::vector<int> visits(tiling.blocks() * warps);
    for (std::uint32_t block = 0; block < tiling.blocks(); ++block) {
      for (int warp = 0; warp < warps; ++warp) ++visits.at(tiling.run_of<Count>(block, warp));
    }
    ASSERT_GE(std::ssize(visits) * run_rows, rows_of(result));
    ASSERT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
  }
}

TEST(SamplePlan, SlicesCoverTheBatchAndFitNarrowIndices) {
  const View batch = planar({1000, 64, 512, 512});
  for (const Count image_bytes : {Count{0}, Count{1} << 20, Count{1} << 26, Count{1} << 40}) {
    Count done = 0;
    for_each_slice(image_bytes, {batch}, large_gpu, [&](Count first, Count count) {
      EXPECT_EQ(first, done);
      EXPECT_TRUE(fit_narrow_indices({batch.slice(0, first, count)}));
      EXPECT_TRUE(count == 1 || count * image_bytes <= Count{264} << 20);
      done += count;
    });
    EXPECT_EQ(done, 1000);
  }
}

TEST(SamplePlan, AGatherCoversItsChannelsWithinItsScratch) {
  Random random(2);
  const auto size = [&](int bits) { return random.any_size(bits); };
  for (int round = 0; round < 3000; ++round) {
    const auto problem = gradient_of({size(6), size(11), size(12), size(12)}, size(12), size(12));
    const TermCounts counts = count_terms(problem);
    const GatherPlan plan = plan_of(problem, random.one_in(4) ? kit::DeviceLimits{} : large_gpu);
    SCOPED_TRACE(to_string(problem.source.shape()) + to_string(problem.destination.shape()));
    const Count channels =
        plan.copied_channels > 0 ? plan.copied_channels : problem.source.shape()[1];
    const Count rows = rows_of(problem.destination);
    const int lane_channels = plan.loads_packs         ? 8
                              : plan.reads_many_planes ? planar_loads
                                                       : single_loads;
    ASSERT_GE(plan.light.lanes * plan.light.groups * lane_channels, channels);
    ASSERT_GE(plan.heavy.lanes * plan.heavy.groups * single_loads, channels);
    ASSERT_LE(plan.heavy.lanes * single_loads, kit::warp_size);
    ASSERT_GE(plan.mark_words * 32, rows);
    ASSERT_LE(plan.mark_words * 4, 2 * rows + 4);
    ASSERT_LE(plan.copied_channels * rows_of(problem.source) * 4, counts.copy_bytes);
    ASSERT_LE(plan.most_pieces * channels * heavy_bounds_bytes(4), counts.heavy_bytes);
    // Every list that is long enough to be divided finds room for its pieces.
    ASSERT_LE(counts.terms / (plan.piece_terms + 1) * 2, plan.most_pieces);
  }
}

TEST(SamplePlan, CopiesOnlyWhatIsReadAtScatteredPlaces) {
  EXPECT_EQ(plan_of(gradient_of({4, 32, 100, 150}, 20000, 4)).copied_channels, 32);
  EXPECT_EQ(plan_of(gradient_of({4, 32, 100, 150}, 100, 150)).copied_channels, 0);
  EXPECT_EQ(plan_of(gradient_of({4, 3, 100, 150}, 20000, 4)).copied_channels, 0);
  // One image whose copy would be too large is copied a few channels at a time.
  EXPECT_EQ(plan_of(gradient_of({1, 256, 64, 64}, 1024, 1024)).copied_channels, 64);
}

TEST(SamplePlan, BandsAreForFewPointsAndFitInSharedMemory) {
  EXPECT_FALSE(plan_bands(gradient_of({8, 1, 64, 64}, 64, 64), large_gpu));
  EXPECT_FALSE(plan_bands(gradient_of({8, 64, 64, 64}, 9, 9), large_gpu));
  EXPECT_FALSE(plan_bands(gradient_of({8, 1, 4, 5000}, 9, 9), large_gpu));
  for (const Count width : {1, 62, 700, 2048}) {
    const BandPlan plan =
        plan_bands(gradient_of({900, 1, 500, width}, 9, 9), large_gpu).value_or(BandPlan{});
    EXPECT_GE(plan.rows, 1);
    EXPECT_LE((plan.rows + 1) * width, most_band_cells);
  }
}

TEST(SamplePlan, StripsAreForOneChannelOfFewPoints) {
  EXPECT_TRUE(plan_strips(gradient_of({2, 1, 90, 81}, 8, 201)).is_used);
  EXPECT_GT(plan_strips(gradient_of({2, 1, 90, 81}, 8, 201)).cell_bits, 0);
  EXPECT_FALSE(plan_strips(gradient_of({2, 3, 90, 81}, 8, 201)).is_used);
  EXPECT_FALSE(plan_strips(gradient_of({2, 1, 90, 81}, 90, 81)).is_used);
  EXPECT_EQ(plan_strips(gradient_of({2, 1, 90, 81}, 90, 81)).cell_bits, 0);
}

TEST(SamplePlan, FewPointsShareTheirChannelsAmongBlocks) {
  const View planes = planar({19, 768, 17, 17});
  const PointPlan values = plan_points(planes, planes, 4, true, large_gpu);
  EXPECT_EQ(values.lanes, 1);
  EXPECT_GT(values.parts, 1);
  EXPECT_EQ(plan_points(planes, planes, 4, false, large_gpu).parts, 1);
  EXPECT_EQ(plan_points(planes, planes, 768, true, large_gpu).parts, 1);
}

detail::BinSampling boxes_of(const Dims& input, Count count, Count height, Count width,
                             bool is_transposed) {
  const View pixels = planar(input);
  const View bins = planar({count, input[1], height, width});
  return {
      {.count = count, .images = input[0], .sizes = {input[3], input[2]}, .bins = {width, height}},
      is_transposed,
      is_transposed ? bins : pixels,
      is_transposed ? pixels : bins};
}

TEST(SamplePlan, MasksTakeTablesAndTiles) {
  const Dims masks{2, 1, 800, 1088};
  EXPECT_EQ(tabled_lines(boxes_of(masks, 2000, 28, 28, false)), 2000 * 56);
  EXPECT_EQ(tabled_lines(boxes_of(masks, 2000, 7, 7, false)), 0);
  EXPECT_EQ(tabled_lines(boxes_of({2, 256, 200, 272}, 2000, 28, 28, false)), 0);

  const BoxTilePlan plan =
      plan_box_tiles(boxes_of(masks, 2000, 28, 40, true)).value_or(BoxTilePlan{});
  EXPECT_EQ(plan.tiles, 2 * 25 * 34);
  EXPECT_EQ(plan.patches, 2000 * 2);
  EXPECT_TRUE(plan_box_tiles(boxes_of({600, 1, 2, 4}, 4500, 4, 5, true)));
  EXPECT_FALSE(plan_box_tiles(boxes_of(masks, 2000, 28, 28, false)));
  EXPECT_FALSE(plan_box_tiles(boxes_of({2, 256, 200, 272}, 100, 28, 28, true)));
  EXPECT_FALSE(plan_box_tiles(boxes_of({1, 1, 64, 64}, 2000, 28, 28, true)));
  // The rows of tiles could not be numbered in 16 bits.
  EXPECT_FALSE(plan_box_tiles(boxes_of({70000, 1, 32, 32}, 10, 28, 28, true)));
}

TEST(SamplePlan, LargeImagesTakeWideIndices) {
  EXPECT_TRUE(plan_of(gradient_of({1, 1, 46000, 46000}, 100, 100)).is_narrow);
  EXPECT_FALSE(plan_of(gradient_of({1, 1, 47000, 47000}, 100, 100)).is_narrow);
  EXPECT_FALSE(plan_of(gradient_of({1, 2, 10, 10}, 40000, 40000)).is_narrow);
}

}  // namespace
}  // namespace gridstride::test
