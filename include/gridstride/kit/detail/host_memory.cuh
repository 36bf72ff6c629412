// Set-up that may happen while a stream is being captured, and host memory that kernels write to.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <mutex>
#include <string_view>

#include "gridstride/kit/launch.cuh"

namespace gridstride::detail {

/// Lets this thread make set-up calls that a stream's capture would otherwise forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The device's address for whole pages of host memory, which it registers with CUDA unless they
/// still are. `cudaDeviceReset` ends the registration, but the memory stays valid for the host.
inline void* map_host_memory(void* memory, std::size_t bytes, std::string_view where) {
  // No call here fails in ordinary use, since compute-sanitizer would report it in users' programs.
  cudaPointerAttributes attributes{};
  const auto is_registered = [&] {
    kit::check_cuda(cudaPointerGetAttributes(&attributes, memory), where);
    return attributes.type == cudaMemoryTypeHost;
  };
  if (!is_registered()) {
    static std::mutex registering;
    const std::lock_guard lock(registering);
    const RelaxedCapture relaxed;
    if (!is_registered()) {
      kit::check_cuda(
          cudaHostRegister(memory, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
          where);
    }
  }
  if (attributes.devicePointer != nullptr) return attributes.devicePointer;
  // It was not registered, or this thread has no context yet.
  void* address = nullptr;
  kit::check_cuda(cudaHostGetDevicePointer(&address, memory, 0), where);
  return address;
}

}  // namespace gridstride::detail
