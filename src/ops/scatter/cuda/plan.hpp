// The launch of a scatter. Plain C++, so it can be tested without a GPU.
//
// The GPU sorts the entries by key. The rows of one key are a segment, and one thread adds one
// column of it. So that no thread is left with a long job, a segment that spans two or more cuts is
// cut in pieces there, and those meet in an exact total.
#pragma once

#include <cstdint>

#include "gridstride/kit/launch_plan.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

inline constexpr int scatter_threads = 256;

/// The columns of a thread where rows allow no packs. They share the cost of finding each row.
inline constexpr int spread_width = 4;

/// One sort takes this many keys, and drops the entries of others. Few tensors need a second.
inline constexpr std::int64_t keys_per_sort = 0xffffffff;

/// The key of an entry that is dropped, for that reason or for a bad index. It sorts last.
inline constexpr std::uint32_t dropped_key = keys_per_sort;

/// What is sorted along with a key.
enum class Payload : std::uint8_t { offset, term };

struct ScatterPlan {
  std::int64_t entries;
  /// Entries times their repeats.
  std::int64_t rows;
  /// An entry's offset in the source, from `lowest_offset` on; or its one term, which saves a
  /// gather.
  Payload payload;
  int payload_bytes;
  std::int64_t lowest_offset;
  /// Whether the source is a list of cargo already, so that the sort can start from it.
  bool sorts_source;
  /// The low bits of a key that the sort looks at.
  int key_bits;
  /// Whether those bits leave `dropped_key` equal to the last key, so that a further kernel must
  /// separate the two.
  bool separates_dropped;
  /// Whether rows are read and written in 16-byte packs.
  bool packed;
  /// A thread takes up to `width` columns: one pack, or else columns `inner_threads` apart. A piece
  /// has `piece_threads` threads, `inner_threads` of them along the innermost axis.
  int width;
  std::int64_t inner_threads;
  std::int64_t piece_threads;
  /// Whether neighbouring threads take neighbouring columns, and not neighbouring pieces.
  bool columns_first;
  /// There is a cut every 2^cut_bits rows, which is a warp's width or more.
  int cut_bits;
  std::int64_t cuts;
  /// The most pieces that there can be.
  std::int64_t pieces;

  /// The copies of one entry's key and cargo. Sorting from the source takes a third key.
  int sorted_bytes() const { return 2 * (4 + payload_bytes) + (sorts_source ? 4 : 0); }
};

/// `total_bytes` is the size of one column's exact total.
ScatterPlan plan_scatter(const Scatter& scatter, int total_bytes, const kit::DeviceLimits& device);

}  // namespace gridstride::detail
