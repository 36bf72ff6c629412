// Runs a test on every back end: each instruction set that this CPU has, and the GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gridstride/gridstride.hpp"

namespace gridstride::test {

struct Backend {
  std::string name;
  Device device;
  /// Highway's bit for the instruction set; 0 for the best.
  std::int64_t target = 0;
};

inline void PrintTo(const Backend& backend, std::ostream* stream) { *stream << backend.name; }

std::vector<Backend> all_backends();

/// Skips the test without a GPU, or fails it under GRIDSTRIDE_REQUIRE_GPU=1.
void need_gpu();

/// So many random cases or rounds, or `by` times fewer under GRIDSTRIDE_FEW_CASES=1, for slow
/// tools.
int scaled(int count, int by = 10);

class OnGpu : public testing::Test {
 protected:
  void SetUp() override { need_gpu(); }
  static Device device() { return Device::cuda(); }
};

class OnEveryBackend : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  void TearDown() override;
  static Device device() { return GetParam().device; }

 private:
  int threads_ = num_threads();
};

/// The message of the `Exception` that `call` must throw.
template <class Exception, class Call>
std::string message_of(Call call) {
  try {
    call();
  } catch (const Exception& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

}  // namespace gridstride::test

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define ON_EVERY_BACKEND(Suite)                                                          \
  using Suite = gridstride::test::OnEveryBackend;                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(gridstride::test::all_backends()), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
