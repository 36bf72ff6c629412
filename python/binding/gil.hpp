// Releasing the GIL in a way that survives the interpreter's exit.
//
// Before Python 3.14, a daemon thread that asks for the GIL during the exit is ended by
// `pthread_exit`. That unwinds its stack, which aborts the process at the first `noexcept` function
// or `catch (...)`. Here such a thread sleeps until the process ends, as it does from 3.14 on.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>
#include <utility>

namespace gridstride::python {

/// While it lives, this thread does not hold the GIL.
class WithoutGil {
 public:
  WithoutGil() : outer_(std::exchange(released_, PyEval_SaveThread())) {}
  ~WithoutGil() {
    sleep_if_ended([&] { PyEval_RestoreThread(std::exchange(released_, outer_)); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  /// Calls `body` with the GIL, on a thread that has a `WithoutGil`.
  template <class Body>
  static void call_python(Body body) {
    std::exception_ptr failure;
    sleep_if_ended([&] {
      PyEval_RestoreThread(released_);
      try {
        body();
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
      PyEval_SaveThread();
    });
    if (failure) std::rethrow_exception(failure);
  }

 private:
  /// `body` throws nothing, so only `pthread_exit` can unwind it.
  template <class Body>
  static void sleep_if_ended(Body body) {
    try {
      body();
    } catch (...) {
      for (;;) pause();
    }
  }

  static inline thread_local PyThreadState* released_ = nullptr;
  PyThreadState* outer_;
};

}  // namespace gridstride::python
