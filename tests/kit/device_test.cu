// The parts of the kit that run on the device.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <limits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "gridstride/kit/range.hpp"
#include "gridstride/kit/reduce.cuh"
#include "support/device_array.hpp"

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
  int* const mine = results + 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  const int rank = threadIdx.x + 1;
  mine[0] = kit::block_all_reduce(rank, plus, storage);
  mine[1] = kit::cluster_all_reduce(rank, plus, storage);
  mine[2] = partials != nullptr ? kit::grid_all_reduce(rank, 0, plus, storage, partials) : 0;
  mine[3] = kit::warp_all_reduce(rank % kit::warp_size, plus);
}

TEST_F(KitOnGpu, EveryThreadGetsEachReduction) {
  const int cluster = kit::kernel_traits(reduce_ranks, 32).architecture >= 90 ? 3 : 1;
  for (const int threads : {32, 96, 1024}) {
    for (const bool grid : {false, true}) {
      constexpr int blocks = 6;
      Tensor partials({blocks}, DType::int32, device());
      Tensor results({blocks * threads, 4}, DType::int32, device());
      kit::launch("reduce_ranks", reduce_ranks, {blocks, threads, 0, grid ? 1 : cluster, grid},
                  nullptr, grid ? data_of<int>(partials) : nullptr, data_of<int>(results));
      const int block = threads * (threads + 1) / 2;
      const int wanted[] = {block, grid ? block : cluster * block, grid ? blocks * block : 0,
                            32 * 31 / 2};
      const std::vector<int> got = results.to_vector<int>();
      for (std::size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], wanted[i % 4]) << i;
    }
  }
}

TEST_F(KitOnGpu, OnlyCodeThatCanSeeAClusterGetsOne) {
  DeviceArray<int> results(4 * 64);
  const auto launch = [&] {
    kit::launch("mine", reduce_ranks, {2, 32, 0, 2}, nullptr, nullptr, results.data());
  };
  if (kit::kernel_traits(reduce_ranks, 32).architecture >= 90) {
    launch();
    EXPECT_EQ(results.read()[1], 32 * 33);
  } else {
    EXPECT_TRUE(message_of<ValueError>(launch).starts_with(
        "mine: expected a kernel compiled for sm_90 or later to have clusters"));
  }
}

/// Each block doubles a row in place, and adds up what it held.
template <class T>
__global__ void double_rows(T* rows, int width, float* sums) {
  using Pack = kit::Pack<T>;
  T* const row = rows + blockIdx.x * width;
  const kit::PackPlan plan = kit::split_row(row, width);
  kit::Wide<T> sum = 0;
  for (const std::int64_t pack : kit::block_stride(plan.packs)) {
    T* const first = row + plan.head + pack * Pack::width;
    const Pack old = Pack::load(first);
    for (int i = 0; i < Pack::width; ++i) sum += kit::widen(old[i]);
    Pack::narrowed([&](int i) { return 2 * old.wide(i); }).store(first);
  }
  for (const int edge : kit::block_stride(plan.edges())) {
    T& element = row[plan.edge_index(edge)];
    sum += kit::widen(element);
    element = kit::narrow<T>(2 * kit::widen(element));
  }
  sums[blockIdx.x] = kit::warp_all_reduce(sum, [](float a, float b) { return a + b; });
}

template <class T>
void check_rows() {
  constexpr int rows = 9;
  for (const int width : {1, 3, 9, 4097}) {
    DeviceArray<T> ones(std::vector<T>(rows * width, T(1.0F)));
    DeviceArray<float> sums(rows);
    kit::launch("double_rows", double_rows<T>, {rows, 32}, nullptr, ones.data(), width,
                sums.data());
    EXPECT_EQ(sums.read(), std::vector<float>(rows, static_cast<float>(width)));
    for (const T element : ones.read()) ASSERT_EQ(static_cast<float>(element), 2);
  }
}

/// Reads from `from` at any alignment, and writes each byte plus one.
__global__ void increment_bytes(const std::uint8_t* from, std::uint8_t* to, kit::PackPlan plan) {
  using Pack = kit::Pack<std::uint8_t>;
  using Byte = kit::Pack<std::uint8_t, 1>;
  const kit::PackReader reader(from + plan.head);
  for (const std::int64_t pack : kit::block_stride(plan.packs)) {
    const Pack old = reader.finish(reader.fetch(pack));
    Pack::of([&](int i) { return old[i] + 1; }).store(to + plan.head + pack * Pack::width);
  }
  for (const int edge : kit::block_stride(plan.edges())) {
    const std::int64_t at = plan.edge_index(edge);
    Byte::of([&](int) { return Byte::load(from + at)[0] + 1; }).store(to + at);
  }
}

TEST_F(KitOnGpu, PacksOfBytesAreReadAtAnyAlignment) {
  constexpr int count = 1001;
  using Bytes = std::array<std::uint8_t, 1024>;
  using Words = std::array<std::int32_t, 256>;
  Bytes values;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<std::uint8_t>(37 * i);
  const auto words = kit::bit_cast<Words>(values);
  DeviceArray<std::int32_t> source(std::vector(words.begin(), words.end()));
  DeviceArray<std::int32_t> destination(words.size());
  auto* const to = reinterpret_cast<std::uint8_t*>(destination.data());
  for (int shift = 0; shift < kit::pack_bytes; ++shift) {
    const auto* const from = reinterpret_cast<const std::uint8_t*>(source.data()) + shift;
    const void* const other = from;
    kit::launch("increment_bytes", increment_bytes, {1, 32}, nullptr, from, to,
                kit::plan_packs(count, 1, to, {&other, 1}));
    const std::vector<std::int32_t> written = destination.read();
    const auto* const found = reinterpret_cast<const std::uint8_t*>(written.data());
    for (int i = 0; i < count; ++i) ASSERT_EQ(found[i], (values[i + shift] + 1) % 256) << shift;
  }
}

static_assert(dtype_of<__half> == DType::float16 && dtype_of<__nv_bfloat16> == DType::bfloat16);

TEST_F(KitOnGpu, RowsOfCudasOwnTypesAreSplitAndWidened) {
  check_rows<__half>();
  check_rows<__nv_bfloat16>();
  check_rows<float>();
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
