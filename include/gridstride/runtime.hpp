// Information about the build and the machine, synchronisation, and threads.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gridstride/device.hpp"

namespace gridstride {

/// Describes one GPU.
struct GpuInfo {
  std::string name;
  /// 90 for sm_90.
  int compute_capability = 0;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
};

/// Describes this build of the library, and the devices that it can use.
struct Info {
  std::string version;
  /// The architectures that the kernels were built for; empty in a CPU-only build.
  std::string cuda_architectures;
  std::vector<GpuInfo> gpus;
  /// The vector instruction set that the CPU back end uses here.
  std::string cpu_instruction_set;
  int num_threads = 0;
};

/// Queries the build and the machine. It initialises CUDA, after which a forked child cannot use a
/// GPU.
Info info();

/// The number of GPUs. It is 0 in a CPU-only build, and without a driver.
int cuda_device_count();

/// The first GPU if there is one, else the CPU.
Device best_device();

/// Waits for the work queued on `stream`. If one of its kernels met bad data, such as an index out
/// of range, this throws the error.
void synchronize(Device device, Stream stream = {});

/// Waits for all work on every GPU that the library has used, and throws if a kernel met bad data.
void synchronize();

/// Sets the most threads that a CPU operator uses. The default is OpenMP's. No result depends on
/// it.
void set_num_threads(int count);

/// The most threads that a CPU operator uses. It is 1 in a forked child, where OpenMP cannot be
/// used.
int num_threads();

}  // namespace gridstride
