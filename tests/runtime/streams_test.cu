// Streams, graphs and scratch memory.
#include <cuda_runtime.h>

#include <cmath>

#include "runtime/stream_slots.hpp"
#include "support/allocator.hpp"
#include "support/array.hpp"
#include "support/streams.cuh"

namespace gridstride::test {
namespace {

class Streams : public OnGpu {
 protected:
  cudaStream_t new_stream() { return streams_.emplace_back(test::new_stream()).get(); }

 private:
  std::vector<OwnStream> streams_;
};

__global__ void slow_producer(float* data, int count) {
  for (int i = 0; i < 100; ++i) __nanosleep(1000000);
  for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = 2;
}

TEST_F(Streams, WorkIsOrderedOnTheCallersStreamWithoutWaiting) {
  constexpr int count = 1 << 20;
  Tensor x({count}, DType::float32, device());
  Tensor out({}, DType::float32, device());
  const cudaStream_t stream = new_stream();
  for (int round = 0; round < 2; ++round) {  // the first loads the kernels, which waits
    fill(x, 0, stream);
    slow_producer<<<1, 256, 0, stream>>>(static_cast<float*>(x.view().data()), count);
    add(x, 1, x, stream);
    sum(x, out, stream);
    if (round > 0) EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    synchronize(device(), stream);
    EXPECT_EQ(out.item<float>(), 3 * count);
  }
}

TEST_F(Streams, GraphsReplaySideBySide) {
  struct Replay {
    std::int64_t count;
    Tensor x;
    Tensor out;
    cudaStream_t stream;
    cudaGraphExec_t graph;
  };
  std::vector<Replay> replays;
  const cudaStream_t capturing = new_stream();
  for (const std::int64_t count : {100, 33792, scaled(1 << 20, 4), scaled(1 << 22, 8)}) {
    Replay& replay =
        replays.emplace_back(Replay{count, Tensor({count}, DType::float64, device()),
                                    Tensor({}, DType::float64, device()), new_stream()});
    fill(replay.x, 0);
    synchronize();
    cudaGraph_t graph = nullptr;
    ok(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    add(replay.x, 1, replay.x, capturing);
    dot(replay.x, replay.x, replay.out, capturing);
    ok(cudaStreamEndCapture(capturing, &graph));
    ok(cudaGraphInstantiate(&replay.graph, graph));
    ok(cudaGraphDestroy(graph));
  }
  const int rounds = scaled(30, 15);
  for (int round = 0; round < rounds; ++round) {
    for (const Replay& replay : replays) ok(cudaGraphLaunch(replay.graph, replay.stream));
  }
  for (const Replay& replay : replays) {
    EXPECT_EQ(replay.out.item<double>(), rounds * rounds * replay.count);
    ok(cudaGraphExecDestroy(replay.graph));
  }
}

TEST_F(Streams, ScratchComesFromTheCallersAllocatorAndDoesNotGrow) {
  if (few_cases()) GTEST_SKIP() << "too large for slow tools";
  CountingAllocator allocator;
  const Stream stream(new_stream(), &allocator);
  Tensor x({1 << 26}, DType::float64, device());
  Tensor out({}, DType::float64, device());
  fill(x, 1, stream);
  fill(x.view().slice(0, 0, 2), 1.7e308, stream);  // overflows, so that the exact pass runs
  fill(x.view().slice(0, 2, 2), -1.7e308, stream);
  std::vector<std::size_t> bytes;
  for (const int count : {1000, 1 << 24, 1 << 26}) {
    allocator.peak_bytes = 0;
    sum(x.view().slice(0, 0, count), out, stream);
    EXPECT_EQ(out.item<double>(), count - 4);
    bytes.push_back(allocator.peak_bytes);
  }
  EXPECT_EQ(bytes[0], 0U);
  EXPECT_GT(bytes[1], 0U);
  EXPECT_EQ(bytes[1], bytes[2]);
}

/// Sums with more blocks than the GPU holds, in which all but the last term of each row cancel, so
/// that both passes run.
class LargeSums {
 public:
  LargeSums() {
    Random random(1);
    std::vector<float> values(count_of(x_.shape()));
    for (std::int64_t row = 0; row < rows; ++row) {
      float* const own = &values[row * length];
      for (std::int64_t i = 0; i < length / 2; ++i) {
        own[i] = std::ldexp(static_cast<float>(random.integer(1, 999)), i % 60);
        own[length - 2 - i] = -own[i];
      }
      own[length - 1] = static_cast<float>(row + 1);
    }
    x_ = Tensor::from(ConstView(values.data(), x_.shape()), x_.device());
    fill(ones_, 1);
    synchronize();
  }

  /// Waits for this stream alone.
  void check(cudaStream_t stream) {
    const View out = results_;
    const auto at = [&](std::int64_t first, std::int64_t count) {
      return out.slice(0, first, count);
    };
    const View flat(x_.view().data(), x_.dtype(), {rows * length}, {1}, x_.device());
    const ConstView ones = ones_;
    fill(out, -1, stream);
    sum(x_, at(0, 1), stream);
    dot(flat, ones, at(1, 1), stream);
    sum(x_, {1}, at(2, rows), stream);
    mean(ones, at(5, 1), stream);
    sum(ones.slice(0, 0, 50000), at(6, 1), stream);  // few blocks, and no scratch
    partial_sum({x_}, partial_, stream);
    round_sum(partial_, Statistic::sum, at(7, 1), stream);
    std::vector<float> found(8);
    ok(cudaMemcpyAsync(found.data(), out.data(), 8 * sizeof(float), cudaMemcpyDeviceToHost,
                       stream));
    ok(cudaStreamSynchronize(stream));
    EXPECT_EQ(found, (std::vector<float>{6, 6, 1, 2, 3, 1, 50000, 6}));
  }

 private:
  static constexpr std::int64_t rows = 3;
  const std::int64_t length = scaled(1 << 22, 32) + 1;
  Tensor x_{{rows, length}, DType::float32, Device::cuda()};
  Tensor ones_{{rows * length}, DType::float32, Device::cuda()};
  Tensor results_{{8}, DType::float32, Device::cuda()};
  Tensor partial_{{partial_sum_words}, DType::int64, Device::cuda()};
};

TEST_F(Streams, LargeSumsRunBesideALongKernelWithoutWaiting) {
  LargeSums sums;
  const cudaStream_t stream = new_stream();
  sums.check(stream);  // which loads the kernels
  const LongKernel other;
  for (int round = 0; round < 20 && other.is_running(); ++round) sums.check(stream);
  EXPECT_TRUE(other.is_running());
}

using StreamsDeathTest = Streams;

// In a process of its own, since slots are never given back.
TEST_F(StreamsDeathTest, LargeSumsRunOnMoreStreamsThanThereAreSlots) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    LargeSums sums;
    int slot = 0;
    for (int i = 0; i <= detail::stream_slot_count; ++i)
      slot = detail::stream_slot(detail::Call("test", device(), test::new_stream().get()));
    for (int round = 0; round < 3; ++round) sums.check(new_stream());
    std::exit(slot == -1 && !HasFailure() ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

#if CUDA_VERSION >= 12050
TEST_F(Streams, LargeSumsRunInAGreenContext) {
  LargeSums sums;
  for (const unsigned multiprocessors : {2, 16}) {
    const Partition partition(multiprocessors);
    for (int round = 0; round < scaled(10); ++round) sums.check(partition.stream());
  }
}
#endif

TEST_F(Streams, RunningOutOfMemoryLeavesTheDeviceUsable) {
  EXPECT_THROW(Tensor({std::int64_t{1} << 45}, DType::float32, device()), MemoryError);
  Tensor x({}, DType::int32, device());
  fill(x, 4);
  EXPECT_EQ(x.item<int>(), 4);
}

}  // namespace
}  // namespace gridstride::test
