// What this build and this machine offer, and the library's few settings.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gridstride/device.hpp"

namespace gridstride {

struct GpuInfo {
  std::string name;
  /// 90 for sm_90.
  int compute_capability = 0;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
};

struct Info {
  std::string version;
  /// The architectures that the kernels were built for; empty in a CPU-only build.
  std::string cuda_architectures;
  std::vector<GpuInfo> gpus;
  /// The vector instruction set that the CPU back end uses here.
  std::string cpu_instruction_set;
  int num_threads = 0;
};

Info info();

/// 0 in a CPU-only build, and without a driver or a GPU.
int cuda_device_count();

/// The first GPU if there is one, else the CPU.
Device best_device();

/// Waits for the work queued on `stream`, and raises the bad data, if any, that its kernels met.
void synchronize(Device device, Stream stream = {});

/// The same for all work on every GPU that the library has used.
void synchronize();

/// Sets the most threads that a CPU operator uses. The default is OpenMP's. No result depends on
/// it.
void set_num_threads(int count);

/// 1 in a forked child, where OpenMP cannot be used.
int num_threads();

}  // namespace gridstride
