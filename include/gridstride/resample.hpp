// Resizing and padding, by PyTorch's rules. Any strides work; channels-first and channels-last are
// fast.
//
// Each gradient is its operator transposed, and writes all of `grad_input`. The gradient of that is
// the operator again.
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

struct Resizing {
  Interpolation mode = Interpolation::nearest;
  /// These two are for `linear` and `cubic`.
  bool align_corners = false;
  bool antialias = false;
  /// Empty, or one for each spatial axis. A positive one takes the place of the ratio of the
  /// output's size to the input's, in the coordinates. `area` and `align_corners` ignore them.
  std::vector<double> scale_factors = {};
};

/// Resizes (N, C, spatial...), with one to three spatial axes, to the spatial sizes of `output`.
/// The nearest modes take every type, and the others take floats.
void interpolate(const ConstView& input, const Resizing& resizing, const View& output,
                 Stream stream = {});

void interpolate_backward(const ConstView& grad_output, const Resizing& resizing,
                          const View& grad_input, Stream stream = {});

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct Padding {
  /// What to add before and after the last axis, then before and after the one before it, and so
  /// on. A negative amount crops. Every mode but `constant` pads at most three axes.
  std::vector<std::int64_t> amounts;
  PadMode mode = PadMode::constant;
  /// For `constant`. The gradient ignores it.
  Scalar value = 0;
};

/// The shape of the output of `pad`.
Dims padded_shape(const Dims& input_shape, const Padding& padding);

/// Values of every type are copied bit for bit.
void pad(const ConstView& input, const Padding& padding, const View& output, Stream stream = {});

void pad_backward(const ConstView& grad_output, const Padding& padding, const View& grad_input,
                  Stream stream = {});

}  // namespace gridstride
