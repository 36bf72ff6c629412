// What the kit's examples share: device memory, timing, and what to do without a GPU.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <gridstride/kit/launch.cuh>
#include <memory>
#include <string_view>
#include <vector>

namespace kit = gridstride::kit;

inline void ok(cudaError_t status) { kit::check_cuda(status, "example"); }

template <class T>
class DeviceVector {
 public:
  /// Zeros.
  explicit DeviceVector(std::size_t count) : count_(count) {
    T* data = nullptr;
    ok(cudaMalloc(&data, count * sizeof(T)));
    data_.reset(data);
    ok(cudaMemset(data, 0, count * sizeof(T)));
  }

  explicit DeviceVector(const std::vector<T>& values) : DeviceVector(values.size()) {
    ok(cudaMemcpy(data(), values.data(), count_ * sizeof(T), cudaMemcpyHostToDevice));
  }

  T* data() const { return data_.get(); }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    ok(cudaMemcpy(values.data(), data(), count_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  std::size_t count_;
  std::unique_ptr<T, cudaError_t (*)(void*)> data_{nullptr, cudaFree};
};

/// The median time of `work` by the host's clock, over five runs after one to warm up.
template <class Work>
double microseconds(const Work& work) {
  using Clock = std::chrono::steady_clock;
  work();
  double times[5];
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    work();
    time = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }
  std::sort(std::begin(times), std::end(times));
  return times[2];
}

/// The same for a launch, in batches of `calls`, each to its end on the GPU.
template <class Launch>
double gpu_microseconds(int calls, Launch launch) {
  const auto batch = [&] {
    for (int call = 0; call < calls; ++call) launch();
    ok(cudaDeviceSynchronize());
  };
  return microseconds(batch) / calls;
}

/// Runs `work`, which returns whether its results were right, and gives `main` its status. Without
/// a GPU it says that it skipped `what`, which is a failure under GRIDSTRIDE_REQUIRE_GPU=1.
template <class Work>
int run_on_gpu(const char* what, Work work) {
  cudaDeviceProp gpu;
  if (cudaGetDeviceProperties(&gpu, 0) != cudaSuccess) {
    const char* const required = std::getenv("GRIDSTRIDE_REQUIRE_GPU");
    const bool fails = required != nullptr && std::string_view(required) == "1";
    std::printf("%s, for there is no GPU: %s\n", fails ? "Failed" : "Skipped", what);
    return fails ? EXIT_FAILURE : EXIT_SUCCESS;
  }
  std::printf("%s, on an %s\n", what, gpu.name);
  if (work()) return EXIT_SUCCESS;
  std::puts("WRONG");
  return EXIT_FAILURE;
}
