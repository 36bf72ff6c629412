// Atomic additions for floats and integers. They are relaxed: they order no other memory.
//
// Float additions land in no fixed order, so their sum can change from run to run. In global memory
// the hardware also flushes float32 subnormals to zero. For one answer, add integers, or reduce.
#pragma once

#include "gridstride/kit/detail/architecture.cuh"  // first, for its message

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cstdint>
#include <cuda/atomic>
#include <type_traits>

#include "gridstride/kit/float16.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "gridstride/kit/range.hpp"

namespace gridstride::kit {
namespace detail {

/// The type in which CUDA's `atomicAdd` takes a float or an integer of 32 or 64 bits.
template <class T>
using NativeAtomic =
    std::conditional_t<!std::is_integral_v<T>, T,
                       std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>>;

}  // namespace detail

/// Adds `value` to `*address`, in global or shared memory, and returns what was there. It is atomic
/// among the threads of `Scope`.
///
/// A 16-bit sum is formed in float32 and rounded to T. GPUs have no 16-bit atomics, so it swaps the
/// aligned word, and only if the other half is still the same. That half never changes a bit,
/// whereas adding a pair with one zero turns a neighbour's -0 into +0, and rewrites its NaN.
template <cuda::thread_scope Scope = cuda::thread_scope_device, class T>
__device__ T atomic_add(T* address, Wide<T> value) {
  if constexpr (is_float16<T>) {
    const auto place = reinterpret_cast<std::uintptr_t>(address);
    const unsigned shift = place % 4 * 8;
    const cuda::atomic_ref<std::uint32_t, Scope> word(
        *reinterpret_cast<std::uint32_t*>(address - shift / 16));
    for (std::uint32_t seen = word.load(cuda::memory_order_relaxed);;) {
      const auto bits = static_cast<std::uint16_t>(seen >> shift);
      const T old = kit::bit_cast<T>(bits);
      const std::uint32_t change =
          bits ^ kit::bit_cast<std::uint16_t>(kit::narrow<T>(kit::widen(old) + value));
      if (word.compare_exchange_strong(seen, seen ^ change << shift, cuda::memory_order_relaxed))
        return old;
    }
  } else if constexpr (std::is_arithmetic_v<T> && sizeof(T) >= 4) {
    // The compiler finds the address space for these, where libcu++ keeps a generic address.
    auto* const native = reinterpret_cast<detail::NativeAtomic<T>*>(address);
    const auto amount = static_cast<detail::NativeAtomic<T>>(value);
    if constexpr (Scope == cuda::thread_scope_system) {
      return static_cast<T>(atomicAdd_system(native, amount));
    } else if constexpr (Scope == cuda::thread_scope_device) {
      return static_cast<T>(atomicAdd(native, amount));
    } else {
      return static_cast<T>(atomicAdd_block(native, amount));
    }
  } else {
    return cuda::atomic_ref<T, Scope>(*address).fetch_add(value, cuda::memory_order_relaxed);
  }
}

/// The same, but the threads of a warp that arrive together with one address add only once. Any of
/// them may call it. It pays when most of a warp shares an address.
template <cuda::thread_scope Scope = cuda::thread_scope_device, class T>
__device__ void warp_atomic_add(T* address, Wide<T> value) {
  namespace cg = cooperative_groups;
  using Sum = detail::SumOf<T>;
  const auto peers =
      cg::labeled_partition(cg::coalesced_threads(), reinterpret_cast<unsigned long long>(address));
  const Sum sum = cg::reduce(peers, static_cast<Sum>(value), cg::plus<Sum>());
  if (peers.thread_rank() == 0) kit::atomic_add<Scope>(address, static_cast<Wide<T>>(sum));
}

/// Gathers a block's additions in shared memory, for many threads on few addresses. Declare it
/// `__shared__`, `clear` it, `add` any number of times, and `flush` it. Each block pays for a
/// flush, so launch one wave of them: `plan_grid_stride(count, limits, threads, 1)`.
///
/// It is a direct-mapped cache of sums. Each of the `Slots` belongs to the first address that maps
/// to it, and any `Slots` consecutive elements map to different slots. An addition whose slot
/// belongs to another address goes straight to memory.
template <class T, int Slots = 64, cuda::thread_scope Scope = cuda::thread_scope_device>
class BlockAdder {
  static_assert(Slots > 0 && (Slots & (Slots - 1)) == 0, "Slots must be a power of two");
  using Sum = detail::SumOf<T>;
  using Address = unsigned long long;
  /// The copies of each slot's sum. With one for each lane, a warp's additions never conflict;
  /// fewer copies take less shared memory.
  static constexpr int copies = kit::max(kit::min(2048 / Slots, warp_size), 1);

 public:
  /// Every thread of the block must call it.
  __device__ void clear() {
    for (const int slot : block_stride(Slots)) owners_[slot] = 0;
    for (const int i : block_stride(Slots * copies)) sums_[i / copies][i % copies] = nothing();
    __syncthreads();
  }

  /// Any thread may call it.
  __device__ void add(T* address, Wide<T> value) {
    const auto wanted = reinterpret_cast<Address>(address);
    const unsigned slot = wanted / sizeof(T) % Slots;
    Address owner = *static_cast<volatile Address*>(&owners_[slot]);
    if (owner == 0) owner = atomicCAS(&owners_[slot], 0, wanted);
    if (owner == 0 || owner == wanted) {
      kit::atomic_add(&sums_[slot][threadIdx.x % copies], static_cast<Sum>(value));
    } else {
      kit::atomic_add<Scope>(address, value);
    }
  }

  /// Adds what was gathered to its addresses. Every thread of the block must call it. The adder is
  /// then clear.
  __device__ void flush() {
    __syncthreads();
    for (const int slot : block_stride(Slots)) {
      if (owners_[slot] == 0) continue;
      Sum total = nothing();
      for (int i = 0; i < copies; ++i) {
        Sum& sum = sums_[slot][(slot + i) % copies];  // neighbouring threads take different banks
        total += sum;
        sum = nothing();
      }
      kit::atomic_add<Scope>(reinterpret_cast<T*>(owners_[slot]), static_cast<Wide<T>>(total));
      owners_[slot] = 0;
    }
    __syncthreads();
  }

 private:
  /// The identity of addition. For floats that is -0, since adding +0 would change a -0.
  __device__ static Sum nothing() { return -Sum{0}; }

  Address owners_[Slots];
  Sum sums_[Slots][copies];
};

}  // namespace gridstride::kit
