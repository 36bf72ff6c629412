// Sums of rows of CUDA's own float16, which start at any alignment.
#include <cuda_fp16.h>

#include <gridstride/kit/pack.cuh>
#include <gridstride/kit/reduce.cuh>

#include "support.cuh"

/// A block of one warp takes each row.
__global__ void sum_rows(const __half* rows, std::int64_t width, float* sums) {
  using Pack = kit::Pack<__half>;
  const __half* const row = rows + blockIdx.x * width;
  const kit::PackPlan plan = kit::split_row(row, width);
  float sum = 0;
  for (const std::int64_t i : kit::block_stride(plan.packs)) {
    const Pack pack = Pack::load(row + plan.head + i * Pack::width);
#pragma unroll
    for (int k = 0; k < Pack::width; ++k) sum += pack.wide(k);
  }
  for (const int edge : kit::block_stride(plan.edges()))
    sum += kit::widen(row[plan.edge_index(edge)]);
  sum = kit::warp_all_reduce(sum, [](float a, float b) { return a + b; });
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

int main() {
  return run_on_gpu("Sums of rows", [] {
    const int count = 100;
    const int width = 4099;  // in float16, a sum of ones stops at 2048
    const DeviceVector<__half> rows(std::vector<__half>(count * width, kit::narrow<__half>(1)));
    const DeviceVector<float> sums(count);
    kit::launch("sum_rows", sum_rows, {count, kit::warp_size}, nullptr, rows.data(), width,
                sums.data());
    return sums.read() == std::vector<float>(count, width);
  });
}
