// Resizing and padding by naive loops that share no code with the library.
#pragma once

#include <string>
#include <variant>

#include "gridstride/resample.hpp"
#include "support/array.hpp"

namespace gridstride::test {

/// One pass of a sound resizing or padding, without its tensors.
struct ResampleCase {
  Dims input_shape;
  Dims output_shape;
  std::variant<Resizing, Padding> method;
  DType dtype = DType::float32;
  bool is_backward = false;

  const Dims& source_shape() const { return is_backward ? output_shape : input_shape; }
  const Dims& destination_shape() const { return is_backward ? input_shape : output_shape; }

  /// Each is null for the other method.
  const Resizing* resizing() const { return std::get_if<Resizing>(&method); }
  const Padding* padding() const { return std::get_if<Padding>(&method); }

  /// Whether each output is one input, or the constant.
  bool picks() const { return !resizing() || resizing()->mode <= Interpolation::nearest_exact; }

  /// Calls the operator itself.
  void run(const ConstView& source, const View& destination, Stream stream = {}) const;
};

std::string to_string(const ResampleCase& resampling);

/// For a case that picks: the input of this output along an axis, or -1 for the constant.
std::int64_t naive_pick(const ResampleCase& resampling, int axis, std::int64_t output);

/// The bits that every back end must give, in row-major order.
Values defined_result(const ResampleCase& resampling, const Values& source);

/// Equal bits. A NaN's payload counts only where values are moved.
testing::AssertionResult same_result(const ResampleCase& resampling, const Values& actual,
                                     const Values& expected);

/// Whether `actual` is what PyTorch's formulas give in long double, within a bound on the rounding
/// of coordinates, weights and sums. The source holds finite floats, whose sums do not overflow.
testing::AssertionResult close_to_formulas(const ResampleCase& resampling, const Values& source,
                                           const Values& actual);

}  // namespace gridstride::test
