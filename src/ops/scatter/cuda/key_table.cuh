// A hash table of 32-bit keys that many threads fill at once, in shared or global memory.
#pragma once

#include <cstdint>

namespace gridstride::detail {

/// Fibonacci hashing. The leading bits of the result are the good ones.
__device__ inline std::uint32_t hash_of(std::uint32_t key) { return key * 0x9e3779b9U; }

/// It probes linearly, and must have more slots than keys. All zeros is an empty table, so a slot
/// holds its key plus one.
struct KeyTable {
  std::uint32_t* owners;
  std::uint32_t slots;

  struct Claim {
    std::uint32_t slot;
    /// Whether this call gave the key its slot.
    bool is_new;
  };

  __device__ Claim claim(std::uint32_t key, std::uint32_t hash) const {
    std::uint32_t slot = __umulhi(hash, slots);
    std::uint32_t owner = atomicCAS(&owners[slot], 0, key + 1);
    while (owner != 0 && owner != key + 1) {
      if (++slot == slots) slot = 0;
      owner = atomicCAS(&owners[slot], 0, key + 1);
    }
    return {slot, owner == 0};
  }

  __device__ std::uint32_t key_in(std::uint32_t slot) const { return owners[slot] - 1; }
};

}  // namespace gridstride::detail
