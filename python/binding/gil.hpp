// Releasing and taking the GIL in a way that survives the interpreter's exit.
//
// Before Python 3.14, a daemon thread that asks for the GIL during the exit is ended by
// `pthread_exit`. That unwinds its stack, which aborts the process at the first `noexcept` function
// or `catch (...)`. Here such a thread sleeps until the process ends, as it does from 3.14 on.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>

namespace gridstride::python {

/// `body` throws nothing, so only `pthread_exit` can unwind it.
template <class Body>
void sleep_if_ended(Body body) {
  try {
    body();
  } catch (...) {
    for (;;) pause();
  }
}

/// While it lives, this thread does not hold the GIL.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    sleep_if_ended([&] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

/// Calls `body` with the GIL, on any thread.
template <class Body>
void with_gil(Body body) {
  std::exception_ptr failure;
  sleep_if_ended([&] {
    const PyGILState_STATE before = PyGILState_Ensure();
    try {
      body();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    PyGILState_Release(before);
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gridstride::python
