#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <span>
#include <thread>

#include "runtime/threads.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

TEST(Runtime, ContainersAreViews) {
  const std::vector<float> a{1, 2, 3};
  const float b[] = {4, 5, 6};
  std::array<float, 3> c{};
  add(a, std::span(b), c);
  float result = 0;
  dot(c, b, View(&result, {}));
  EXPECT_EQ(result, 5 * 4 + 7 * 5 + 9 * 6);
}

TEST(Runtime, TensorsCheckWhatIsRead) {
  Tensor tensor({2, 3}, DType::int32);
  EXPECT_THROW(tensor.to_vector<float>(), TypeError);
  EXPECT_THROW(tensor.item<int>(), ValueError);
  EXPECT_THROW(Tensor::from(tensor.view().permute({1, 0}), {}), ValueError);
  EXPECT_THROW(Tensor({-1}, DType::int32), ValueError);
}

TEST(Runtime, InfoDescribesThisMachine) {
  EXPECT_EQ(static_cast<int>(info().gpus.size()), cuda_device_count());
  EXPECT_EQ("cpu_" + info().cpu_instruction_set, all_backends().front().name);
  EXPECT_THROW(set_num_threads(0), ValueError);
}

ON_EVERY_BACKEND(Guest);

TEST_P(Guest, CallsFromManyThreads) {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int id = 1; id <= 4; ++id) {
    threads.emplace_back([id, on = device()] {
      Tensor x({1 << 19}, DType::float32, on);
      Tensor out({}, DType::float32, on);
      for (int round = 0; round < scaled(5); ++round) {
        fill(x, id + round);
        sum(x, out);
        EXPECT_EQ(out.item<float>(), static_cast<float>((id + round) << 19));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Runtime, ACallThatNeedsFewThreadsLeavesTheSharedPoolAlone) {
  const int before = omp_get_max_threads();
  const int chosen_before = num_threads();
  omp_set_num_threads(6);
  set_num_threads(6);            // as by default, which earlier tests have changed
  std::vector<float> x(100000);  // enough for two or three threads
  std::set<pid_t> seen;
  for (int round = 0; round < 20; ++round) {
#pragma omp parallel
#pragma omp critical
    seen.insert(gettid());
    fill(x, round);
  }
  EXPECT_EQ(seen.size(), 6U);
  omp_set_num_threads(before);
  set_num_threads(chosen_before);
}

TEST(Runtime, AChosenCountLimitsTheThreadsThatStart) {
  const int before = num_threads();
  set_num_threads(2);
  std::thread([] {  // a new thread has no pool yet
    omp_set_num_threads(6);
    std::atomic<int> team{0};
    detail::parallel_for(100, 1e9, [&](auto, auto) { team = omp_get_num_threads(); });
    EXPECT_EQ(team, 2);
  })
      .join();
  set_num_threads(before);
}

TEST(Runtime, AForkedChildDoesNotHang) {
  const int threads = num_threads();
  set_num_threads(4);
  std::vector<double> x(1 << 20);
  const auto works = [&] {
    double total = 0;
    fill(x, 3);
    sum(x, View(&total, {}));
    return total == 3 << 20;
  };
  ASSERT_TRUE(works());
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(works() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  set_num_threads(threads);
}

}  // namespace
}  // namespace gridstride::test
