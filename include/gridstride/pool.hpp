// Pooling in one, two and three dimensions.
//
// The rules are PyTorch's. A tensor is (N, C, spatial...), or (C, spatial...) without a batch, and
// the windows say how many axes are spatial. Any strides work; channels-first and channels-last are
// fast. A plane is the spatial block of one (n, c), and an index is an int64 row-major position
// within a plane. A backward pass writes all of `grad_input`, which has the input's shape.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Windows of one size at even steps, as in PyTorch's `max_pool2d` and `avg_pool2d`. Each `Dims`
/// has a value for each spatial axis.
struct StridedWindows {
  Dims kernel_size;
  /// The step between windows. Empty means `kernel_size`.
  Dims stride = {};
  /// How far the windows may reach past each edge. Empty means zeros.
  Dims padding = {};
  /// The step between the elements of a window, for max pooling. Empty means ones.
  Dims dilation = {};
  /// Whether to round the output's size up, which keeps a last, incomplete window.
  bool ceil_mode = false;
  /// For average pooling: whether padding counts in a window's size.
  bool count_include_pad = true;
  /// For average pooling: a divisor to use in place of the window's size.
  std::optional<std::int64_t> divisor_override = {};
};

/// Windows that divide each spatial axis among a given number of outputs, as in PyTorch's adaptive
/// pooling.
struct AdaptiveWindows {
  Dims output_size;
};

/// Windows of one size at pseudo-random steps, for max pooling in two or three dimensions.
struct FractionalWindows {
  Dims kernel_size;
  Dims output_size;
  /// The random numbers that place the windows: values in [0, 1] of any float type, with shape (N,
  /// C, 2) in the order W, H, or (N, C, 3) in the order D, H, W. N is 1 without a batch. Only the
  /// forward pass reads them.
  std::optional<ConstView> samples = {};
  /// Without `samples`, they are drawn from this seed, and are the same on every device.
  std::uint64_t seed = 0;
};

/// Says which kind of pooling a call does.
using Windows = std::variant<StridedWindows, AdaptiveWindows, FractionalWindows>;

/// The shape of a pooling's output, and of its indices.
Dims pooled_shape(const Dims& input_shape, const Windows& windows);

/// Writes the maximum of each window to `output` and, if `indices` is given, its position there. Of
/// equal values the first wins. A NaN beats every number, and of several NaNs the last wins.
void max_pool(const ConstView& input, const Windows& windows, const View& output,
              const std::optional<View>& indices = {}, Stream stream = {});

/// The gradient of `max_pool`, from the indices that it wrote. Each position gets the sum of the
/// gradients of the outputs that chose it.
void max_pool_backward(const ConstView& grad_output, const ConstView& indices,
                       const Windows& windows, const View& grad_input, Stream stream = {});

/// Writes the mean of each window to `output`, for the float types and strided or adaptive windows.
void avg_pool(const ConstView& input, const Windows& windows, const View& output,
              Stream stream = {});

/// The gradient of `avg_pool`.
void avg_pool_backward(const ConstView& grad_output, const Windows& windows, const View& grad_input,
                       Stream stream = {});

/// Writes each value of `input` to `output` at its index, and zeros elsewhere. Of values with the
/// same index, the last wins. `spatial_rank` is the number of spatial axes.
void max_unpool(const ConstView& input, const ConstView& indices, int spatial_rank,
                const View& output, Stream stream = {});

/// The gradient of `max_unpool`: the value of `grad_output` at each index.
void max_unpool_backward(const ConstView& grad_output, const ConstView& indices, int spatial_rank,
                         const View& grad_input, Stream stream = {});

}  // namespace gridstride
