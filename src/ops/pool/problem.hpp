// A checked pooling, as the back ends see it: always batched and three-dimensional.
//
// A *plane* is the D x H x W elements of one batch and channel, and a *layer* is a plane's slice at
// one depth. *Input* and *output* mean the unpooled and the pooled side, whichever way a pass runs.
// A *tap* is an input element in a window, and a max's *winner* is the tap that it chose.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gridstride/dtype.hpp"
#include "ops/pool/axis_rule.hpp"

namespace gridstride::detail {

/// Selects the unpooled (`&AxisRule::input`) or the pooled (`&AxisRule::output`) size of an axis.
using AxisSize = std::int64_t AxisRule::*;

/// Where the windows lie. The axes are in the order D, H, W.
struct Geometry {
  AxisRule axes[3];
  bool count_padding = false;
  /// The divisor of every mean, or 0 where it depends on the window.
  std::int64_t common_divisor = 0;

  /// A bound on how many outputs reach one position, capped well above any threshold.
  std::int64_t most_overlaps() const {
    std::int64_t product = 1;
    for (const AxisRule& axis : axes)
      product *= kit::min<std::int64_t>(axis.most_reached(), 1 << 20);
    return product;
  }

  /// Whether a max's gradient is defined as a plain sequence of additions. See arithmetic.hpp.
  bool has_few_overlaps() const { return most_overlaps() <= 256; }

  bool is_dilated() const {
    return axes[0].dilation > 1 || axes[1].dilation > 1 || axes[2].dilation > 1;
  }

  /// Whether one byte can name a tap of any hull.
  bool allows_offsets() const {
    std::int64_t product = 1;
    for (const AxisRule& axis : axes) product *= kit::min<std::int64_t>(axis.span, 257);
    return product <= 256;
  }

  /// The divisor of the mean of output (d, h, w).
  template <class Real, class Int>
  GRIDSTRIDE_HOST_DEVICE Real divisor(Int d, Int h, Int w) const {
    if (common_divisor != 0) return static_cast<Real>(common_divisor);
    // Padding can make the product huge; in Real it is exact up to 2^24 and cannot overflow.
    return static_cast<Real>(axes[0].mean_size(d, count_padding)) *
           static_cast<Real>(axes[1].mean_size(h, count_padding)) *
           static_cast<Real>(axes[2].mean_size(w, count_padding));
  }
};

/// The strides of a tensor. They count elements, and are 0 along an axis of size 1.
struct PoolStrides {
  std::int64_t batch_stride = 0;
  std::int64_t channel_stride = 0;
  std::int64_t strides[3] = {};

  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Int plane_offset(Int batch, Int channel) const {
    return batch * static_cast<Int>(batch_stride) + channel * static_cast<Int>(channel_stride);
  }

  template <class Int>
  GRIDSTRIDE_HOST_DEVICE Int offset(Int d, Int h, Int w) const {
    return d * static_cast<Int>(strides[0]) + h * static_cast<Int>(strides[1]) +
           w * static_cast<Int>(strides[2]);
  }
};

/// A tensor that a pass reads.
struct PoolSource : PoolStrides {
  const void* data = nullptr;

  const void* address(std::int64_t offset, std::int64_t element_bytes) const {
    return static_cast<const std::byte*>(data) + offset * element_bytes;
  }
};

/// A tensor that a pass writes.
struct PoolDestination : PoolStrides {
  void* data = nullptr;

  void* address(std::int64_t offset, std::int64_t element_bytes) const {
    return static_cast<std::byte*>(data) + offset * element_bytes;
  }
};

/// How the tap that won each window is stored.
enum class WinnerFormat : std::uint8_t {
  none,
  /// int64: (d * H + h) * W + w in the input's plane.
  indices,
  /// uint8: the same formula, from the first tap of the output's hull, with the spans for H and W.
  offsets,
};

/// The size of one stored winner.
constexpr int winner_bytes(WinnerFormat format) { return format == WinnerFormat::offsets ? 1 : 8; }

/// The random samples of a fractional pooling.
struct Samples {
  /// If null, they come from `seed`.
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::uint64_t seed = 0;
  /// A sample's place in `data`, or its counter for the seed, is the sum of these offsets.
  std::int64_t origin = 0;
  std::int64_t batch_stride = 0;
  std::int64_t channel_stride = 0;
  std::int64_t axis_offsets[3] = {};

  /// Real is double if and only if `dtype` is float64. The value is not checked.
  template <class Real>
  GRIDSTRIDE_HOST_DEVICE Real read(std::int64_t batch, std::int64_t channel, int axis) const {
    const std::int64_t at =
        origin + batch * batch_stride + channel * channel_stride + axis_offsets[axis];
    if (sizeof(Real) == 8 || (data != nullptr && dtype == DType::float32)) {
      return static_cast<const Real*>(data)[at];
    }
    if (data == nullptr)
      return static_cast<Real>(mix(seed + at * 0x9e3779b97f4a7c15U) >> 40) * 0x1p-24F;
    if (dtype == DType::bfloat16) return kit::widen(static_cast<const BFloat16*>(data)[at]);
    return kit::widen(static_cast<const Float16*>(data)[at]);
  }

  template <class Real>
  GRIDSTRIDE_HOST_DEVICE static bool is_valid(Real sample) {
    return sample >= 0 && sample <= 1;
  }

  /// The output function of SplitMix64.
  GRIDSTRIDE_HOST_DEVICE static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
  }
};

enum class PoolPass : std::uint8_t {
  max,
  max_backward,
  /// Copies the input at each winner to its output, or 0 for a window with no tap. This is the
  /// gradient of `max_backward`.
  max_select,
  mean,
  mean_backward,
  /// For these two, the geometry holds only the sizes of the axes.
  unpool,
  unpool_backward,
};

GRIDSTRIDE_HOST_DEVICE inline bool is_unpooling(PoolPass pass) {
  return pass == PoolPass::unpool || pass == PoolPass::unpool_backward;
}

/// Whether the pass reads the pooled tensor, and writes the one with the unpooled size.
inline bool writes_input(PoolPass pass) {
  return pass == PoolPass::max_backward || pass == PoolPass::mean_backward ||
         pass == PoolPass::unpool;
}

/// One pass of a pooling, from `source` to `destination`. No tensor is empty. `writes_input(pass)`
/// says which of the two has the unpooled size.
struct Pooling {
  PoolPass pass = PoolPass::max;
  DType dtype = DType::float32;
  WinnerFormat format = WinnerFormat::none;
  /// Whether the unpooled tensor runs faster along its channels than along any spatial axis.
  bool channels_last = false;
  /// Channels-first tensors are seen as one batch of many channels, if their strides allow it.
  std::int64_t batches = 1;
  std::int64_t channels = 1;
  Geometry geometry;
  PoolSource source;
  PoolDestination destination;
  /// The winners that the pass reads, and those that `PoolPass::max` writes. At most one is set.
  PoolSource winners;
  PoolDestination new_winners;
  Samples samples;

  AxisSize source_size() const { return writes_input(pass) ? &AxisRule::output : &AxisRule::input; }
  AxisSize destination_size() const {
    return writes_input(pass) ? &AxisRule::input : &AxisRule::output;
  }

  /// The strides of whichever of `source` and `destination` has the unpooled size.
  const PoolStrides& unpooled() const {
    if (writes_input(pass)) return destination;
    return source;
  }

  GRIDSTRIDE_HOST_DEVICE bool is_fractional() const {
    return geometry.axes[2].kind == AxisRule::Kind::fractional;
  }

  /// A stored winner is a number whose three digits are D, H and W. This is the base of H or of W.
  GRIDSTRIDE_HOST_DEVICE std::int64_t radix(int axis) const {
    return format == WinnerFormat::offsets ? geometry.axes[axis].span : geometry.axes[axis].input;
  }
};

}  // namespace gridstride::detail
