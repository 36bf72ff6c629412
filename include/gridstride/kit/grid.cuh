// A barrier across the blocks of a grid, with a time limit. `GridLauncher`, in grid_launcher.cuh,
// starts such kernels and reports a wait that failed.
//
// One thread of each block adds to a counter in global memory, and polls it until its top bit has
// flipped. Block 0 adds so much that the additions of one barrier come to exactly 2^31. So the
// counter is ready for the next barrier, even in another launch, and is never reset. Its lowest bit
// marks a failure, so one load checks for both. With three blocks:
//
//   block 1   -- work --| +2, poll .........................| acquire, go on
//   block 0   ---- work ------| +2^31 - 4, poll ............| acquire, go on
//   block 2   -------- work ---------------------------| +2 | acquire, go on
//   counter   0           2     2^31 - 2                 2^31
//
// A block that polls for longer than the limit sets the failure bit, which ends every wait until
// the launcher clears it. Each block whose wait fails writes a report to host memory.
#pragma once

#include "gridstride/kit/detail/architecture.cuh"  // first, for its message

#include <cstdint>
#include <cuda/atomic>

#include "gridstride/kit/detail/sum_digits.cuh"
#include "gridstride/kit/exact_sum.cuh"
#include "gridstride/kit/reduce.cuh"

namespace gridstride::kit {
namespace detail {

/// The size of the largest value that a grid reduces.
inline constexpr std::size_t max_grid_value_bytes = 32;
inline constexpr int max_sum_places = 16;

/// The global memory through which blocks synchronise. It starts as zeros, and a launch leaves it
/// ready for the next one. Each part has its own cache line.
struct GridMemory {
  /// The barrier's counter.
  alignas(128) std::uint32_t arrivals;
  /// How many calls have used `sums`, in all launches.
  std::uint32_t sums_so_far;
  /// The tag of the first launch that has failed, or 0.
  std::uint32_t failed_tag;
  /// Successive calls of `all_sum` cycle through these four sets. Each word belongs to one digit
  /// place (see sum_digits.cuh). Bits 0 to 14 count the blocks that have added to it, bit 15 marks
  /// a failed wait, and the upper 48 bits hold the total of the digits.
  alignas(128) std::uint64_t sums[4][max_sum_places];
  /// Successive exact sums alternate between these, each of which has room for the largest kind.
  alignas(128) AtomicExactSum<double> exact_sums[2];

  /// This struct is followed by two arrays with a value for each block. Successive calls of
  /// `all_reduce` alternate between them.
  static constexpr std::size_t bytes(std::size_t blocks) {
    return sizeof(GridMemory) + 2 * max_grid_value_bytes * blocks;
  }
};

template <class T>
__device__ cuda::atomic_ref<T, cuda::thread_scope_device> across_grid(T& value) {
  return cuda::atomic_ref<T, cuda::thread_scope_device>(value);
}

/// An atomic addition with release order, for global memory only. libcu++'s version takes any
/// address, and so includes slow code for shared and local memory.
__device__ inline std::uint64_t release_add(std::uint64_t& word, std::uint64_t value) {
  std::uint64_t old = 0;
  asm volatile("atom.release.gpu.global.add.u64 %0, [%1], %2;"
               : "=l"(old)
               : "l"(__cvta_generic_to_global(&word)), "l"(value)
               : "memory");
  return old;
}

/// Hopper has a fence that only acquires, at a small part of the cost of one that also releases.
__device__ inline void acquire_fence() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 13
  asm volatile("fence.acquire.gpu;" ::: "memory");
#else
  cuda::atomic_thread_fence(cuda::memory_order_acquire, cuda::thread_scope_device);
#endif
}

__device__ inline std::uint64_t nanoseconds_now() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace detail

/// The first parameter of a kernel that `GridLauncher` starts. Make one `Grid` from it.
struct GridTicket {
  detail::GridMemory* memory;
  std::uint64_t limit_nanoseconds;
  /// Where in host memory a failure is reported, and what is written there.
  volatile std::uint32_t* report;
  std::uint32_t tag;
};

/// All blocks of a launch. Every thread of every block must make the same calls, in the same order.
///
/// A call returns true when all blocks have reached it. Each thread then sees all that any thread
/// wrote before the call, unless it reads through `__ldg` or a `const __restrict__` pointer.
///
/// If a block has exited, or is later than the time limit, the call returns false, and so do all
/// later ones. The threads of a block always get the same answer. Return from the kernel then.
class Grid {
 public:
  __device__ explicit Grid(GridTicket ticket) : ticket_(ticket) {}

  /// A copy would lose count of the calls.
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  [[nodiscard]] __device__ bool sync() {
    if (failed_) return false;
    __syncthreads();  // the block's writes must come before its first thread's release
    return arrive_and_wait();
  }

  /// Runs each phase as `phase(block)` for all logical blocks in [0, blocks), however few real ones
  /// there are, and syncs after each phase. A whole block runs each call, so a phase may use shared
  /// memory and `__syncthreads()`; nothing there lasts from one call to the next.
  template <class... Phases>
  [[nodiscard]] __device__ bool run_phases(std::int64_t blocks, Phases&&... phases) {
    const auto run = [&](auto& phase) {
      for (const std::int64_t block : tile_stride(failed_ ? 0 : blocks)) {
        phase(block);
        __syncthreads();
      }
      return sync();
    };
    return (run(phases) && ...);
  }

  /// A `sync` that also replaces each thread's `value` by the sum of all. T is a float or an
  /// integer of 32 or 64 bits; integers wrap. The rules of reduce.cuh hold: one launch shape gives
  /// one result, and blocks are whole warps.
  template <class T>
  [[nodiscard]] __device__ bool all_sum(T& value, ReduceStorage<T>& storage) {
    static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
    using Sum = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                            std::type_identity<T>>::type;
    const auto plus = [](T a, T b) {
      return static_cast<T>(static_cast<Sum>(a) + static_cast<Sum>(b));
    };
    if constexpr (std::is_same_v<T, double>) {  // it has too many digits for atomics to be faster
      return all_reduce(value, 0, plus, storage);
    } else {
      if (failed_) return false;
      // The first sum of a launch goes on from where the last launch stopped, unless that failed.
      bool ok = true;
      if (!has_summed_ && threadIdx.x < warp_size) {
        sums_ = detail::across_grid(ticket_.memory->sums_so_far).load(cuda::memory_order_relaxed);
        ok =
            detail::across_grid(ticket_.memory->arrivals).load(cuda::memory_order_relaxed) % 2 == 0;
      }
      has_summed_ = true;
      detail::reduce_each_warp(value, plus, storage);
      __syncthreads();
      ++sums_;
      if (threadIdx.x < warp_size) {
        value = __shfl_sync(~0U, detail::reduce_across_warps(plus, storage), 0);
        ok &= add_across_blocks(value);
        if (threadIdx.x == 0) storage.block = value;
      }
      ok = agree(ok);
      value = storage.block;
      return ok;
    }
  }

  /// The same for exact sums, whose total is the same for any launch shape. It costs about three
  /// syncs. `storage` is `__shared__`.
  template <class T, int Factors>
  [[nodiscard]] __device__ bool all_sum(ExactSum<T, Factors>& sum,
                                        AtomicExactSum<T, Factors>& storage) {
    if (failed_) return false;
    auto& total = reinterpret_cast<AtomicExactSum<T, Factors>&>(
        ticket_.memory->exact_sums[++exact_sums_ % 2]);
    // 1. Clear the total, and sum each block.
    if (blockIdx.x == 0 && threadIdx.x == 0) total.clear();
    detail::merge_in_block(sum, storage);
    if (!arrive_and_wait()) return false;

    // 2. Add the blocks' sums to the total, a word for each thread.
    using Access = gridstride::detail::SumAccess;
    auto& words = Access::fixed(storage).words;
    constexpr int count = sizeof(words) / sizeof(words[0]);
    for (const int i : block_stride(count)) Access::add_word(total, i, words[i]);
    if (!sync()) return false;

    // 3. Hand the total to every thread.
    for (const int i : block_stride(count)) words[i] = Access::fixed(total).words[i];
    __syncthreads();
    sum = storage.read();
    return true;
  }

  /// The same for any `combine` and any type that reduce.cuh takes. Each block must then read the
  /// others' values, so it costs about two syncs.
  template <class T, class Combine>
  [[nodiscard]] __device__ bool all_reduce(T& value, std::type_identity_t<T> identity,
                                           Combine combine, ReduceStorage<T>& storage) {
    static_assert(sizeof(T) <= detail::max_grid_value_bytes);
    if (failed_) return false;
    T* const values =
        reinterpret_cast<T*>(reinterpret_cast<char*>(ticket_.memory + 1) +
                             ++reductions_ % 2 * detail::max_grid_value_bytes * gridDim.x);
    detail::block_reduce(value, combine, storage);
    if (threadIdx.x == 0) values[blockIdx.x] = storage.block;
    if (!arrive_and_wait()) return false;
    value = identity;
    for (const unsigned block : block_stride(gridDim.x)) value = combine(value, values[block]);
    value = block_all_reduce(value, combine, storage);
    return true;
  }

 private:
  /// The barrier itself. The caller must have run `__syncthreads()` since the block's last writes.
  __device__ bool arrive_and_wait() {
    constexpr std::uint32_t flip = 0x80000000;
    bool ok = true;
    if (threadIdx.x == 0) {
      // 1. Arrive, which releases this block's writes.
      const auto counter = detail::across_grid(ticket_.memory->arrivals);
      const std::uint32_t own = blockIdx.x == 0 ? flip - 2 * (gridDim.x - 1) : 2;
      const std::uint32_t before = counter.fetch_add(own, cuda::memory_order_release);
      std::uint32_t arrivals = before + own;
      // 2. Wait for the top bit to flip, or for the failure bit.
      const auto is_over = [&] { return ((arrivals ^ (before & flip)) & (flip | 1)) != 0; };
      if (!is_over()) {
        const std::uint32_t steps = arrivals % flip / 2;
        back_off(static_cast<int>((steps < gridDim.x ? gridDim.x : flip / 2) - steps));
        ok = poll([&] {
          arrivals = counter.load(cuda::memory_order_relaxed);
          return is_over();
        });
      }

      // 3. Acquire the other blocks' writes, and share the outcome with the whole block.
      ok &= arrivals % 2 == 0;
      detail::acquire_fence();
    }
    return agree(ok);
  }

  /// Sums `value` over the blocks. The first warp calls it, with the block's sum in every lane.
  /// Lane i adds digit i to a word that also counts arrivals, and polls that word. So the load that
  /// ends the wait also delivers the total.
  template <class T>
  __device__ bool add_across_blocks(T& value) const {
    using Digits = detail::SumDigits<T>;
    constexpr std::uint64_t failure = 0x8000;
    const int place = static_cast<int>(threadIdx.x);
    typename Digits::Total total = 0;
    bool ok = true;
    if (place < Digits::places) {
      std::uint64_t& word = ticket_.memory->sums[sums_ % 4][place];
      const std::uint64_t own = static_cast<std::uint64_t>(Digits::digit(value, place)) << 16 | 1;
      std::uint64_t seen = detail::release_add(word, own) + own;
      const auto missing = [&] {
        return static_cast<int>(gridDim.x) - static_cast<std::uint16_t>(seen);
      };
      if (missing() > 0) {
        back_off(missing(), kit::ceil_div(Digits::places, 4));
        ok = poll([&] {
          seen = detail::across_grid(word).load(cuda::memory_order_relaxed);
          return missing() <= 0;
        });
      }
      if (!ok)
        detail::across_grid(word).fetch_or(
            failure, cuda::memory_order_relaxed);  // tells the block that is late
      ok &= (seen & failure) == 0;
      total = Digits::value_of(static_cast<std::int64_t>(seen) >> 16, place);
    }
    __syncwarp();
    detail::acquire_fence();
    // Clear the set for the sum after next. Every block has finished reading it, and none adds to
    // it before this block's next release.
    if (blockIdx.x == 0 && place < detail::max_sum_places)
      ticket_.memory->sums[(sums_ + 2) % 4][place] = 0;
    // Every block has read this count, or it could not have arrived.
    if (blockIdx.x == 0 && place == 0)
      detail::across_grid(ticket_.memory->sums_so_far).store(sums_, cuda::memory_order_relaxed);
    value = static_cast<T>(detail::warp_reduce(
        total, [](auto a, auto b) { return a + b; }, Digits::places));
    return ok;
  }

  /// Polling delays the atomic additions that queue at the same address. So an early block first
  /// sleeps for about as long as the `missing` blocks need to add to that many 32-byte `sectors`.
  __device__ static void back_off(int missing, int sectors = 1) {
    if (missing > 128) __nanosleep(missing * sectors / 2);
  }

  /// Calls `is_done` until it returns true. If time runs out, here or in any other block, it marks
  /// the grid as failed and returns false.
  template <class IsDone>
  __device__ bool poll(IsDone is_done) const {
    const auto counter = detail::across_grid(ticket_.memory->arrivals);
    for (std::uint64_t start = 0;;) {
#pragma unroll 1
      for (int i = 0; i < 64; ++i) {  // an ordinary wait never gets to read the clock
        if (is_done()) return true;
      }
      const std::uint64_t now = detail::nanoseconds_now();
      if (start == 0) start = now;
      if (now - start > ticket_.limit_nanoseconds ||
          counter.load(cuda::memory_order_relaxed) % 2 != 0)
        break;
    }
    counter.fetch_or(1, cuda::memory_order_relaxed);
    return false;
  }

  /// Returns whether `ok` holds in the whole block, and reports a failure if not. A launch that was
  /// queued behind a failed one reports that one.
  __device__ bool agree(bool ok) {
    failed_ = __syncthreads_and(ok) == 0;
    if (failed_ && threadIdx.x == 0) {
      const std::uint32_t earlier = atomicCAS(&ticket_.memory->failed_tag, 0, ticket_.tag);
      *ticket_.report = earlier != 0 ? earlier : ticket_.tag;
    }
    return !failed_;
  }

  GridTicket ticket_;
  /// How many calls there have been of each reduction. Only the first warp's `sums_` counts.
  std::uint32_t sums_ = 0;
  std::uint32_t exact_sums_ = 0;
  std::uint32_t reductions_ = 0;
  bool has_summed_ = false;
  bool failed_ = false;
};

}  // namespace gridstride::kit
