#include "runtime/cuda.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <future>
#include <thread>

#include "gridstride/kit/detail/host_memory.cuh"
#include "gridstride/kit/launch.cuh"

namespace gridstride::detail::cuda {
namespace {

using kit::check_cuda;

/// The few driver functions that the runtime has no form of. The library does not link the driver,
/// so that it loads without one. Use them only where `device_count()` is not 0.
struct Driver {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library, name));
  }

  decltype(&cuCtxGetCurrent) get_context = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set_context = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(&cuDevicePrimaryCtxGetState) get_state =
      find<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  return driver().get_state(device, &flags, &active) == CUDA_SUCCESS && active != 0;
}

struct Properties {
  kit::DeviceLimits limits;
  int float64_cost;
};

/// Those of the current device. Each thread keeps the last that it has asked for.
const Properties& properties() {
  thread_local int known_device = -1;
  thread_local Properties known{};
  if (const int device = current_device("limits"); device != known_device) {
    known.limits = kit::device_limits();
    check_cuda(cudaDeviceGetAttribute(&known.float64_cost,
                                      cudaDevAttrSingleToDoublePrecisionPerfRatio, device),
               "limits");
    known_device = device;
  }
  return known;
}

struct DeviceQuery {
  int devices = 0;
  cudaError_t status = cudaSuccess;
};

const DeviceQuery& device_query() {
  static const DeviceQuery result = [] {
    DeviceQuery found;
    found.status = cudaGetDeviceCount(&found.devices);
    if (found.status != cudaSuccess) found.devices = 0;
    cudaGetLastError();
    return found;
  }();
  return result;
}

}  // namespace

int device_count() { return device_query().devices; }

std::string why_no_device() { return cudaGetErrorString(device_query().status); }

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

void set_device(int device, std::string_view where) { check_cuda(cudaSetDevice(device), where); }

void* current_context() {
  CUcontext context = nullptr;
  driver().get_context(&context);
  return context;
}

void restore_device(int device, void* context) noexcept {
  if (has_context(device)) cudaSetDevice(device);  // which would otherwise make one
  driver().set_context(static_cast<CUcontext>(context));
}

int runtime_version() { return CUDART_VERSION; }

void wait_for_device(int device, std::chrono::seconds limit) {
  if (!has_context(device)) return;
  // CUDA has no wait with a time limit, so another thread waits.
  std::packaged_task<void()> wait([device] {
    if (cudaSetDevice(device) == cudaSuccess) cudaDeviceSynchronize();
  });
  const std::future<void> done = wait.get_future();
  std::thread waiter(std::move(wait));
  done.wait_for(limit) == std::future_status::ready ? waiter.join() : waiter.detach();
}

void push_range(const char* name) { nvtxRangePushA(name); }

void pop_range() { nvtxRangePop(); }

kit::DeviceLimits limits() { return pretended_limits ? *pretended_limits : properties().limits; }

int float64_cost() { return properties().float64_cost; }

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

void clear(void* memory, std::size_t bytes, const Call& call) {
  check_cuda(cudaMemsetAsync(memory, 0, bytes, call.stream().handle), call.name());
}

void* map_to_device(void* memory, std::size_t bytes) {
  return map_host_memory(memory, bytes, "fault reports");
}

}  // namespace gridstride::detail::cuda
