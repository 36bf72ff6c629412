// A hook with which tests and benchmarks choose the kernel that runs a pooling on the GPU.
#pragma once

#include <optional>
#include <utility>

#include "ops/pool/cuda/plan.hpp"

namespace gridstride::detail {

/// While it lives, this thread's poolings use the strategy wherever it can run them, and the usual
/// one elsewhere. The bits are the same either way.
class ForcePoolStrategy {
 public:
  explicit ForcePoolStrategy(std::optional<PoolStrategy> strategy)
      : before_(std::exchange(forced_, strategy)) {}
  ~ForcePoolStrategy() { forced_ = before_; }
  ForcePoolStrategy(const ForcePoolStrategy&) = delete;
  ForcePoolStrategy& operator=(const ForcePoolStrategy&) = delete;

  static std::optional<PoolStrategy> current() { return forced_; }

 private:
  static inline thread_local std::optional<PoolStrategy> forced_;
  std::optional<PoolStrategy> before_;
};

}  // namespace gridstride::detail
