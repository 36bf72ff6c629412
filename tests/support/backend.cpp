#include "support/backend.hpp"

#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

namespace gridstride::test {

std::vector<Backend> all_backends() {
  std::vector<Backend> backends;
  const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  backends.reserve(targets.size() + 1);
  for (const std::int64_t target : targets) {
    backends.push_back({std::string("cpu_") + hwy::TargetName(target), Device::cpu(), target,
                        static_cast<int>(backends.size()), static_cast<int>(targets.size())});
  }
  backends.push_back({"gpu", Device::cuda()});
  return backends;
}

bool few_cases() { return std::getenv("GRIDSTRIDE_FEW_CASES") != nullptr; }

int scaled(int count, int by) { return few_cases() ? kit::ceil_div(count, by) : count; }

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

bool OnEveryBackend::takes_next(int thinned) {
  ++cases_;
  const bool own = dealer_.integer(0, GetParam().shards - 1) == GetParam().shard;
  return (!few_cases() || dealer_.one_in(thinned)) && own && !HasFailure();
}

void OnEveryBackend::TearDown() {
  hwy::SetSupportedTargetsForTest(0);
  set_num_threads(threads_);
}

}  // namespace gridstride::test
