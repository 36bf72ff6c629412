// Shields host arithmetic from the caller's rounding mode, flush-to-zero setting and traps.
#pragma once

// The build switches these options off. This catches a build that has overridden that.
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__
#error "gridstride needs IEEE 754 arithmetic; compile it without -ffast-math and its parts"
#endif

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

/// The exception flags that this thread's arithmetic has raised since `clear`, within a
/// `DefaultFloatEnvironment`. That arithmetic must be behind a call that is not inlined.
struct FloatFlags {
#ifdef __x86_64__
  static void clear() { _mm_setcsr(_MM_MASK_MASK); }
  static bool inexact() { return (_mm_getcsr() & _MM_EXCEPT_INEXACT) != 0 || !work(); }
  static bool underflow() { return (_mm_getcsr() & _MM_EXCEPT_UNDERFLOW) != 0 || !work(); }

 private:
  /// An emulator such as Valgrind keeps no flags. Then each counts as raised.
  static bool work() {
    static const bool kept = [] {
      const DefaultFloatEnvironment environment;
      volatile double third = 1;
      third = third / 3;
      return (_mm_getcsr() & _MM_EXCEPT_INEXACT) != 0;
    }();
    return kept;
  }
#else
  static void clear() { std::feclearexcept(FE_ALL_EXCEPT); }
  static bool inexact() { return std::fetestexcept(FE_INEXACT) != 0; }
  static bool underflow() { return std::fetestexcept(FE_UNDERFLOW) != 0; }
#endif
};

}  // namespace gridstride::detail
