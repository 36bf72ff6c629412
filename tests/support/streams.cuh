// Streams for tests: plain ones, ones that are confined to a few multiprocessors, and busy ones.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <memory>

#include "gridstride/kit/launch.cuh"

namespace gridstride::test {

inline void ok(cudaError_t status) { kit::check_cuda(status, "test"); }

using OwnStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;

inline OwnStream new_stream() {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

/// Calls a function of the driver, which the tests do not link so that they load without one.
#define DRIVER_CALL(function, ...)                                                \
  EXPECT_EQ(reinterpret_cast<decltype(&(function))>(                              \
                dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))(__VA_ARGS__), \
            CUDA_SUCCESS)

#if CUDA_VERSION >= 12050
/// A green context of so many multiprocessors, and a stream of it.
class Partition {
 public:
  explicit Partition(unsigned multiprocessors) {
    ok(cudaFree(nullptr));
    CUdevResource whole{};
    CUdevResource part{};
    unsigned parts = 1;
    // Hopper grants fewer than 8 only without the promise that clusters fit.
    const unsigned flags =
        multiprocessors < 8 ? CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING : 0;
    CUdevResourceDesc description = nullptr;
    DRIVER_CALL(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER_CALL(cuDevSmResourceSplitByCount, &part, &parts, &whole, nullptr, flags,
                multiprocessors);
    DRIVER_CALL(cuDevResourceGenerateDesc, &description, &part, 1);
    DRIVER_CALL(cuGreenCtxCreate, &context_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    DRIVER_CALL(cuGreenCtxStreamCreate, &stream_, context_, CU_STREAM_NON_BLOCKING, 0);
  }
  ~Partition() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
    DRIVER_CALL(cuGreenCtxDestroy, context_);
  }
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;

  cudaStream_t stream() const { return stream_; }

 private:
  CUgreenCtx context_ = nullptr;
  cudaStream_t stream_ = nullptr;
};
#endif

struct HoldFlags {
  int has_started;
  int must_end;
};

/// A template, so that several test files may define it.
template <class Flags>
__global__ void hold(volatile Flags* flags) {
  constexpr long long most_cycles = 10'000'000'000;
  const long long start = clock64();
  if (threadIdx.x == 0) {
    flags->has_started = 1;
    while (flags->must_end == 0 && clock64() - start < most_cycles) __nanosleep(100000);
  }
  __syncthreads();
}

/// A kernel that holds half of the GPU's multiprocessors until it is destroyed, as a posted receive
/// would. It gives up after a few seconds, so that a call which waits for it fails and does not
/// hang.
class LongKernel {
 public:
  LongKernel() {
    ok(cudaHostAlloc(&flags_, sizeof(HoldFlags), cudaHostAllocMapped));
    *flags_ = {};
    const kit::DeviceLimits device = kit::device_limits();
    kit::launch("hold", hold<HoldFlags>,
                {kit::max(device.multiprocessors / 2, 1), kit::max_block_threads,
                 static_cast<std::size_t>(device.shared_bytes_per_block)},
                stream_.get(), flags_);
    while (static_cast<volatile int&>(flags_->has_started) == 0 && is_running()) continue;
  }
  ~LongKernel() {
    static_cast<volatile int&>(flags_->must_end) = 1;
    cudaStreamSynchronize(stream_.get());
    cudaFreeHost(flags_);
  }
  LongKernel(const LongKernel&) = delete;
  LongKernel& operator=(const LongKernel&) = delete;

  bool is_running() const { return cudaStreamQuery(stream_.get()) == cudaErrorNotReady; }

 private:
  OwnStream stream_ = new_stream();
  HoldFlags* flags_ = nullptr;
};

}  // namespace gridstride::test
