// Runs a test on every back end: each instruction set that this CPU has, and the GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gridstride/gridstride.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {

struct Backend {
  std::string name;
  Device device;
  /// Highway's bit for the instruction set; 0 for the best.
  std::int64_t target = 0;
  /// Its place among the CPU's instruction sets, and their number.
  int shard = 0;
  int shards = 1;
};

inline void PrintTo(const Backend& backend, std::ostream* stream) { *stream << backend.name; }

std::vector<Backend> all_backends();

/// Skips the test without a GPU, or fails it under GRIDSTRIDE_REQUIRE_GPU=1.
void need_gpu();

/// Whether GRIDSTRIDE_FEW_CASES is set, for slow tools.
bool few_cases();

/// So many random cases or rounds, or `by` times fewer under `few_cases()`.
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

  /// Whether to run the next case of a long list. The GPU runs all, or one in `thinned` under
  /// `few_cases()`. The instruction sets share them out, so that no reference is computed twice.
  bool takes_next(int thinned = 10);

  /// A generator of that case's own, so that it is the same whichever others run.
  Random case_random() const { return Random(cases_); }

 private:
  int threads_ = num_threads();
  std::uint64_t cases_ = 0;
  Random dealer_{0};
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
#define INSTANTIATE_ON_EVERY_BACKEND(Suite)                                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(gridstride::test::all_backends()), \
                           testing::PrintToStringParamName())
#define ON_EVERY_BACKEND(Suite)                   \
  using Suite = gridstride::test::OnEveryBackend; \
  INSTANTIATE_ON_EVERY_BACKEND(Suite)
// NOLINTEND(bugprone-macro-parentheses)
