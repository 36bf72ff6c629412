// The code paths by which a sum can reach its one answer.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <utility>

#include "exact/first_pass.hpp"
#include "exact/force_exact.hpp"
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

/// Calls `check()` with the usual passes, and with the exact pass alone. On a GPU it then plans
/// both for a small one, and last takes the first pass that the device would not.
template <class Check>
void on_every_code_path(Device device, Check check) {
  using Limits = std::optional<kit::DeviceLimits>;
  const std::array<Limits, 4> limits{Limits(), Limits(), kit::DeviceLimits{3},
                                     kit::DeviceLimits{1}};
  for (int path = 0; path < (device.is_cuda() ? 4 : 2); ++path) {
    SCOPED_TRACE("code path " + std::to_string(path));
    const PretendedGpu pretended(limits[path]);
    const detail::ForceExactPass forced(path % 2 == 1);
    check();
  }
  if (device.is_cpu()) return;
  SCOPED_TRACE("the other first pass");
  using detail::FirstPass;
  const detail::ForceFirstPass other(
      detail::first_pass() == FirstPass::float32 ? FirstPass::float64 : FirstPass::float32);
  check();
}

}  // namespace gridstride::test
