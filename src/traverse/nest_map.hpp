// Loop nests in kernels: `NestMap` passes one as an argument, and `has_packed_rows` tells whether
// it allows 16-byte accesses.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/divisor.hpp"
#include "gridstride/kit/pack_plan.hpp"

namespace gridstride::detail {

/// Whether an operand that starts at `data` consists of whole aligned packs along the innermost
/// axis of `along`, at every position of the other axes and of the nests `across`.
inline bool has_packed_rows(const void* data, int element_size, int operand, const LoopNest& along,
                            std::initializer_list<const LoopNest*> across) {
  const int width = kit::pack_bytes / element_size;
  std::int64_t all_bits = along.axes[0].size;
  for (int axis = 1; axis < along.rank; ++axis) all_bits |= along.axes[axis].strides[operand];
  for (const LoopNest* nest : across) {
    for (const LoopNest::Axis& axis : nest->axes) all_bits |= axis.strides[operand];
  }
  return along.axes[0].strides[operand] == 1 && all_bits % width == 0 &&
         reinterpret_cast<std::uintptr_t>(data) % kit::pack_bytes == 0;
}

/// Maps a point's linear index to its offsets in the first `Operands` operands of a nest.
///
/// `kit::OffsetMap` does the same job with a fully unrolled loop, which suits a kernel's hot path.
/// This loop is not unrolled and skips the outermost axis's division, so its code is small and a
/// nest of one axis needs no division. That suits kernels that locate points in many places, but
/// rarely. Pass it inside a `__grid_constant__` parameter, or it is copied to local memory.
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
    for (int k = 0; k < Operands; ++k) outermost_[k] = strides_[last_][k];
  }

  GRIDSTRIDE_HOST_DEVICE std::int64_t count() const { return count_; }

  /// The operand's stride along the innermost axis.
  GRIDSTRIDE_HOST_DEVICE std::int64_t step(int operand) const { return strides_[0][operand]; }

  GRIDSTRIDE_HOST_DEVICE Offsets locate(std::int64_t index) const {
    Offsets offsets{};
    const auto move = [&](const std::int64_t* strides, std::int64_t steps) {
      GRIDSTRIDE_UNROLL
      for (int k = 0; k < Operands; ++k) offsets.of[k] += steps * strides[k];
    };
    GRIDSTRIDE_NO_UNROLL
    for (int axis = 0; axis < last_; ++axis) {
      const kit::DivMod<std::int64_t> split = sizes_[axis].divmod_small(index);
      move(strides_[axis], split.remainder);
      index = split.quotient;
    }
    move(outermost_, index);
    return offsets;
  }

 private:
  int last_ = 0;
  std::int64_t count_ = 1;
  kit::Divisor<std::int64_t> sizes_[max_rank];
  std::int64_t strides_[max_rank][Operands] = {};
  /// A copy of `strides_[last_]`, which can be read without a run-time index.
  std::int64_t outermost_[Operands] = {};
};

}  // namespace gridstride::detail
