// What the staged kernels share.
//
// A block takes a *tile* of results. It first copies the *box* of the source that holds all their
// terms into shared memory, in aligned 16-byte packs whatever the tensor's sizes. So all of its
// bytes are in flight at once, and each further read of an element is one instruction with a 32-bit
// address. While they arrive, the block works out where its windows lie.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "gridstride/kit/pack.cuh"
#include "ops/pool/cuda/box.cuh"
#include "ops/pool/cuda/plan_stages.hpp"

namespace gridstride::detail {

/// Staged windows have no dilation, and those of a mean are not fractional. A copy of the rule that
/// says so keeps the code for those out of a kernel, which `__builtin_unreachable` does not.
__device__ inline AxisRule staged_rule(AxisRule rule, bool is_mean) {
  rule.dilation = 1;
  if (is_mean && rule.kind != AxisRule::Kind::strided) rule.kind = AxisRule::Kind::adaptive;
  return rule;
}

/// The source positions that one result reads along an axis.
__device__ inline Run<int> terms_of(const AxisRule& rule, int result, bool is_gradient) {
  return is_gradient ? rule.reach(result) : rule.hull(result);
}

/// Where a block's tile begins in the destination, and its box in the source.
struct StagePlace {
  int batch;
  Extents results;
  Extents box;
  /// Along D, H and W, the first results that the tile before this one has too.
  int repeated[3];

  __device__ StagePlace(const Pooling& pooling, const StagePlan& plan, bool is_mean) {
    const bool is_gradient = is_mean && pooling.pass == PoolPass::mean_backward;
    int at[5];
    plan.tiles.decompose(blockIdx.x, [&](int place, int index) { at[place] = index; });
    batch = at[4];
    const int channels = plan.results[channel_axis];
    results[channel_axis] = box[channel_axis] = kit::min<int>(
        (pooling.channels_last ? at[0] : at[3]) * channels, pooling.channels - channels);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const AxisRule rule = staged_rule(pooling.geometry.axes[axis], is_mean);
      const int tile = pooling.channels_last ? at[3 - axis] : at[2 - axis];
      results[axis] = kit::min<int>(tile * plan.results[axis],
                                    (is_gradient ? rule.input : rule.output) - plan.results[axis]);
      repeated[axis] = tile * plan.results[axis] - results[axis];
      const int last = static_cast<int>(is_gradient ? rule.output : rule.input) - plan.box[axis];
      box[axis] = last == 0 ? 0 : kit::min(terms_of(rule, results[axis], is_gradient).first, last);
    }
  }

  __device__ int offset(const PoolStrides& tensor, const Extents& at) const {
    return tensor.plane_offset(batch, at[channel_axis]) + tensor.offset(at[0], at[1], at[2]);
  }
};

/// Starts to copy the block's box, and returns where its first element will be. Every thread must
/// call it, and later `wait_for_box`. Before sm_80 the copies are ordinary loads and stores.
template <class T>
__device__ const T* fetch_box(const Pooling& pooling, const StagePlan& plan,
                              const StagePlace& place, void* memory) {
  constexpr int width = kit::Pack<T>::width;
  const BoxLayout& layout = plan.source;
  const int first = place.offset(pooling.source, place.box);
  const T* const corner = static_cast<const T*>(pooling.source.data) + first;
  T* const box = opaque_shared(static_cast<T*>(memory) + misalignment<width>(corner));
  const int last = first + pooling.source.plane_offset(0, plan.box[channel_axis] - 1) +
                   pooling.source.offset(plan.box[0] - 1, plan.box[1] - 1, plan.box[2] - 1);
  const int data_shift = misalignment<width>(static_cast<const T*>(pooling.source.data));
  if (plan.dense_count > 0 && (first >= width || data_shift == 0) &&
      last + width <= plan.dense_count) {
    // The packs at the ends of each run lie inside the tensor too, so they are copied whole.
    const int step = pinned(layout.team.value() * width);
    const int end = pinned(layout.run);
    for_each_run(layout, corner, threadIdx.x, [&](const T* run, int at, int lane) {
      const T* const from = opaque(run);
      T* const to = opaque_shared(box + at);
#pragma unroll 1
      for (int i = lane * width - misalignment<width>(run); i < end; i = opaque(i + step))
        __pipeline_memcpy_async(to + i, from + i, kit::pack_bytes);
    });
  } else {
    for_each_pack<width>(
        layout, corner, threadIdx.x,
        [&](const T* address, int at) {
          __pipeline_memcpy_async(box + at, address, kit::pack_bytes);
        },
        [&](const T* address, int at) { box[at] = *address; });
  }
  __pipeline_commit();
  return box;
}

__device__ inline void wait_for_box() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

template <class Entry>
__device__ Entry* table_at(uint4* memory, int bytes) {
  return add_bytes(reinterpret_cast<Entry*>(memory), bytes);
}

/// A place in a line.
struct LinePlace {
  int column;
  int channel;
};

__device__ inline LinePlace line_place(const Pooling& pooling, const Crews& crews, int place) {
  const auto [slow, fast] = crews.fastest.divmod_small(place);
  return pooling.channels_last ? LinePlace{static_cast<int>(slow), static_cast<int>(fast)}
                               : LinePlace{static_cast<int>(fast), static_cast<int>(slow)};
}

/// Calls `work(crew, member, places)` for each of this thread's parts in the crews. An item past
/// the end of the line repeats the last place.
template <int Items, class Work>
__device__ void for_each_member(const Pooling& pooling, const Crews& crews, Work work) {
  const unsigned size = crews.threads.value();
#pragma unroll 1
  for (unsigned number = threadIdx.x; number < size * crews.count; number += blockDim.x) {
    const auto [crew, member] = crews.threads.divmod_small(number);
    LinePlace places[Items];
#pragma unroll
    for (int item = 0; item < Items; ++item)
      places[item] =
          line_place(pooling, crews, kit::min<int>(member + item * size, crews.line - 1));
    work(static_cast<int>(crew), static_cast<int>(member), places);
  }
}

}  // namespace gridstride::detail
