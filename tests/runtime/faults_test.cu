// Where a GPU's faults go: streams, graphs, a device reset and the end of the process.
#include <deque>
#include <thread>

#include "support/backend.hpp"
#include "support/streams.cuh"

namespace gridstride::test {
namespace {

using FaultsOnGpu = OnGpu;

/// A scatter with one index out of range.
class BadScatter {
 public:
  void run(Stream stream = {}) { index_add(out_, 0, index_, terms_, 1, out_, stream); }

 private:
  Tensor index_ = Tensor::from(std::vector<std::int64_t>{1, 99}, Device::cuda());
  Tensor terms_ = Tensor::from(std::vector<float>{1, 5}, Device::cuda());
  Tensor out_ = Tensor::from(std::vector<float>(4), Device::cuda());
};

TEST_F(FaultsOnGpu, AFaultIsRaisedOnItsOwnStreamOnly) {
  BadScatter scatter;
  const OwnStream faulty = new_stream();
  const OwnStream sound = new_stream();
  scatter.run(faulty.get());
  ok(cudaDeviceSynchronize());
  EXPECT_NO_THROW(synchronize(device(), sound.get()));
  EXPECT_THROW(synchronize(device(), faulty.get()), IndexError);
  EXPECT_NO_THROW(synchronize());
}

TEST_F(FaultsOnGpu, AThreadThatHasNoContextYetReportsToo) {
  const Tensor input = Tensor::from(std::vector<float>{1, 5}, device());
  const Tensor index = Tensor::from(std::vector{1, 99}, device());
  Tensor out({2}, DType::float32, device());
  const auto call = [&] { index_select(input, 0, index, out); };
  call();  // so that the new thread finds the table of faults registered
  EXPECT_THROW(synchronize(), IndexError);
  std::thread(call).join();
  EXPECT_THROW(synchronize(), IndexError);
  EXPECT_EQ(out.to_vector<float>(), (std::vector<float>{5, 0}));
}

TEST_F(FaultsOnGpu, EachReplayOfAGraphRaisesAgain) {
  BadScatter scatter;
  const OwnStream stream = new_stream();
  ok(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  scatter.run(stream.get());
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream.get(), &graph));
  cudaGraphExec_t replay = nullptr;
  ok(cudaGraphInstantiate(&replay, graph));
  for (int round = 0; round < 3; ++round) {
    ok(cudaGraphLaunch(replay, nullptr));
    EXPECT_THROW(synchronize(), IndexError);
    EXPECT_NO_THROW(synchronize());
  }
  ok(cudaGraphExecDestroy(replay));
  ok(cudaGraphDestroy(graph));
}

TEST_F(FaultsOnGpu, ManyStreamsLeaveABoundedNumberOfFaults) {
  BadScatter scatter;
  std::deque<OwnStream> streams;  // all alive, so that no handle is used twice
  int raised = 0;
  const auto count_faults = [&](auto call) {
    try {
      call();
      return false;
    } catch (const IndexError&) {
      ++raised;
      return true;
    }
  };
  for (int i = 0; i < scaled(600, 4); ++i) {
    count_faults([&] { scatter.run(streams.emplace_back(new_stream()).get()); });
    ok(cudaDeviceSynchronize());
  }
  EXPECT_GT(raised, 0) << "the faults of old streams pile up";
  raised = 0;
  while (count_faults([] { synchronize(); })) continue;
  EXPECT_GT(raised, 0);
  EXPECT_LE(raised, 65);
}

/// Each runs in a process of its own.
class ProcessDeathTest : public OnGpu {
 protected:
  ProcessDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(ProcessDeathTest, AnUncollectedFaultFailsTheExit) {
  const auto run = [](bool collects) {
    BadScatter scatter;
    scatter.run();
    if (collects) message_of<IndexError>([] { synchronize(); });
    std::exit(0);
  };
  EXPECT_EXIT(run(false), testing::ExitedWithCode(1), "index_add: .* less than 4, .* got 99");
  EXPECT_EXIT(run(true), testing::ExitedWithCode(0), "^$");
}

TEST_F(ProcessDeathTest, AFaultOutlivesADeviceResetAndLaterOnesAreFound) {
  const auto run = [] {
    int raised = 0;
    for (int round = 0; round < 2; ++round) {
      {
        BadScatter scatter;
        scatter.run();
        ok(cudaDeviceSynchronize());
        if (round == 1) raised += !message_of<IndexError>([] { synchronize(); }).empty();
        if (round == 1) scatter.run();
      }
      ok(cudaDeviceReset());
      raised += !message_of<IndexError>([] { synchronize(); }).empty();
    }
    ok(cudaDeviceReset());
    std::exit(raised == 3 ? 0 : 2);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace gridstride::test
