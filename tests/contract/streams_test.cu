// The table's operators as guests on a GPU: in graphs, on many streams, beside other work, on a
// partition, and short of memory.
#include <cuda_runtime.h>

#include <future>
#include <memory>

#include "contract/stage.hpp"
#include "contract/table.hpp"
#include "support/allocator.hpp"
#include "support/streams.cuh"

namespace gridstride::test {
namespace {

using GuestOnGpu = OnGpu;

using Graph = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

Graph capture(const Stage& stage, Stream stream, cudaStreamCaptureMode mode) {
  ok(cudaStreamBeginCapture(stream.handle, mode));
  EXPECT_NO_THROW(stage.run(stream)) << stage.story();
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream.handle, &graph));
  cudaGraphExec_t replay = nullptr;
  ok(cudaGraphInstantiate(&replay, graph));
  ok(cudaGraphDestroy(graph));
  return {replay, cudaGraphExecDestroy};
}

/// For each row, `small` examples and then one that is large enough to take scratch.
std::vector<Example> draw_examples(int small, std::uint64_t seed) {
  Random random(seed);
  std::vector<Example> examples;
  for (const Row& row : all_rows()) {
    for (int i = 0; i < small; ++i) examples.push_back(draw_example(row, {.size = 1000}, random));
    if (!few_cases())
      examples.push_back(draw_example(row, {.size = 300000, .is_full = true}, random));
  }
  return examples;
}

void poison_outputs(const Stage& stage, cudaStream_t stream) {
  for (std::size_t i = 0; i < stage.views.size(); ++i) {
    const std::span<std::byte> memory = stage.array(i).memory();
    if (stage.example().arguments[i].is_output)
      ok(cudaMemsetAsync(memory.data(), static_cast<int>(Array::poison), memory.size(), stream));
  }
}

/// Waits for this stream alone.
void check_outputs(const Stage& stage, cudaStream_t stream) {
  for (std::size_t i = 0; i < stage.views.size(); ++i) {
    if (!stage.example().arguments[i].is_output) continue;
    const std::span<std::byte> memory = stage.array(i).memory();
    std::vector<std::byte> bytes(memory.size());
    ok(cudaMemcpyAsync(bytes.data(), memory.data(), bytes.size(), cudaMemcpyDeviceToHost, stream));
    ok(cudaStreamSynchronize(stream));
    EXPECT_TRUE(stage.accepts(i, stage.array(i).elements_of(std::move(bytes))));
  }
}

TEST_F(GuestOnGpu, EveryOperatorCanBeCapturedAndReplayedOnAnotherStream) {
  const OwnStream capturing = new_stream();
  const OwnStream replaying = new_stream();
  Random random(1);
  for (const Example& example : draw_examples(scaled(6), 1)) {
    const Stage stage(example, all_styles[random.integer(0, 3)], device(), random);
    const Graph graph = capture(stage, capturing.get(), cudaStreamCaptureModeGlobal);
    ASSERT_TRUE(stage.is_untouched()) << "which went to another stream";
    for (int replay = 0; replay < 2; ++replay) {
      poison_outputs(stage, replaying.get());
      ok(cudaGraphLaunch(graph.get(), replaying.get()));
      check_outputs(stage, replaying.get());
    }
    ASSERT_NO_THROW(synchronize()) << stage.story();
  }
}

/// Every operator's tensors, laid out beforehand, since `cudaMalloc` and `cudaFree` may wait.
class Repertoire {
 public:
  explicit Repertoire(std::uint64_t seed) : examples_(draw_examples(scaled(3), seed)) {
    Random random(seed);
    for (const Example& example : examples_)
      stages_.emplace_back(example, all_styles[random.integer(0, 3)], Device::cuda(), random);
  }

  /// Waits for this stream alone.
  void check(Stream stream) const {
    for (const Stage& stage : stages_) {
      poison_outputs(stage, stream.handle);
      ASSERT_NO_THROW(stage.run(stream)) << stage.story();
      check_outputs(stage, stream.handle);
    }
  }

  const std::deque<Stage>& stages() const { return stages_; }

 private:
  std::vector<Example> examples_;
  std::deque<Stage> stages_;
};

TEST_F(GuestOnGpu, EveryOperatorRunsBesideALongKernelWithoutWaiting) {
  const Repertoire all(4);
  const OwnStream stream = new_stream();
  all.check(stream.get());  // which loads the kernels
  const LongKernel other;
  all.check(stream.get());
  EXPECT_TRUE(other.is_running());
}

#if CUDA_VERSION >= 12050
TEST_F(GuestOnGpu, EveryOperatorRunsInAGreenContext) {
  const Repertoire all(5);
  for (const unsigned multiprocessors : {2, 16}) all.check(Partition(multiprocessors).stream());
}
#endif

TEST_F(GuestOnGpu, EveryOperatorRunsAndIsCapturedWithoutMemoryPools) {
  const Repertoire all(6);
  const OwnStream handle = new_stream();
  const Stream stream(handle.get(), &detail::cuda::caching_allocator());
  all.check(stream);
  for (const Stage& stage : all.stages()) {
    const Graph graph = capture(stage, stream, cudaStreamCaptureModeGlobal);
    poison_outputs(stage, stream.handle);
    ok(cudaGraphLaunch(graph.get(), stream.handle));
    check_outputs(stage, stream.handle);
  }
}

/// One thread's tensors, stream and graphs.
class Worker {
 public:
  Worker(const std::vector<Example>& examples, int id)
      : random_(id), stream_(handle_.get(), id % 2 == 0 ? nullptr : &allocator_) {
    for (const Example& example : examples) {
      // Large examples take long to lay out and to read, so each thread has only some.
      if (is_large(example) && !random_.one_in(4)) continue;
      stages_.emplace_back(example, all_styles[random_.integer(0, 3)], Device::cuda(), random_);
    }
  }

  /// Captures and replays every call, and makes it.
  void warm_up() {
    for (const Stage& stage : stages_) {
      graphs_.push_back(capture(stage, stream_, cudaStreamCaptureModeThreadLocal));
      ok(cudaGraphLaunch(graphs_.back().get(), stream_.handle));
      stage.run(stream_);
    }
    synchronize(Device::cuda(), stream_);
  }

  /// Queues calls in batches, a quarter of them as replays, and checks the result of each.
  void work(int calls) {
    while (calls > 0 && !testing::Test::HasFailure()) {
      std::vector<const Stage*> batch;
      for (std::size_t i = 0; i < stages_.size(); ++i) {
        if (is_large(stages_[i].example()) && !random_.one_in(8)) continue;
        batch.push_back(&stages_[i]);
        poison_outputs(stages_[i], stream_.handle);
        random_.one_in(4) ? ok(cudaGraphLaunch(graphs_[i].get(), stream_.handle))
                          : stages_[i].run(stream_);
      }
      for (const Stage* const stage : batch) check_outputs(*stage, stream_.handle);
      calls -= static_cast<int>(batch.size());
    }
    synchronize(Device::cuda(), stream_);
  }

 private:
  static bool is_large(const Example& example) {
    return std::ranges::any_of(example.arguments,
                               [](const Argument& tensor) { return tensor.count() > 20000; });
  }

  Random random_;
  OwnStream handle_ = new_stream();
  CountingAllocator allocator_;
  Stream stream_;
  std::deque<Stage> stages_;
  std::vector<Graph> graphs_;
};

TEST_F(GuestOnGpu, EightThreadsOnEightStreamsWithFlatMemory) {
  const std::vector<Example> examples = draw_examples(scaled(2), 2);
  std::deque<Worker> workers;
  for (int id = 0; id < scaled(8, 4); ++id) workers.emplace_back(examples, id);
  const auto free_bytes_after = [&](auto task) {
    std::vector<std::future<void>> threads;
    threads.reserve(workers.size());
    for (Worker& worker : workers)
      threads.push_back(std::async(std::launch::async, task, std::ref(worker)));
    for (std::future<void>& thread : threads) thread.get();
    synchronize();
    std::size_t free = 0;
    std::size_t total = 0;
    ok(cudaMemGetInfo(&free, &total));
    return free;
  };
  const std::size_t before = free_bytes_after([](Worker& worker) {
    worker.warm_up();
    worker.work(scaled(500, 500));
  });
  if (few_cases()) return;
  const std::size_t after = free_bytes_after([](Worker& worker) { worker.work(12000); });
  EXPECT_LE(before, after + (64 << 20)) << "free memory fell as the calls went on";
}

TEST_F(GuestOnGpu, RunningOutOfScratchRaisesAndTheNextCallWorks) {
  Random random(3);
  int refusals = 0;
  for (const Example& example : draw_examples(scaled(3), 3)) {
    const Stage stage(example, all_styles[random.integer(0, 3)], device(), random);
    for (int granted = 0;; ++granted) {
      CountingAllocator allocator;
      allocator.granted = granted;
      try {
        stage.run({nullptr, &allocator});
        break;
      } catch (const MemoryError&) {
        ASSERT_GT(allocator.requests, granted) << stage.story();
        ++refusals;
        stage.check_guards();
      }
    }
    EXPECT_TRUE(stage.is_right());
  }
  EXPECT_GT(refusals, 0);
}

}  // namespace
}  // namespace gridstride::test
