// The GPU's baselines: the CUDA runtime, CUB, cuBLAS and the two textbook kernels.
#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_transform.cuh>

#include "cases.hpp"
#include "gridstride/kit/launch.cuh"

namespace gridstride::bench {
namespace {

void ok(cudaError_t status) { kit::check_cuda(status, "benchmark"); }

void ok(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw DeviceError(cublasGetStatusString(status));
}

__global__ void textbook_add(const float* a, const float* b, float* c, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    c[i] = a[i] + b[i];
  }
}

/// Leaves one partial sum a block, for the host to add.
__global__ void textbook_dot(const float* a, const float* b, float* partials, int count) {
  __shared__ float sums[256];
  float own = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    own += a[i] * b[i];
  }
  sums[threadIdx.x] = own;
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) partials[blockIdx.x] = sums[0];
}

template <class T>
Baseline cub_add(const ConstView& a, const ConstView& b, const View& out) {
  return {"CUB", [=] {
            ok(cub::DeviceTransform::Transform(cuda::std::tuple(pointer<T>(a), pointer<T>(b)),
                                               pointer<T>(out), static_cast<int>(out.count()),
                                               cuda::std::plus<T>()));
          }};
}

template <class T>
struct Constant {
  __device__ T operator()() const { return T(1.5F); }
};

template <class T>
Baseline cub_fill(const View& out) {
  return {"CUB", [=] {
            ok(cub::DeviceTransform::Transform(cuda::std::tuple<>(), pointer<T>(out),
                                               static_cast<int>(out.count()), Constant<T>()));
          }};
}

std::vector<Baseline> fill_baselines(const View& out) {
  const std::size_t bytes = out.count() * size_of(out.dtype());
  return {{"cudaMemset", [=] { ok(cudaMemsetAsync(out.data(), 0x3f, bytes)); }},
          out.dtype() == DType::float32 ? cub_fill<float>(out) : cub_fill<__nv_bfloat16>(out)};
}

std::vector<Baseline> add_baselines(const ConstView& a, const ConstView& b, const View& out) {
  if (out.dtype() != DType::float32) return {cub_add<__nv_bfloat16>(a, b, out)};
  return {cub_add<float>(a, b, out), {"textbook", [=] {
                                        textbook_add<<<128, 128>>>(
                                            pointer<float>(a), pointer<float>(b),
                                            pointer<float>(out), out.count());
                                      }}};
}

Baseline cublas_dot(cublasHandle_t handle, const ConstView& a, const ConstView& b,
                    const View& out) {
  constexpr cudaDataType types[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  const cudaDataType type = types[static_cast<int>(a.dtype())];
  return {"cuBLAS", [=] {
            ok(cublasDotEx(handle, static_cast<int>(a.count()), a.data(), type, 1, b.data(), type,
                           1, out.data(), type, type == CUDA_R_64F ? type : CUDA_R_32F));
          }};
}

}  // namespace

void bench_cuda(Bench& bench) {
  cublasHandle_t handle = nullptr;
  ok(cublasCreate(&handle));
  ok(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));  // like ours, it need not wait
  constexpr std::size_t workspace_bytes = 1 << 20;
  const Tensor workspace({workspace_bytes / 4}, DType::float32, bench.device());
  float* const temporary = pointer<float>(workspace);

  const auto dot_baselines = [=](const ConstView& a, const ConstView& b, const View& out) {
    std::vector<Baseline> baselines{cublas_dot(handle, a, b, out)};
    if (a.dtype() != DType::float32) return baselines;
    baselines.push_back({"textbook", [=] {
                           textbook_dot<<<32, 256>>>(pointer<float>(a), pointer<float>(b),
                                                     temporary, a.count());
                         }});
    return baselines;
  };
  const auto sum_baselines = [=](const ConstView& x, const View& out) -> std::vector<Baseline> {
    if (x.dtype() != DType::float32) return {};
    return {{"CUB", [=] {
               std::size_t bytes = workspace_bytes;
               ok(cub::DeviceReduce::Sum(temporary, bytes, pointer<float>(x), pointer<float>(out),
                                         static_cast<int>(x.count())));
             }}};
  };
  const Baselines baselines{fill_baselines, add_baselines, dot_baselines, sum_baselines};
  bench_elementwise(bench, 28, baselines);
  bench_reductions(bench, 28, baselines);
  bench_axes(bench, 28);
  bench_scatter(bench, 28);
  bench_index(bench, 26);
  bench_kit(bench);
  ok(cublasDestroy(handle));
}

}  // namespace gridstride::bench
