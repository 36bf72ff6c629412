#include "runtime/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <sstream>
#include <string>

#include "gridstride/kit/error.hpp"
#include "gridstride/runtime.hpp"
#include "runtime/float_environment.hpp"

namespace gridstride {
namespace {

/// Whether Linux marks this process as forked without an exec since. That finds the child which
/// loads this library only after its parent used OpenMP through another.
bool loaded_in_forked_child() {
  constexpr unsigned forked_without_exec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & forked_without_exec) != 0;
}

// libgomp hangs in a forked child once the parent has used it.
std::atomic<bool> forked{loaded_in_forked_child()};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

std::atomic<int> chosen_threads{0};

/// OpenMP ends the process when it cannot start a thread, so absurd counts are refused.
constexpr int max_threads = 1024;

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) {
    detail::fail<ValueError>("set_num_threads", "expected a count from 1 to ", max_threads,
                             ", got ", count);
  }
  chosen_threads = count;
}

int num_threads() {
  if (forked) return 1;
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

int detail::useful_threads(double bytes) {
  const double useful = bytes / bytes_per_thread;
  return useful < 2 ? 1 : static_cast<int>(std::min<double>(useful, num_threads()));
}

void detail::in_default_float_environment(FunctionRef<void()> body) {
  const DefaultFloatEnvironment environment;
  body();
}

void detail::parallel_for(std::int64_t count, double bytes,
                          FunctionRef<void(std::int64_t, std::int64_t)> body) {
  if (count <= 0) return;
  const auto threads = static_cast<int>(std::min<std::int64_t>(useful_threads(bytes), count));
  if (threads == 1) {
    const DefaultFloatEnvironment environment;
    body(0, count);
    return;
  }
  std::exception_ptr failure;
  // Always the whole team, though some members may have no part. A smaller team would end threads
  // of the pool that we share with PyTorch, and its next call would start them again.
#pragma omp parallel num_threads(gridstride::num_threads())
  {
    const DefaultFloatEnvironment environment;
    const std::int64_t parts = std::min(threads, omp_get_num_threads());
    const int member = omp_get_thread_num();
    try {
      if (member < parts)
        body(part_start(count, parts, member), part_start(count, parts, member + 1));
    } catch (...) {
#pragma omp critical(gridstride_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gridstride
