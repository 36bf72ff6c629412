// Resizing and padding.
//
// The rules are PyTorch's. Any strides work; channels-first and channels-last are fast. Both
// operators are linear. A backward pass applies the transposed map, and writes all of `grad_input`,
// which has the input's shape. The gradient of a backward pass is the forward pass again.
#pragma once

#include <cstdint>
#include <vector>

#include "gridstride/device.hpp"
#include "gridstride/scalar.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// `linear` and `cubic` work along each spatial axis, so in 2-D they are bilinear and bicubic.
/// `area` averages the windows of an adaptive pooling.
enum class Interpolation : std::uint8_t { nearest, nearest_exact, linear, cubic, area };

/// The arguments of PyTorch's `interpolate`, for both passes.
struct Resizing {
  Interpolation mode = Interpolation::nearest;
  /// For `linear` and `cubic`: whether the centres of the outermost input and output pixels
  /// coincide, and not their outer edges.
  bool align_corners = false;
  /// For `linear` and `cubic`: whether to widen the filter when shrinking, so that all inputs
  /// count.
  bool antialias = false;
  /// Empty, or a factor for each spatial axis. A positive factor replaces the ratio of the output's
  /// size to the input's when coordinates are computed; it does not set the output's size. `area`
  /// and `align_corners` ignore the factors.
  std::vector<double> scale_factors = {};
};

/// Resizes (N, C, spatial...), with one to three spatial axes, to the spatial sizes of `output`.
/// The nearest modes take every type, and the others take floats.
void interpolate(const ConstView& input, const Resizing& resizing, const View& output,
                 Stream stream = {});

/// The gradient of `interpolate`, for floats.
void interpolate_backward(const ConstView& grad_output, const Resizing& resizing,
                          const View& grad_input, Stream stream = {});

/// What fills the new elements: a value, the input mirrored at its edge element, copies of the edge
/// element, or the input wrapped around.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// The arguments of PyTorch's `pad`, for both passes.
struct Padding {
  /// How many elements to add before and after the last axis, then before and after the axis before
  /// it, and so on. A negative amount crops. Every mode but `constant` pads at most three axes.
  std::vector<std::int64_t> amounts;
  PadMode mode = PadMode::constant;
  /// The value that `constant` fills with. The gradient ignores it.
  Scalar value = 0;
};

/// The shape of the output of `pad`.
Dims padded_shape(const Dims& input_shape, const Padding& padding);

/// Pads or crops the last axes of `input`. Values of every type are copied bit for bit.
void pad(const ConstView& input, const Padding& padding, const View& output, Stream stream = {});

/// The gradient of `pad`, for floats.
void pad_backward(const ConstView& grad_output, const Padding& padding, const View& grad_input,
                  Stream stream = {});

}  // namespace gridstride
