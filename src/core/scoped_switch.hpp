// The hook with which tests and benchmarks steer a call onto one of its code paths.
#pragma once

#include <utility>

namespace gridstride::detail {

/// Gives this thread's switch a value for as long as it lives. `Tag` names the switch, whose value
/// is otherwise `Value{}`.
template <class Tag, class Value = bool>
class ScopedSwitch {
 public:
  explicit ScopedSwitch(Value value = true) : before_(std::exchange(current_, value)) {}
  ~ScopedSwitch() { current_ = before_; }
  ScopedSwitch(const ScopedSwitch&) = delete;
  ScopedSwitch& operator=(const ScopedSwitch&) = delete;

  static Value current() { return current_; }

 private:
  static inline thread_local Value current_{};
  Value before_;
};

}  // namespace gridstride::detail
