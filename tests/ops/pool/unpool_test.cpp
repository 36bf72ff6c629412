#include "ops/pool/cuda/plan.hpp"
#include "ops/pool/layouts.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

enum class IndexOrder { random, crowded, nearly_rising };

/// Unpools planes of `rank` axes from the shape `small` to `large`, and gathers them back.
void check_unpooling(const Dims& small, const Dims& large, int rank, IndexOrder order,
                     Arrangement arrangement, Device device, Random& random) {
  std::int64_t area = 1;
  for (int axis = large.size() - rank; axis < large.size(); ++axis) area *= large[axis];
  const std::int64_t plane_values = count_of(small) / (count_of(large) / area);
  const auto draw_index = [&](std::int64_t number) {
    if (order == IndexOrder::nearly_rising)
      return std::min(number * area / plane_values + random.integer(0, 300), area - 1);
    const std::int64_t choices = order == IndexOrder::crowded ? 2 : area;
    return area - random.integer(1, std::min(choices, area));
  };
  const DType dtype = random.pick(all_types);
  const Values values = random.bits(count_of(small), dtype);
  Values indices;
  Values unpooled(count_of(large), 0);
  std::vector<std::int64_t> targets;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t index = draw_index(i % plane_values);
    indices.push_back(index);
    targets.push_back(i / plane_values * area + index);
    unpooled[targets.back()] = values[i];
  }
  Values gathered;
  for (const std::int64_t target : targets) gathered.push_back(unpooled[target]);

  std::string story = to_string(dtype);
  const auto make = [&](const Dims& shape, DType type, const Values& initial = {}) {
    const Layout layout = arrange(shape, rank, arrangement, random);
    story.append(", ").append(to_string(layout));
    return Array(layout, type, device, initial);
  };
  const Array x = make(small, dtype, values);
  const Array positions = make(small, DType::int64, indices);
  Array y = make(large, dtype);
  Array back = make(small, dtype);
  set_num_threads(static_cast<int>(random.integer(1, 3)));
  max_unpool(x, positions, rank, y);
  EXPECT_TRUE(same_values(y.read(), unpooled, dtype)) << "forward, " << story;
  max_unpool_backward(y, positions, rank, back);
  EXPECT_TRUE(same_values(back.read(), gathered, dtype)) << "backward, " << story;
}

ON_EVERY_BACKEND(PoolInverse);

TEST_P(PoolInverse, TheLastOfRepeatedIndicesWinsInLargePlanes) {
  Random random(1);
  for (int round = 0; round < scaled(6) && !HasFailure(); ++round) {
    const auto rank = static_cast<int>(random.integer(1, 3));
    Dims small;
    if (!random.one_in(4)) small.push_back(random.integer(1, 2));
    small.push_back(2);
    Dims large = small;
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t most = std::array{40000, 200, 35}[rank - 1];
      small.push_back(random.integer(most / 4, most));
      large.push_back(random.integer(most / 4, most + 4));
    }
    const IndexOrder order = random.one_in(4) ? IndexOrder::crowded : IndexOrder::random;
    check_unpooling(small, large, rank, order, random.pick(arrangements), device(), random);
  }
}

using PoolInverseOnGpu = OnGpu;

TEST_F(PoolInverseOnGpu, AnyOrderOfIndicesReachesEveryTileInAnyLayout) {
  // The first has more than a hundred tiles in a plane, and the last many planes in a tile.
  const std::vector<std::pair<Dims, Dims>> cases{{{1, 1, 37, 41, 43}, {1, 1, 75, 83, 87}},
                                                 {{2, 3, 151, 90}, {2, 3, 301, 181}},
                                                 {{3, 701, 5, 3}, {3, 701, 9, 7}}};
  Random random(2);
  for (const auto& [small, large] : cases) {
    for (const IndexOrder order :
         {IndexOrder::nearly_rising, IndexOrder::random, IndexOrder::crowded}) {
      for (const Arrangement arrangement : arrangements)
        check_unpooling(small, large, small.size() - 2, order, arrangement, device(), random);
      if (few_cases()) break;
    }
  }
}

TEST_F(PoolInverseOnGpu, TheKernelsForHugePlanesGiveTheSameResults) {
  const detail::ForcePoolStrategy forced(detail::PoolStrategy::pointwise);
  Random random(3);
  for (int round = 0; round < scaled(12); ++round)
    check_unpooling({2, 3, 5, 9, 11}, {2, 3, 7, 8, 13}, 3, IndexOrder::random,
                    random.pick(arrangements), device(), random);
}

}  // namespace
}  // namespace gridstride::test
