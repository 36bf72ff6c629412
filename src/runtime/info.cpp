#include <hwy/targets.h>

#include "gridstride/runtime.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {

const char* detail::cuda::architectures() { return GRIDSTRIDE_CUDA_ARCHITECTURES; }

Info info() {
  const auto usable = hwy::SupportedTargets() & HWY_TARGETS;
  Info result{.version = GRIDSTRIDE_VERSION,
              .cuda_architectures = detail::cuda::architectures(),
              .gpus = {},
              .cpu_instruction_set = hwy::TargetName(usable & -usable),  // the lowest bit is best
              .num_threads = num_threads()};
  for (int device = 0; device < cuda_device_count(); ++device) {
    result.gpus.push_back(detail::cuda::describe(device));
  }
  return result;
}

int cuda_device_count() { return detail::cuda::device_count(); }

Device best_device() { return cuda_device_count() > 0 ? Device::cuda() : Device::cpu(); }

}  // namespace gridstride
