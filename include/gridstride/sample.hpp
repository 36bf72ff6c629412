// Sampling at given coordinates, and products with a sparse matrix.
//
// All take floats. Any strides work; channels-first and channels-last are fast. Where the data
// decides which terms a result gets, their sum is exact and rounded once. Every function writes all
// of its output.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// `linear` and `cubic` work along each spatial axis, so in 2-D they are bilinear and bicubic.
enum class SampleMode : std::uint8_t { linear, nearest, cubic };

/// What a point outside the input reads: zeros, the nearest pixel, or the mirrored input.
enum class SamplePadding : std::uint8_t { zeros, border, reflection };

/// The arguments of PyTorch's `grid_sample`, for all its passes.
struct Sampling {
  SampleMode mode = SampleMode::linear;
  SamplePadding padding = SamplePadding::zeros;
  /// Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
  bool align_corners = false;
  /// Empty, or how many times to differentiate the sampled value by each of the grid's coordinates:
  /// x, y and, in 3-D, z. With {1, 0}, `grid_sample` returns each sample's derivative by x, and the
  /// two backward functions return the gradients of that. This gives derivatives of every order.
  std::vector<std::int64_t> derivatives = {};
};

/// Samples (N, C, H, W) at the points (x, y) of a grid (N, h, w, 2), into (N, C, h, w), by
/// PyTorch's rules. In 3-D each tensor has one more spatial axis, and a point is (x, y, z).
void grid_sample(const ConstView& input, const ConstView& grid, const Sampling& sampling,
                 const View& output, Stream stream = {});

/// The gradient of `grid_sample` with respect to its input. Each element is an exact sum.
void grid_sample_backward(const ConstView& grad_output, const ConstView& grid,
                          const Sampling& sampling, const View& grad_input, Stream stream = {});

/// The gradient of `grid_sample` with respect to its grid.
void grid_sample_grid_backward(const ConstView& grad_output, const ConstView& input,
                               const ConstView& grid, const Sampling& sampling,
                               const View& grad_grid, Stream stream = {});

/// The arguments of torchvision's `roi_align`, for both passes.
struct BoxSampling {
  /// The factor that turns the boxes' coordinates into the input's pixels.
  double spatial_scale = 1;
  /// The number of samples along each side of a bin, up to 65536. If it is not positive, the number
  /// is the bin's length in pixels, rounded up.
  std::int64_t sampling_ratio = -1;
  /// Whether to move the boxes back by half a pixel, and allow them to be smaller than a pixel.
  bool aligned = false;
};

/// Divides each of K boxes into h by w bins, and averages bilinear samples of (N, C, H, W) in each
/// bin, into (K, C, h, w), by torchvision's rules. `boxes` is (K, 5), of any float type, and a box
/// is (batch index, x1, y1, x2, y2).
void roi_align(const ConstView& input, const ConstView& boxes, const BoxSampling& sampling,
               const View& output, Stream stream = {});

/// The gradient of `roi_align` with respect to its input. The boxes have no gradient.
void roi_align_backward(const ConstView& grad_output, const ConstView& boxes,
                        const BoxSampling& sampling, const View& grad_input, Stream stream = {});

/// Multiplies a sparse matrix in coordinate form by `dense`: starting from zeros, it computes
/// `out[rows[i]] += values[i] * dense[columns[i]]`. `rows` and `columns` are int32 or int64
/// vectors, and `dense` is a matrix or a vector. Without `values`, each value is 1.
///
/// For the gradient of `dense`, call `sparse_matmul(columns, rows, values, grad_output,
/// grad_dense)`.
void sparse_matmul(const ConstView& rows, const ConstView& columns,
                   const std::optional<ConstView>& values, const ConstView& dense, const View& out,
                   Stream stream = {});

/// The gradient of `sparse_matmul` with respect to `values`: `grad_values[i]` is the exact dot
/// product of `grad_output[rows[i]]` and `dense[columns[i]]`.
void sparse_matmul_values_backward(const ConstView& rows, const ConstView& columns,
                                   const ConstView& grad_output, const ConstView& dense,
                                   const View& grad_values, Stream stream = {});

}  // namespace gridstride
