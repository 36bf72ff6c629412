#include "ops/pool/axis_rule.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/float_environment.hpp"

namespace gridstride::detail {
namespace {

/// A fractional start is within 1 + (o + 2) * alpha * rounding of o * alpha: five roundings to
/// float32 lie between the two.
constexpr double rounding = 0x1p-21;

}  // namespace

Ratio::Ratio(std::int64_t numerator, std::int64_t denominator, std::int64_t most)
    : numerator_(numerator), wide_(denominator) {
  const __int128_t largest = __int128_t{most} * numerator + denominator;
  bits_ = largest >> 31 == 0 ? 32 : largest >> 63 == 0 ? 64 : 128;
  if (bits_ == 32) narrow_ = kit::Divisor<std::uint32_t>(denominator);
}

AxisRule AxisRule::strided(std::int64_t input, std::int64_t output, std::int64_t kernel,
                           std::int64_t stride, std::int64_t padding, std::int64_t dilation) {
  return {.input = input,
          .output = output,
          .kernel = kernel,
          .stride = stride,
          .padding = padding,
          .dilation = dilation,
          .span = (kernel - 1) * dilation + 1,
          .backward = Ratio(1, stride, input + padding)};
}

AxisRule AxisRule::adaptive(std::int64_t input, std::int64_t output) {
  if (output == 0) return strided(input, 0, 1, 1, 0, 1);
  if (input % output == 0) return strided(input, output, input / output, input / output, 0, 1);
  const std::int64_t longest = std::min(kit::ceil_div(input - 1, output) + 1, input);
  return {.kind = Kind::adaptive,
          .input = input,
          .output = output,
          .kernel = longest,
          .span = longest,
          .forward = Ratio(input, output, output),
          .backward = Ratio(output, input, input)};
}

AxisRule AxisRule::fractional(std::int64_t input, std::int64_t output, std::int64_t kernel) {
  AxisRule rule{
      .kind = Kind::fractional, .input = input, .output = output, .kernel = kernel, .span = kernel};
  if (output < 2) return rule;
  const DefaultFloatEnvironment environment;
  const volatile std::int64_t room = input - kernel;
  const volatile float alpha32 = static_cast<float>(room) / static_cast<float>(output - 1);
  const volatile double alpha = static_cast<double>(room) / static_cast<double>(output - 1);
  rule.alpha32 = alpha32;
  rule.alpha64 = alpha;
  rule.alpha_shift = std::min(32, 61 - kit::bit_width(input));
  const auto exact =
      static_cast<std::int64_t>((__int128_t{room} << rule.alpha_shift) / (output - 1));
  const std::int64_t error = exact / static_cast<std::int64_t>(1 / rounding) + 2;
  rule.alpha_low = exact - error;
  rule.alpha_high = exact + error;
  rule.alpha_slack = 2 * error;
  rule.span = std::min(kernel + 2 + (2 * error * (output + 2) >> rule.alpha_shift), input);
  return rule;
}

bool AxisRule::is_small() const {
  constexpr std::int64_t limit = std::int64_t{1} << 29;
  return std::max({input, output, span, stride, dilation}) < limit;
}

std::int64_t AxisRule::most_reached(std::int64_t inputs) const {
  if (output < 2) return output;
  __int128_t bound = 0;
  if (kind == Kind::strided) {
    bound = (inputs + span - 2) / stride + 1;
  } else if (kind == Kind::adaptive) {
    bound = (__int128_t{inputs} * output + input - 2) / input + 1;
  } else {  // o * alpha must lie in an interval of this length
    const __int128_t length = (__int128_t{inputs + kernel} << alpha_shift) + 2 * alpha_slack +
                              __int128_t{alpha_high - alpha_low} * output;
    bound = length / alpha_low + 1;
  }
  return static_cast<std::int64_t>(std::min<__int128_t>(bound, output));
}

}  // namespace gridstride::detail
