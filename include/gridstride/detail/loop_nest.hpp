// The loops that visit several tensors in step, in as few axes as their strides allow.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gridstride/detail/function_ref.hpp"
#include "gridstride/kit/index_space.hpp"
#include "gridstride/view.hpp"

namespace gridstride::detail {

inline constexpr int max_operands = 5;

/// Nested loops over several operands. The axes follow the memory order of operand 0, innermost
/// first, and `make_loop_nest` reverses any axis along which that operand's stride is negative.
/// There is always an axis; an empty nest has just one, of size 0.
struct LoopNest {
  struct Axis {
    std::int64_t size = 1;
    std::array<std::int64_t, max_operands> strides{};
  };

  int rank = 0;
  int operands = 0;
  std::array<int, max_operands> element_sizes{};
  std::array<Axis, max_rank> axes{};
  /// The first element of each operand. The pointers are not const, so the nest's user must know
  /// which operands it may write.
  std::array<std::byte*, max_operands> data{};

  /// For a nest that is built by hand: add its axes in any order, and then `simplify` it.
  void add_axis(const Axis& axis) { axes[rank++] = axis; }

  /// Sorts the axes by operand 0, and merges those that every operand allows.
  void simplify();

  std::int64_t count() const;

  /// Whether the operand's offset is the linear index itself.
  bool is_flat(int operand) const;

  /// The axis with the operand's smallest nonzero stride. It is axis 0 if the stride there is zero.
  int fastest_axis(int operand) const;

  /// Moves axis `from` to position 1, which makes it the rows of a tile.
  void raise_axis(int from);

  template <class Index, int Tensors>
  kit::OffsetMap<Index, Tensors> offset_map() const {
    kit::OffsetMap<Index, Tensors> map;
    for (int axis = 0; axis < rank; ++axis)
      map.add_axis(axes[axis].size, axes[axis].strides.data());
    return map;
  }

  /// A nest whose points are tiles of `columns` by `rows` elements of the first two axes.
  LoopNest tiled(std::int64_t columns, std::int64_t rows) const;
};

/// `operands` are checked views that broadcast to the first one's shape.
LoopNest make_loop_nest(std::span<const ConstView* const> operands);

/// Cuts a nest into parts whose counts and offsets are all below `limit` in magnitude.
void for_each_part(const LoopNest& nest, std::int64_t limit,
                   FunctionRef<void(const LoopNest&)> visit);

/// The checks of the public `transform`.
LoopNest check_transform(DType dtype, const View& out, std::span<const ConstView> inputs);

}  // namespace gridstride::detail
