// Shields host arithmetic from the caller's rounding mode, flush-to-zero setting and traps.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace gridstride::detail {

/// While it lives, this thread has IEEE 754's defaults. Compilers move arithmetic across a mode
/// switch, so put the work behind a call that is not inlined, or read and write it as volatile.
class DefaultFloatEnvironment {
 public:
#ifdef __x86_64__
  DefaultFloatEnvironment() : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK); }
  ~DefaultFloatEnvironment() { _mm_setcsr(saved_); }
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }
#endif
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
#ifdef __x86_64__
  unsigned saved_;
#else
  std::fenv_t saved_;
#endif
};

}  // namespace gridstride::detail
