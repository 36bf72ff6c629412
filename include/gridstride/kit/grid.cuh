// Synchronising the blocks of a grid, with a time limit. `GridLauncher`, in grid_launcher.cuh,
// starts such kernels and reports a wait that failed.
#pragma once

#include <cstdint>
#include <cuda/atomic>

#include "gridstride/kit/reduce.cuh"

namespace gridstride::kit {
namespace detail {

/// The most 32-bit words in a value that a grid reduces.
inline constexpr int most_grid_words = 8;

/// The global memory in which the blocks of one launch meet. Each part has its own cache line.
struct GridMemory {
  /// Set by a failed wait, and cleared only when that is reported. All else is zero at a launch.
  alignas(128) std::uint32_t has_failed;
  /// Twice the arrivals so far, and 1 if a wait has failed.
  alignas(128) std::uint32_t arrivals;
  /// A post is one word of a value, beside the number of its reduction, so it needs no flag.
  alignas(128) std::uint64_t total[most_grid_words];

  /// Two sets of posts follow, which reductions use in turn.
  static constexpr std::size_t bytes(std::size_t blocks) {
    return sizeof(GridMemory) + 2 * most_grid_words * blocks * sizeof(std::uint64_t);
  }
};

template <class T>
__device__ cuda::atomic_ref<T, cuda::thread_scope_device> across_grid(T& value) {
  __builtin_assume(__isGlobal(&value));
  return cuda::atomic_ref<T, cuda::thread_scope_device>(value);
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
    begin_round();
    bool met = true;
    if (threadIdx.x == 0) met = await_all(arrive());
    return end_round(met);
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

  /// A `sync` that also replaces each thread's `value` by the combination of all. The rules of
  /// reduce.cuh hold: one launch shape gives one result, and blocks are whole warps.
  template <class T, class Combine>
  [[nodiscard]] __device__ bool all_reduce(T& value, std::type_identity_t<T> identity,
                                           Combine combine, ReduceStorage<T>& storage) {
    static_assert(words_in<T> <= detail::most_grid_words);
    if (failed_) return false;
    detail::reduce_each_warp(value, combine, storage);
    begin_round();
    std::uint64_t* const posts = reinterpret_cast<std::uint64_t*>(ticket_.memory + 1) +
                                 ++reductions_ % 2 * detail::most_grid_words * gridDim.x;
    // In a small grid every block gathers the posts. In a large one they would crowd each other
    // out, so the last to arrive gathers for all.
    const bool all_gather = gridDim.x <= 160;
    std::uint32_t arrivals = 0;
    bool met = true;
    if (threadIdx.x < warp_size) {
      if (threadIdx.x == 0) arrivals = arrive();  // first, or its fence would wait for the post
      value = detail::reduce_across_warps(combine, storage);
      if (threadIdx.x == 0) post(value, posts + blockIdx.x, gridDim.x);
      if (threadIdx.x == 0 && all_gather) met = await_all(arrivals);
    }
    const bool gathers =
        __syncthreads_or(threadIdx.x == 0 && met && (all_gather || arrivals == all_arrived_));

    value = identity;
    if (gathers) {
      met = gather(value, combine, posts);
      detail::reduce_each_warp(value, combine, storage);
    }
    met = __syncthreads_and(met) != 0;
    if (gathers && threadIdx.x < warp_size) value = detail::reduce_across_warps(combine, storage);
    if (threadIdx.x == 0) {
      if (!all_gather && met) met = share_total(value, arrivals, gathers);
      storage.block = value;
    }
    const bool result = end_round(met);
    value = storage.block;
    return result;
  }

 private:
  template <class T>
  static constexpr int words_in = (sizeof(T) + 3) / 4;

  __device__ void begin_round() {
    all_arrived_ += 2 * gridDim.x;
    __syncthreads();  // the block's writes must come before its first thread's release
  }

  __device__ bool end_round(bool met) {
    failed_ = __syncthreads_and(met) == 0;
    return !failed_;
  }

  /// Returns the count with this block in it.
  __device__ std::uint32_t arrive() const {
    return detail::across_grid(ticket_.memory->arrivals).fetch_add(2, cuda::memory_order_release) +
           2;
  }

  __device__ std::uint32_t read_arrivals() const {
    return detail::across_grid(ticket_.memory->arrivals).load(cuda::memory_order_relaxed);
  }

  /// Whether waiting is over, for good or ill. The difference makes wrapping harmless.
  __device__ bool is_settled(std::uint32_t arrivals) const {
    return static_cast<std::int32_t>(arrivals - all_arrived_) >= 0 || arrivals % 2 != 0;
  }

  /// Polls delay the arrivals that queue at the same address, so an early block naps first, for
  /// about as long as the others need.
  __device__ void nap(std::uint32_t arrivals) const {
    const std::uint32_t missing = (all_arrived_ - arrivals) / 2;
    if (!is_settled(arrivals) && missing > 128) __nanosleep(missing / 2);
  }

  __device__ bool await_all(std::uint32_t arrivals) const {
    nap(arrivals);
    const bool settled =
        is_settled(arrivals) || poll([&] { return is_settled(arrivals = read_arrivals()); });
    detail::acquire_fence();
    return settled && arrivals % 2 == 0;
  }

  /// Calls `is_done` until it holds. If time runs out, here or in any block, it fails the grid.
  template <class IsDone>
  __device__ bool poll(IsDone is_done) const {
    for (std::uint64_t start = 0;;) {
#pragma unroll 1
      for (int i = 0; i < 64; ++i) {  // an ordinary wait never gets to read the clock
        if (is_done()) return true;
      }
      const std::uint64_t now = detail::nanoseconds_now();
      if (start == 0) start = now;
      if (now - start > ticket_.limit_nanoseconds || read_arrivals() % 2 != 0) break;
    }
    detail::across_grid(ticket_.memory->arrivals).fetch_or(1, cuda::memory_order_relaxed);
    detail::across_grid(ticket_.memory->has_failed).store(1, cuda::memory_order_relaxed);
    return false;
  }

  template <class T>
  __device__ void post(const T& value, std::uint64_t* first, unsigned stride) const {
    std::uint32_t words[words_in<T>] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (int i = 0; i < words_in<T>; ++i) {
      detail::across_grid(first[i * stride])
          .store(std::uint64_t{reductions_} << 32 | words[i], cuda::memory_order_relaxed);
    }
  }

  /// Returns whether the value is this reduction's.
  template <class T>
  __device__ bool read_post(T& value, std::uint64_t* first, unsigned stride) const {
    std::uint32_t words[words_in<T>];
    bool is_current = true;
#pragma unroll
    for (int i = 0; i < words_in<T>; ++i) {
      const std::uint64_t word =
          detail::across_grid(first[i * stride]).load(cuda::memory_order_relaxed);
      words[i] = static_cast<std::uint32_t>(word);
      is_current &= word >> 32 == reductions_;
    }
    memcpy(static_cast<void*>(&value), words, sizeof(T));
    return is_current;
  }

  /// Combines this thread's share of the blocks' posts into `value`.
  template <class T, class Combine>
  __device__ bool gather(T& value, Combine combine, std::uint64_t* posts) const {
    constexpr int in_flight = kit::max(5 / words_in<T>, 1);  // more would take too many registers
    // A post follows its block's arrival at once, so nearly always one look at each is enough.
    const T start = value;
    bool are_current = true;
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < gridDim.x; first += in_flight * blockDim.x) {
      // Past the end it reads its first post again, so that no load waits on a branch.
      const auto block_at = [&](int i) {
        return first + i * blockDim.x < gridDim.x ? first + i * blockDim.x : first;
      };
      T posted[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        are_current &= read_post(posted[i], posts + block_at(i), gridDim.x);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (first + i * blockDim.x < gridDim.x) value = combine(value, posted[i]);
      }
    }
    if (are_current) return true;
    value = start;
#pragma unroll 1
    for (unsigned block = threadIdx.x; block < gridDim.x; block += blockDim.x) {
      T posted;
      if (!poll([&] { return read_post(posted, posts + block, gridDim.x); })) return false;
      value = combine(value, posted);
    }
    return true;
  }

  /// The block that has the total posts it, and the others wait for it.
  template <class T>
  __device__ bool share_total(T& total, std::uint32_t arrivals, bool has_total) const {
    if (has_total) {
      post(total, ticket_.memory->total, 1);
    } else {
      nap(arrivals);
      if (!poll([&] {
            return read_post(total, ticket_.memory->total, 1) &
                   is_settled(arrivals = read_arrivals());
          }))
        return false;
    }
    detail::acquire_fence();
    return arrivals % 2 == 0;
  }

  GridTicket ticket_;
  /// What the count of arrivals reaches in this round.
  std::uint32_t all_arrived_ = 0;
  std::uint32_t reductions_ = 0;
  bool failed_ = false;
};

}  // namespace gridstride::kit
