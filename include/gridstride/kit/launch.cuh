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
  /// How many the whole device holds.
  std::int64_t resident_blocks;
  /// What its source was compiled for, 90 for sm_90. It can be older than the device.
  int architecture;
};

namespace detail {

/// Lets `kernel` have more than 48 KiB of shared memory, if with its static part it may need that.
template <class... Parameters>
void allow_shared_bytes(void (*kernel)(Parameters...), std::size_t bytes, std::string_view where) {
  if (bytes == 0) return;
  // Always ask for the maximum: asking for this plan's size would race with another thread's plan.
  cudaFuncAttributes attributes;
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), where);
  const int most =
      device_limits().shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes);
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
             where);
}

}  // namespace detail

/// The occupancy and architecture of `kernel` on the current device. Each thread caches the
/// answers, since asking takes longer than a launch.
template <class... Parameters>
KernelTraits kernel_traits(void (*kernel)(Parameters...), int threads,
                           std::size_t shared_bytes = 0) {
  thread_local std::map<std::tuple<std::uintptr_t, int, int, std::size_t>, KernelTraits> known;
  int device = 0;
  check_cuda(cudaGetDevice(&device), "kernel_traits");
  const std::tuple key(reinterpret_cast<std::uintptr_t>(kernel), device, threads, shared_bytes);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  detail::allow_shared_bytes(kernel, shared_bytes, "kernel_traits");
  cudaFuncAttributes attributes;
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "kernel_traits");
  int blocks = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes),
             "kernel_traits");
  return known[key] = {blocks, std::int64_t{blocks} * device_limits().multiprocessors,
                       attributes.ptxVersion};
}

/// A launch of `blocks` blocks that wait for each other, or of as many as the current device holds
/// of this kernel, if that is fewer. Throws `ValueError` if it holds none.
template <class... Parameters>
LaunchPlan plan_cooperative(void (*kernel)(Parameters...), std::int64_t blocks, int threads = 256,
                            std::size_t shared_bytes = 0) {
  const bool is_sound = blocks >= 0 && threads >= 1 && threads <= max_block_threads;
  const std::int64_t resident =
      is_sound ? kernel_traits(kernel, threads, shared_bytes).resident_blocks : 0;
  if (resident == 0) {
    gridstride::detail::fail<ValueError>(
        "plan_cooperative", "expected blocks that the device can run, got ", blocks, " of ",
        threads, " threads and ", shared_bytes, " bytes of shared memory");
  }
  return {.blocks = kit::min(blocks, resident),
          .threads = threads,
          .shared_bytes = shared_bytes,
          .cooperative = true};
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
  if (plan.cooperative || plan.shared_bytes > 0) {  // `kernel_traits` also raises the shared limit
    const std::int64_t resident =
        kernel_traits(kernel, plan.threads, plan.shared_bytes).resident_blocks;
    if (plan.cooperative && plan.blocks > resident) {
      gridstride::detail::fail<ValueError>(
          name, "expected at most the ", resident, " blocks of ", plan.threads,
          " threads that can be resident at once, got ", plan.blocks);
    }
  }

  // Code for an older architecture cannot see its cluster, and would take each block for one.
  if (plan.cluster_blocks > 1) {
    const int architecture = kernel_traits(kernel, plan.threads, plan.shared_bytes).architecture;
    if (architecture < 90) {
      gridstride::detail::fail<ValueError>(
          name, "expected a kernel compiled for sm_90 or later to have clusters, got one for sm_",
          architecture);
    }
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
