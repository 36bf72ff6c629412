// A scatter's rows, sorted by key and cut into pieces.
#pragma once

#include <cstdint>

#include "gridstride/kit/divisor.hpp"
#include "runtime/scratch.hpp"
#include "scatter/plan.hpp"

namespace gridstride::detail {

struct SortedRows {
  /// One of each for an entry. Keys count from the first of this sort.
  const std::uint32_t* keys;
  const void* cargo;
  kit::Divisor<std::int64_t> repeats;
  std::int64_t rows;
  std::int64_t cuts;
  int cut_bits;

  __device__ std::uint32_t key(std::int64_t row) const {
    return keys[repeats.value() == 1 ? row : repeats.divmod_small(row).quotient];
  }

  __device__ bool starts_segment(std::int64_t row) const {
    return row == 0 || row == rows || key(row - 1) != key(row);
  }

  __device__ std::uint32_t key_at_cut(std::int64_t cut) const { return key(cut << cut_bits); }

  /// Whether one segment spans this cut and the next.
  __device__ bool spans(std::int64_t cut) const {
    return cut >= 0 && cut + 1 < cuts && key_at_cut(cut) == key_at_cut(cut + 1);
  }

  __device__ bool starts_piece(std::int64_t row) const {
    const std::int64_t cut = row >> cut_bits;
    return starts_segment(row) || (row == cut << cut_bits && (spans(cut - 1) || spans(cut)));
  }

  /// The number of the total of the segment that has a piece from `row`. A segment that is cut has
  /// two cuts or more, so half the number of its first is its own.
  __device__ std::int64_t total_of(std::int64_t row) const {
    const std::uint32_t own = key(row);
    std::int64_t low = 0;
    std::int64_t high = ((row - 1) >> cut_bits) + 1;
    while (low < high) {
      const std::int64_t middle = (low + high) / 2;
      if (key_at_cut(middle) < own) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low / 2;
  }

  /// The first cut of the segment that has this total, or -1 if none has.
  __device__ std::int64_t cut_of(std::int64_t total) const {
    for (std::int64_t cut = 2 * total; cut < 2 * total + 2; ++cut) {
      if (spans(cut) && !spans(cut - 1)) return cut;
    }
    return -1;
  }
};

struct Pieces {
  SortedRows sorted;
  /// The first row of each piece, and then the number of rows.
  const std::int64_t* starts;
  const std::int64_t* start_count;

  __device__ std::int64_t count() const { return *start_count - 1; }
};

/// The scratch memory and the launches that make the pieces.
class Grouping {
 public:
  Grouping(const Call& call, const Scatter& scatter, const ScatterPlan& plan);

  void place(ScratchLayout& layout);

  /// Queues the work for the `keys_per_sort` keys from `first_key` on. It reports bad indices.
  Pieces run(std::int64_t first_key);

 private:
  /// As in CUB, with no workspace these only set its size.
  SortedRows sort(void* workspace, std::size_t& bytes) const;
  void cut(void* workspace, std::size_t& bytes, const SortedRows& sorted) const;
  void list_entries(std::int64_t first_key) const;

  const Call& call_;
  const Scatter& scatter_;
  const ScatterPlan& plan_;
  std::uint32_t* keys_[2] = {};
  std::byte* cargo_[2] = {};
  std::int64_t* starts_ = nullptr;
  std::int64_t* start_count_ = nullptr;
  std::byte* workspace_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace gridstride::detail
