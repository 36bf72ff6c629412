// The plan for a scatter that sorts. Plain C++, so it can be tested without a GPU.
//
// The GPU sorts the entries by key. The sorted rows that have one key are a "segment". Every
// 2^cut_bits-th row is a "cut". A segment that contains two or more cuts is divided at them into
// "pieces", and any other segment is one piece. So no thread gets a long job, however skewed the
// indices are. sums.cu has a diagram.
#pragma once

#include <cstdint>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

/// The block size of the scatter's kernels. More threads start fewer blocks; fewer balance uneven
/// pieces better.
inline constexpr int scatter_threads = 256;

/// The columns that a thread takes when rows cannot be read in packs. More share the cost of
/// finding each row, and take more registers.
inline constexpr int spread_width = 4;

/// One sort handles this many keys, and drops the entries that have other keys. An output with more
/// rows takes several sorts.
inline constexpr std::int64_t keys_per_sort = 0xffffffff;

/// The key of an entry that is outside this sort's keys or has a bad index. It sorts last.
inline constexpr std::uint32_t dropped_key = keys_per_sort;

/// The value that is sorted along with each key: the offset of the entry's row in the source or, if
/// that row is a single term, the term itself, which saves a gather.
enum class Payload : std::uint8_t { offset, term };

struct SortPlan {
  std::int64_t entries;
  /// Entries times their repeats.
  std::int64_t rows;
  Payload payload;
  int payload_bytes;
  /// Offsets in the payload count from this one, so that none is negative.
  std::int64_t lowest_offset;
  /// Whether the source is already a dense array of payloads, which the sort can read directly.
  bool sorts_source;
  /// The low bits of a key that the sort looks at.
  int key_bits;
  /// Whether those bits leave `dropped_key` equal to the last key, so that a further kernel must
  /// separate the two.
  bool separates_dropped;
  /// Whether rows are read and written in 16-byte packs.
  bool packed;
  /// A thread takes up to `width` columns: one pack, or else columns that are `inner_threads`
  /// apart. A piece has `piece_threads` threads, `inner_threads` of them along the innermost axis.
  int width;
  std::int64_t inner_threads;
  std::int64_t piece_threads;
  /// Whether neighbouring threads take neighbouring columns, and not neighbouring pieces.
  bool columns_first;
  /// There is a cut every 2^cut_bits rows, which is a warp's width or more.
  int cut_bits;
  std::int64_t cuts;
  /// An upper bound on the number of pieces. Only the GPU learns the true number.
  std::int64_t pieces;

  /// The scratch bytes for one entry in the sort's double buffers. When it reads the source
  /// directly, CUB needs a third copy of the key.
  int sorted_bytes() const { return 2 * (4 + payload_bytes) + (sorts_source ? 4 : 0); }
};

/// `total_bytes` is the size of one column's exact total.
SortPlan plan_sort(const Scatter& scatter, int total_bytes, const kit::DeviceLimits& device);

}  // namespace gridstride::detail
