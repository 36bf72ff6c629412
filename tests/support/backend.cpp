#include "support/backend.hpp"

#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

namespace gridstride::test {

std::vector<Backend> all_backends() {
  std::vector<Backend> backends;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    backends.push_back({std::string("cpu_") + hwy::TargetName(target), Device::cpu(), target});
  }
  backends.push_back({"gpu", Device::cuda()});
  return backends;
}

int scaled(int count, int by) {
  return std::getenv("GRIDSTRIDE_FEW_CASES") != nullptr ? kit::ceil_div(count, by) : count;
}

void need_gpu() {
  if (cuda_device_count() > 0) return;
  const char* const required = std::getenv("GRIDSTRIDE_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1") {
    FAIL() << "GRIDSTRIDE_REQUIRE_GPU=1, but there is no GPU";
  }
  GTEST_SKIP() << "no GPU";
}

void OnEveryBackend::SetUp() {
  hwy::SetSupportedTargetsForTest(GetParam().target);
  if (device().is_cuda()) need_gpu();
}

void OnEveryBackend::TearDown() {
  hwy::SetSupportedTargetsForTest(0);
  set_num_threads(threads_);
}

}  // namespace gridstride::test
