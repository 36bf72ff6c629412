// c = a + b on a grid that has fewer threads than there are elements.
#include <gridstride/kit/range.hpp>
#include <numeric>

#include "../support.cuh"

namespace {

constexpr int count = 1'000'000;

__global__ void one_each(const float* a, const float* b, float* c, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}

__global__ void all_each(const float* a, const float* b, float* c, int n) {
  for (int i = 0; i < n; ++i) c[i] = a[i] + b[i];
}

__global__ void strided(const float* a, const float* b, float* c, int n) {
  for (const int i : kit::grid_stride(n)) c[i] = a[i] + b[i];
}

/// Returns whether every sum is right.
bool print_row(const char* name, decltype(strided)* kernel, kit::LaunchPlan plan, int calls) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  const DeviceVector<float> a(values), b(std::vector<float>(count, 0.5F)), c(count);
  const double time = gpu_microseconds(calls, [&] {
    kit::launch(name, kernel, plan, nullptr, a.data(), b.data(), c.data(), count);
  });
  const std::vector<float> sums = c.read();
  int right = 0;
  for (int i = 0; i < count; ++i) right += sums[i] == values[i] + 0.5F ? 1 : 0;
  std::printf("%-30s %7d %10d %13.1f\n", name, static_cast<int>(plan.blocks), right, time);
  return right == count;
}

}  // namespace

int main() {
  return run_on_gpu("Adding 10^6 floats in blocks of 256 threads", [] {
    std::printf("%-30s %7s %10s %13s\n", "", "blocks", "right sums", "microseconds");
    const kit::LaunchPlan small{.blocks = 128};
    print_row("a thread an element", one_each, small, 100);
    print_row("every thread, every element", all_each, small, 1);
    return print_row("grid_stride", strided, small, 100) &&
           print_row("grid_stride, plan_grid_stride", strided,
                     kit::plan_grid_stride(count, kit::device_limits()), 100);
  });
}
