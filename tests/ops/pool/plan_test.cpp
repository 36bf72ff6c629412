// The GPU's plans for pooling, for small and large GPUs, and for sizes that no test could allocate.
#include "ops/pool/cuda/plan.hpp"

#include <thread>

#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/force_strategy.hpp"
#include "ops/pool/cuda/parts.hpp"
#include "ops/pool/layouts.hpp"
#include "ops/pool/windows.hpp"

namespace gridstride::test {
namespace {

using detail::Pooling;
using detail::PoolPass;
using detail::PoolStrategy;

constexpr kit::DeviceLimits h100{132, 2048, 227 << 10, 90};
constexpr std::array<kit::DeviceLimits, 3> devices{{{}, {40, 1024, 64 << 10, 75}, h100}};

bool is_mean(PoolPass pass) { return pass == PoolPass::mean || pass == PoolPass::mean_backward; }

/// A pooling of dense, aligned tensors that have no memory. `shape` has batches and channels.
Pooling make_pooling(PoolPass pass, const Dims& shape, const Windows& windows,
                     bool channels_last = false, DType dtype = DType::float32) {
  const int rank = shape.size() - 2;
  Pooling pooling{.pass = pass,
                  .dtype = dtype,
                  .channels_last = channels_last,
                  .batches = shape[0],
                  .channels = shape[1],
                  .geometry = detail::make_geometry("test", is_mean(pass), shape, windows)};
  const auto lay_out = [&](const Dims& sizes) {
    Random unused(0);
    const Dims steps =
        arrange(sizes, rank,
                channels_last ? Arrangement::channels_last : Arrangement::channels_first, unused)
            .strides;
    detail::PoolStrides tensor{steps[0], steps[1]};
    for (int axis = 0; axis < rank; ++axis) tensor.strides[3 - rank + axis] = steps[2 + axis];
    return tensor;
  };
  alignas(16) static char origin;
  const detail::PoolStrides unpooled = lay_out(shape);
  const detail::PoolStrides pooled = lay_out(detail::output_shape(pooling.geometry, shape, rank));
  pooling.source = {writes_input(pass) ? pooled : unpooled, &origin};
  pooling.destination = {writes_input(pass) ? unpooled : pooled, &origin};
  if (is_mean(pass)) return pooling;
  pooling.format = detail::WinnerFormat::indices;
  if (pass == PoolPass::max) {
    pooling.new_winners = {pooled, &origin};
  } else {
    pooling.winners = {pooled, &origin};
  }
  return pooling;
}

/// Windows of `side` by `side` taps, padded by half of that.
StridedWindows squares(std::int64_t side, std::int64_t stride) {
  return {{side, side}, {stride, stride}, {side / 2, side / 2}};
}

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
  if (!is_mean(pass) && random.one_in(3)) windows = FractionalWindows{strided.kernel_size, outputs};
  const DType dtype = random.pick(float_types);
  return make_pooling(pass, shape, windows, random.one_in(2), dtype);
}

/// Calls `check` on the last part of many random poolings, whose parts must cover all planes.
template <class Check>
void for_random_parts(PoolPass pass, Check check) {
  Random random(static_cast<int>(pass));
  for (int index = 0; index < 1500 && !testing::Test::HasFailure(); ++index) {
    SCOPED_TRACE(index);
    const Pooling pooling = any_pooling(pass, random);
    std::int64_t planes = 0;
    Pooling last;
    detail::for_each_part(pooling, [&](const Pooling& part) {
      ASSERT_TRUE(detail::fits_32_bits(part));
      planes += part.batches * part.channels;
      last = part;
    });
    EXPECT_EQ(planes, pooling.batches * pooling.channels);
    check(last, random.pick(devices));
  }
}

/// The plan of one strategy, if it can run the pooling.
template <class Plan>
std::optional<Plan> forced_plan(const Pooling& pooling, const kit::DeviceLimits& device,
                                PoolStrategy strategy) {
  const detail::PoolPlan plan = plan_pooling(pooling, device, strategy);
  if (const Plan* const wanted = std::get_if<Plan>(&plan)) return *wanted;
  return {};
}

std::string chosen_for(const Pooling& pooling) {
  return name_of(strategy_of(plan_pooling(pooling, h100)));
}

/// The strategies that can be forced. Forcing any other must leave the usual plan.
std::string able_to_run(const Pooling& pooling) {
  std::string names;
  for (const PoolStrategy strategy : detail::pool_strategies) {
    const detail::PoolPlan plan = plan_pooling(pooling, h100, strategy);
    if (strategy_of(plan) == strategy) {
      names += (names.empty() ? "" : " ") + std::string(name_of(strategy));
    } else {
      EXPECT_EQ(to_string(plan), to_string(plan_pooling(pooling, h100)));
    }
  }
  return names;
}

TEST(PoolPlan, TypicalPoolingsGetTheirUsualStrategies) {
  struct Case {
    Dims shape;
    Windows windows;
    /// For a max, its gradient, a mean and its gradient.
    std::string strategies;
  };
  for (const auto& [shape, windows, strategies] : std::vector<Case>{
           {{64, 64, 112, 112}, squares(3, 2), "direct tiles direct direct"},
           {{32, 256, 20, 20}, squares(5, 1), "strips tiles strips strips"},
           {{32, 256, 40, 40}, squares(17, 1), "strips pointwise strips strips"},
           {{64, 512, 28, 28}, AdaptiveWindows{{1, 1}}, "teams tiles teams direct"}}) {
    for (const bool channels_last : {false, true}) {
      std::string chosen;
      for (const PoolPass pass :
           {PoolPass::max, PoolPass::max_backward, PoolPass::mean, PoolPass::mean_backward}) {
        chosen += " " + chosen_for(make_pooling(pass, shape, windows, channels_last));
      }
      EXPECT_EQ(chosen.substr(1), strategies) << to_string(shape);
    }
  }
}

TEST(PoolPlan, WideWindowsGoToTeamsWhereThreadsWouldBeFewOrFarApart) {
  const auto chosen = [](std::int64_t batches, bool channels_last) {
    return chosen_for(
        make_pooling(PoolPass::mean, {batches, 64, 56, 56}, StridedWindows{{7, 7}}, channels_last));
  };
  EXPECT_EQ(chosen(256, true), "direct");
  EXPECT_EQ(chosen(1, true), "teams");
  EXPECT_EQ(chosen(256, false), "teams");
}

TEST(PoolPlan, AStrategyIsForcedWhereverItCanRunAndNowhereElse) {
  const auto able = [](PoolPass pass, const Windows& windows, DType dtype = DType::float32) {
    return able_to_run(make_pooling(pass, {2, 8, 200, 200}, windows, false, dtype));
  };
  EXPECT_EQ(able(PoolPass::max, squares(3, 2)), "direct strips teams");
  EXPECT_EQ(able(PoolPass::mean, squares(8, 1)), "direct strips teams");
  EXPECT_EQ(able(PoolPass::mean_backward, squares(3, 2)), "direct strips pointwise");
  EXPECT_EQ(able(PoolPass::max_backward, squares(16, 1)), "tiles pointwise");
  EXPECT_EQ(able(PoolPass::max_select, squares(3, 2)), "pointwise");
  EXPECT_EQ(able(PoolPass::unpool, squares(3, 2)), "pointwise");

  // The limits of the direct kernels, of strips, and of tiles.
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{1, 9}}), "strips teams");
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{17, 1}}), "strips teams");
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{1, 65}}), "teams");
  EXPECT_EQ(able(PoolPass::mean, squares(3, 2), DType::float64), "direct teams");
  EXPECT_EQ(able(PoolPass::max, StridedWindows{{3, 3}, {1, 1}, {0, 0}, {2, 1}}), "direct teams");
  EXPECT_EQ(able(PoolPass::max, FractionalWindows{{2, 2}, {99, 99}}), "direct teams");
  EXPECT_EQ(able(PoolPass::max_backward, squares(17, 1)), "pointwise");
}

TEST(PoolPlan, HugePlanesGetOnlyTheKernelsWith64BitIndices) {
  const auto huge = [](PoolPass pass) {
    return make_pooling(pass, {2, 3, 70000, 70000}, squares(3, 2));
  };
  int parts = 0;
  for_each_part(huge(PoolPass::max), [&](const Pooling&) { ++parts; });
  EXPECT_EQ(parts, 1);
  EXPECT_EQ(able_to_run(huge(PoolPass::max)), "teams");
  EXPECT_TRUE(
      forced_plan<detail::TeamPlan<std::int64_t>>(huge(PoolPass::max), h100, PoolStrategy::teams));
  EXPECT_EQ(able_to_run(huge(PoolPass::max_backward)), "pointwise");
  EXPECT_EQ(able_to_run(huge(PoolPass::mean_backward)), "pointwise");
}

TEST(PoolPlan, PrintsItsStrategyAndShape) {
  const auto text = [](PoolPass pass, PoolStrategy strategy) {
    const Pooling pooling = make_pooling(pass, {64, 64, 112, 112}, squares(3, 2), true);
    return to_string(plan_pooling(pooling, h100, strategy));
  };
  EXPECT_EQ(text(PoolPass::max, PoolStrategy::direct),
            "direct: 6272 blocks of 256 threads; items=packed side=3 adjacent_taps=false "
            "site_rows=1 groups=16 batch_advance=32 group_advance=0 band=1x4");
  EXPECT_EQ(text(PoolPass::max, PoolStrategy::strips),
            "strips: 6372 blocks of 256 threads; strips=36 results=56 columns=112 rounds=1 "
            "column_tiles=1");
  EXPECT_EQ(text(PoolPass::max, PoolStrategy::teams),
            "teams: 50176 blocks of 256 threads; index_bits=32 items=packed teams=4 leaves=4 "
            "breadth=16 rounds=1 splits=1");
  EXPECT_EQ(text(PoolPass::max_backward, PoolStrategy::tiles),
            "tiles: 768 blocks of 320 threads with 29508 shared bytes; tile=14x1x38 channels=64 "
            "swaps_axes=true ring=3 phases=2 workers=320 packed=true repeats=2");
  EXPECT_EQ(text(PoolPass::max_backward, PoolStrategy::pointwise),
            "pointwise: 33792 blocks of 256 threads over 12845056 pooled elements, then 33792 "
            "blocks of 256 threads over 51380224 unpooled elements");
}

TEST(PoolPlan, TheHookHoldsForOneScopeOfOneThread) {
  using Force = detail::ForcePoolStrategy;
  {
    const Force outer(PoolStrategy::teams);
    {
      const Force inner(PoolStrategy::strips);
      EXPECT_EQ(Force::current(), PoolStrategy::strips);
    }
    EXPECT_EQ(Force::current(), PoolStrategy::teams);
    std::thread([] { EXPECT_FALSE(Force::current()); }).join();
  }
  EXPECT_FALSE(Force::current());
}

TEST(PoolPlan, StripsHoldEveryColumnThatTheyRead) {
  for (const PoolPass pass : {PoolPass::max, PoolPass::mean_backward}) {
    int planned = 0;
    for_random_parts(pass, [&](const Pooling& part, const kit::DeviceLimits& device) {
      const auto plan = forced_plan<detail::StripPlan>(part, device, PoolStrategy::strips);
      if (!plan) return;
      ++planned;
      const int columns = plan->item_step * detail::pool_items;
      EXPECT_GE(plan->strips, 1);
      EXPECT_LE(plan->strips, detail::most_strips);
      EXPECT_LE(plan->strips * plan->rounds * columns, detail::most_strip_leaves);
      EXPECT_LE(plan->launch().blocks, kit::max_grid_blocks);
      const auto read_by = [&](int result) {
        const detail::AxisRule& row = part.geometry.axes[2];
        return pass == PoolPass::max ? row.hull(result) : row.reach(result);
      };
      for (int first = 0; first < plan->row_results; first += plan->results) {
        const auto last = read_by(std::min(first + plan->results, plan->row_results) - 1);
        ASSERT_LE(last.first + last.count - read_by(first).first, columns);
      }
    });
    EXPECT_GT(planned, 300);
  }
}

TEST(PoolPlan, TilesFitEveryGpu) {
  for_random_parts(PoolPass::max_backward, [](const Pooling& part,
                                              const kit::DeviceLimits& device) {
    const auto plan = forced_plan<detail::TilePlan>(part, device, PoolStrategy::tiles);
    ASSERT_EQ(plan.has_value(), part.geometry.has_few_overlaps());
    if (!plan) return;
    const Pooling swapped = plan->swaps_axes ? swap_axes(part) : part;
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
    const auto plan =
        std::get<detail::TeamPlan<std::int32_t>>(plan_pooling(part, device, PoolStrategy::teams));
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
      const auto plan = forced_plan<detail::DirectPlan>(part, device, PoolStrategy::direct);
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
