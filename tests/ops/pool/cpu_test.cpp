// Poolings that reach the corners of the CPU's traversals, which random ones seldom do.
#include "gridstride/runtime.hpp"
#include "ops/pool/check.hpp"
#include "ops/pool/layouts.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

class PoolTraversals : public OnEveryBackend {
 protected:
  void SetUp() override {
    OnEveryBackend::SetUp();
    if (few_cases() && device().is_cuda()) GTEST_SKIP() << "too large for slow tools";
  }
};
INSTANTIATE_ON_EVERY_BACKEND(PoolTraversals);

void check_all(const std::vector<PoolCase>& cases, std::uint64_t seed, Device device) {
  Random random(seed);
  for (const PoolCase& pooling : cases) check_pooling(pooling, device, random);
}

TEST_P(PoolTraversals, ChannelsThatLeaveAShortBlock) {
  check_all({{{1, 129, 5, 22}, FractionalWindows{{2, 3}, {3, 9}}},
             {{1, 65, 6, 6, 7}, FractionalWindows{{5, 4, 2}, {2, 2, 3}}, DType::int64},
             {{1, 2049, 2, 3},
              StridedWindows{{2, 2}, {1, 1}, {1, 1}, {}, false, false},
              DType::float64,
              true},
             {{1, 131, 20, 23}, StridedWindows{{19, 3}, {1, 2}}, DType::float16}},
            1, device());
}

TEST_P(PoolTraversals, FewChannelsWithManyLines) {
  check_all({{{2, 3, 7, 8, 21}, FractionalWindows{{5, 5, 2}, {2, 3, 9}}},
             {{2, 3, 40, 37}, AdaptiveWindows{{2, 5}}, DType::float32, true},
             {{2, 5, 3, 2}, AdaptiveWindows{{60, 27}}, DType::bfloat16, true}},
            2, device());
}

TEST_P(PoolTraversals, SmallPlanesInSeveralBlocks) {
  check_all({{{3, 150, 2, 5, 7}, FractionalWindows{{1, 2, 2}, {2, 3, 4}}, DType::bfloat16},
             {{1, 100, 14, 14}, StridedWindows{{3, 3}, {2, 2}, {1, 1}}, DType::int32},
             {{1, 97, 13, 9}, AdaptiveWindows{{4, 5}}, DType::float64, true}},
            3, device());
}

TEST_P(PoolTraversals, RowsOfSeveralSegments) {
  check_all({{{1, 1, 9, 2500}, StridedWindows{{2, 5}, {1, 1}, {1, 2}, {1, 3}}},
             {{1, 2, 4, 3001}, AdaptiveWindows{{3, 1100}}, DType::float32, true},
             {{1, 1, 3, 9000}, StridedWindows{{1, 2}, {2, 7}}, DType::float16, true}},
            4, device());
}

TEST_P(PoolTraversals, ManyLinesThatFold) {
  check_all({{{2, 9, 300}, StridedWindows{{100}, {1}, {40}}, DType::float32, true},
             {{1, 20, 2047}, AdaptiveWindows{{2}}, DType::float32, true},
             {{1, 7, 3, 200}, StridedWindows{{1, 129}, {1, 30}}, DType::float64, true}},
            7, device());
}

TEST_P(PoolTraversals, ThreadsShareOneWindow) {
  check_all({{{1, 1, 301, 333}, AdaptiveWindows{{1, 1}}, DType::float32, true},
             {{1, 1, 301, 333}, AdaptiveWindows{{1, 1}}, DType::bfloat16},
             {{1, 19, 9, 21, 23}, AdaptiveWindows{{1, 1, 1}}, DType::float64, true},
             {{1, 19, 9, 21, 23}, AdaptiveWindows{{1, 1, 1}}, DType::int64},
             {{1, 2, 3, 20000}, FractionalWindows{{2, 15000}, {1, 2}}},
             {{1, 2, 30000}, StridedWindows{{9000}, {5000}, {100}, {3}}}},
            5, device());
}

/// With many threads each has the least scratch, and so the smallest tiles.
TEST_P(PoolTraversals, ManyThreadsGiveTheSameBits) {
  Random random(6);
  const Dims shape{2, 40, 60, 70};
  const Values values = random.ordinary(count_of(shape), DType::float32);
  for (const Arrangement arrangement : {Arrangement::channels_first, Arrangement::channels_last}) {
    const auto make = [&](const Dims& sizes, DType dtype, const Values& contents = {}) {
      return Array(arrange(sizes, 2, arrangement, random), dtype, device(), contents);
    };
    const Array x = make(shape, DType::float32, values);
    for (const Windows& windows : std::vector<Windows>{
             FractionalWindows{{3, 2}, {41, 50}}, StridedWindows{{5, 5}, {2, 2}, {2, 2}},
             AdaptiveWindows{{2, 3}}, AdaptiveWindows{{1, 1}}}) {
      const auto results = [&](int threads) {
        set_num_threads(threads);
        Array y = make(pooled_shape(shape, windows), DType::float32);
        Array indices = make(pooled_shape(shape, windows), DType::int64);
        Array dx = make(shape, DType::float32);
        max_pool(x, windows, y, View(indices));
        max_pool_backward(y, indices, windows, dx);
        std::vector<Values> all{y.read(), indices.read(), dx.read()};
        if (std::holds_alternative<FractionalWindows>(windows)) return all;
        avg_pool(x, windows, y);
        avg_pool_backward(y, windows, dx);
        all.insert(all.end(), {y.read(), dx.read()});
        return all;
      };
      EXPECT_TRUE(results(1) == results(24));
    }
  }
}

}  // namespace
}  // namespace gridstride::test
