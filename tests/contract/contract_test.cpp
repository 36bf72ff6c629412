// The contract, for every row of the table. Each back end must give the bits of the one reference,
// and so those of every other back end.
#include <cfenv>
#include <thread>

#include "contract/stage.hpp"
#include "contract/table.hpp"
#include "support/allocator.hpp"
#include "support/code_paths.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <fpu_control.h>
#endif

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Contract);

/// So many examples for each row. Keep them in a static, so that the back ends share them.
std::vector<Example> draw_for_every_row(int each, const Recipe& recipe, std::uint64_t seed) {
  std::vector<Example> examples;
  Random random(seed);
  for (const Row& row : all_rows()) {
    for (int i = 0; i < each; ++i) examples.push_back(draw_example(row, recipe, random));
  }
  return examples;
}

void check(const Example& example, Style style, Device device, Random& random) {
  ASSERT_FALSE(example.is_refused) << example.story;
  const Stage stage(example, style, device, random);
  CountingAllocator allocator;
  ASSERT_NO_THROW(stage.run({nullptr, &allocator}); synchronize(device)) << stage.story();
  EXPECT_TRUE(stage.is_right());
}

TEST_P(Contract, AnyLayout) {
  static const auto examples = draw_for_every_row(scaled(24, 12), {.size = 3000}, 1);
  Random random(GetParam().shard);
  for (const Example& example : examples) {
    for (const Style style : all_styles) {
      if (device().is_cuda() && style != Style::scattered && !random.one_in(3)) continue;
      check(example, style, device(), random);
      if (HasFailure()) return;
    }
  }
}

TEST_P(Contract, EmptyTensors) {
  static const auto examples = draw_for_every_row(scaled(8), {.size = 100, .is_empty = true}, 2);
  Random random(GetParam().shard);
  for (const Example& example : examples) check(example, random.pick(all_styles), device(), random);
}

const std::vector<Example>& large_examples() {
  static const auto examples =
      draw_for_every_row(1, {.size = scaled(150000, 20), .is_full = true}, 3);
  return examples;
}

TEST_P(Contract, AnyThreadCountOrSizeOfGpu) {
  constexpr std::array<kit::DeviceLimits, 2> smaller{{{}, {5, 1536, 64 << 10, 86}}};
  Random random(GetParam().shard);
  for (const Example& example : large_examples()) {
    for (const int round : {0, 1}) {
      if (!takes_next(2)) continue;
      set_num_threads(round == 0 ? 2 : 7);
      const PretendedGpu pretended(smaller[round]);
      check(example, random.pick(all_styles), device(), random);
    }
  }
}

// This thread's control register, and a switch to flush subnormal results and operands to zero.
#ifdef __x86_64__
unsigned float_modes() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
void flush_to_zero() { _mm_setcsr(_mm_getcsr() | 0x8040); }
#else
fpu_control_t float_modes() {
  fpu_control_t modes = 0;
  _FPU_GETCW(modes);
  return modes;
}
void flush_to_zero() { _FPU_SETCW(float_modes() | 1U << 24 | 1U << 19); }  // FZ and FZ16
#endif

TEST_P(Contract, CallersFloatModesChangeNothing) {
  static const auto examples = draw_for_every_row(scaled(12, 12), {.size = 300}, 4);
  Random random(GetParam().shard);
  set_num_threads(3);
  const auto check_in_mode = [&](const Example& example) {
    const Stage stage(example, random.pick(all_styles), device(), random);
    const int mode = random.pick(std::array{FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO});
    // A new thread has new workers, which inherit its modes.
    std::thread([&] {
      std::fesetround(mode);
      flush_to_zero();
      const auto before = float_modes();
      EXPECT_NO_THROW(stage.run());
      EXPECT_EQ(std::fegetround(), mode);
      EXPECT_EQ(float_modes(), before);
    }).join();
    EXPECT_TRUE(stage.is_right()) << "in mode " << mode;
  };
  for (const Example& example : examples) check_in_mode(example);
  for (const Example& example : large_examples()) {
    if (device().is_cpu() && takes_next()) check_in_mode(example);
  }
}

using ContractOnGpu = OnGpu;

TEST_F(ContractOnGpu, LargeEnoughForManyBlocks) {
  Random random(5);
  for (const Example& example : large_examples()) check(example, Style::dense, device(), random);
}

}  // namespace
}  // namespace gridstride::test
