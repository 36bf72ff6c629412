// Kernel launches that check their plan before and their status after.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "gridstride/kit/error.hpp"
#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::kit {

/// Throws `MemoryError` or `DeviceError`, naming `where`, unless `status` is success.
inline void check_cuda(cudaError_t status, std::string_view where) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // the exception reports it; someone else's next check must not
  if (status == cudaErrorMemoryAllocation) {
    gridstride::detail::fail<MemoryError>(where, "out of device memory");
  }
  gridstride::detail::fail<DeviceError>(where, cudaGetErrorString(status), " (",
                                        cudaGetErrorName(status), ")");
}

/// The limits of the current device.
inline DeviceLimits device_limits() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "device_limits");
  const auto read = [device](cudaDeviceAttr attribute) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "device_limits");
    return value;
  };
  return {.multiprocessors = read(cudaDevAttrMultiProcessorCount),
          .threads_per_multiprocessor = read(cudaDevAttrMaxThreadsPerMultiProcessor),
          .shared_bytes_per_block = read(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .compute_capability = 10 * read(cudaDevAttrComputeCapabilityMajor) +
                                read(cudaDevAttrComputeCapabilityMinor)};
}

struct KernelTraits {
  /// How many of its blocks one multiprocessor holds.
  int blocks_per_multiprocessor;
  /// What its source was compiled for, 90 for sm_90. It can be older than the device.
  int architecture;
};

/// What the current device makes of `kernel`. Each thread remembers the answers, since asking
/// takes longer than a launch.
template <class... Parameters>
KernelTraits kernel_traits(void (*kernel)(Parameters...), int threads) {
  thread_local std::map<std::tuple<std::uintptr_t, int, int>, KernelTraits> known;
  int device = 0;
  check_cuda(cudaGetDevice(&device), "kernel_traits");
  const std::tuple key(reinterpret_cast<std::uintptr_t>(kernel), device, threads);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  cudaFuncAttributes attributes;
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "kernel_traits");
  int blocks = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, 0),
             "kernel_traits");
  return known[key] = {blocks, attributes.ptxVersion};
}

/// Launches `kernel(arguments...)`, or throws an error that begins with `name`. A plan of no
/// blocks launches nothing. It does not wait for the kernel.
template <class... Parameters, class... Arguments>
void launch(std::string_view name, void (*kernel)(Parameters...), const LaunchPlan& plan,
            cudaStream_t stream, Arguments&&... arguments) {
  if (plan.blocks < 0 || plan.blocks > max_grid_blocks || plan.threads < 1 ||
      plan.threads > max_block_threads) {
    gridstride::detail::fail<ValueError>(name, "expected from 0 to ", max_grid_blocks,
                                         " blocks of 1 to 1024 threads, got ", plan.blocks, " of ",
                                         plan.threads);
  }
  if (plan.blocks == 0) return;
  if (plan.shared_bytes > 32 * 1024) {  // with the kernel's static part it may pass 48 KiB
    // Always the most: asking for this plan's size would race with another thread's plan.
    cudaFuncAttributes attributes;
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), name);
    const int most =
        device_limits().shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes);
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
               name);
  }

  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (plan.cooperative) {
    attributes[count].id = cudaLaunchAttributeCooperative;
    attributes[count++].val.cooperative = 1;
  }
  if (plan.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(plan.cluster_blocks), 1, 1};
  }
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(plan.blocks)),
                                  dim3(static_cast<unsigned>(plan.threads)),
                                  plan.shared_bytes,
                                  stream,
                                  attributes,
                                  count};
  check_cuda(cudaLaunchKernelEx(&config, kernel, std::forward<Arguments>(arguments)...), name);
}

}  // namespace gridstride::kit
