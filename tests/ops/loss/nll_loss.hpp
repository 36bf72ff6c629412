// The per-pixel loss: calls of its two operators, which have no public functions, and their
// reference.
#pragma once

#include <cmath>
#include <optional>

#include "core/table.hpp"
#include "support/array.hpp"
#include "support/exact.hpp"

namespace gridstride::test {

struct NllLoss {
  /// Of the scores.
  Dims shape;
  DType dtype;
  std::int64_t ignored;

  void forward(const ConstView& input, const ConstView& target,
               const std::optional<ConstView>& weight, bool is_mean, DType result, const View& loss,
               const View& total_weight, Stream stream = {}) const {
    detail::invoke(detail::find_operator("nll_loss"), {input, target, weight}, {loss, total_weight},
                   {ignored, is_mean, result}, stream);
  }

  void backward(const ConstView& gradient, const ConstView& target,
                const std::optional<ConstView>& weight, const ConstView& total_weight,
                const View& out, Stream stream = {}) const {
    detail::invoke(detail::find_operator("nll_loss_backward"),
                   {gradient, target, weight, total_weight}, {out},
                   {ignored, detail::Integers(shape.begin(), shape.end())}, stream);
  }

  /// The shape of the target. `shape` must have two axes or more.
  Dims pixels() const {
    std::vector<std::int64_t> sizes(shape.begin(), shape.end());
    sizes.erase(sizes.begin() + 1);
    return Dims(sizes);
  }

  /// The loss and the total weight. With no `weights`, each is 1.
  Values expected(const Values& scores, const Values& target, const Values& weights, bool is_mean,
                  DType result) const {
    Exact losses(dtype);
    Exact total(dtype);
    for_each_pixel(target, weights, [&](std::int64_t place, Bits weight) {
      losses.add(rounded(-decode(scores[place], dtype) * decode(weight, dtype)));
      total.add(weight);
    });
    if (!is_mean) return {losses.result(result), total.result(result)};
    return encode({wide(losses) / wide(total), wide(total)}, result);
  }

  Values expected_gradient(Bits gradient, const Values& target, const Values& weights,
                           Bits total_weight) const {
    Exact total(dtype);
    for_each_pixel(target, weights, [&](std::int64_t, Bits weight) { total.add(weight); });
    const double incoming = decode(gradient, dtype);
    const double stored = decode(total_weight, dtype);
    const double exact = wide(total);
    Values out(count_of(shape));
    for_each_pixel(target, weights, [&](std::int64_t place, Bits bits) {
      const double weight = decode(bits, dtype);
      out[place] =
          rounded(std::isinf(stored) ? -(weight * incoming / exact)
                                     : -decode(rounded(incoming / stored), dtype) * weight);
    });
    return out;
  }

 private:
  /// Calls `visit(position of the score, weight)` for each pixel that is not ignored.
  template <class Visit>
  void for_each_pixel(const Values& target, const Values& weights, Visit visit) const {
    for (std::int64_t pixel = 0; pixel < std::ssize(target); ++pixel) {
      const std::int64_t plane = std::ssize(target) / shape[0];
      const auto chosen = static_cast<std::int64_t>(target[pixel]);
      if (chosen == ignored) continue;
      visit((pixel / plane * shape[1] + chosen) * plane + pixel % plane,
            weights.empty() ? encode(1, dtype) : weights[chosen]);
    }
  }

  /// The 16-bit floats compute in float32.
  Bits rounded(double value) const {
    const DType arithmetic = dtype == DType::float64 ? dtype : DType::float32;
    return encode(decode(encode(value, arithmetic), arithmetic), dtype);
  }

  static double wide(Exact& sum) { return decode(sum.result(DType::float64), DType::float64); }
};

}  // namespace gridstride::test
