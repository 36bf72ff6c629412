// A hook with which tests and benchmarks make sums take their exact pass.
#pragma once

#include <utility>

namespace gridstride::detail {

/// While it lives, this thread's calls ignore what their fast pass decides, so the exact pass
/// computes every result. The bits are the same either way.
class ForceExactPass {
 public:
  explicit ForceExactPass(bool on = true) : before_(std::exchange(is_on_, on)) {}
  ~ForceExactPass() { is_on_ = before_; }
  ForceExactPass(const ForceExactPass&) = delete;
  ForceExactPass& operator=(const ForceExactPass&) = delete;

  static bool is_on() { return is_on_; }

 private:
  static inline thread_local bool is_on_ = false;
  bool before_;
};

}  // namespace gridstride::detail
