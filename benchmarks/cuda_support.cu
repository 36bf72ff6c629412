// The harness's needs on the GPU.
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "harness.hpp"
#include "random.hpp"

namespace gridstride::bench {
namespace {

template <class T>
__global__ void randomize(T* values, std::int64_t count, unsigned seed) {
  for (const std::int64_t i : kit::grid_stride(count)) values[i] = random_value<T>(seed, i);
}

void ok(cudaError_t status) { kit::check_cuda(status, "benchmark"); }

}  // namespace

double cuda_seconds(const Work& work, int calls) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  ok(cudaEventCreate(&start));
  ok(cudaEventCreate(&stop));
  ok(cudaEventRecord(start));
  for (int call = 0; call < calls; ++call) work();
  ok(cudaEventRecord(stop));
  ok(cudaEventSynchronize(stop));
  ok(cudaGetLastError());
  float milliseconds = 0;
  ok(cudaEventElapsedTime(&milliseconds, start, stop));
  ok(cudaEventDestroy(start));
  ok(cudaEventDestroy(stop));
  return milliseconds / 1e3 / calls;
}

void cuda_copy(const View& destination, const ConstView& source) {
  ok(cudaMemcpyAsync(destination.data(), source.data(), source.count() * size_of(source.dtype()),
                     cudaMemcpyDeviceToDevice));
}

void cuda_randomize(const View& values, unsigned seed) {
  dispatch(values.dtype(), [&]<class T>(T) {
    kit::launch("randomize", randomize<T>,
                kit::plan_grid_stride(values.count(), kit::device_limits()), nullptr,
                static_cast<T*>(values.data()), values.count(), seed);
  });
}

}  // namespace gridstride::bench
