// The GPU's plans for pooling, for small and large GPUs, and for sizes that no test could allocate.
#include "ops/pool/cuda/plan.hpp"

#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/plan_tiles.hpp"
#include "ops/pool/layouts.hpp"
#include "ops/pool/windows.hpp"

namespace gridstride::test {
namespace {

using detail::Pooling;
using detail::PoolPass;

constexpr std::array<kit::DeviceLimits, 3> devices{
    {{}, {40, 1024, 64 << 10, 75}, {132, 2048, 227 << 10, 90}}};

std::int64_t any_size(Random& random, int most_bits) {
  return random.integer(1, std::int64_t{1} << random.integer(0, most_bits));
}

Pooling any_pooling(PoolPass pass, Random& random) {
  Dims shape{any_size(random, 10), any_size(random, 12)};
  StridedWindows strided;
  Dims outputs;
  for (int axis = 0; axis < 3; ++axis) {
    shape.push_back(any_size(random, axis == 2 ? 16 : 7));
    const std::int64_t kernel =
        std::min(any_size(random, random.one_in(4) ? 12 : 2), shape[axis + 2]);
    strided.kernel_size.push_back(kernel);
    strided.stride.push_back(random.integer(1, kernel + 1));
    outputs.push_back(random.integer(1, shape[axis + 2] - kernel + 1));
  }
  // One item of a batch must be small enough to be a part.
  shape[1] = std::min(shape[1], (std::int64_t{1} << 30) / (shape[2] * shape[3] * shape[4]));
  Windows windows = strided;
  if (random.one_in(3)) windows = AdaptiveWindows{outputs};
  const bool is_mean = pass == PoolPass::mean || pass == PoolPass::mean_backward;
  if (!is_mean && random.one_in(3)) windows = FractionalWindows{strided.kernel_size, outputs};
  Pooling pooling{.pass = pass,
                  .dtype = random.pick(float_types),
                  .channels_last = random.one_in(2),
                  .batches = shape[0],
                  .channels = shape[1],
                  .geometry = detail::make_geometry("test", is_mean, shape, windows)};
  const auto lay_out = [&](const Dims& sizes) -> detail::PoolStrides {
    const Dims steps =
        arrange(sizes, 3,
                pooling.channels_last ? Arrangement::channels_last : Arrangement::channels_first,
                random)
            .strides;
    return {steps[0], steps[1], {steps[2], steps[3], steps[4]}};
  };
  static char origin;
  const detail::PoolStrides unpooled = lay_out(shape);
  const detail::PoolStrides pooled = lay_out(detail::output_shape(pooling.geometry, shape, 3));
  pooling.source = {writes_input(pass) ? pooled : unpooled, &origin};
  pooling.destination = {writes_input(pass) ? unpooled : pooled, &origin};
  if (pass == PoolPass::max) pooling.new_winners = {pooled, &origin};
  if (pass == PoolPass::max_backward) pooling.winners = {pooled, &origin};
  return pooling;
}

/// Calls `check` on the last part of many random poolings, whose parts must cover all planes.
template <class Check>
void for_random_parts(PoolPass pass, Check check) {
  Random random(static_cast<int>(pass));
  for (int index = 0; index < 1500 && !testing::Test::HasFailure(); ++index) {
    SCOPED_TRACE(index);
    const Pooling pooling = any_pooling(pass, random);
    ASSERT_TRUE(detail::has_small_planes(pooling));
    std::int64_t planes = 0;
    Pooling last;
    detail::for_each_part(pooling, [&](const Pooling& part) {
      planes += part.batches * part.channels;
      last = part;
    });
    EXPECT_EQ(planes, pooling.batches * pooling.channels);
    check(last, random.pick(devices));
  }
}

TEST(PoolPlan, TilesFitEveryGpu) {
  for_random_parts(PoolPass::max_backward, [](const Pooling& part,
                                              const kit::DeviceLimits& device) {
    const Pooling swapped = detail::swap_axes(part);
    const auto plan = detail::plan_tiles(swapped, device);
    ASSERT_EQ(plan.has_value(), part.geometry.has_few_overlaps());
    if (!plan) return;
    EXPECT_LT(2 * plan->launch.shared_bytes, device.shared_bytes_per_block);
    EXPECT_LE(plan->outputs.count(), plan->workers * detail::tile_items);
    EXPECT_LE(plan->workers, plan->launch.threads);
    EXPECT_LE(plan->launch.threads, detail::tile_threads);
    EXPECT_GE(plan->ring, std::min<std::int64_t>(swapped.geometry.axes[0].span, plan->extents[0]));
    EXPECT_GE(std::int64_t{plan->repeats} * plan->blocks.size(4), plan->sets);
  });
}

TEST(PoolPlan, TeamsCoverTheirWindowsInLittleScratch) {
  for_random_parts(PoolPass::mean, [](const Pooling& part, const kit::DeviceLimits& device) {
    const auto plan = detail::plan_teams<std::int32_t>(part, device);
    const auto& [d, h, w] = part.geometry.axes;
    const detail::Leaves<std::int64_t> leaves{d.most_taps(), h.most_taps(), w.most_taps()};
    EXPECT_GE(std::int64_t{plan.rounds} * plan.splits * plan.leaves.value(), leaves.count());
    EXPECT_LE(plan.launch().threads, detail::team_threads);
    EXPECT_LE(plan.launch().blocks, kit::max_grid_blocks);
    EXPECT_LE(16 * plan.split_results(), 1 << 20);
  });
}

TEST(PoolPlan, DirectSitesStayBelowTheTopBit) {
  for (const PoolPass pass : {PoolPass::max, PoolPass::mean_backward}) {
    int planned = 0;
    for_random_parts(pass, [&](const Pooling& part, const kit::DeviceLimits& device) {
      const auto plan = detail::plan_direct(part, device);
      if (!plan) return;
      ++planned;
      EXPECT_GT(plan->sites.count, 0);
      EXPECT_LE(plan->launch().blocks * detail::direct_threads, std::int64_t{1} << 31);
      EXPECT_GT(plan->batch_advance + plan->group_advance, 0);
    });
    EXPECT_GT(planned, 300);
  }
}

}  // namespace
}  // namespace gridstride::test
