// The first half of a scatter on the GPU: sorting its rows by key, and cutting them into pieces.
// sort_plan.hpp defines segments, cuts and pieces.
#pragma once

#include <cstdint>

#include "gridstride/kit/divisor.hpp"
#include "ops/scatter/cuda/sort_plan.hpp"
#include "runtime/scratch.hpp"

namespace gridstride::detail {

/// The result of the sort. Each entry stands for `repeats` consecutive rows.
struct SortedRows {
  /// One key and one payload for each entry. Keys are relative to the first key of this sort.
  const std::uint32_t* keys;
  const void* payload;
  kit::Divisor<std::int64_t> repeats;
  std::int64_t rows;
  std::int64_t cuts;
  int cut_bits;

  __device__ std::uint32_t key(std::int64_t row) const {
    return keys[repeats.value() == 1 ? row : repeats.divmod_small(row).quotient];
  }

  /// Whether `row` is the first of its segment. It is also true for every row past the end.
  __device__ bool starts_segment(std::int64_t row) const {
    const std::int64_t inside = kit::min(row, rows - 1);
    const bool differs = key(kit::max<std::int64_t>(inside - 1, 0)) != key(inside);
    return differs || row == 0 || row >= rows;
  }

  /// The number of rows in the segment of a key, which must not be `dropped_key`.
  __device__ std::int64_t length_of(std::uint32_t segment) const {
    return first_not_below(segment + 1, rows, 0) - first_not_below(segment, rows, 0);
  }

  /// By binary search: the first i below `end` for which row i * 2^bits has a key of at least
  /// `least`, or else `end`.
  __device__ std::int64_t first_not_below(std::uint32_t least, std::int64_t end, int bits) const {
    std::int64_t first = 0;
    while (first < end) {
      const std::int64_t middle = (first + end) / 2;
      if (key(middle << bits) < least) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    return first;
  }

  __device__ std::uint32_t key_at_cut(std::int64_t cut) const { return key(cut << cut_bits); }

  /// Whether one segment spans this cut and the next.
  __device__ bool spans(std::int64_t cut) const {
    return cut >= 0 && cut + 1 < cuts && key_at_cut(cut) == key_at_cut(cut + 1);
  }

  /// Whether a segment is divided at this row, which must be below `rows`.
  __device__ bool is_cut(std::int64_t row) const {
    const std::int64_t cut = row >> cut_bits;
    return row == cut << cut_bits && (spans(cut - 1) || spans(cut));
  }

  /// The index of the total for the divided segment that has a piece starting at `row`. It is half
  /// the index of the segment's first cut. That is unique, because every divided segment contains
  /// at least two cuts.
  __device__ std::int64_t total_of(std::int64_t row) const {
    return first_not_below(key(row), ((row - 1) >> cut_bits) + 1, cut_bits) / 2;
  }

  /// The inverse: the first cut of the segment that owns this total, or -1 if none does.
  __device__ std::int64_t cut_of(std::int64_t total) const {
    for (std::int64_t cut = 2 * total; cut < 2 * total + 2; ++cut) {
      if (spans(cut) && !spans(cut - 1)) return cut;
    }
    return -1;
  }
};

/// Sorted rows from `first` up to `end`.
struct alignas(16) RowRange {
  std::int64_t first;
  std::int64_t end;
};

/// The list of pieces. Its order varies between runs, though neighbouring pieces mostly stay
/// together.
struct Pieces {
  SortedRows sorted;
  RowRange* ranges;
  std::int64_t* count;
};

/// The scratch memory and the launches that make the pieces.
class Grouping {
 public:
  Grouping(const Call& call, const Scatter& scatter, const SortPlan& plan);

  void place(ScratchLayout& layout);

  /// Queues the work for the `keys_per_sort` keys from `first_key` on. It reports bad indices,
  /// and gives their entries `dropped_key`.
  Pieces run(std::int64_t first_key);

 private:
  /// As in CUB, a call with a null workspace only computes the size that it needs.
  SortedRows sort(void* workspace, std::size_t& bytes) const;
  void list_entries(std::int64_t first_key) const;
  void separate_dropped(const SortedRows& sorted) const;

  const Call& call_;
  const Scatter& scatter_;
  const SortPlan& plan_;
  std::uint32_t* keys_[2] = {};
  std::byte* payload_[2] = {};
  RowRange* ranges_ = nullptr;
  std::int64_t* piece_count_ = nullptr;
  /// Null unless the plan `separates_dropped`.
  unsigned* any_dropped_ = nullptr;
  std::byte* workspace_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace gridstride::detail
