// A kernel that is safe at any size, and its launch.
#include <gridstride/kit/launch.cuh>
#include <gridstride/kit/range.hpp>

#include "support.cuh"

__global__ void square(float* x, std::int64_t count) {
  for (const std::int64_t i : kit::grid_stride(count)) x[i] *= x[i];
}

int main() {
  return run_on_gpu("Squares", [] {
    const std::int64_t count = 20'000'001;
    const DeviceVector<float> x(std::vector<float>(count, 3));
    const kit::LaunchPlan plan = kit::plan_grid_stride(count, kit::device_limits());
    kit::launch("square", square, plan, cudaStreamPerThread, x.data(), count);
    return x.read() == std::vector<float>(count, 9);
  });
}
