// Pooling in one, two and three dimensions, by PyTorch's rules. A tensor is (N, C, spatial...), or
// (C, spatial...) without a batch. The windows say how many axes are spatial. Any strides work;
// channels-first and channels-last are fast. Indices are int64 positions within a plane.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Windows of one size at even steps. Each Dims has a value for each spatial axis.
struct StridedWindows {
  Dims kernel_size;
  /// Empty means `kernel_size`.
  Dims stride = {};
  /// Empty means zeros.
  Dims padding = {};
  /// For max pooling. Empty means ones.
  Dims dilation = {};
  bool ceil_mode = false;
  /// These two are for average pooling.
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override = {};
};

/// Windows that share each axis out among a given number of outputs.
struct AdaptiveWindows {
  Dims output_size;
};

/// Windows of one size at pseudo-random steps, for max pooling in two or three dimensions.
struct FractionalWindows {
  Dims kernel_size;
  Dims output_size;
  /// Values in [0, 1] of any float type: (N, C, 2) in the order W, H, or (N, C, 3) in the order
  /// D, H, W. N is 1 without a batch. Only the forward pass reads them.
  std::optional<ConstView> samples = {};
  /// Without `samples`, they are drawn from this, alike on every device.
  std::uint64_t seed = 0;
};

using Windows = std::variant<StridedWindows, AdaptiveWindows, FractionalWindows>;

/// The shape of a pooling's output, and of its indices.
Dims pooled_shape(const Dims& input_shape, const Windows& windows);

/// The greatest value of each window. The first of equal values wins, and so does the last NaN.
void max_pool(const ConstView& input, const Windows& windows, const View& output,
              const std::optional<View>& indices = {}, Stream stream = {});

/// Writes all of `grad_input`: at each position, the sum of the gradients whose index it is.
void max_pool_backward(const ConstView& grad_output, const ConstView& indices,
                       const Windows& windows, const View& grad_input, Stream stream = {});

/// The mean of each window, for the float types and strided or adaptive windows.
void avg_pool(const ConstView& input, const Windows& windows, const View& output,
              Stream stream = {});

/// Writes all of `grad_input`.
void avg_pool_backward(const ConstView& grad_output, const Windows& windows, const View& grad_input,
                       Stream stream = {});

/// Zeros, with each value of `input` at its index. Of values with one index, the last wins.
void max_unpool(const ConstView& input, const ConstView& indices, int spatial_rank,
                const View& output, Stream stream = {});

/// The value of `grad_output` at each index.
void max_unpool_backward(const ConstView& grad_output, const ConstView& indices, int spatial_rank,
                         const View& grad_input, Stream stream = {});

}  // namespace gridstride
