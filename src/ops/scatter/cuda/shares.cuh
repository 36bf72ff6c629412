// Which rows and columns of which list a thread of sums.cu adds. list_plan.hpp defines lists,
// tiers, shares and pieces.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/scatter/cuda/lists.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {

/// A `ListPlan` as a kernel's argument. Offsets count elements.
struct ListLayout {
  ListRecords records;
  const std::byte* payloads;
  NestMap<2> columns;
  NestMap<2> keys;
  /// The plan's values of the same names.
  Payload payload;
  int payload_bytes;
  bool packed;
  bool columns_first;
  int width;
  kit::Divisor<std::int64_t> row_threads;
  kit::Divisor<std::int64_t> inner_threads;
  std::int64_t row_size;
  std::int64_t first_key;
  /// The distance between the rows of a list that has no offset for each.
  std::int64_t step;

  /// The distance between a thread's columns, counted in columns.
  __device__ std::int64_t spacing() const { return packed ? 1 : inner_threads.value(); }
  /// The offset in `operand` from a thread's first column to its column number `column`.
  __device__ std::int64_t offset(int column, Scatter::Operand operand) const {
    return column * spacing() * columns.step(operand);
  }
  /// The offset in `out` of a key's row.
  __device__ std::int64_t row_of(std::uint32_t key) const {
    return keys.locate(first_key + key).of[Scatter::out];
  }
};

/// Numbers the threads of all tiers. The longest lists come first, so that short ones fill the end
/// of the launch. Each tier has whole warps.
struct ShareSchedule {
  /// A tier's first thread, and its number of lists or pieces.
  std::int64_t starts[list_tiers];
  std::int64_t counts[list_tiers];
  std::int64_t threads;

  /// Every thread of the block must call it, and only once.
  __device__ static const ShareSchedule& make(const ListLayout& layout) {
    __shared__ ShareSchedule own;
    if (threadIdx.x == 0) {
      std::int64_t threads = 0;
#pragma unroll
      for (int tier = divided_tier; tier >= 0; --tier) {
        const bool is_divided = tier == divided_tier;
        const std::int64_t count =
            is_divided ? layout.records.piece_count() : layout.records.counts[tier];
        own.starts[tier] = threads;
        own.counts[tier] = count;
        threads += count * layout.row_threads.value() << (is_divided ? 0 : tier);
        threads += -threads & (kit::warp_size - 1);
      }
      own.threads = threads;
    }
    __syncthreads();
    return own;
  }
};

/// One thread's work: some columns of a share or a piece. Share s of 2^bits has every 2^bits-th row
/// from row s on. The shares of one list lie evenly spaced in a warp:
///
///   lane      0 1 ... 7   8 9 ... 15   16 ... 23   24 ... 31
///   share     0           1            2           3            bits = 2
///   columns   a b ... h   a b ... h    a  ... h    a  ... h
template <class T>
struct ListShare {
  int bits;
  /// This thread's rows, and those of the whole list. A thread that only fills its warp has none.
  std::int64_t rows;
  std::int64_t list_rows;
  /// Whether this thread writes the result, or adds to the totals.
  bool is_first;
  /// The place of a divided list among the records, or -1.
  int divided = -1;
  /// The first of `width` columns.
  std::int64_t column;
  int width;
  const T* source;
  T* out;
  /// The rows' offsets from `source`. If this is null, the list's rows are `step` apart.
  const std::byte* row_offsets = nullptr;

  __device__ ListShare(const ListLayout& layout, const ShareSchedule& schedule, std::int64_t thread,
                       const T* terms, T* results) {
    // 1. Find the tier, the list or piece, and the columns.
    int tier = 0;
    while (thread < schedule.starts[tier]) ++tier;
    bits = tier == divided_tier ? 0 : tier;
    const int share = lane_of_warp() >> (max_share_bits - bits);
    const std::int64_t count = schedule.counts[tier];
    std::int64_t task =
        ((thread - schedule.starts[tier]) / kit::warp_size << (max_share_bits - bits)) +
        first_lane();
    const bool exists = task < count * layout.row_threads.value();
    if (!exists) task = 0;
    is_first = exists && share == 0;
    kit::DivMod<std::int64_t> at = layout.row_threads.divmod_small(task);
    if (!layout.columns_first) at = {task % count, task / count};
    width = layout.width;
    column = at.remainder * width;
    if (!layout.packed) {
      const auto [outer, inner] = layout.inner_threads.divmod_small(at.remainder);
      column = outer * layout.row_size + inner;
      width = 0;
      for (int i = 0; i < spread_width; ++i)
        width += inner + i * layout.spacing() < layout.row_size;
    }

    // 2. Find the rows.
    const ListRule& rule = layout.records.rule;
    FoundList list{};
    std::int64_t skipped = share;
    if (tier == divided_tier) {
      divided = list_with(layout.records, at.quotient);
      const DividedRecord& record = layout.records.divided[divided];
      list = {record.first, record.entries, record.key};
      skipped = (at.quotient - record.first_piece) << rule.piece_row_bits;
    } else {
      const ListRecord record = layout.records.whole[tier][at.quotient];
      list = {record.first, record.entries, record.key};
    }
    list_rows = list.entries * rule.repeats;
    rows = exists ? ((list_rows - skipped - 1) >> bits) + 1 : 0;
    if (tier == divided_tier) rows = kit::min(rows, std::int64_t{1} << rule.piece_row_bits);

    // 3. Find the addresses.
    const auto along = layout.columns.locate(column);
    source = terms + along.of[Scatter::source];
    out = results + layout.row_of(list.key) + along.of[Scatter::out];
    if (layout.payload == Payload::term) {
      source += (list.first + skipped) * layout.step;
    } else if (rule.repeats == 1) {
      row_offsets = layout.payloads + (list.first + skipped) * layout.payload_bytes;
    } else {
      source += skipped * layout.step +
                (layout.payload_bytes == 4
                     ? reinterpret_cast<const std::uint32_t*>(layout.payloads)[list.first]
                     : reinterpret_cast<const std::int64_t*>(layout.payloads)[list.first]);
    }
  }

  /// The lane that has the first share of this thread's columns.
  __device__ int first_lane() const { return lane_of_warp() & (kit::warp_size - 1) >> bits; }

  /// Calls `merge(mask)` for each step of a butterfly over the shares.
  template <class Merge>
  __device__ void for_each_partner(Merge merge) const {
#pragma unroll 1
    for (int mask = kit::warp_size >> bits; mask < kit::warp_size; mask *= 2) merge(mask);
  }

  /// The bits of a lane's number in which the shares of a list differ.
  __device__ unsigned partner_bits() const { return kit::warp_size - (kit::warp_size >> bits); }

  /// Finds the offsets from `source` of `Count` of this thread's rows, starting at row `from`. Rows
  /// past the end repeat the last one.
  template <int Count>
  __device__ void find_rows(const ListLayout& layout, std::int64_t from,
                            std::int64_t (&offsets)[Count]) const {
    const auto last = static_cast<int>(kit::min<std::int64_t>(rows - from, Count)) - 1;
    const auto row = [&](int i) { return (from << bits) + (kit::min(i, last) << bits); };
    const auto read = [&](const auto* list) {
#pragma unroll
      for (int i = 0; i < Count; ++i) offsets[i] = __ldg(list + row(i));
    };
    if (row_offsets == nullptr) {
#pragma unroll
      for (int i = 0; i < Count; ++i) offsets[i] = row(i) * layout.step;
    } else if (layout.payload_bytes == 4) {
      read(reinterpret_cast<const std::uint32_t*>(row_offsets));
    } else {
      read(reinterpret_cast<const std::int64_t*>(row_offsets));
    }
  }

 private:
  /// The divided list that has this piece, by binary search.
  __device__ static int list_with(const ListRecords& records, std::int64_t piece) {
    int first = 0;
    for (auto end = static_cast<int>(records.divided_count()); end - first > 1;) {
      const int middle = (first + end) / 2;
      (records.divided[middle].first_piece <= piece ? first : end) = middle;
    }
    return first;
  }
};

}  // namespace gridstride::detail
