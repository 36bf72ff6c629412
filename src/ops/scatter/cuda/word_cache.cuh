// Keeps a block's atomic additions to popular words out of global memory.
#pragma once

#include <cstdint>

#include "gridstride/kit/range.hpp"

namespace gridstride::detail {

/// A direct-mapped cache of 64-bit sums, in shared memory. A slot belongs to the first word that
/// maps to it, which is likely to be a popular one. Additions to any other word go to memory.
///
/// Unlike `kit::BlockAdder` it has thousands of slots, and each block maps words differently, so
/// two popular words collide in only a few blocks.
class WordCache {
 public:
  /// Every thread of the block must call it.
  __device__ void clear() {
    for (const int slot : kit::block_stride(slots)) {
      owners_[slot] = no_word;
      low_[slot] = high_[slot] = 0;
    }
    __syncthreads();
  }

  /// Returns whether the cache took the addition.
  __device__ bool try_add(std::uint32_t word, std::uint64_t amount) {
    // Consecutive words get consecutive slots, so a small table has no collisions at all.
    const std::uint32_t salt = (word / slots) * (2 * blockIdx.x + 1) * 0x9e3779b9U;
    const std::uint32_t slot = (word + (salt >> (32 - slot_bits))) % slots;
    std::uint32_t owner = *static_cast<volatile std::uint32_t*>(&owners_[slot]);
    if (owner == no_word) owner = atomicCAS(&owners_[slot], no_word, word);
    if (owner != no_word && owner != word) return false;
    // Only 32-bit shared atomics are native. The thread that wraps the low half adds the carry.
    const auto low = static_cast<std::uint32_t>(amount);
    const std::uint32_t carry = atomicAdd(&low_[slot], low) + low < low ? 1 : 0;
    const std::uint32_t high = static_cast<std::uint32_t>(amount >> 32) + carry;
    if (high != 0) atomicAdd(&high_[slot], high);
    return true;
  }

  /// Calls `add(word, amount)` for what it has gathered. Every thread of the block must call it.
  template <class Add>
  __device__ void flush(Add add) const {
    __syncthreads();
    for (const int slot : kit::block_stride(slots)) {
      const std::uint64_t amount = std::uint64_t{high_[slot]} << 32 | low_[slot];
      if (amount != 0) add(owners_[slot], amount);
    }
  }

 private:
  /// More slots catch more words. These fill the 48 KiB that a block has on every GPU.
  static constexpr int slot_bits = 12;
  static constexpr int slots = 1 << slot_bits;
  static constexpr std::uint32_t no_word = 0xffffffff;

  std::uint32_t owners_[slots];
  std::uint32_t low_[slots];
  std::uint32_t high_[slots];
};

}  // namespace gridstride::detail
