// The plan for grouping a scatter's entries in buckets. Plain C++, so it can be tested without a
// GPU.
//
// A "bucket" has so few keys that a block can count them in shared memory, where each has a "slot".
// A "chunk" is the consecutive entries that one block deals out to the buckets. buckets.cu has the
// algorithm.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

/// The usual block size of the buckets' kernels. More threads shorten the work on a crowded bucket;
/// fewer let the phases of different blocks overlap.
inline constexpr int bucket_threads = 512;

/// The entries that a thread loads at once, and has of a chunk. More hide more latency, and write
/// longer runs to each bucket; they take more registers and shared memory.
inline constexpr int bucket_items = 8;

/// One block would take long to group a key that has a large share of the entries. Such a "hot" key
/// gets a bucket of its own, which needs no grouping. With more of those, fewer hot keys collide,
/// and each chunk has more buckets to go through.
inline constexpr int hot_bits = 8;
inline constexpr int hot_buckets = 1 << hot_bits;

/// The kernels locate an entry or a key among at most this many axes, in 32 bits.
inline constexpr int max_bucket_rank = 3;

/// Deals runs of 2^run_bits keys out to the buckets, so that a bucket's results fill whole cache
/// lines. Each round starts at another bucket, so that neither a cluster of keys nor a stride
/// between them crowds one.
///
///   key   [ round | bucket - shift(round) | place in the run ]      slot   [ round | place ]
struct BucketMap {
  int run_bits;
  int bucket_bits;

  GRIDSTRIDE_HOST_DEVICE std::uint32_t bucket_of(std::uint32_t key) const {
    return low((key >> run_bits) + shift(key >> (run_bits + bucket_bits)), bucket_bits);
  }
  GRIDSTRIDE_HOST_DEVICE std::uint32_t slot_of(std::uint32_t key) const {
    return key >> (run_bits + bucket_bits) << run_bits | low(key, run_bits);
  }
  GRIDSTRIDE_HOST_DEVICE std::uint32_t key_of(std::uint32_t bucket, std::uint32_t slot) const {
    const std::uint32_t round = slot >> run_bits;
    return (round << bucket_bits | low(bucket - shift(round), bucket_bits)) << run_bits |
           low(slot, run_bits);
  }

 private:
  GRIDSTRIDE_HOST_DEVICE static std::uint32_t low(std::uint32_t value, int bits) {
    return value & ((1U << bits) - 1);
  }
  GRIDSTRIDE_HOST_DEVICE static std::uint32_t shift(std::uint32_t round) {
    return round * 0x9e3779b9U >> 16;
  }
};

struct BucketPlan {
  BucketMap map;
  /// The slots of each bucket, a multiple of 4.
  int slots;
  /// The entries that a bucket can group in shared memory. A fuller one uses global memory.
  int capacity;
  kit::LaunchPlan histogram;
  kit::LaunchPlan dealing;
  kit::LaunchPlan grouping;

  /// The hot buckets follow the ordinary ones.
  GRIDSTRIDE_HOST_DEVICE int ordinary() const { return 1 << map.bucket_bits; }
  GRIDSTRIDE_HOST_DEVICE int count() const { return ordinary() + hot_buckets; }
  GRIDSTRIDE_HOST_DEVICE int chunk() const { return bucket_items * dealing.threads; }
};

/// None if the keys or the entries are too many for the device's shared memory, or cannot be
/// located in 32 bits.
std::optional<BucketPlan> plan_buckets(const Scatter& scatter, int payload_bytes,
                                       const kit::DeviceLimits& device);

}  // namespace gridstride::detail
