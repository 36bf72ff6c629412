#include "ops/pool/layouts.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(PoolInverse);

TEST_P(PoolInverse, TheLastOfRepeatedIndicesWinsInLargePlanes) {
  Random random(1);
  for (int round = 0; round < scaled(6) && !HasFailure(); ++round) {
    const auto rank = static_cast<int>(random.integer(1, 3));
    const DType dtype = random.pick(all_types);
    Dims small;
    if (!random.one_in(4)) small.push_back(random.integer(1, 2));
    small.push_back(2);
    const std::int64_t planes = count_of(small);
    Dims large = small;
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t most = std::array{40000, 200, 35}[rank - 1];
      small.push_back(random.integer(most / 4, most));
      large.push_back(random.integer(most / 4, most + 4));
    }
    const std::int64_t area = count_of(large) / planes;
    const std::int64_t choices = random.one_in(4) ? std::min<std::int64_t>(area, 2) : area;
    const Values values = random.bits(count_of(small), dtype);
    Values indices;
    Values unpooled(count_of(large), 0);
    std::vector<std::int64_t> targets;
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      indices.push_back(area - random.integer(1, choices));
      targets.push_back(i / (count_of(small) / planes) * area + indices.back());
      unpooled[targets.back()] = values[i];
    }
    Values gathered;
    for (const std::int64_t target : targets) gathered.push_back(unpooled[target]);

    const Arrangement arrangement = random.pick(arrangements);
    std::string story = to_string(dtype);
    const auto make = [&](const Dims& shape, DType type, const Values& initial = {}) {
      const Layout layout = arrange(shape, rank, arrangement, random);
      story.append(", ").append(to_string(layout));
      return Array(layout, type, device(), initial);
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
}

}  // namespace
}  // namespace gridstride::test
