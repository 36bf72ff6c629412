// A kernel adds to an output that nobody has cleared, three times over.
#include <gridstride/kit/atomic.cuh>

#include "../support.cuh"

namespace {

constexpr int count = 1000;

__global__ void count_items(int* total) {
  for ([[maybe_unused]] const int i : kit::grid_stride(count)) kit::atomic_add(total, 1);
}

int count_in_new_memory(bool clears) {
  int* total = nullptr;
  ok(cudaMalloc(&total, sizeof(int)));
  if (clears) ok(cudaMemsetAsync(total, 0, sizeof(int)));
  kit::launch("count_items", count_items, {4, 256}, nullptr, total);
  int result = 0;
  ok(cudaMemcpy(&result, total, sizeof(int), cudaMemcpyDeviceToHost));
  ok(cudaFree(total));
  return result;
}

}  // namespace

int main() {
  return run_on_gpu("Counting 1000 items in memory from cudaMalloc", [] {
    // As in any real program, other memory is in use. So the driver keeps the page, and reuses it.
    const DeviceVector<int> other(1);
    bool is_right = true;
    for (const bool clears : {false, true}) {
      std::printf("%-12s", clears ? "cleared" : "not cleared");
      for (int run = 0; run < 3; ++run) {
        const int result = count_in_new_memory(clears);
        std::printf(" %6d", result);
        is_right &= !clears || result == count;
      }
      std::puts("");
    }
    return is_right;
  });
}
