// The plan for a scatter that groups its entries in scratch memory. Plain C++, so it can be tested
// without a GPU.
//
// The rows that have one key are a "list". A thread adds a few columns of a short list. A longer
// one is dealt out among 2 to 32 lanes of a warp, each of which has a "share". The longest are
// "divided" into "pieces" for separate threads. So no thread gets a long job, however skewed the
// indices are. sums.cu has a diagram.
#pragma once

#include <array>
#include <cstdint>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/cuda/bucket_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

/// The block size of the scatter's kernels. More threads start fewer blocks; fewer balance uneven
/// lists better.
inline constexpr int scatter_threads = 256;

/// The columns that a thread takes when rows cannot be read in packs. More share the cost of
/// finding each row, and take more registers.
inline constexpr int spread_width = 4;

/// One grouping handles this many keys, and drops the entries that have other keys. An output with
/// more rows takes several.
inline constexpr std::int64_t keys_per_grouping = 0xffffffff;

/// The key of an entry that is outside this grouping's keys or has a bad index. It sorts last.
inline constexpr std::uint32_t dropped_key = keys_per_grouping;

/// What stands for an entry in its list: the offset of its row in the source or, if that row is a
/// single term, the term itself, which saves a gather.
enum class Payload : std::uint8_t { offset, term };

/// A list of tier t has 2^t shares, except in the last tier, whose lists are divided.
inline constexpr int max_share_bits = 5;
inline constexpr int divided_tier = max_share_bits + 1;
inline constexpr int list_tiers = divided_tier + 1;

struct ListRule {
  /// The rows of each entry.
  std::int64_t repeats;
  /// A share has up to 2^share_row_bits rows, unless its list already has all the lanes of a warp.
  int share_row_bits;
  /// A list with more rows is divided into pieces of 2^piece_row_bits.
  std::int64_t longest_whole;
  int piece_row_bits;

  GRIDSTRIDE_HOST_DEVICE int tier_of(std::int64_t entries) const {
    const std::int64_t rows = entries * repeats;
    if (rows > longest_whole) return divided_tier;
    return kit::min(kit::bit_width((rows - 1) >> share_row_bits), int{max_share_bits});
  }
};

/// The bytes of the records of lists.cuh.
inline constexpr int list_record_bytes = 16;
inline constexpr int divided_record_bytes = 32;

enum class GroupingMethod : std::uint8_t { counting, buckets, sort };

struct ListPlan {
  GroupingMethod method;
  std::int64_t entries;
  Payload payload;
  int payload_bytes;
  /// Offsets in the payload count from this one, so that none is negative.
  std::int64_t lowest_offset;

  /// For counting.cu: the size of its table. Unless that is hashed, it has a slot for each key.
  std::int64_t slots;
  bool is_hashed;
  /// For sorting.cu: whether the source is a dense array of payloads, which it can read directly.
  bool sorts_source;
  /// The low bits of a key that the sort looks at.
  int key_bits;
  /// Whether those bits leave `dropped_key` equal to the last key, so that a further kernel must
  /// separate the two.
  bool separates_dropped;
  BucketPlan buckets;

  /// Whether rows are read and written in 16-byte packs.
  bool packed;
  /// A thread takes up to `width` columns: one pack, or else columns that are `inner_threads`
  /// apart. A row takes `row_threads` threads, `inner_threads` of them along the innermost axis.
  int width;
  std::int64_t inner_threads;
  std::int64_t row_threads;
  /// Whether neighbouring threads take neighbouring columns, and not neighbouring lists.
  bool columns_first;

  ListRule rule;
  /// Upper bounds on the lists of each tier, and on the threads that add them. Only the GPU learns
  /// the true numbers.
  std::array<std::int64_t, list_tiers> most_lists;
  std::int64_t most_threads;

  /// Whether the grouping sums the short lists itself, and leaves records only for the others.
  bool sums_in_buckets() const {
    return method == GroupingMethod::buckets && payload == Payload::term;
  }

  /// The scratch memory that the entries are grouped in, and that the lists are recorded in.
  std::int64_t grouping_bytes() const;
};

/// Counting and buckets have 32-bit counts, and buckets must fit in shared memory.
bool can_group(GroupingMethod method, const Scatter& scatter, const kit::DeviceLimits& device);

/// `total_bytes` is the size of one column's exact total.
ListPlan plan_lists(GroupingMethod method, const Scatter& scatter, int total_bytes,
                    const kit::DeviceLimits& device);

}  // namespace gridstride::detail
