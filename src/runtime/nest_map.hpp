// A loop nest as a kernel's argument.
#pragma once

#include <cstdint>

#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/divisor.hpp"

namespace gridstride::detail {

/// Finds a point of a nest in its first `Operands` operands. Unlike `kit::OffsetMap` it is a rolled
/// loop that costs no division for one axis, for kernels that call it in many places but seldom.
/// Pass it inside a `__grid_constant__` parameter, or it is copied to local memory.
template <int Operands>
class NestMap {
 public:
  struct Offsets {
    std::int64_t of[Operands];
  };

  NestMap() = default;

  /// The nest must not be empty.
  explicit NestMap(const LoopNest& nest) : last_(nest.rank - 1), count_(nest.count()) {
    for (int axis = 0; axis < nest.rank; ++axis) {
      sizes_[axis] = kit::Divisor<std::int64_t>(nest.axes[axis].size);
      for (int k = 0; k < Operands; ++k) strides_[axis][k] = nest.axes[axis].strides[k];
    }
  }

  GRIDSTRIDE_HOST_DEVICE std::int64_t count() const { return count_; }

  /// Along the innermost axis.
  GRIDSTRIDE_HOST_DEVICE std::int64_t step(int operand) const { return strides_[0][operand]; }

  GRIDSTRIDE_HOST_DEVICE Offsets locate(std::int64_t index) const {
    Offsets offsets{};
    const auto move = [&](int axis, std::int64_t steps) {
      GRIDSTRIDE_UNROLL
      for (int k = 0; k < Operands; ++k) offsets.of[k] += steps * strides_[axis][k];
    };
    GRIDSTRIDE_NO_UNROLL
    for (int axis = 0; axis < last_; ++axis) {
      const kit::DivMod<std::int64_t> split = sizes_[axis].divmod_small(index);
      move(axis, split.remainder);
      index = split.quotient;
    }
    move(last_, index);
    return offsets;
  }

 private:
  int last_ = 0;
  std::int64_t count_ = 1;
  kit::Divisor<std::int64_t> sizes_[max_rank];
  std::int64_t strides_[max_rank][Operands] = {};
};

}  // namespace gridstride::detail
