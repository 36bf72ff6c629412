// The per-pixel loss, where the contract's random calls do not reach.
#include "ops/loss/nll_loss.hpp"
#include "support/backend.hpp"
#include "support/code_paths.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Loss);

Values results_of(const NllLoss& loss, const ConstView& scores, const ConstView& target,
                  const std::optional<ConstView>& weight, bool is_mean, DType result) {
  Array out(dense({}), result, scores.device());
  Array total(dense({}), result, scores.device());
  loss.forward(scores, target, weight, is_mean, result, out, total);
  return {out.read()[0], total.read()[0]};
}

// The chosen scores are the terms of a hard sum, and all others are NaN.
TEST_P(Loss, HardSumsAreExactOnEveryCodePath) {
  constexpr std::int64_t pixels = 20011;
  for (const DType dtype : float_types) {
    for (const Data data : all_data) {
      if (!takes_next()) continue;
      Random random = case_random();
      SCOPED_TRACE(to_string(dtype) + " " + to_string(data));
      const NllLoss loss{{1, 3, pixels}, dtype, -100};
      const Values terms = make_terms(data, pixels, dtype, random);
      Values target(pixels);
      Values scores(3 * pixels, encode(NAN, dtype));
      for (std::int64_t i = 0; i < pixels; ++i) {
        target[i] = random.integer(0, 2);
        scores[target[i] * pixels + i] = terms[i];
      }
      const Array input(dense(loss.shape), dtype, device(), scores);
      const Array classes(dense(loss.pixels()), DType::int64, device(), target);
      for (const bool is_mean : {false, true}) {
        const Values wanted = loss.expected(scores, target, {}, is_mean, dtype);
        on_every_code_path(device(), [&] {
          EXPECT_TRUE(
              same_values(results_of(loss, input, classes, {}, is_mean, dtype), wanted, dtype));
        });
      }
    }
  }
}

// On a small GPU, the resident blocks alone would get more terms than their digits hold.
TEST_P(Loss, ManyTermsOfAllOnesDoNotOverflow) {
  const std::int64_t pixels = device().is_cuda() && !few_cases() ? 1 << 25 : 1 << 16;
  const PretendedGpu small(kit::DeviceLimits{1});
  const double full = 0x1p24 - 1;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const NllLoss loss{{1, 1, pixels}, dtype, -100};
    Array score(dense({}), dtype, device(), {encode(-1, dtype)});
    Array chosen(dense({}), DType::int64, device(), Values(1, 0));
    const ConstView scores(score.view().data(), dtype, loss.shape, {0, 0, 0}, device());
    const ConstView target(chosen.view().data(), DType::int64, loss.pixels(), {0, 0}, device());
    const Array weight(dense({1}), dtype, device(), {encode(full, dtype)});
    EXPECT_EQ(results_of(loss, scores, target, weight, false, DType::float64),
              Values(2, encode(full * static_cast<double>(pixels), DType::float64)));
  }
}

TEST_P(Loss, ABadClassIsNamedWhateverTheThreads) {
  constexpr std::int64_t pixels = 30000;
  const NllLoss loss{{1, 2, pixels}, DType::float32, 255};
  Values classes(pixels, 1);
  classes[0] = 255;
  classes[pixels / 3 - 1] = 2;
  // A GPU may report any of several.
  if (device().is_cpu()) classes[pixels / 3] = classes[pixels - 1] = 9;
  const Array target(dense(loss.pixels()), DType::int64, device(), classes);
  Array scores(dense(loss.shape), loss.dtype, device(), Values(2 * pixels));
  const Array one(dense({}), loss.dtype, device(), {encode(1, loss.dtype)});
  std::string reason =
      ": expected each of target to be ignore_index, or at least 0 and less than 2, the number of "
      "classes, got 2";
  if (device().is_cuda()) reason += " (found on the GPU, in an earlier call)";
  set_num_threads(3);
  EXPECT_EQ(message_of<IndexError>([&] {
              results_of(loss, scores, target, {}, true, loss.dtype);
              synchronize(device());
            }),
            "nll_loss" + reason);
  EXPECT_EQ(message_of<IndexError>([&] {
              loss.backward(one, target, {}, one, scores);
              synchronize(device());
            }),
            "nll_loss_backward" + reason);
}

}  // namespace
}  // namespace gridstride::test
