// Loop ranges whose counters cannot wrap, however close the count is to its type's maximum.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/config.hpp"

namespace gridstride::kit {

/// The values first, first + step, ... that are below `count`. The step must be positive.
/// `first` and `step` are 64 bits wide because a grid can have more threads than Index can count.
template <class Index>
class StridedRange {
  static_assert(std::is_integral_v<Index>);

 public:
  struct End {};

  GRIDSTRIDE_HOST_DEVICE constexpr StridedRange(std::uint64_t first, Index count,
                                                std::uint64_t step)
      : count_(kit::max(count, Index{0})), index_(clamp(first)), step_(clamp(step)) {}

  GRIDSTRIDE_HOST_DEVICE constexpr StridedRange begin() const { return *this; }
  GRIDSTRIDE_HOST_DEVICE constexpr End end() const { return {}; }

  GRIDSTRIDE_HOST_DEVICE constexpr Index operator*() const { return index_; }
  GRIDSTRIDE_HOST_DEVICE constexpr bool operator!=(End) const { return index_ != count_; }
  GRIDSTRIDE_HOST_DEVICE constexpr StridedRange& operator++() {
    index_ += kit::min<Index>(step_, count_ - index_);
    return *this;
  }

 private:
  GRIDSTRIDE_HOST_DEVICE constexpr Index clamp(std::uint64_t value) const {
    return static_cast<Index>(kit::min(value, static_cast<std::uint64_t>(count_)));
  }

  Index count_;
  Index index_;
  Index step_;
};

#ifdef __CUDACC__

/// This thread's share of [0, count) in a one-dimensional grid of any size.
template <class Index>
__device__ StridedRange<Index> grid_stride(Index count) {
  const std::uint64_t threads = blockDim.x;
  return {blockIdx.x * threads + threadIdx.x, count, gridDim.x * threads};
}

/// This thread's share of [0, count) within its block.
template <class Index>
__device__ StridedRange<Index> block_stride(Index count) {
  return {threadIdx.x, count, blockDim.x};
}

/// This block's share of `count` tiles. All its threads see the same ones, so the loop may hold
/// a `__syncthreads()`.
template <class Index>
__device__ StridedRange<Index> tile_stride(Index count) {
  return {blockIdx.x, count, gridDim.x};
}

#endif

}  // namespace gridstride::kit
