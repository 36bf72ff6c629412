// A resizing as a sweep through slices, which is how the pull and push kernels see it.
//
// One axis is swept, position by position. A slice is all the rest at one position:
//
//   planes x middle x row x channels
//
// `middle` and `row` are the other filtered axes, the outer and the inner one. `channels` and
// `planes` are the axes that stay as they are, inside and outside the row in memory. A role that no
// axis has is an identity of size 1. Where the filtered axes alone would make poor slices, as one
// row or a tiny plane does, they all go into the slice and the sweep runs through planes.
#pragma once

#include <initializer_list>
#include <vector>

#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/resample/problem.hpp"

namespace gridstride::detail {

/// Offsets within a plane and between planes each stay below this, so their sum fits in 32 bits.
inline constexpr std::int64_t offset_limit = std::int64_t{1} << 30;

/// The two tensors, as operands of a nest. The lead is the one that the kernel moves in packs: the
/// destination of a pull, and the source of a push.
enum Side : std::uint8_t { lead, other };

struct Slices {
  struct Axis {
    AxisMatrix matrix;
    /// Its number in the resampling, or -1 for an identity.
    int number = -1;
    std::array<std::int64_t, 2> sizes{1, 1};
    /// Zero where the size is 1.
    std::array<std::int64_t, 2> strides{};
  };

  Axis sweep;
  Axis middle;
  Axis row;
  Axis channels;
  /// It holds the tensors' addresses too.
  LoopNest planes;
  DType dtype;

  bool has_middle() const { return middle.number >= 0; }

  /// The elements of one slice.
  std::int64_t count(Side side) const {
    return planes.count() * middle.sizes[side] * row.sizes[side] * channels.sizes[side];
  }

  /// Whether one side of every slice consists of aligned packs of `width` elements, none of which
  /// reaches over more than `levels` roles: 1 for the channels, 2 with the row, and so on.
  bool has_packs(Side side, int width, int levels) const;
};

inline Slices::Axis identity_axis(const LoopNest::Axis& axis) {
  return {.matrix = identity_matrix(axis.size),
          .sizes = {axis.size, axis.size},
          .strides = {axis.strides[lead], axis.strides[other]}};
}

/// Parts in which 32 bits can index a slice. There are none if even one plane's slice is too large.
std::vector<Slices> make_slices(const Resampling& problem, const kit::DeviceLimits& limits);

}  // namespace gridstride::detail
