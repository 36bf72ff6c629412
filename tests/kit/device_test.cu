// The parts of the kit that run on the device.
#include <limits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "gridstride/kit/reduce.cuh"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using KitOnGpu = OnGpu;

template <class T>
T* data_of(Tensor& tensor) {
  return static_cast<T*>(tensor.view().data());
}

template <class Index>
__global__ void count_visits(Index count, unsigned long long* totals) {
  unsigned long long visits = 0;
  unsigned long long indices = 0;
  for (const Index index : kit::grid_stride(count)) {
    ++visits;
    indices += index;
  }
  atomicAdd(&totals[0], visits);
  atomicAdd(&totals[1], indices);
}

template <class Index>
void check_grid_stride() {
  constexpr std::int64_t count = std::numeric_limits<Index>::max() - 1;
  Tensor totals = Tensor::from(std::vector<std::int64_t>(2), Device::cuda());
  kit::launch("count_visits", count_visits<Index>,
              kit::plan_grid_stride(count, kit::device_limits(), 256, 1), nullptr, Index{count},
              data_of<unsigned long long>(totals));
  EXPECT_EQ(totals.to_vector<std::int64_t>(), (std::vector{count, count / 2 * (count - 1)}));
}

TEST_F(KitOnGpu, GridStrideVisitsEachIndexOnceNearTheMaximum) {
  check_grid_stride<std::int32_t>();
  check_grid_stride<std::uint32_t>();
}

__global__ void reduce_ranks(int* partials, int* results) {
  __shared__ kit::ReduceStorage<int> storage;
  const auto plus = [](int a, int b) { return a + b; };
  int* const mine = results + 3 * (blockIdx.x * blockDim.x + threadIdx.x);
  const int rank = threadIdx.x + 1;
  mine[0] = kit::block_all_reduce(rank, plus, storage);
  mine[1] = kit::cluster_all_reduce(rank, plus, storage);
  mine[2] = partials != nullptr ? kit::grid_all_reduce(rank, 0, plus, storage, partials) : 0;
}

TEST_F(KitOnGpu, EveryThreadGetsEachReduction) {
  const int cluster = kit::kernel_traits(reduce_ranks, 32).architecture >= 90 ? 3 : 1;
  for (const int threads : {32, 96, 1024}) {
    for (const bool grid : {false, true}) {
      constexpr int blocks = 6;
      Tensor partials({blocks}, DType::int32, device());
      Tensor results({blocks * threads, 3}, DType::int32, device());
      kit::launch("reduce_ranks", reduce_ranks, {blocks, threads, 0, grid ? 1 : cluster, grid},
                  nullptr, grid ? data_of<int>(partials) : nullptr, data_of<int>(results));
      const int block = threads * (threads + 1) / 2;
      const int wanted[] = {block, grid ? block : cluster * block, grid ? blocks * block : 0};
      const std::vector<int> got = results.to_vector<int>();
      for (std::size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], wanted[i % 3]) << i;
    }
  }
}

TEST(KitLaunch, AnImpossibleGridIsRefusedByName) {
  EXPECT_EQ(
      message_of<ValueError>([] {
        kit::launch("mine", reduce_ranks, {std::int64_t{1} << 31}, nullptr, nullptr, nullptr);
      }),
      "mine: expected from 0 to 2147483647 blocks of 1 to 1024 threads, got 2147483648 of 256");
}

}  // namespace
}  // namespace gridstride::test
