// Chooses the kernels of a resampling on the GPU.
#include "ops/resample/problem.hpp"

namespace gridstride::detail {

void resample_cuda(const Call& call, const Resampling&) {
  fail<DeviceError>(call.name(), "there is no GPU kernel for it");
}

}  // namespace gridstride::detail
