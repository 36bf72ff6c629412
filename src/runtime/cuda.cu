#include "runtime/cuda.hpp"

#include <nvtx3/nvToolsExt.h>

#include <cstdint>
#include <map>
#include <mutex>

#include "gridstride/kit/launch.cuh"

namespace gridstride::detail::cuda {
namespace {

using kit::check_cuda;

/// Lets this thread make set-up calls that another stream's capture would otherwise forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// One pool a device. Under capture CUDA turns its calls into nodes, so the graph owns the memory.
class PoolAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Device device, cudaStream_t stream) override {
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    check_cuda(cudaMallocFromPoolAsync(&memory, bytes, pool(device.index()), stream), "scratch");
    return memory;
  }

  void deallocate(void* memory, Device, cudaStream_t stream) noexcept override {
    const RelaxedCapture relaxed;
    cudaFreeAsync(memory, stream);
  }

 private:
  cudaMemPool_t pool(int device) {
    const std::scoped_lock lock(mutex_);
    cudaMemPool_t& pool = pools_[device];
    if (pool != nullptr) return pool;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    check_cuda(cudaMemPoolCreate(&pool, &properties), "scratch");
    // Keep this much between calls: asking the driver again costs far more than a kernel.
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "scratch");
    std::uint64_t kept_bytes = total_bytes / 64;
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
               "scratch");
    // Never make one stream wait for another in order to reuse its memory.
    int off = 0;
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &off),
               "scratch");
    return pool;
  }

  std::mutex mutex_;
  std::map<int, cudaMemPool_t> pools_;
};

struct Census {
  int devices = 0;
  cudaError_t status = cudaSuccess;
};

const Census& census() {
  static const Census result = [] {
    Census found;
    found.status = cudaGetDeviceCount(&found.devices);
    if (found.status != cudaSuccess) found.devices = 0;
    cudaGetLastError();
    return found;
  }();
  return result;
}

}  // namespace

int device_count() { return census().devices; }

std::string why_no_device() { return cudaGetErrorString(census().status); }

GpuInfo describe(int device) {
  cudaDeviceProp properties;
  check_cuda(cudaGetDeviceProperties(&properties, device), "info");
  return {properties.name, 10 * properties.major + properties.minor, properties.multiProcessorCount,
          properties.totalGlobalMem};
}

int current_device(std::string_view where) {
  int device = 0;
  check_cuda(cudaGetDevice(&device), where);
  return device;
}

int exchange_device(int device, std::string_view where) {
  const int previous = current_device(where);
  if (previous != device) check_cuda(cudaSetDevice(device), where);
  return previous;
}

void restore_device(int device) noexcept { cudaSetDevice(device); }

void push_range(const char* name) { nvtxRangePushA(name); }

void pop_range() { nvtxRangePop(); }

kit::DeviceLimits limits() { return pretended_limits ? *pretended_limits : kit::device_limits(); }

void* allocate(std::size_t bytes, std::string_view where) {
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, bytes), where);
  return memory;
}

void free(void* memory) noexcept { cudaFree(memory); }

void copy(void* destination, const void* source, std::size_t bytes, std::string_view where) {
  check_cuda(cudaDeviceSynchronize(), where);
  check_cuda(cudaMemcpy(destination, source, bytes, cudaMemcpyDefault), where);
  check_cuda(cudaDeviceSynchronize(), where);
}

void synchronize_stream(cudaStream_t stream) {
  const RelaxedCapture relaxed;
  check_cuda(cudaStreamSynchronize(stream), "synchronize");
}

void synchronize_device() { check_cuda(cudaDeviceSynchronize(), "synchronize"); }

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status), "stream");
  return status != cudaStreamCaptureStatusNone;
}

void* allocate_mapped(std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check_cuda(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped), "faults");
  return memset(memory, 0, bytes);
}

cudaEvent_t record_event(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
             "event");
  check_cuda(cudaEventRecord(event, stream), "event");
  return event;
}

void make_stream_wait(cudaStream_t stream, cudaEvent_t event) {
  check_cuda(cudaStreamWaitEvent(stream, event), "event");
}

void synchronize_event(cudaEvent_t event) {
  const RelaxedCapture relaxed;
  check_cuda(cudaEventSynchronize(event), "event");
}

void destroy_event(cudaEvent_t event) noexcept { cudaEventDestroy(event); }

Allocator& default_allocator() {
  static auto* const allocator = new PoolAllocator;  // never destroyed: CUDA may go first at exit
  return *allocator;
}

}  // namespace gridstride::detail::cuda
