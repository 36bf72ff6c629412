// Tensors as rows of channels, and what the planners need to know about them. Plain C++.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "core/scoped_switch.hpp"
#include "gridstride/kit/index_space.hpp"
#include "gridstride/view.hpp"

namespace gridstride::detail::sample {

/// Below, a view is (N, C, spatial...) or a matrix. This is the number of its rows of C channels.
inline std::int64_t rows_of(const ConstView& view) { return view.count() / view.shape()[1]; }

/// A grid, (N, spatial..., rank), with its coordinates in the place of channels.
template <class Void>
BasicView<Void> coordinates_as_channels(const BasicView<Void>& grid) {
  return grid.permute(grid.rank() == 4 ? Dims{0, 3, 1, 2} : Dims{0, 4, 1, 2, 3});
}

/// Whether each row is whole, aligned packs of 16 bytes.
bool has_packed_channels(const ConstView& view);

/// Whether a row's channels are closer together than neighbouring rows are.
bool has_inner_channels(const ConstView& view);

/// Whether *narrow* indices, of 32 bits, can count and address these tensors with room to spare. If
/// not, kernels use *wide* ones, of 64.
bool fit_narrow_indices(std::initializer_list<ConstView> views);

/// For tests: while it lives, nothing fits narrow indices on this thread.
using ForceWideIndices = ScopedSwitch<struct WideIndicesTag>;

/// A dense channels-last tensor at `data`, with the shape of `view`.
View channels_last_like(const ConstView& view, void* data);

/// From a row's number to its offsets in several tensors. Rows are numbered in row-major order.
template <class Index, int Tensors>
using RowMap = kit::OffsetMap<std::make_unsigned_t<Index>, Tensors, 4>;

/// The map for tensors of one shape but for their channels. With `merges`, neighbouring axes become
/// one where all the strides allow it, so only the offsets have a meaning and not the coordinates.
template <class Index, int Tensors>
RowMap<Index, Tensors> map_rows(const Dims& shape, const std::array<Dims, Tensors>& strides,
                                bool merges = true) {
  RowMap<Index, Tensors> map;
  std::int64_t size = 1;
  std::array<std::int64_t, Tensors> steps{};
  bool is_open = false;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (axis == 1 || (merges && shape[axis] == 1)) continue;
    bool continues = merges && is_open;
    for (int k = 0; k < Tensors; ++k) continues &= strides[k][axis] == steps[k] * size;
    if (continues) {
      size *= shape[axis];
      continue;
    }
    if (is_open) map.add_axis(size, steps.data());
    is_open = true;
    size = shape[axis];
    for (int k = 0; k < Tensors; ++k) steps[k] = size > 1 ? strides[k][axis] : 0;
  }
  map.add_axis(size, steps.data());
  return map;
}

/// A stride, or 0 along an axis of one position, where it could be anything.
template <class Index>
Index step_of(const ConstView& view, int axis) {
  return view.shape()[axis] > 1 ? static_cast<Index>(view.strides()[axis]) : 0;
}

}  // namespace gridstride::detail::sample
