// The GPU's plans for scatters, at sizes that could not be allocated too.
#include <gtest/gtest.h>

#include "ops/scatter/cuda/list_plan.hpp"
#include "ops/scatter/strategies.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {
namespace {

using enum detail::ScatterStrategy;

constexpr kit::DeviceLimits h100{132, 2048, 227 << 10, 90};

/// A scatter of dense tensors, which have no memory.
struct Shapes {
  Dims out;
  int axis;
  Dims terms;
  /// Whether the index is a vector, as in `index_add`.
  bool by_rows = false;
  bool is_in_place = true;
  DType dtype = DType::float32;

  detail::Scatter scatter() const {
    alignas(16) static std::byte memory[32];
    const auto view = [&](const Dims& shape, DType type, int at = 0) {
      return View(memory + at, type, shape, contiguous_strides(shape), Device::cuda());
    };
    const ConstView index =
        by_rows ? detail::expand_index(view({terms[axis]}, DType::int64), axis, terms)
                : ConstView(view(terms, DType::int64));
    return detail::make_scatter(view(out, dtype, is_in_place ? 0 : 16), axis, index,
                                view(terms, dtype), view(out, dtype));
  }

  detail::ScatterStrategy strategy(std::optional<detail::ScatterStrategy> forced = {}) const {
    return strategy_of(plan_scatter(scatter(), h100, forced));
  }
};

Shapes any_shapes(Random& random) {
  const auto rank = static_cast<int>(random.integer(1, 4));
  Shapes shapes{.axis = static_cast<int>(random.integer(0, rank - 1)),
                .by_rows = random.one_in(2),
                .is_in_place = random.one_in(2),
                .dtype = random.pick(all_types)};
  for (int axis = 0; axis < rank; ++axis) {
    shapes.terms.push_back(random.any_size(40 / rank));
    shapes.out.push_back(axis == shapes.axis ? random.any_size(40 / rank) : shapes.terms[axis]);
  }
  return shapes;
}

TEST(ScatterPlan, ASmallCallIsOneLaunch) {
  for (const std::int64_t entries : {1, 256, 4096}) {
    for (const std::int64_t width : {1, 3, 64}) {
      const Shapes copying{{1000, width}, 0, {entries, width}, true, false};
      EXPECT_TRUE(
          std::get<detail::ScatterTilePlan>(plan_scatter(copying.scatter(), h100)).copies_input);
      EXPECT_EQ((Shapes{{1 << 24, width}, 0, {entries, width}, true}.strategy()), hashed);
    }
  }
}

TEST(ScatterPlan, EachKindOfShapeGetsItsStrategy) {
  EXPECT_EQ((Shapes{{256, 196, 768}, 1, {256, 196, 768}}.strategy()), ranges);
  EXPECT_EQ((Shapes{{8191, 4099}, 1, {8191, 4001}, false, false}.strategy()), ranges);
  EXPECT_EQ((Shapes{{65536, 1000}, 1, {65536, 1}}.strategy()), hashed);
  EXPECT_EQ((Shapes{{1 << 20}, 0, {1 << 25}}.strategy()), atomics);
  EXPECT_EQ((Shapes{{100000, 3}, 0, {1 << 22, 3}, true}.strategy()), atomics);
  EXPECT_EQ((Shapes{{1 << 16, 64}, 0, {1 << 20, 64}}.strategy()), atomics);
  EXPECT_EQ((Shapes{{1 << 28}, 0, {1 << 20}, true, true, DType::int32}.strategy()), atomics);
  EXPECT_EQ((Shapes{{1 << 28}, 0, {1 << 20}}.strategy()), counting);
  EXPECT_EQ((Shapes{{1 << 28}, 0, {1 << 24}}.strategy()), sort);
  EXPECT_EQ((Shapes{{1 << 23}, 0, {1 << 23}}.strategy()), buckets);
  EXPECT_EQ((Shapes{{2317, 128}, 0, {16219, 128}}.strategy()), atomics);
  EXPECT_EQ((Shapes{{1 << 20}, 0, {1 << 25}, true, true, DType::float64}.strategy()), buckets);
  EXPECT_EQ((Shapes{{1 << 17, 128}, 0, {1 << 21, 128}, true}.strategy()), buckets);
  EXPECT_EQ((Shapes{{1724, 64}, 0, {51720, 64}, true}.strategy()), counting);
  EXPECT_EQ((Shapes{{1 << 19, 16}, 0, {1 << 28, 16}, true}.strategy()), sort);
}

TEST(ScatterPlan, OnlyALargeTableTakesSeveralSweeps) {
  const auto sweep_of = [](const Shapes& shapes) {
    return plan_atomics(shapes.scatter()).value_or(detail::AtomicPlan{}).sweep_indices;
  };
  EXPECT_EQ(sweep_of({{1 << 20}, 0, {1 << 25}}), 1 << 20);
  EXPECT_EQ(sweep_of({{8, 1 << 20}, 1, {8, 1 << 22}}), 1 << 20);
  const Shapes large{{4'500'001}, 0, {45'000'010}};
  EXPECT_EQ(large.strategy(), atomics);
  EXPECT_EQ(sweep_of(large), 1'500'001);
}

TEST(ScatterPlan, AStrategyIsForcedWhereverItCanRun) {
  for (const detail::ScatterStrategy forced : all_scatter_strategies) {
    EXPECT_EQ((Shapes{{200, 8}, 0, {513, 8}, true}.strategy(forced)), forced);
    EXPECT_EQ((Shapes{{12, 40}, 1, {9, 700}}.strategy(forced)), forced);
  }
  EXPECT_EQ((Shapes{{7}, 0, {100001}}.strategy(ranges)), atomics);
}

TEST(ScatterPlan, TilesCoverTheCallAndFitTheDevice) {
  Random random(3);
  int planned = 0;
  for (int round = 0; round < 4000; ++round) {
    const detail::Scatter scatter = any_shapes(random).scatter();
    const kit::DeviceLimits device = random.one_in(2) ? h100 : kit::DeviceLimits{3};
    const auto plan = plan_tiles(scatter, random.one_in(2), device);
    if (!plan) continue;
    ++planned;
    SCOPED_TRACE("round " + std::to_string(round));
    ASSERT_EQ(plan->inner.size * plan->outer.size * plan->rest.count(), scatter.others.count());
    ASSERT_EQ(plan->launch.blocks,
              plan->parts * plan->rest.count() *
                  kit::ceil_div<std::int64_t>(plan->inner.size, plan->tile_inner()) *
                  kit::ceil_div<std::int64_t>(plan->outer.size, plan->tile_outer));
    ASSERT_LE(plan->launch.blocks, kit::max_grid_blocks);
    ASSERT_LT(plan->launch.shared_bytes, static_cast<std::size_t>(device.shared_bytes_per_block));
    ASSERT_LE(plan->entries, detail::max_tile_entries);
    ASSERT_LT(plan->slots, 0xffff);
    if (plan->is_hashed) {
      ASSERT_GT(plan->slots, plan->entries);
    } else {
      ASSERT_EQ(plan->parts, kit::ceil_div<std::int64_t>(scatter.limit, plan->range));
    }
  }
  EXPECT_GT(planned, 2000);
}

TEST(ScatterPlan, DigitsCannotOverflowAndTheirScratchKeepsItsPromise) {
  Random random(4);
  int planned = 0;
  for (int round = 0; round < 4000; ++round) {
    const Shapes shapes = any_shapes(random);
    const detail::Scatter scatter = shapes.scatter();
    const auto plan = plan_atomics(scatter);
    if (!plan || !is_float(shapes.dtype)) continue;
    ++planned;
    SCOPED_TRACE("round " + std::to_string(round));
    const Range range = range_of(shapes.dtype);
    ASSERT_TRUE(shapes.terms[shapes.axis] * ((__int128_t{1} << plan->digit_bits) - 1) <= INT64_MAX);
    ASSERT_GE(plan->digit_bits, range.precision);
    ASSERT_GT((plan->planes - 1) * plan->digit_bits, range.highest - range.lowest - 1);
    ASSERT_LT(plan->planes, 31);
    ASSERT_LT(plan->cells * plan->planes, UINT32_MAX);
    ASSERT_LT(plan->scratch_bytes(), 32 * (scatter.entries.count() + plan->cells) + (4 << 20));
  }
  EXPECT_GT(planned, 500);
}

TEST(ScatterPlan, EveryKeyHasASlotOfItsOwnInABucketThatFitsTheDevice) {
  Random random(5);
  int planned = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::int64_t entries = random.any_size(27);
    const std::int64_t keys = random.any_size(27);
    const int payload_bytes = random.one_in(2) ? 4 : 8;
    const kit::DeviceLimits device = random.one_in(2) ? h100 : kit::DeviceLimits{3};
    const auto plan = plan_buckets(Shapes{{keys}, 0, {entries}}.scatter(), payload_bytes, device);
    if (!plan) continue;
    ++planned;
    SCOPED_TRACE("round " + std::to_string(round));
    for (const std::int64_t key : {std::int64_t{0}, random.integer(0, keys - 1), keys - 1}) {
      const std::uint32_t bucket = plan->map.bucket_of(key);
      const std::uint32_t slot = plan->map.slot_of(key);
      ASSERT_LT(bucket, static_cast<std::uint32_t>(plan->ordinary()));
      ASSERT_LT(slot, static_cast<std::uint32_t>(std::min(plan->slots, 0xffff)));
      ASSERT_EQ(plan->map.key_of(bucket, slot), key);
    }
    ASSERT_GT(plan->capacity, 0);
    ASSERT_GE(plan->dealing.blocks * plan->chunk(), entries);
    for (const kit::LaunchPlan& launch : {plan->histogram, plan->dealing, plan->grouping})
      ASSERT_LT(launch.shared_bytes, static_cast<std::size_t>(device.shared_bytes_per_block));
  }
  EXPECT_GT(planned, 1500);
}

TEST(ScatterPlan, NeitherAClusterOfKeysNorAStrideCrowdsABucket) {
  const std::int64_t entries = 1 << 21;
  const detail::BucketPlan plan = plan_buckets(Shapes{{1 << 24}, 0, {entries}}.scatter(), 4, h100)
                                      .value_or(detail::BucketPlan{});
  ASSERT_GE(plan.ordinary(), 256);
  for (int stride_bits = 0; stride_bits <= 16; ++stride_bits) {
    const std::uint32_t keys = std::min(1 << 16, 1 << (24 - stride_bits));
    std::vector<std::uint32_t> sizes(plan.count());
    for (std::uint32_t key = 0; key < keys; ++key) ++sizes[plan.map.bucket_of(key << stride_bits)];
    EXPECT_LE(std::ranges::max(sizes), keys / 64) << "a stride of 2^" << stride_bits;
  }
}

TEST(ScatterPlan, ListsHaveRoomForTheirRecordsAndKeepThePromiseOnScratch) {
  Random random(2);
  for (int round = 0; round < 4000; ++round) {
    const std::int64_t entries = random.any_size(34);
    const std::int64_t columns = random.any_size(16);
    const std::int64_t repeats = random.one_in(4) ? random.any_size(12) : 1;
    const std::int64_t keys = repeats > 1 ? entries * random.any_size(4) : random.any_size(34);
    detail::Scatter scatter{.repeats = repeats,
                            .dtype = random.one_in(2) ? DType::float32 : DType::float64};
    scatter.entries.add_axis({entries, {columns, 0, 1}});
    scatter.columns.add_axis({columns, {1, 1}});
    scatter.keys.add_axis({keys, {0, columns}});
    const int total_bytes = scatter.dtype == DType::float32 ? 184 : 1096;
    const auto method = static_cast<detail::GroupingMethod>(random.integer(0, 2));
    if (!can_group(method, scatter, h100)) continue;
    const bool counts = method == detail::GroupingMethod::counting;
    const detail::ListPlan plan = plan_lists(method, scatter, total_bytes, h100);
    SCOPED_TRACE("round " + std::to_string(round));
    const std::int64_t divided = plan.most_lists[detail::divided_tier];
    // The sort's own workspace is left half a mebibyte more.
    ASSERT_TRUE(plan.grouping_bytes() + __int128_t{divided} * columns * total_bytes + (1 << 19) <
                32 * (entries + __int128_t{keys} * columns) + (4 << 20));
    ASSERT_EQ(plan.payload_bytes == 8, plan.payload == detail::Payload::term
                                           ? scatter.dtype == DType::float64
                                           : (entries - 1) * columns > UINT32_MAX);
    ASSERT_EQ(plan.slots > 0, counts);
    ASSERT_TRUE(!counts || plan.slots >= (plan.is_hashed ? entries + 1 : keys));
    ASSERT_LT(plan.slots, UINT32_MAX);

    // As many lists as there can be of one length must fit their tier.
    const std::int64_t length = repeats > 1 ? 1 : std::min(random.any_size(20), entries);
    const int tier = plan.rule.tier_of(length);
    ASSERT_GE(plan.most_lists[tier], std::min(keys, entries / length));
    ASSERT_LT(divided + (entries * repeats >> plan.rule.piece_row_bits), 1 << 28);
    ASSERT_LE(plan.rule.longest_whole / repeats, UINT32_MAX);
  }
}

}  // namespace
}  // namespace gridstride::test
