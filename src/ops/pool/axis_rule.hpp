// Where the windows lie along one axis, for both back ends. `Int` is std::int64_t, or std::int32_t
// for a rule that `is_small()`.
#pragma once

#include <cstdint>

#include "gridstride/kit/divisor.hpp"

namespace gridstride::detail {

/// `count` positions from `first` on. The taps of a window are `dilation` apart.
template <class Int>
struct Run {
  Int first;
  Int count;
};

/// floor(x * numerator / denominator) for x from 0 to `most`, in the fewest bits that hold it.
class Ratio {
 public:
  Ratio() = default;
  Ratio(std::int64_t numerator, std::int64_t denominator, std::int64_t most);

  /// Adds `bias`, which is below the denominator, before dividing.
  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Int scale(Int x, Int bias = 0) const {
    if (bits_ == 32) {
      const std::uint32_t product =
          static_cast<std::uint32_t>(x) * static_cast<std::uint32_t>(numerator_);
      return static_cast<Int>(
          narrow_.divmod_small(product + static_cast<std::uint32_t>(bias)).quotient);
    }
    if (sizeof(Int) == 4 || bits_ == 64) {
      return static_cast<Int>(wide_.divmod_small(x * numerator_ + bias).quotient);
    }
    return static_cast<Int>(scale_widest(x, numerator_, bias, wide_.value()));
  }

 private:
  /// It is not inlined, because 128-bit division is long and hardly ever runs.
  [[gnu::noinline]] GRIDSTRIDE_HOST_DEVICE static std::int64_t scale_widest(
      std::int64_t x, std::int64_t numerator, std::int64_t bias, std::uint64_t denominator) {
    return static_cast<std::int64_t>((static_cast<__uint128_t>(x) * numerator + bias) /
                                     denominator);
  }
  std::int64_t numerator_ = 1;
  kit::Divisor<std::uint64_t> wide_;
  kit::Divisor<std::uint32_t> narrow_;
  int bits_ = 32;
};

/// The windows along one axis. The back ends ask two questions: which taps an output can have (its
/// `hull`), and which outputs can have a position as a tap (its `reach`). A new kind of window
/// needs a factory that sets the bounds, and a case in each of those two functions.
struct AxisRule {
  enum class Kind : std::uint8_t { strided, adaptive, fractional };

  /// The caller has checked the arguments. A default-constructed rule is an axis of size 1.
  static AxisRule strided(std::int64_t input, std::int64_t output, std::int64_t kernel,
                          std::int64_t stride, std::int64_t padding, std::int64_t dilation);
  static AxisRule adaptive(std::int64_t input, std::int64_t output);
  static AxisRule fractional(std::int64_t input, std::int64_t output, std::int64_t kernel);

  Kind kind = Kind::strided;
  std::int64_t input = 1;
  std::int64_t output = 1;
  /// The most taps in a window, with those in the padding.
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  /// The most positions from the first tap of a hull to its last.
  std::int64_t span = 1;

  /// These scale an output position to an input position, and an input position to an output one.
  Ratio forward;
  Ratio backward;

  /// For fractional windows: alpha is the step between their starts. The integers are fixed-point
  /// bounds on it, with `alpha_shift` fraction bits, that allow for every floating-point rounding.
  float alpha32 = 0;
  double alpha64 = 0;
  std::int64_t alpha_low = 0;
  std::int64_t alpha_high = 0;
  std::int64_t alpha_slack = 0;
  int alpha_shift = 0;

  /// Whether 32-bit arithmetic is safe for every position along this axis.
  bool is_small() const;

  /// The most taps of one window that lie inside the input.
  std::int64_t most_taps() const { return kit::min(kernel, kit::ceil_div(input, dilation)); }

  /// A bound on the outputs that `inputs` consecutive positions reach.
  std::int64_t most_reached(std::int64_t inputs = 1) const;

  /// The taps inside the input that output `o` can have. For the strided and adaptive rules that is
  /// its window; for the fractional rule it covers the windows of all samples. Dilation can leave
  /// no tap, and `first` is then PyTorch's index.
  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Run<Int> hull(Int o) const {
    const auto size = static_cast<Int>(input);
    const auto taps = static_cast<Int>(kernel);
    if (kind == Kind::strided) {
      const Int start = o * static_cast<Int>(stride) - static_cast<Int>(padding);
      if (dilation == 1) {
        const Int first = kit::max<Int>(start, 0);
        return {first, kit::min(start + taps, size) - first};
      }
      const auto step = static_cast<Int>(dilation);
      const Int skipped = start < 0 ? (step - 1 - start) / step : 0;
      const Int first = start + skipped * step;
      return {first, first < size ? kit::min(taps - skipped, (size - 1 - first) / step + 1) : 0};
    }
    if (kind == Kind::adaptive) return scaled_range(forward, o, static_cast<Int>(output));
    const Int first = fractional_floor(o);
    const auto ceiling = static_cast<Int>((o * alpha_high + alpha_slack) >> alpha_shift) + 1;
    const Int last = o == static_cast<Int>(output) - 1 ? first : kit::min(ceiling, size - taps);
    return {first, last - first + taps};
  }

  /// The least that `fractional_start` can be.
  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Int fractional_floor(Int o) const {
    if (o == static_cast<Int>(output) - 1)
      return static_cast<Int>(input) - static_cast<Int>(kernel);
    return kit::max<Int>(static_cast<Int>((o * alpha_low - alpha_slack) >> alpha_shift), 0);
  }

  /// The first tap of a fractional window. Every step rounds to Real, which is float or double.
  template <class Int, class Real>
  GRIDSTRIDE_HOST_DEVICE Int fractional_start(Int o, Real sample) const {
    const Int last = static_cast<Int>(input) - static_cast<Int>(kernel);
    const Real alpha = sizeof(Real) == 4 ? alpha32 : static_cast<Real>(alpha64);
    const Int start = static_cast<Int>((static_cast<Real>(o) + sample) * alpha) -
                      static_cast<Int>(sample * alpha);
    return o == static_cast<Int>(output) - 1 ? last : kit::min(kit::max<Int>(start, 0), last);
  }

  /// The outputs whose hulls span position `x`. Neither end of the run decreases as `x` grows.
  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Run<Int> reach(Int x) const {
    const auto outputs = static_cast<Int>(output);
    if (kind == Kind::strided) {
      const Int padded = x + static_cast<Int>(padding);
      const Int past = padded - static_cast<Int>(span);
      const Int first = past < 0 ? 0 : kit::min(backward.scale(past) + 1, outputs);
      return {first, kit::min(backward.scale(padded) + 1, outputs) - first};
    }
    if (kind == Kind::adaptive) return scaled_range(backward, x, static_cast<Int>(input));
    // Start from an estimate, and step to the first hull that begins beyond x.
    Int end = outputs == 1 ? 0 : kit::min(static_cast<Int>(x / alpha32), outputs);
    while (end > 0 && hull(end - 1).first > x) --end;
    while (end < outputs && hull(end).first <= x) ++end;
    Int first = end;
    while (first > 0 && hull(first - 1).first + hull(first - 1).count > x) --first;
    return {first, end - first};
  }

  /// This axis's factor of the divisor of output `o`'s mean.
  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Int mean_size(Int o, bool count_padding) const {
    if (kind != Kind::strided || !count_padding) return hull(o).count;
    const Int room = static_cast<Int>(input + 2 * padding) - o * static_cast<Int>(stride);
    return kit::min(static_cast<Int>(kernel), room);
  }

 private:
  /// [floor(i * ratio), ceil((i + 1) * ratio)). With the inverse ratio, the adaptive rule's hull
  /// becomes its reach.
  template <class Int>
  GRIDSTRIDE_HOST_DEVICE static Run<Int> scaled_range(const Ratio& ratio, Int i, Int denominator) {
    const Int first = ratio.scale(i);
    return {first, ratio.scale(i + 1, denominator - 1) - first};
  }
};

}  // namespace gridstride::detail
