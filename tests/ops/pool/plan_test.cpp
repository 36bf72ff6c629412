// The GPU's plans for pooling, for small and large GPUs, and for sizes that no test could allocate.
#include "ops/pool/cuda/plan.hpp"

#include <set>
#include <thread>

#include "ops/pool/arithmetic.hpp"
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
    /// For a max, its gradient, a mean and its gradient: channels-first, and channels-last.
    std::array<std::string, 2> strategies;
    DType dtype = DType::float32;
  };
  for (const auto& [shape, windows, strategies, dtype] :
       std::vector<Case>{{{64, 64, 112, 112},
                          squares(3, 2),
                          {"staged tiles direct staged", "direct tiles direct direct"}},
                         {{64, 67, 112, 112},
                          squares(3, 2),
                          {"staged tiles direct staged", "staged tiles direct staged"},
                          DType::bfloat16},
                         {{2, 8, 32, 32},
                          squares(3, 2),
                          {"direct tiles direct direct", "direct tiles direct direct"}},
                         {{32, 256, 20, 24},
                          squares(5, 1),
                          {"sliding tiles sliding sliding", "sliding tiles sliding sliding"}},
                         {{32, 256, 40, 40},
                          squares(13, 1),
                          {"staged tiles staged staged", "strips tiles strips strips"}},
                         {{32, 256, 40, 40},
                          squares(17, 1),
                          {"staged marks strips strips", "strips marks strips strips"}},
                         {{1024, 768, 49},
                          AdaptiveWindows{{1}},
                          {"staged tiles staged direct", "lines tiles lines direct"}},
                         {{64, 512, 28, 28},
                          AdaptiveWindows{{1, 1}},
                          {"staged tiles teams staged", "teams tiles teams direct"}}}) {
    for (const bool channels_last : {false, true}) {
      std::string chosen;
      for (const PoolPass pass :
           {PoolPass::max, PoolPass::max_backward, PoolPass::mean, PoolPass::mean_backward}) {
        chosen += " " + chosen_for(make_pooling(pass, shape, windows, channels_last, dtype));
      }
      EXPECT_EQ(chosen.substr(1), strategies[channels_last]) << to_string(shape);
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
  EXPECT_EQ(chosen(8, false), "teams");
}

TEST(PoolPlan, TeamsGetNoWindowsOfShortLeavesOrOfMuchOverlap) {
  const auto chosen = [](PoolPass pass, const Dims& shape, const Windows& windows, DType dtype) {
    return chosen_for(make_pooling(pass, shape, windows, false, dtype));
  };
  const Dims images{4, 64, 224, 224};
  EXPECT_EQ(chosen(PoolPass::mean, images, StridedWindows{{1, 8}}, DType::float64), "lines");
  EXPECT_EQ(chosen(PoolPass::mean, {32, 64, 5000}, StridedWindows{{5}}, DType::float32), "lines");
  EXPECT_EQ(chosen(PoolPass::max, images, squares(9, 1), DType::float64), "direct");
  const StridedWindows tall{{5, 5, 1}, {1, 1, 1}};
  EXPECT_EQ(chosen(PoolPass::mean, {4, 4, 80, 120, 120}, tall, DType::float32), "strips");
}

TEST(PoolPlan, BothPassesOfAMovingAverageGoToLines) {
  for (const std::int64_t taps : {25, 101}) {
    const StridedWindows windows{{taps}, {1}, {taps / 2}};
    for (const PoolPass pass : {PoolPass::mean, PoolPass::mean_backward}) {
      for (const bool channels_last : {false, true})
        EXPECT_EQ(chosen_for(make_pooling(pass, {64, 80, 801}, windows, channels_last)), "lines");
    }
  }
}

TEST(PoolPlan, TheGradientOfEnlargingReadsPacksOfChannelsDirectly) {
  const Pooling pooling = make_pooling(PoolPass::mean_backward, {1, 64, 128, 128},
                                       AdaptiveWindows{{1024, 1024}}, true, DType::float16);
  EXPECT_EQ(chosen_for(pooling), "direct");
}

TEST(PoolPlan, StagingIsNotChosenWhereFewThreadsWouldScanLongWindows) {
  const auto chosen = [](const Dims& shape, const Windows& windows) {
    return chosen_for(make_pooling(PoolPass::max, shape, windows));
  };
  EXPECT_EQ(chosen({128, 64, 111, 113}, AdaptiveWindows{{1, 1}}), "staged");
  EXPECT_EQ(chosen({32, 128, 512, 32}, StridedWindows{{1, 32}}), "staged");
  EXPECT_EQ(chosen({32, 256, 4096}, AdaptiveWindows{{1}}), "teams");
  EXPECT_EQ(chosen({32, 256, 2048, 4}, AdaptiveWindows{{1, 1}}), "teams");
}

TEST(PoolPlan, AStrategyIsForcedWhereverItCanRunAndNowhereElse) {
  const auto able = [](PoolPass pass, const Windows& windows, DType dtype = DType::float32) {
    return able_to_run(make_pooling(pass, {2, 8, 200, 200}, windows, false, dtype));
  };
  EXPECT_EQ(able(PoolPass::max, squares(3, 2)), "staged direct lines strips teams");
  EXPECT_EQ(able(PoolPass::mean, squares(8, 1)), "staged direct lines strips teams");
  EXPECT_EQ(able(PoolPass::mean_backward, squares(3, 2)), "staged direct lines strips pointwise");
  EXPECT_EQ(able(PoolPass::mean_backward, squares(5, 1)),
            "sliding staged direct lines strips pointwise");
  EXPECT_EQ(able(PoolPass::max_backward, squares(16, 1)), "tiles pointwise");
  EXPECT_EQ(able(PoolPass::max_select, squares(3, 2)), "pointwise");
  EXPECT_EQ(able(PoolPass::unpool, squares(3, 2)), "claims pointwise");

  // The limits of each strategy.
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{1, 9}}), "staged lines strips teams");
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{17, 1}}), "staged strips teams");
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{1, 65}}), "lines teams");
  EXPECT_EQ(able(PoolPass::mean, StridedWindows{{2, 65}}), "teams");
  EXPECT_EQ(able(PoolPass::mean, squares(3, 1), DType::float64), "direct lines strips teams");
  EXPECT_EQ(able(PoolPass::max, squares(3, 1), DType::float64), "direct teams");
  EXPECT_EQ(able(PoolPass::max, StridedWindows{{3, 3}, {1, 1}, {0, 0}, {2, 1}}), "direct teams");
  EXPECT_EQ(able(PoolPass::max, FractionalWindows{{9, 9}, {99, 99}}), "staged direct teams");
  EXPECT_EQ(able(PoolPass::max_backward, squares(17, 1)), "marks pointwise");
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
            "tiles: 2093 blocks of 32 threads with 12448 shared bytes; layer=1x16 channels=64 "
            "swaps_axes=true ring=3 step=1x3 neighbours=0 masked_offsets=0 piece_layers=24");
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

/// The positions that the hulls or the reaches of `count` neighbours cover, at most.
int most_covered(const detail::AxisRule& rule, bool by_reach, int count, int step) {
  const auto size = static_cast<int>(by_reach ? rule.input : rule.output);
  const auto run = [&](int at) { return by_reach ? rule.reach(at) : rule.hull(at); };
  int most = 0;
  for (int next = 0; next < size; next += step) {
    const int first = std::min(next, size - count);
    const auto last = run(first + count - 1);
    most = std::max(most, last.first + last.count - run(first).first);
  }
  return most;
}

TEST(PoolPlan, TilesHoldEveryOutputThatReachesThemAndFitEveryGpu) {
  for_random_parts(
      PoolPass::max_backward, [](const Pooling& part, const kit::DeviceLimits& device) {
        const auto plan = forced_plan<detail::TilePlan>(part, device, PoolStrategy::tiles);
        ASSERT_EQ(plan.has_value(), part.geometry.has_few_overlaps());
        if (!plan) return;
        const auto [d, h, w] = (plan->swaps_axes ? swap_axes(part) : part).geometry.axes;
        EXPECT_LE(plan->launch().shared_bytes, device.shared_bytes_per_block);
        EXPECT_GE(plan->ring, std::min(plan->longest_segment, most_covered(d, false, 1, 1)));
        EXPECT_GE(plan->ring_cells, plan->ring * plan->layer.size);
        EXPECT_GE(plan->table_rows - plan->step_rows,
                  most_covered(h, true, plan->extents[1], plan->extents[1]));
        EXPECT_GE(plan->table_columns, most_covered(w, true, plan->extents[2], plan->extents[2]));
        EXPECT_LE(plan->step_rows * plan->row_lanes.value(), detail::tile_items * kit::warp_size);
        EXPECT_GE(std::int64_t{plan->piece_layers} * plan->warps.size(3), plan->all_layers);

        // Two rows that share a winner never meet in the same 32 lanes.
        const int lanes = static_cast<int>(plan->row_lanes.value());
        const int apart = std::min(static_cast<int>(w.most_reached()), plan->step_columns) - 1;
        EXPECT_TRUE(h.most_reached() == 1 || lanes % kit::warp_size == 0 ||
                    lanes - apart * plan->neighbour_lanes >= kit::warp_size);
      });
}

TEST(PoolPlan, StagedBoxesHoldEveryTermAndFitEveryGpu) {
  for (const PoolPass pass : {PoolPass::max, PoolPass::mean, PoolPass::mean_backward}) {
    int planned = 0;
    for_random_parts(pass, [&](const Pooling& part, const kit::DeviceLimits& device) {
      const auto plan = forced_plan<detail::StagePlan>(part, device, PoolStrategy::staged);
      if (!plan) return;
      ++planned;
      for (int axis = 0; axis < 3; ++axis) {
        const int extent = plan->results[axis];
        EXPECT_GE(plan->box[axis],
                  most_covered(part.geometry.axes[axis], writes_input(pass), extent, extent));
        EXPECT_LE(plan->box[axis], part.geometry.axes[axis].*part.source_size());
      }
      EXPECT_LT(plan->launch.shared_bytes, device.shared_bytes_per_block);
      EXPECT_LE(plan->launch.threads, detail::stage_threads);
      EXPECT_LE(plan->source.size, 0xffff);
    });
    EXPECT_GT(planned, 300);
  }
}

TEST(PoolPlan, ABoxKeepsEachElementsPlaceInItsPack) {
  Random random(1);
  for (int index = 0; index < 300; ++index) {
    const bool channels_last = random.one_in(2);
    const detail::BoxOptions options{random.pick(std::array{2, 4, 8}), random.one_in(2),
                                     random.one_in(4)};
    detail::Extents extents;
    detail::PoolStrides tensor;
    std::int64_t strides[4];
    for (std::int64_t place = 0, stride = 1; place < 4; ++place) {
      const int axis = detail::axis_at(static_cast<int>(place), channels_last);
      extents[axis] = static_cast<int>(random.integer(1, 5));
      strides[axis] =
          (axis == detail::channel_axis ? tensor.channel_stride : tensor.strides[axis]) = stride;
      stride *= extents[axis] + random.integer(0, 1);
    }
    const detail::BoxLayout box = lay_out_box(extents, tensor, channels_last, options);
    EXPECT_EQ(box.run * box.runs, extents.count());
    std::set<std::int64_t> places;
    for (std::int64_t number = 0; number < extents.count(); ++number) {
      std::int64_t place = 0;
      std::int64_t offset = 0;
      for (std::int64_t axis = 0, rest = number; axis < 4; rest /= extents.along[axis++]) {
        place += rest % extents.along[axis] * box.steps[axis];
        offset += rest % extents.along[axis] * strides[axis];
      }
      places.insert(place);
      ASSERT_TRUE(box.run_stride != 1 || place % options.pack == offset % options.pack) << index;
    }
    EXPECT_EQ(std::ssize(places), extents.count());
    EXPECT_LT(*places.rbegin() + options.pack - 1, box.size);
  }
}

TEST(PoolPlan, AMarkTellsApartAllGroupsOfOutputsThatReachAPosition) {
  int planned = 0;
  for_random_parts(
      PoolPass::max_backward, [&](const Pooling& part, const kit::DeviceLimits& device) {
        const auto plan = forced_plan<detail::MarkPlan>(part, device, PoolStrategy::marks);
        ASSERT_NE(plan.has_value(), part.geometry.has_few_overlaps());
        if (!plan) return;
        ++planned;
        int used = 0;
        for (int axis = 0; axis < 3; ++axis) {
          const auto [place, width, shift] = plan->fields[axis];
          EXPECT_EQ(place, std::exchange(used, used + width));
          const detail::AxisRule& rule = part.geometry.axes[axis];
          for (int x = 0; x < rule.input; x += 1 + x / 64) {
            const auto [first, count] = rule.reach(x);
            ASSERT_LT(((first + count - 1) >> shift) - (first >> shift), width);
          }
        }
        EXPECT_LE(used, 32);
      });
  EXPECT_GT(planned, 5);
}

TEST(PoolPlan, ClaimsRunEveryPartAndTheirTilesCoverIt) {
  for_random_parts(PoolPass::unpool, [](const Pooling& part, const kit::DeviceLimits& device) {
    const auto plan = std::get<detail::ClaimPlan>(plan_pooling(part, device));
    const std::int64_t cells = std::int64_t{plan.channels} * plan.positions;
    EXPECT_EQ(plan.tiles.value(), kit::ceil_div<std::int64_t>(cells, plan.extent.value()));
    EXPECT_GE(plan.batch_groups.value() * plan.channels, part.channels);
    EXPECT_LE(plan.launch().shared_bytes, device.shared_bytes_per_block);
    EXPECT_TRUE(plan.source.is_dense && plan.winners.is_dense && plan.destination.is_dense);
    EXPECT_EQ(plan.destination.offset(cells - 1), cells - 1);
  });
}

TEST(PoolPlan, SlidingStripsFillTheGpuAndNumberTheirTapsIn16Bits) {
  const auto plan_for = [](const Dims& shape) {
    return std::get<detail::SlidePlan>(
        plan_pooling(make_pooling(PoolPass::max, shape, squares(5, 1)), h100));
  };
  EXPECT_GT(plan_for({1, 1, 2000, 2000}).launch().blocks, 4 * h100.multiprocessors);
  EXPECT_EQ(plan_for({512, 512, 20, 20}).strip_rows, 20);
  const detail::Pooling tall = make_pooling(PoolPass::max, {1, 1, 100000, 5000}, squares(5, 1));
  EXPECT_LT((std::get<detail::SlidePlan>(plan_pooling(tall, {})).strip_rows + 5) * 5, 1 << 16);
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
