// The ways by which an operator can reach its one answer.
#pragma once

#include <gtest/gtest.h>

#include <utility>

#include "ops/reduce/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::test {

/// While it lives, this thread's calls are planned for such a GPU.
class PretendedGpu {
 public:
  explicit PretendedGpu(std::optional<kit::DeviceLimits> limits)
      : before_(std::exchange(detail::cuda::pretended_limits, limits)) {}
  ~PretendedGpu() { detail::cuda::pretended_limits = before_; }
  PretendedGpu(const PretendedGpu&) = delete;
  PretendedGpu& operator=(const PretendedGpu&) = delete;

 private:
  std::optional<kit::DeviceLimits> before_;
};

/// Calls `check(overrides)` for the usual way to a sum and for the exact pass alone. On a GPU it
/// then plans both for a small one.
template <class Check>
void on_every_code_path(Device device, Check check) {
  using Limits = std::optional<kit::DeviceLimits>;
  const std::array<Limits, 4> limits{Limits(), Limits(), kit::DeviceLimits{3},
                                     kit::DeviceLimits{1}};
  for (int road = 0; road < (device.is_cuda() ? 4 : 2); ++road) {
    SCOPED_TRACE("road " + std::to_string(road));
    const PretendedGpu pretended(limits[road]);
    check(detail::ReductionOverrides{road % 2 == 1});
  }
}

}  // namespace gridstride::test
