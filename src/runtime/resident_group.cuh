// A grid-wide barrier for an ordinary launch, whose blocks need not fit on the GPU together.
//
// A cooperative launch starts only when all its blocks fit, so it waits for kernels on other
// streams and fails on a partition of the GPU. Here a block waits only for blocks that are running.
// If it reaches the first barrier while some block has not yet started, it leaves, which makes room
// for that one. The blocks that stay are resident together, and share out all later work.
//
//   block 0   |-- first phase --| leaves
//   block 1   |---- first phase ----| waits ....|-- later phases, as rank 0 of 2 --|
//   block 2                     |- first phase -|-- later phases, as rank 1 of 2 --|
//
// The last block to start always stays. On an idle GPU nearly all do.
#pragma once

#include <cstdint>
#include <cuda/atomic>

#include "gridstride/kit/config.hpp"
#include "runtime/stream_slots.hpp"

namespace gridstride::detail {

/// The state of one group's barriers. It may start as all zeros, and each kernel leaves it ready
/// for the next.
struct GroupCounters {
  /// The number of blocks that have started. The last block wraps it to 0.
  std::uint32_t started;
  /// Keeps `started` off the cache line that waiting blocks poll.
  std::uint32_t padding[32];
  /// For barriers after the first. The top bit flips when the last block arrives.
  std::uint32_t later;
  /// A `FirstBarrier`.
  std::uint64_t first;
};

/// Each source file that launches groups has its own.
static __device__ GroupCounters slot_counters[stream_slot_count];

/// Where the blocks of one launch find their counters. The default is for a launch with no group.
struct GroupTicket {
  /// From `stream_slot`. If that is -1, `spare` must be scratch memory that is all zeros.
  int slot = -1;
  GroupCounters* spare = nullptr;

  GRIDSTRIDE_HOST_DEVICE bool has_group() const { return slot >= 0 || spare != nullptr; }
};

class ResidentGroup {
 public:
  /// Every thread must construct one at the start of the kernel. The grid must have fewer than
  /// 65536 blocks.
  __device__ explicit ResidentGroup(GroupTicket ticket) : ticket_(ticket) {
    if (ticket.has_group() && threadIdx.x == 0) atomicInc(&counters().started, gridDim.x - 1);
  }

  /// The first barrier. Every thread of the grid must call it. If it returns true, the block is in
  /// the group, and sees what all blocks wrote before their calls. If not, the block must return.
  __device__ bool form() const {
    __syncthreads();
    if (threadIdx.x == 0) arrive_first(membership().rank, membership().size);
    __syncthreads();
    return size() != 0;
  }

  /// Any later barrier. Every thread of the group must call it.
  __device__ void sync() const {
    __syncthreads();
    if (threadIdx.x == 0) arrive_again();
    __syncthreads();
  }

  /// Once the group has formed: this block's number in it, and how many blocks it has.
  __device__ unsigned rank() const { return membership().rank; }
  __device__ unsigned size() const { return membership().size; }

 private:
  template <class T>
  using Atomic = ::cuda::atomic_ref<T, ::cuda::thread_scope_device>;
  static constexpr auto relaxed = ::cuda::memory_order_relaxed;
  static constexpr auto acquire = ::cuda::memory_order_acquire;
  static constexpr auto release = ::cuda::memory_order_release;

  /// One 64-bit word, so that a single atomic addition counts an arrival and gives it a rank.
  struct FirstBarrier {
    std::uint16_t arrived;
    std::uint16_t staying;
    /// The last block to arrive resets the two counts for the next launch. A waiting block may
    /// never see their final values, so that block also copies `staying` here and increments
    /// `generation`.
    std::uint16_t stayed;
    std::uint16_t generation;

    __device__ static FirstBarrier of(std::uint64_t word) {
      return kit::bit_cast<FirstBarrier>(word);
    }
    __device__ std::uint64_t word() const { return kit::bit_cast<std::uint64_t>(*this); }
  };

  struct Membership {
    unsigned rank;
    unsigned size;
  };

  /// It lives in shared memory, to leave the registers to the kernel's main loop.
  __device__ static Membership& membership() {
    __shared__ Membership own;
    return own;
  }

  __device__ GroupCounters& counters() const {
    GroupCounters* const found = ticket_.slot >= 0 ? &slot_counters[ticket_.slot] : ticket_.spare;
    __builtin_assume(__isGlobal(found));
    return *found;
  }

  /// The first barrier, for one thread. `size` is 0 if the block must leave.
  __device__ void arrive_first(unsigned& rank, unsigned& size) const {
    // 1. Stay only if every block has started, so that waiting cannot keep one from running.
    const bool stays = Atomic<std::uint32_t>(counters().started).load(relaxed) == 0;

    // 2. Arrive. The number of blocks that stayed before this one is its rank.
    const Atomic<std::uint64_t> barrier(counters().first);
    const auto before = FirstBarrier::of(barrier.fetch_add(FirstBarrier{1, stays}.word(), release));
    rank = before.staying;
    size = 0;

    // 3. The last block to arrive resets the barrier, and publishes the group's size.
    if (before.arrived == gridDim.x - 1) {
      const auto stayed = static_cast<std::uint16_t>(before.staying + stays);
      const auto generation = static_cast<std::uint16_t>(before.generation + 1);
      // A plain store would end the release sequence that the other blocks' additions began.
      barrier.exchange(FirstBarrier{0, 0, stayed, generation}.word(), acquire);
      if (stays) size = stayed;
      return;
    }

    // 4. The other blocks that stay wait until they can read that size.
    while (stays && size == 0) {
      const auto now = FirstBarrier::of(barrier.load(acquire));
      size = now.generation != before.generation ? now.stayed
             : now.arrived == gridDim.x          ? now.staying
                                                 : 0;
    }
  }

  /// A later barrier, for one thread. Rank 0 adds enough that the group's additions total 2^31, so
  /// the top bit flips exactly when the last block arrives.
  __device__ void arrive_again() const {
    constexpr std::uint32_t top_bit = 1U << 31;
    const Atomic<std::uint32_t> barrier(counters().later);
    const std::uint32_t before =
        barrier.fetch_add(rank() == 0 ? top_bit - (size() - 1) : 1, release);
    while (((barrier.load(acquire) ^ before) & top_bit) == 0) continue;
  }

  GroupTicket ticket_;
};

}  // namespace gridstride::detail
