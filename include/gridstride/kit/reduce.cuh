// All-reductions over a warp, a block, a cluster and a grid, in a fixed order. T is any trivially
// copyable type of at most 32 bytes. `combine` should be associative and commutative; where it is
// only nearly so, as float addition is, one launch shape still gives one result, the same in all
// threads. Blocks are one-dimensional, with a whole number of warps.
#pragma once

#include <cooperative_groups.h>

#include <cassert>

#include "gridstride/kit/launch_plan.hpp"
#include "gridstride/kit/range.hpp"

namespace gridstride::kit {

/// The most blocks in a cluster that every GPU with clusters allows.
inline constexpr int max_cluster_blocks = 8;

/// Shared memory for a reduction. The caller owns it, and may use it for the next one at once.
template <class T>
struct ReduceStorage {
  T warps[max_block_threads / warp_size];
  T block;
  T cluster;
};

namespace detail {

/// Combines the values of the warp's first `lanes` lanes. The result is valid in lane 0.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine, unsigned lanes = warp_size) {
  const auto warp =
      cooperative_groups::tiled_partition<warp_size>(cooperative_groups::this_thread_block());
#pragma unroll
  for (unsigned distance = warp_size / 2; distance > 0; distance /= 2) {
    if (distance >= lanes) continue;
    const T other = warp.shfl_down(value, distance);
    if (warp.thread_rank() + distance < lanes) value = combine(value, other);
  }
  return value;
}

/// The first half of a block's reduction. A block barrier must follow.
template <class T, class Combine>
__device__ void reduce_each_warp(T value, Combine combine, ReduceStorage<T>& storage) {
  assert(blockDim.x % warp_size == 0);
  value = warp_reduce(value, combine);
  if (threadIdx.x % warp_size == 0) storage.warps[threadIdx.x / warp_size] = value;
}

/// The second half, for the first warp. The result is valid in thread 0.
template <class T, class Combine>
__device__ T reduce_across_warps(Combine combine, ReduceStorage<T>& storage) {
  const unsigned warps = blockDim.x / warp_size;
  return warp_reduce(storage.warps[kit::min(threadIdx.x, warps - 1)], combine, warps);
}

/// Leaves the block's result in `storage.block`, written by thread 0 and not yet synchronised.
template <class T, class Combine>
__device__ void block_reduce(T value, Combine combine, ReduceStorage<T>& storage) {
  reduce_each_warp(value, combine, storage);
  __syncthreads();
  if (threadIdx.x < warp_size) {
    value = reduce_across_warps(combine, storage);
    if (threadIdx.x == 0) storage.block = value;
  }
}

}  // namespace detail

/// Every lane of the warp must call it, and each gets the result.
template <class T, class Combine>
__device__ T warp_all_reduce(T value, Combine combine) {
  return cooperative_groups::tiled_partition<warp_size>(cooperative_groups::this_thread_block())
      .shfl(detail::warp_reduce(value, combine), 0);
}

/// Every thread of the block must call it, and each gets the result.
template <class T, class Combine>
__device__ T block_all_reduce(T value, Combine combine, ReduceStorage<T>& storage) {
  detail::block_reduce(value, combine, storage);
  __syncthreads();
  return storage.block;
}

/// Every thread of the cluster must call it, and each gets the result. A block that was launched
/// without a cluster, as all are before sm_90, is a cluster of its own. Code compiled for
/// less than sm_90 cannot see a cluster, so `launch` refuses to give it one.
template <class T, class Combine>
__device__ T cluster_all_reduce(T value, Combine combine, ReduceStorage<T>& storage) {
#if __CUDA_ARCH__ >= 900
  const auto cluster = cooperative_groups::this_cluster();
  const unsigned blocks = cluster.num_blocks();
  if (blocks > 1) {
    detail::block_reduce(value, combine, storage);
    cluster.sync();
    if (threadIdx.x < warp_size) {
      value = *cluster.map_shared_rank(&storage.block, kit::min(threadIdx.x, blocks - 1));
      value = detail::warp_reduce(value, combine, blocks);
      if (threadIdx.x == 0) storage.cluster = value;
    }
    cluster.sync();  // also keeps a block alive while others read its shared memory
    return storage.cluster;
  }
#endif
  return block_all_reduce(value, combine, storage);
}

/// Every thread of a cooperative launch must call it, and each gets the result. `partials` is
/// global memory for one T a block, and needs no initial value. Successive calls must alternate
/// between two such arrays, or have a grid barrier between them. `Grid`'s reductions have a
/// time limit, but need memory that was cleared before the launch.
template <class T, class Combine>
__device__ T grid_all_reduce(T value, T identity, Combine combine, ReduceStorage<T>& storage,
                             T* partials) {
  detail::block_reduce(value, combine, storage);
  if (threadIdx.x == 0) partials[blockIdx.x] = storage.block;
  cooperative_groups::this_grid().sync();
  value = identity;
  for (const unsigned block : block_stride(gridDim.x)) value = combine(value, partials[block]);
  return block_all_reduce(value, combine, storage);
}

}  // namespace gridstride::kit
