// Plans need no GPU, and no memory behind their pointers.
#include "gridstride/detail/transform_plan.hpp"
#include "support/array.hpp"

namespace gridstride::test {
namespace {

using detail::Access;
using detail::LoopNest;
using detail::Traversal;

LoopNest nest_of(const std::vector<Layout>& layouts) {
  alignas(256) static float origin[128];
  std::vector<ConstView> views;
  std::vector<const ConstView*> pointers;
  views.reserve(layouts.size());
  pointers.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    pointers.push_back(&views.emplace_back(origin + layout.shift, layout.shape, layout.strides));
  }
  return detail::make_loop_nest(pointers);
}

TEST(Plan, AxesMergeWhateverTheirOrderAndDirection) {
  const Layout last = ordered({64, 256, 128, 128}, {0, 2, 3, 1});
  EXPECT_EQ(nest_of({last, last}).rank, 1);
  const Layout reversed{{5, 7}, {-7, -1}, 64};
  EXPECT_TRUE(nest_of({reversed, reversed}).is_flat(1));
  EXPECT_EQ(nest_of({dense({64, 256, 128, 128}), dense({256, 1, 1})}).rank, 3);
}

TEST(Plan, EachKindOfOperandGetsItsFastPath) {
  const auto plan = [](const std::vector<Layout>& layouts) {
    return detail::plan_transform(nest_of(layouts));
  };
  const Dims image{64, 256, 128, 128};
  EXPECT_EQ(plan({dense({999}, 1), dense({999}, 2)}).traversal, Traversal::flat);

  const auto bias = plan({dense(image), dense(image), dense({256, 1, 1})});
  EXPECT_EQ(bias.packs.width, 4);
  EXPECT_EQ(bias.access[1], Access::whole);
  EXPECT_EQ(bias.access[2], Access::splat);

  const auto odd = plan({dense({8, 9, 7, 7}), dense({8, 9, 7, 7}), dense({9, 1, 1})});
  EXPECT_EQ(odd.access[1], Access::whole);
  EXPECT_EQ(odd.access[2], Access::gather);

  const auto transposed = plan({ordered(image, {0, 2, 3, 1}), dense(image)});
  EXPECT_EQ(transposed.traversal, Traversal::tiled);
  EXPECT_EQ(transposed.packs.width, 4);
  EXPECT_EQ(plan({dense({99, 99}), ordered({99, 99}, {1, 0})}).packs.width, 1);
}

TEST(Plan, PartsCoverEveryElementOnceWithinTheLimit) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const Dims shape{random.integer(1, 9), random.integer(1, 300), random.integer(1, 9)};
    const LoopNest whole = nest_of({random_layout(shape, random), random_layout(shape, random)});
    const std::int64_t limit = random.integer(2, 2000);
    const auto pairs = [&](const LoopNest& nest, std::int64_t bound, auto& list) {
      const auto map = nest.offset_map<std::uint64_t, 2>();
      ASSERT_LT(nest.count(), bound);
      for (std::int64_t index = 0; index < nest.count(); ++index) {
        const auto at = map.locate(index);
        ASSERT_LT(std::max(std::abs(at.offsets[0]), std::abs(at.offsets[1])), bound);
        list.emplace_back(nest.data[0] - whole.data[0] + 4 * at.offsets[0],
                          nest.data[1] - whole.data[1] + 4 * at.offsets[1]);
      }
    };
    std::vector<std::pair<std::int64_t, std::int64_t>> wanted;
    std::vector<std::pair<std::int64_t, std::int64_t>> got;
    pairs(whole, 1 << 30, wanted);
    detail::for_each_part(whole, limit, [&](const LoopNest& part) { pairs(part, limit, got); });
    std::sort(wanted.begin(), wanted.end());
    std::sort(got.begin(), got.end());
    ASSERT_TRUE(got == wanted);
  }
}

TEST(Plan, HugeTransformsNeedFewLaunches) {
  const Dims shape{70, 1 << 20, 1000};
  std::int64_t covered = 0;
  int parts = 0;
  detail::for_each_part(nest_of({dense(shape), ordered(shape, {0, 2, 1})}),
                        detail::transform_part_limit, [&](const LoopNest& part) {
                          EXPECT_EQ(detail::plan_transform(part).traversal, Traversal::tiled);
                          covered += part.count();
                          ++parts;
                        });
  EXPECT_EQ(covered, count_of(shape));
  EXPECT_LE(parts, 70);
}

}  // namespace
}  // namespace gridstride::test
