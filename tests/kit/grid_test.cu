// Blocks that wait for each other.
#include <memory>
#include <optional>

#include "gridstride/kit/grid_launcher.cuh"
#include "support/device_array.hpp"

namespace gridstride::test {
namespace {

using GridOnGpu = OnGpu;
using namespace std::chrono_literals;

__global__ void count_and_read(kit::GridTicket ticket, std::int64_t blocks, int* counter,
                               int* right) {
  kit::Grid grid(ticket);
  const auto add = [&](std::int64_t) { atomicAdd(counter, 1); };
  const auto read = [&](std::int64_t) {
    const int saw_all = __syncthreads_count(*counter == blocks * blockDim.x);
    if (threadIdx.x == 0) atomicAdd(right, saw_all);
  };
  if (!grid.run_phases(blocks, add, read)) *right = -1;
}

TEST_F(GridOnGpu, EveryThreadReadsTheFullCount) {
  kit::GridLauncher launcher;
  for (const std::int64_t blocks : {28, scaled(100000, 250)}) {
    DeviceArray<int> counts(2);
    launcher.launch("count_and_read", count_and_read,
                    kit::plan_cooperative(count_and_read, blocks, 1024), blocks, counts.data(),
                    counts.data() + 1);
    launcher.finish();
    EXPECT_EQ(counts.read(), std::vector<int>(2, static_cast<int>(1024 * blocks)));
  }
}

TEST_F(GridOnGpu, AGridThatCannotBeResidentIsRefused) {
  const std::int64_t resident = kit::plan_cooperative(count_and_read, 100000, 1024).blocks;
  EXPECT_EQ(
      message_of<ValueError>([] {
        kit::GridLauncher().launch("mine", count_and_read, {100000, 1024}, 1, nullptr, nullptr);
      }),
      "mine: expected at most the " + std::to_string(resident) +
          " blocks of 1024 threads that can be resident at once, got 100000");
  const std::size_t most_shared = kit::device_limits().shared_bytes_per_block;
  EXPECT_EQ(kit::plan_cooperative(count_and_read, 100000, 32, most_shared).blocks,
            kit::device_limits().multiprocessors);
  EXPECT_THROW(kit::plan_cooperative(count_and_read, 1, 2048), ValueError);
  EXPECT_THROW(kit::GridLauncher(nullptr, 0s), ValueError);
}

__device__ unsigned scramble(unsigned x) {
  x = (x ^ x >> 16) * 0x45d9f3bU;
  return (x ^ x >> 16) * 0x45d9f3bU >> 8;
}

enum class Barrier { sync, all_sum, all_reduce, none };
constexpr std::array barriers{Barrier::sync, Barrier::all_sum, Barrier::all_reduce};

/// The reductions add `value` up.
__device__ bool wait_at(kit::Grid& grid, Barrier barrier, int& value) {
  __shared__ kit::ReduceStorage<int> storage;
  if (barrier == Barrier::all_sum) return grid.all_sum(value, storage);
  if (barrier == Barrier::all_reduce)
    return grid.all_reduce(
        value, 0, [](int a, int b) { return a + b; }, storage);
  value *= gridDim.x * blockDim.x;
  return barrier == Barrier::none || grid.sync();
}

/// In each round every thread writes the round's number with a plain store, and then reads another
/// block's. It has read that place before, so an old value lies ready in its cache.
__global__ void pass_messages(kit::GridTicket ticket, Barrier barrier, int rounds, int* mail,
                              int* stale) {
  kit::Grid grid(ticket);
  const unsigned threads = gridDim.x * blockDim.x;
  const unsigned me = blockIdx.x * blockDim.x + threadIdx.x;
  for (int round = 1; round <= rounds; ++round) {
    int* const boxes = mail + round % 2 * threads;
    if (scramble(round) % threads / kit::warp_size == me / kit::warp_size)
      __nanosleep(scramble(~round) % 2000);
    boxes[me] = round;
    int total = round % 1000 - 500;
    if (!wait_at(grid, barrier, total)) return;
    if (total != (round % 1000 - 500) * static_cast<int>(threads)) *stale = 1;
    const unsigned sender = (me + (1 + round / 8 % (gridDim.x - 1)) * blockDim.x + 33) % threads;
    if (boxes[sender] != round) *stale = 1;
  }
}

bool sees_stale_mail(Barrier barrier, std::int64_t blocks, int rounds) {
  const kit::LaunchPlan plan = kit::plan_cooperative(pass_messages, blocks, 128);
  DeviceArray<int> mail(2 * plan.blocks * plan.threads);
  DeviceArray<int> stale(1);
  kit::GridLauncher launcher;
  launcher.launch("pass_messages", pass_messages, plan, barrier, rounds, mail.data(), stale.data());
  launcher.finish();
  return stale.read()[0] != 0;
}

TEST_F(GridOnGpu, MessagesArriveOnlyWithTheBarrier) {
  const int rounds = scaled(1000000, 10000);
  EXPECT_FALSE(sees_stale_mail(Barrier::sync, 132, rounds));
  EXPECT_TRUE(sees_stale_mail(Barrier::none, 132, rounds));
  for (const std::int64_t blocks : {2, 160, 2000}) {
    for (const Barrier barrier : barriers)
      EXPECT_FALSE(sees_stale_mail(barrier, blocks, rounds / 20)) << blocks;
  }
}

/// In round r, block b brings terms[r * blocks + b].
template <class T>
__global__ void add_rounds(kit::GridTicket ticket, const T* terms, int rounds, T* sums) {
  __shared__ kit::ReduceStorage<T> storage;
  kit::Grid grid(ticket);
  for (int round = 0; round < rounds; ++round) {
    T value = threadIdx.x == 40 ? terms[round * gridDim.x + blockIdx.x] : 0;
    if (!grid.all_sum(value, storage)) return;
    if (threadIdx.x == 7 && blockIdx.x == round % gridDim.x) sums[round] = value;
  }
}

template <class T>
std::vector<T> sums_of_threes(const std::vector<T>& terms) {
  DeviceArray on_gpu(terms);
  DeviceArray<T> sums(std::ssize(terms) / 3);
  kit::GridLauncher launcher;
  launcher.launch("add_rounds", add_rounds<T>, {3, 64}, on_gpu.data(),
                  static_cast<int>(terms.size() / 3), sums.data());
  launcher.finish();
  return sums.read();
}

TEST_F(GridOnGpu, Float32SumsHoldAtEveryScale) {
  using Limits = std::numeric_limits<float>;
  constexpr float infinity = Limits::infinity();
  std::vector<float> terms{infinity, -infinity, 0, 1, Limits::quiet_NaN(), 1};
  std::vector<float> wanted;
  const auto expect = [&](std::initializer_list<float> three, float sum) {
    terms.insert(terms.end(), three);
    wanted.push_back(sum);
  };
  expect({-infinity, Limits::max(), -infinity}, -infinity);
  expect({Limits::max(), Limits::max(), 0}, infinity);
  expect({Limits::max(), Limits::max(), -Limits::max()}, Limits::max());
  expect({Limits::max(), Limits::denorm_min(), -Limits::max()}, Limits::denorm_min());
  for (int exponent = -149; exponent < 104; ++exponent) {
    const float unit = std::ldexp(1.0F, exponent);
    expect({0xfedcbb * unit, -0xabcdef * unit, -3 * unit}, (0xfedcbb - 0xabcdef - 3) * unit);
  }
  const std::vector<float> sums = sums_of_threes(terms);
  EXPECT_TRUE(std::isnan(sums[0]) && std::isnan(sums[1]));
  EXPECT_EQ(std::vector(sums.begin() + 2, sums.end()), wanted);
}

TEST_F(GridOnGpu, WideSumsKeepEveryBit) {
  EXPECT_EQ(sums_of_threes<double>({0.1, 0x1p-56, 0}), std::vector{0.1 + 0x1p-56});
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(sums_of_threes<std::int64_t>({most, most, 5, -1, -(1LL << 32), 0}),
            (std::vector<std::int64_t>{3, -1 - (1LL << 32)}));
}

struct Moments {
  double powers[4];
};

__global__ void reduce_two_types(kit::GridTicket ticket, double* results) {
  __shared__ kit::ReduceStorage<Moments> wide;
  __shared__ kit::ReduceStorage<short> narrow;
  kit::Grid grid(ticket);
  const unsigned me = blockIdx.x * blockDim.x + threadIdx.x;
  Moments sum{{1, 1.0 * me, -2.0 * me, 1.0 / (me + 1)}};
  short most = static_cast<short>(blockIdx.x - 5000);
  const auto plus = [](Moments a, const Moments& b) {
    for (int i = 0; i < 4; ++i) a.powers[i] += b.powers[i];
    return a;
  };
  if (!grid.all_reduce(sum, {}, plus, wide) || !grid.sync()) return;
  if (!grid.all_reduce(
          most, -32768, [](short a, short b) { return kit::max(a, b); }, narrow))
    return;
  for (int i = 0; i < 5; ++i) results[5 * me + i] = i < 4 ? sum.powers[i] : most;
}

TEST_F(GridOnGpu, EveryThreadGetsTheSameTotalInAGraphToo) {
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  kit::GridLauncher launcher(stream);
  for (const auto& [blocks, threads] : {std::pair{1, 32}, {100, 96}, {100, 512}, {1000, 32}}) {
    const kit::LaunchPlan plan = kit::plan_cooperative(reduce_two_types, blocks, threads);
    const auto count = static_cast<double>(plan.blocks * threads);
    DeviceArray<double> results(5 * plan.blocks * threads);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    launcher.launch("reduce_two_types", reduce_two_types, plan, results.data());
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);
    for (int i = 0; i < 2; ++i) ASSERT_EQ(cudaGraphLaunch(replay, stream), cudaSuccess);
    launcher.finish();
    const std::vector<double> got = results.read();
    EXPECT_NEAR(got[3], std::log(count) + 0.5772 + 0.5 / count, 1e-3);
    const double wanted[] = {count, count * (count - 1) / 2, count * (1 - count), got[3],
                             static_cast<double>(plan.blocks - 5001)};
    for (std::size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], wanted[i % 5]) << i;
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
  }
  cudaStreamDestroy(stream);
}

/// Before the second of four waits, block 1 sleeps, or exits if `sleep_ms` is negative. Each thread
/// counts the waits that passed.
__global__ void keep_waiting(kit::GridTicket ticket, Barrier barrier, int sleep_ms, int* passed) {
  kit::Grid grid(ticket);
  for (int wait = 0; wait < 4; ++wait) {
    if (wait == 1 && blockIdx.x == 1 && sleep_ms < 0) return;
    for (int i = 0; wait == 1 && blockIdx.x == 1 && i < sleep_ms; ++i) __nanosleep(1000000);
    int value = 1;
    const bool ok = wait_at(grid, barrier, value);
    passed[blockIdx.x * blockDim.x + threadIdx.x] += ok ? 1 : 0;
  }
}

TEST_F(GridOnGpu, AMissingBlockFailsTheWaitAndNothingElse) {
  kit::GridLauncher launcher(nullptr, 50ms);
  for (const Barrier barrier : barriers) {
    for (const std::int64_t blocks : {7, 300}) {
      const kit::LaunchPlan plan = kit::plan_cooperative(keep_waiting, blocks, 64);
      for (const int sleep_ms : {-1, 200, 0}) {
        DeviceArray<int> passed(plan.blocks * plan.threads);
        launcher.launch("keep_waiting", keep_waiting, plan, barrier, sleep_ms, passed.data());
        if (sleep_ms != 0) {
          EXPECT_TRUE(message_of<kit::GridTimeout>([&] {
                        launcher.finish();
                      }).starts_with("keep_waiting: a block had exited"));
        }
        launcher.finish();
        EXPECT_EQ(passed.read(),
                  std::vector<int>(plan.blocks * plan.threads, sleep_ms == 0 ? 4 : 1));
      }
    }
  }
}

/// A stream, and a launch of `keep_waiting` whose passed waits can be counted.
class LauncherOnGpu : public OnGpu {
 protected:
  void SetUp() override {
    need_gpu();
    if (IsSkipped() || HasFailure()) return;
    for (cudaStream_t* made : {&stream, &other_stream})
      ASSERT_EQ(cudaStreamCreateWithFlags(made, cudaStreamNonBlocking), cudaSuccess);
    passed = std::make_unique<DeviceArray<int>>(plan.blocks * plan.threads);
    memory = std::make_unique<DeviceArray<int>>(
        std::vector<int>(kit::GridLauncher::workspace_bytes() / sizeof(int), -1));
  }
  void TearDown() override {
    if (stream == nullptr) return;
    cudaStreamDestroy(stream);
    cudaStreamDestroy(other_stream);
  }

  kit::GridWorkspace workspace() { return {memory->data(), kit::GridLauncher::workspace_bytes()}; }

  void launch(kit::GridLauncher& launcher, const char* name, int sleep_ms,
              Barrier barrier = Barrier::sync) {
    launcher.launch(name, keep_waiting, plan, barrier, sleep_ms, passed->data());
  }

  /// Captures what `work` launches.
  template <class Work>
  std::shared_ptr<CUgraphExec_st> capture(Work work) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    work();
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    EXPECT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);
    cudaGraphDestroy(graph);
    return {replay, cudaGraphExecDestroy};
  }

  int waits_passed() { return passed->read()[0]; }

  const kit::LaunchPlan plan{7, 64};
  cudaStream_t stream = nullptr;
  cudaStream_t other_stream = nullptr;
  std::unique_ptr<DeviceArray<int>> passed;
  /// It starts as garbage.
  std::unique_ptr<DeviceArray<int>> memory;
};

TEST_F(LauncherOnGpu, LaunchesOfAnyShapeFollowEachOtherInOneWorkspace) {
  kit::GridLauncher launcher(workspace(), stream);
  DeviceArray<int> mail(2 * 128 * 200);
  DeviceArray<int> stale(1);
  Random random(1);
  for (int round = 0; round < scaled(300); ++round) {
    launcher.launch("pass_messages", pass_messages,
                    kit::plan_cooperative(pass_messages, random.integer(2, 200), 128),
                    random.pick(barriers), static_cast<int>(random.integer(0, 6)), mail.data(),
                    stale.data());
  }
  launcher.finish();
  EXPECT_EQ(stale.read()[0], 0);
}

TEST_F(LauncherOnGpu, AWorkspaceThatCannotServeIsRefused) {
  const auto [data, bytes] = workspace();
  for (const kit::GridWorkspace bad : {kit::GridWorkspace{data, bytes - 1},
                                       {nullptr, bytes},
                                       {static_cast<char*>(data) + 8, bytes}}) {
    EXPECT_TRUE(message_of<ValueError>([&] {
                  kit::GridLauncher(bad, stream);
                }).starts_with("GridLauncher: expected a workspace of"));
  }
}

TEST_F(LauncherOnGpu, CheckDoesNotWaitAndNamesTheLaunchThatFailed) {
  kit::GridLauncher launcher(workspace(), stream, 100ms);
  kit::GridLauncher bystander(other_stream);
  for (const Barrier barrier : barriers) {
    const int before = waits_passed();
    launch(launcher, "good", 0, barrier);
    launch(launcher, "bad", -1, barrier);
    launch(launcher, "behind", 0, barrier);
    launcher.check();
    EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    EXPECT_EQ(waits_passed() - before, 4 + 1 + 0);
    launch(launcher, "later", 0, barrier);
    bystander.check();
    EXPECT_TRUE(message_of<kit::GridTimeout>([&] { launcher.check(); }).starts_with("bad: "));
    launcher.finish();
    EXPECT_EQ(waits_passed() - before, 4 + 1 + 0 + 4);
  }
}

TEST_F(LauncherOnGpu, NoOtherLauncherHidesAFailure) {
  kit::GridLauncher launcher(workspace(), stream, 50ms);
  kit::GridLauncher intruder(workspace(), stream, 50ms);
  launch(launcher, "first", 0);
  launch(intruder, "bad", -1);
  launch(launcher, "behind", 0);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_THROW(intruder.check(), kit::GridTimeout);
  EXPECT_THROW(kit::GridLauncher::check_all(), kit::GridTimeout);
  kit::GridLauncher::check_all();
  try {
    launcher.finish();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const kit::GridTimeout& error) {
    EXPECT_EQ(error.where(), "bad");
    EXPECT_EQ(error.cause(), Cause::system);
  }
}

TEST_F(LauncherOnGpu, FinishSeesAReplayOnAnotherStream) {
  std::optional<kit::GridLauncher> launcher;
  const auto replay = capture([&] { launch(launcher.emplace(stream, 50ms), "replayed", -1); });
  for (int round = 1; round <= 2; ++round) {
    ASSERT_EQ(cudaGraphLaunch(replay.get(), other_stream), cudaSuccess);
    EXPECT_TRUE(
        message_of<kit::GridTimeout>([&] { launcher->finish(); }).starts_with("replayed: "));
    EXPECT_EQ(waits_passed(), round);
  }
}

TEST_F(LauncherOnGpu, AGraphOutlivesALauncherThatHadAWorkspace) {
  for (const int sleep_ms : {0, -1}) {
    const auto replay = capture([&] {
      kit::GridLauncher launcher(workspace(), stream, 50ms);
      launch(launcher, "orphan", sleep_ms);
    });
    ASSERT_EQ(cudaGraphLaunch(replay.get(), other_stream), cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(other_stream), cudaSuccess);
    if (sleep_ms != 0) {
      EXPECT_TRUE(
          message_of<kit::GridTimeout>(kit::GridLauncher::check_all).starts_with("orphan: "));
    }
    kit::GridLauncher::check_all();
  }
  EXPECT_EQ(waits_passed(), 4 + 1);
}

}  // namespace
}  // namespace gridstride::test
