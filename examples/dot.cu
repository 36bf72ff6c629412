// A dot product in three steps, with the time and the error of each.
#include <cmath>
#include <gridstride/kit/exact_sum.cuh>
#include <gridstride/kit/grid_launcher.cuh>
#include <numeric>
#include <random>

#include "support.cuh"

namespace {

constexpr int threads = 256;

/// Step 1: a tree in shared memory. The host adds up the blocks' sums.
__global__ void dot_by_tree(const float* a, const float* b, int count, float* block_sums) {
  __shared__ float sums[threads];
  float sum = 0;
  for (const int i : kit::grid_stride(count)) sum = fmaf(a[i], b[i], sum);
  sums[threadIdx.x] = sum;
  for (int half = threads / 2; half > 0; half /= 2) {
    __syncthreads();  // outside the branch, so that every thread reaches it
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sums[0];
}

/// Step 2: one launch, which leaves the result on the device.
__global__ void dot_by_grid(kit::GridTicket ticket, const float* a, const float* b, int count,
                            float* result) {
  __shared__ kit::ReduceStorage<float> storage;
  kit::Grid grid(ticket);
  float sum = 0;
  for (const int i : kit::grid_stride(count)) sum = fmaf(a[i], b[i], sum);
  if (!grid.all_sum(sum, storage)) return;
  if (blockIdx.x == 0 && threadIdx.x == 0) *result = sum;
}

/// Step 3: the same with an exact sum.
__global__ void dot_exactly(kit::GridTicket ticket, const float* a, const float* b, int count,
                            float* result) {
  __shared__ kit::AtomicExactSum<float> storage;
  kit::Grid grid(ticket);
  kit::ExactSum<float> sum;
  for (const int i : kit::grid_stride(count)) sum.add_product(a[i], b[i]);
  if (!grid.all_sum(sum, storage)) return;
  if (blockIdx.x == 0 && threadIdx.x == 0) *result = sum.round();
}

}  // namespace

int main() {
  return run_on_gpu("A dot product of 2^24 float32 values", [] {
    constexpr int count = 1 << 24;
    std::mt19937 engine;
    std::normal_distribution<float> normal;
    std::vector<float> x(count);
    std::vector<float> y(count);
    long double reference = 0;  // it holds each product, with 16 bits or more to spare
    for (int i = 0; i < count; ++i) {
      x[i] = normal(engine);
      y[i] = normal(engine);
      reference += static_cast<long double>(x[i]) * y[i];
    }
    const DeviceVector<float> a(x);
    const DeviceVector<float> b(y);
    const DeviceVector<float> result(1);
    kit::GridLauncher launcher;

    // Each step runs on the grid that fills the device, and then on one of 100 blocks.
    const auto by_tree = [&](std::int64_t most_blocks) {
      const std::int64_t blocks = std::min(
          kit::plan_grid_stride(count, kit::device_limits(), threads, 1).blocks, most_blocks);
      return [&, blocks, sums = std::make_shared<DeviceVector<float>>(blocks)] {
        kit::launch("dot", dot_by_tree, {blocks, threads}, nullptr, a.data(), b.data(), count,
                    sums->data());
        const std::vector<float> on_host = sums->read();
        return std::accumulate(on_host.begin(), on_host.end(), 0.0F);
      };
    };
    const auto in_one_launch = [&](auto kernel) {
      return [&, kernel](std::int64_t most_blocks) {
        return [&, kernel, plan = kit::plan_cooperative(kernel, most_blocks, threads)] {
          launcher.launch("dot", kernel, plan, a.data(), b.data(), count, result.data());
          const float on_host = result.read()[0];
          launcher.check();
          return on_host;
        };
      };
    };
    const auto unit = std::ldexp(1.0L, std::ilogb(reference) - 23);
    const auto worst_error = [&](const char* name, auto on_grid) {
      const auto full = on_grid(count);
      const auto error = [&](float value) {
        return static_cast<double>((value - reference) / unit);
      };
      const double errors[] = {error(full()), error(on_grid(100)())};
      std::printf("%-12s %8.1f %12.2f %12.2f\n", name, microseconds(full), errors[0], errors[1]);
      return std::max(std::abs(errors[0]), std::abs(errors[1]));
    };
    std::printf("%-12s %8s %25s\n", "", "us", "error in ulps, on 2 grids");
    return worst_error("tree", by_tree) < 1000 &&
           worst_error("one launch", in_one_launch(dot_by_grid)) < 1000 &&
           worst_error("exact", in_one_launch(dot_exactly)) <= 0.5;
  });
}
