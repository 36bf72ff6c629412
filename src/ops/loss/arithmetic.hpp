// What both back ends compute for a per-pixel loss, beyond its two exact sums.
#pragma once

#include <cstdint>

#include "exact/rounding.hpp"
#include "gridstride/kit/float16.hpp"

namespace gridstride::detail {

struct Classes {
  std::int64_t count;
  /// A pixel of this class has no loss, no weight and no gradient. It may be any number.
  std::int64_t ignored;
  /// The distance between two classes, in the scores and in the weights.
  std::int64_t score_stride;
  std::int64_t weight_stride = 0;
  /// Null if every weight is 1.
  const void* weights = nullptr;

  GRIDSTRIDE_HOST_DEVICE bool has(std::int64_t own) const {
    return static_cast<std::uint64_t>(own) < static_cast<std::uint64_t>(count);
  }

  template <class T>
  GRIDSTRIDE_HOST_DEVICE T weight(std::int64_t own) const {
    return weights != nullptr ? static_cast<const T*>(weights)[own * weight_stride]
                              : kit::narrow<T>(1);
  }
};

/// A pixel's loss. As in PyTorch, it is rounded before it is added.
template <class T>
GRIDSTRIDE_HOST_DEVICE T pixel_loss(T score, T weight) {
  return kit::narrow<T>(-kit::widen(score) * kit::widen(weight));
}

/// Where the sum of the losses and the sum of the weights go.
struct LossResults {
  void* loss;
  void* total_weight;
  DType dtype;
  /// Whether the loss is divided by the total weight. Both are then first rounded to float64, since
  /// a sum may overflow `dtype` where the mean does not.
  bool is_mean = false;

  /// How to round each exact sum for `store`.
  GRIDSTRIDE_HOST_DEVICE Rounding rounding() const { return {is_mean ? DType::float64 : dtype}; }

  GRIDSTRIDE_HOST_DEVICE void store(std::uint64_t losses, std::uint64_t weights) const {
    if (is_mean) {
      const auto divisor = kit::bit_cast<double>(weights);
      losses = narrowed(kit::bit_cast<double>(losses) / divisor);
      weights = narrowed(divisor);
    }
    Rounding{dtype}.store(loss, 0, losses);
    Rounding{dtype}.store(total_weight, 0, weights);
  }

 private:
  GRIDSTRIDE_HOST_DEVICE std::uint64_t narrowed(double value) const {
    const Term<53> term = term_of(value);
    const FloatFormat format = format_of(dtype);
    if (value == 0) return format.sign(term.negative);
    return round_term({term.significand, term.exponent, term.negative, term.kind}, format);
  }
};

/// The gradient of a mean loss, and the total weight that the forward pass stored.
struct MeanGradient {
  const void* gradient;
  const void* total_weight;

  /// Whether the total weight is infinite. If so, the gradient needs the weights' sum in float64.
  template <class T>
  GRIDSTRIDE_HOST_DEVICE bool has_overflowed() const {
    return term_of(*static_cast<const T*>(total_weight)).kind == FloatKind::infinite;
  }
};

/// The gradient of a pixel's score, from the weight of its class. It has PyTorch's bits unless the
/// total weight has overflowed, which would make it zero.
template <class T>
class ScoreGradient {
 public:
  /// `wide_total` is read only after an overflow.
  GRIDSTRIDE_HOST_DEVICE ScoreGradient(const MeanGradient& mean, const double* wide_total)
      : has_overflowed_(mean.has_overflowed<T>()),
        wide_total_(has_overflowed_ ? *wide_total : 0),
        gradient_(kit::widen(*static_cast<const T*>(mean.gradient))),
        share_(kit::narrow<T>(gradient_ / kit::widen(*static_cast<const T*>(mean.total_weight)))) {}

  GRIDSTRIDE_HOST_DEVICE T operator()(T weight) const {
    if (!has_overflowed_) return pixel_loss(share_, weight);
    const double share = double{kit::widen(weight)} * gradient_ / wide_total_;
    return kit::narrow<T>(-static_cast<kit::Wide<T>>(share));
  }

 private:
  bool has_overflowed_;
  double wide_total_;
  kit::Wide<T> gradient_;
  T share_;
};

}  // namespace gridstride::detail
