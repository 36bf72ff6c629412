// Moves a box between a tensor and shared memory, in aligned packs. See `BoxLayout`.
#pragma once

#include <cstdint>

#include "ops/pool/cuda/addresses.cuh"
#include "ops/pool/cuda/box.hpp"
#include "ops/pool/cuda/tuning.hpp"

namespace gridstride::detail {

/// The elements between `address` and the last multiple of `Width` elements before it.
template <int Width, class T>
__device__ int misalignment(const T* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) / sizeof(T) % Width);
}

/// Calls `visit(first, place, lane)` for each run of this thread's team: with the run's first
/// element in the tensor, its offset from the box's first in shared memory, and the thread's number
/// in the team. `corner` is the box's first element in the tensor.
template <class T, class Visit>
__device__ void for_each_run(const BoxLayout& box, T* corner, unsigned thread, Visit visit) {
  const auto [team, lane] = box.team.divmod_small(thread);
#pragma unroll 1
  for (unsigned run = team; run < box.runs; run += box.teams) {
    int offset = run * box.outer_strides[0];
    int place = run * box.outer_steps[0];
    if (box.runs != box.outer_sizes[0].value()) {  // they lie along several axes
      const auto [rest, x] = box.outer_sizes[0].divmod_small(run);
      const auto [z, y] = box.outer_sizes[1].divmod_small(rest);
      offset = x * box.outer_strides[0] + y * box.outer_strides[1] + z * box.outer_strides[2];
      place = x * box.outer_steps[0] + y * box.outer_steps[1] + z * box.outer_steps[2];
    }
    visit(corner + offset, place, static_cast<int>(lane));
  }
}

/// Visits each element of a box once: `whole(address, place)` takes an aligned pack of `Width`, and
/// `single(address, place)` takes one of the elements that fill no pack.
template <int Width, class T, class Whole, class Single>
__device__ void for_each_pack(const BoxLayout& box, T* corner, unsigned thread, Whole whole,
                              Single single) {
  constexpr int sector = PoolTuning::sector_bytes / sizeof(T);
  static_assert(PoolTuning::Boxes::least_team * Width >= sector + Width);
  const int team = pinned(static_cast<int>(box.team.value()));
  for_each_run(box, corner, thread, [&](T* first, int place, int lane) {
    first = opaque(first);
    // The packs lie between `head` and `tail`. A run with gaps has none.
    const int head = kit::min(-misalignment<Width>(first) & (Width - 1), box.run);
    const int tail = box.run_stride == 1 ? head + ((box.run - head) & -Width) : head;
    // The team starts on a sector, so that only the run's ends split one between two accesses.
    int at = lane * Width - misalignment<sector>(first);
    if (at >= head && at < tail) whole(first + at, place + at);
#pragma unroll 1
    for (at += team * Width; at < tail; at += team * Width) whole(first + opaque(at), place + at);
#pragma unroll 1
    for (int i = lane; i < head + box.run - tail; i += team) {
      at = i < head ? i : i - head + tail;
      single(first + at * box.run_stride, place + at);
    }
  });
}

}  // namespace gridstride::detail
