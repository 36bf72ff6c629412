// Streams, graphs and scratch memory.
#include <cuda_runtime.h>

#include "gridstride/kit/launch.cuh"
#include "support/allocator.hpp"

namespace gridstride::test {
namespace {

void ok(cudaError_t status) { kit::check_cuda(status, "test"); }

class Streams : public OnGpu {
 protected:
  ~Streams() override {
    for (cudaStream_t stream : streams_) cudaStreamDestroy(stream);
  }

  cudaStream_t new_stream() {
    ok(cudaStreamCreateWithFlags(&streams_.emplace_back(), cudaStreamNonBlocking));
    return streams_.back();
  }

 private:
  std::vector<cudaStream_t> streams_;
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

TEST_F(Streams, RunningOutOfMemoryLeavesTheDeviceUsable) {
  EXPECT_THROW(Tensor({std::int64_t{1} << 45}, DType::float32, device()), MemoryError);
  Tensor x({}, DType::int32, device());
  fill(x, 4);
  EXPECT_EQ(x.item<int>(), 4);
}

}  // namespace
}  // namespace gridstride::test
