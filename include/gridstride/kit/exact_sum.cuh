// Exact sums that many threads share: one that they all add to, and reductions over a warp and a
// block. `Grid::all_sum`, in grid.cuh, is the reduction over a grid.
#pragma once

#include <cassert>

#include "gridstride/kit/atomic.cuh"
#include "gridstride/kit/exact_sum.hpp"

namespace gridstride::kit {

/// An `ExactSum` in shared or global memory, to which the threads of one device add in any order.
/// Its additions are relaxed atomics, so read it only after a barrier or the kernel's end.
///
/// It has no constructor, so that it can be `__shared__`. It is zero after `clear`, and when all
/// its bytes are, as after `cudaMemset`. The host may read a copy of it.
template <class T, int Factors = 2>
class AtomicExactSum {
  using Access = gridstride::detail::SumAccess;
  using Fixed = gridstride::detail::FixedSumOf<T, Factors>;

 public:
  /// One thread calls it, while no other uses the sum.
  __host__ __device__ void clear() { fixed_ = {}; }

  __device__ void add(T value) { add_term(gridstride::detail::term_of(value)); }

  __device__ void add_product(T a, T b) {
    static_assert(Factors == 2, "a sum with Factors = 1 takes no products");
    add_term(gridstride::detail::term_of(a, b));
  }

  /// Adds all of another sum's terms. Nothing may add to that one meanwhile.
  __device__ void merge(const ExactSum<T, Factors>& other) { add_words(Access::fixed(other)); }
  __device__ void merge(const AtomicExactSum& other) { add_words(other.fixed_); }

  /// The sum as one thread's own.
  __host__ __device__ ExactSum<T, Factors> read() const {
    ExactSum<T, Factors> sum;
    Fixed& own = Access::fixed(sum);
    // A word here may use all of its 64 bits, so its upper half moves to the next limb.
    Fixed::template for_each<Fixed::words_in_all>([&](int i) {
      own.words[i] = i < Fixed::limbs - 1 ? fixed_.words[i] & Fixed::limb_mask : fixed_.words[i];
      if (i > 0 && i < Fixed::limbs) own.words[i] += fixed_.words[i - 1] >> Fixed::limb_bits;
    });
    return sum;
  }

  template <class Result = T>
  __host__ __device__ Result round() const {
    return read().template round<Result>();
  }

 private:
  friend Access;

  template <int Bits>
  __device__ void add_term(const gridstride::detail::Term<Bits>& term) {
    Fixed::split(term, [&](int word, std::int64_t amount) { add_word(word, amount); });
  }

  __device__ void add_words(const Fixed& other) {
    Fixed::template for_each<Fixed::words_in_all>([&](int i) { add_word(i, other.words[i]); });
  }

  /// The thread whose addition wraps a word adds the lost 2^64 to the next one. So the sum never
  /// needs a pause to propagate its carries.
  __device__ void add_word(int word, std::int64_t amount) {
#pragma unroll 1
    for (; amount != 0; ++word)
      amount = std::int64_t{wrapping_add(fixed_.words[word], amount)} << Fixed::limb_bits;
  }

  /// Returns 1 if the word has wrapped at its top, -1 at its bottom, and otherwise 0.
  __device__ static int wrapping_add(std::int64_t& word, std::int64_t amount) {
    if (__isShared(&word)) {
      // Only 32-bit shared atomics are native. The thread that wraps the low half adds the carry.
      auto* const halves = reinterpret_cast<unsigned*>(&word);
      const auto low = static_cast<unsigned>(amount);
      const std::int64_t high = (amount >> 32) + (atomicAdd(halves, low) + low < low ? 1 : 0);
      if (high == 0) return 0;
      const auto old = static_cast<int>(atomicAdd(halves + 1, static_cast<unsigned>(high)));
      return static_cast<int>((old + high + (std::int64_t{1} << 31)) >> 32);
    }
    const std::int64_t old = kit::atomic_add(&word, amount);
    const auto now = static_cast<std::int64_t>(static_cast<std::uint64_t>(old) + amount);
    return amount > 0 ? (now < old ? 1 : 0) : (now > old ? -1 : 0);
  }

  Fixed fixed_;
};

namespace detail {

/// Adds up the sums of the lanes whose numbers differ only in the bits of `mask`, and gives each of
/// them the total. Every lane of the warp must call it.
template <class T, int Factors>
__device__ void merge_across_lanes(ExactSum<T, Factors>& sum, unsigned mask) {
  using Fixed = gridstride::detail::FixedSumOf<T, Factors>;
  Fixed& fixed = gridstride::detail::SumAccess::carried(sum);
#pragma unroll 1
  for (; mask != 0; mask &= mask - 1) {
    const auto bit = static_cast<int>(mask & (0 - mask));
    Fixed::template for_each<Fixed::words_in_all>(
        [&](int i) { fixed.words[i] += __shfl_xor_sync(~0U, fixed.words[i], bit); });
  }
}

/// Leaves the sum of a block's sums in `storage`. Every thread of the block must call it.
template <class T, int Factors>
__device__ void merge_in_block(ExactSum<T, Factors> sum, AtomicExactSum<T, Factors>& storage) {
  assert(blockDim.x % warp_size == 0);
  __syncthreads();  // the last result has been read
  if (threadIdx.x == 0) storage.clear();
  merge_across_lanes(sum, warp_size - 1);
  __syncthreads();
  if (threadIdx.x % warp_size == 0) storage.merge(sum);
  __syncthreads();
}

}  // namespace detail

/// Replaces each lane's `sum` by the total of the warp's. Every lane must call it.
template <class T, int Factors>
__device__ void warp_all_sum(ExactSum<T, Factors>& sum) {
  detail::merge_across_lanes(sum, warp_size - 1);
}

/// The same for a one-dimensional block of whole warps. `storage` is `__shared__`, needs no initial
/// value, and may be used for the next reduction at once.
template <class T, int Factors>
__device__ void block_all_sum(ExactSum<T, Factors>& sum, AtomicExactSum<T, Factors>& storage) {
  detail::merge_in_block(sum, storage);
  sum = storage.read();
}

}  // namespace gridstride::kit
