// A table with one cell for each destination of a slab. A cell is a plain sum for as long as no
// addition rounds, and after that a running sum with an error bound, as in `Method::tracked`. Its
// result is written in the first of three ways that can:
//
// 1. A vector loop takes the exact sums whose destinations are contiguous.
// 2. A `Tile` takes any sum that its bounds decide.
// 3. The rest are added again in fixed point.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "exact/accumulators.hpp"
#include "exact/cpu/tile.hpp"
#include "ops/scatter/cpu/exact_cells.hpp"
#include "ops/scatter/cpu/slab.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/pages.hpp"

namespace gridstride::detail::cpu {

inline void add_integers(const Batch& batch, double* heads) {
  for (int i = 0; i < batch.count; ++i) {
    double& head = heads[batch.targets[i]];
    head = std::bit_cast<double>(std::bit_cast<std::uint64_t>(head) +
                                 std::bit_cast<std::uint64_t>(batch.terms[i]));
  }
}

/// Adds each term to its cell's head, and saves the previous head in `old` so that the batch can be
/// undone. It is not inlined, because its caller reads the float flags.
[[gnu::noinline]] inline void add_plainly(const Batch& batch, double* heads, double* old) {
  // Repeated additions to one cell would each wait for the previous store. So if the batch starts
  // with such a run, every run is added in a register.
  const std::int64_t* const targets = batch.targets;
  if (std::count(targets, targets + 8, targets[0]) == 8) {
    for (int i = 0; i < batch.count;) {
      const std::int64_t cell = targets[i];
      double head = heads[cell];
      for (; i < batch.count && targets[i] == cell; ++i)
        old[i] = std::exchange(head, head + batch.terms[i]);
      heads[cell] = head;
    }
    return;
  }
  for (int i = 0; i < batch.count; ++i) {
    __builtin_prefetch(heads + targets[i + Batch::ahead]);
    double& head = heads[targets[i]];
    old[i] = std::exchange(head, head + batch.terms[i]);
  }
}

/// Adds one term by `Method::tracked`. Returns the bits of what the addition to the head lost.
inline std::uint64_t add_tracked(double term, Estimates cell) {
  const TwoSum head(*cell.head, term);
  const TwoSum tail(*cell.tail, head.error);
  *cell.head = head.sum;
  *cell.tail = tail.sum;
  if (tail.error != 0) *cell.error += std::abs(tail.error);
  return std::bit_cast<std::uint64_t>(head.error);
}

/// Returns whether any addition to a head was rounded.
inline bool add_tracked(const Batch& batch, Estimates cells) {
  std::uint64_t lost = 0;
  for (int i = 0; i < batch.count; ++i) {
    __builtin_prefetch(cells.head + batch.targets[i + Batch::ahead]);
    __builtin_prefetch(cells.tail + batch.targets[i + Batch::ahead]);
    lost |= add_tracked(batch.terms[i], cells + batch.targets[i]);
  }
  return lost != 0;
}

/// Cuts a term into two halves of 27 and 26 bits, and adds one to each part of a pair. One vector
/// holds both. The high half has -0 subtracted, so that it is never -0 itself.
inline void add_halves(double term, double* pair) {
  using Halves [[gnu::vector_size(16)]] = double;
  using Words [[gnu::vector_size(16)]] = std::uint64_t;
  constexpr std::uint64_t all = ~std::uint64_t{0};
  constexpr std::uint64_t high = all << 26;
  const auto twice = std::bit_cast<Words>(Halves{term, term});
  const Words taken = (twice & Words{0, high}) | Words{std::bit_cast<std::uint64_t>(-0.0), 0};
  Halves sums;
  std::memcpy(&sums, __builtin_assume_aligned(pair, sizeof(sums)), sizeof(sums));
  sums += std::bit_cast<Halves>(twice & Words{high, all}) - std::bit_cast<Halves>(taken);
  pair[0] = sums[0];
  pair[1] = sums[1];
}

/// Adds the terms at positions [begin, end) to cells of their `plain_form`. A few terms of up to 27
/// bits nearly always add up in float64 with no rounding. It is not inlined, because its caller
/// reads the float flags.
template <class T>
[[gnu::noinline]] void add_plainly(const Slab& slab, std::int64_t begin, std::int64_t end,
                                   Cells cells) {
  slab.for_each_float<T>(begin, end, [cells](std::int64_t cell, double term) {
    if constexpr (plain_form<T> == CellForm::pairs) {
      add_halves(term, cells.pairs + 2 * cell);
    } else {
      cells.head[cell] += term + 0.0;  // -0 would leave the cell untouched
    }
  });
}

/// The cells of one slab. Where few destinations get a term, it is a hash table of those that do.
class Table {
 public:
  /// A table that `is_shared` may absorb others.
  Table(const Summation& summation, std::int64_t size, bool hashed, bool is_shared)
      : summation_(summation),
        size_(size),
        untouched_(is_float(summation.factors.dtype) ? untouched_head : 0.0),
        write_exact_(hashed || summation.force_exact || summation.scale.real != 1
                         ? nullptr
                         : find_write_exact_cells(summation.factors.dtype)),
        is_shared_(is_shared),
        memory_(3 * (size + padding)),
        targets_(hashed ? size : 0),
        cells_{{array(0), array(1), array(2)}, array(1)} {}

  std::int64_t size() const { return size_; }

  /// Makes it hold the sums of the terms at positions [begin, end) of the slab.
  void fill(const Slab& slab, std::int64_t begin, std::int64_t end) {
    if (!std::exchange(is_clear_, !is_shared_)) std::fill_n(cells_.head, size_, untouched_);
    form_ = CellForm::heads;
    std::ranges::fill(targets_.span(), vacant);
    const bool has_few = (end - begin) * slab.width() <= max_direct_terms_per_cell * size_;
    dispatch(summation_.factors.dtype, [&]<class T>(T) {
      if constexpr (kit::is_float<T>) {
        if (size_ <= max_direct_cells && slab.is_whole() && targets_.span().empty()) {
          if (try_plainly<T>(slab, begin, end)) return;
          if (has_few && size_ <= max_direct_cells / 2) return track_directly<T>(slab, begin, end);
        }
      }
      slab.for_each_batch(begin, end, [&](Batch& batch) { add_batch(batch); });
    });
    if (is_shared_) start_tails();
  }

  /// Adds cells [begin, end) of another table.
  void absorb(const Table& other, std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += tile_size) {
      merge(summation_.factors.dtype, cells_ + begin, other.cells_ + begin,
            static_cast<int>(std::min<std::int64_t>(tile_size, end - begin)));
    }
  }

  /// Writes the results of cells [begin, end). Returns whether any stay undecided. Only those are
  /// then still touched, and their heads are 0.
  bool decide(const Slab& slab, std::int64_t begin, std::int64_t end) {
    if (write_exact_ != nullptr) end = std::min(end, slab.size());
    bool any_undecided = false;
    for (std::int64_t count = 0; begin < end; begin += count) {
      count = write_exact_ != nullptr ? std::min(slab.contiguous_targets(begin), end - begin) : 0;
      if (count < max_double_lanes) {
        count = std::min<std::int64_t>(tile_size, end - begin);
      } else {
        // Even parts, so that the last is not too short for a vector.
        if (count > tile_size) count /= kit::ceil_div<std::int64_t>(count, tile_size);
        if (write_run(slab, begin, count)) continue;
      }
      any_undecided |= decide_tile(slab, begin, begin + count);
    }
    return any_undecided;
  }

  /// The exact pass over the undecided cells. It takes as many at a time as `totals` holds, and
  /// reads the whole slab for each such set.
  template <class T, class Total>
  void sum_exactly(const Slab& slab, std::int64_t positions, std::span<Total> totals) {
    const auto alpha = static_cast<kit::Wide<T>>(summation_.scale.real);
    // The tail of an undecided cell now holds the index of its total.
    double* const slots = cells_.tail;
    are_pairs_clear_ = false;
    for (std::int64_t begin = 0, end = 0; begin < size_; begin = end) {
      std::size_t used = 0;
      for (; end < size_ && used < totals.size(); ++end) {
        if (!is_touched(cells_.head[end])) continue;
        slots[end] = static_cast<double>(used);
        totals[used] = {};
        totals[used++].add(term_of(*out_of<T>(slab, end)));
      }
      if (used == 0) return;
      const auto total_of = [&](std::int64_t cell) {
        const bool taken = cell >= begin && cell < end && is_touched(cells_.head[cell]);
        return taken ? &totals[static_cast<std::size_t>(slots[cell])] : nullptr;
      };
      slab.for_each_batch(0, positions, [&](Batch& batch) {
        find_cells(batch);
        for (int i = 0; i < batch.count; ++i) {
          const std::int64_t cell = batch.targets[i];
          Total* const total = total_of(cell);
          if (total == nullptr) continue;
          total->add(term_of(alpha, static_cast<kit::Wide<T>>(batch.terms[i])));
          // The head now counts the additions since the last carry.
          if (++cells_.head[cell] == Total::capacity - 1) {
            total->carry();
            cells_.head[cell] = 0;
          }
        }
      });
      const Rounding& rounding = summation_.rounding;
      for (std::int64_t cell = begin; cell < end; ++cell) {
        if (Total* const total = total_of(cell)) {
          rounding.store(out_of<T>(slab, cell), 0, rounding.apply(total->take_leading()));
          cells_.head[cell] = untouched_;
        }
      }
    }
  }

 private:
  /// After a rounding, up to this many terms for each cell are tracked without batches. With more,
  /// it pays that each batch makes a plain attempt of its own.
  static constexpr std::int64_t max_direct_terms_per_cell = 16;
  /// How soon the plain attempt at a whole slab notices a rounding. Looking more often costs more
  /// calls.
  static constexpr std::int64_t terms_between_checks = 16384;
  /// A larger table is far too large for the second-level cache, and only a batch can prefetch its
  /// cells. Tracked cells take more memory, so their limit is half of this.
  static constexpr std::int64_t max_direct_cells = std::int64_t{1} << 18;
  /// How far ahead short runs of the output are prefetched. It trades as `prefetched_positions`
  /// does.
  static constexpr std::int64_t prefetched_runs = 8;
  /// Room to align a table's arrays, and a gap between them. Without one, a store to a head could
  /// delay the load of its tail, whose address would often end in the same 12 bits.
  static constexpr std::int64_t padding = 24;
  /// After several slabs in a row that round, the plain attempt is skipped for up to this many.
  /// More waste less on such data, and notice later that it has ended.
  static constexpr int max_skipped_slabs = 16;
  static constexpr std::int64_t vacant = -1;

  /// One of the three arrays of the cells. Each starts a cache line.
  double* array(int number) const {
    double* const start = memory_.data() + number * (size_ + padding);
    return start + -reinterpret_cast<std::uintptr_t>(start) % cache_line_bytes / sizeof(double);
  }

  bool is_touched(double head) const {
    return std::bit_cast<std::uint64_t>(head) != std::bit_cast<std::uint64_t>(untouched_);
  }

  /// Gives the cells the tracked form.
  void start_tails() {
    const CellForm before = std::exchange(form_, CellForm::tracked);
    if (before == CellForm::tracked) return;
    if (before == CellForm::heads) std::fill_n(cells_.tail, size_, 0);
    // In this order, a tail overwrites only a pair that has been read.
    for (std::int64_t cell = 0; before == CellForm::pairs && cell < size_; ++cell) {
      cells_.head[cell] = cells_.pairs[2 * cell];
      cells_.tail[cell] = cells_.pairs[2 * cell + 1];
    }
    std::fill_n(cells_.error, size_, 0);
    are_pairs_clear_ = false;
  }

  /// Returns whether the terms added up with no rounding. If not, the table is empty again.
  template <class T>
  bool try_plainly(const Slab& slab, std::int64_t begin, std::int64_t end) {
    constexpr bool is_paired = plain_form<T> == CellForm::pairs;
    if (slabs_to_skip_ > 0) {
      --slabs_to_skip_;
      return false;
    }
    if (is_paired && !are_pairs_clear_) std::fill_n(cells_.pairs, 2 * size_, untouched_);
    const std::int64_t step = terms_between_checks / slab.width();
    bool has_rounded = false;
    FloatFlags::clear();
    for (; begin < end && !has_rounded; begin += step) {
      add_plainly<T>(slab, begin, std::min(begin + step, end), cells_);
      has_rounded = FloatFlags::inexact();
    }
    slabs_to_skip_ = has_rounded ? failed_attempts_ : 0;
    failed_attempts_ = has_rounded ? std::min(failed_attempts_ + 1, max_skipped_slabs) : 0;
    if constexpr (is_paired) {
      are_pairs_clear_ = !has_rounded;
      if (!has_rounded) form_ = CellForm::pairs;
    } else if (has_rounded) {
      std::fill_n(cells_.head, size_, untouched_);
    }
    return !has_rounded;
  }

  template <class T>
  void track_directly(const Slab& slab, std::int64_t begin, std::int64_t end) {
    start_tails();
    slab.for_each_float<T>(begin, end, [cells = cells_](std::int64_t cell, double term) {
      add_tracked(term + 0.0, cells + cell);
    });
  }

  void add_batch(Batch& batch) {
    find_cells(batch);
    if (!is_float(summation_.factors.dtype)) return add_integers(batch, cells_.head);
    // Most batches of narrow terms add up in float64 with no rounding. If the inexact flag shows
    // that this one did not, undo it and add it again with error tracking.
    if (!lossy_) {
      double old[Batch::capacity];
      FloatFlags::clear();
      add_plainly(batch, cells_.head, old);
      if (!FloatFlags::inexact()) return;
      for (int i = batch.count - 1; i >= 0; --i) cells_.head[batch.targets[i]] = old[i];
    }
    start_tails();
    lossy_ = add_tracked(batch, cells_);
  }

  /// Writes the exact sums among cells whose destinations are contiguous. Returns whether that is
  /// all.
  bool write_run(const Slab& slab, std::int64_t first, std::int64_t count) {
    const std::int64_t size = size_of(summation_.factors.dtype);
    const std::int64_t later = first + prefetched_runs * count;
    if (count <= Slab::max_fibers && later < slab.size())
      prefetch_run(summation_.out, slab.out_offset(later) * size, count * size);
    std::byte* const out = summation_.out + slab.out_offset(first) * size;
    return write_exact_(cells_ + first, form_, out, static_cast<int>(count));
  }

  /// As `decide`, for up to `tile_size` cells with any sums, anywhere in the output.
  bool decide_tile(const Slab& slab, std::int64_t begin, std::int64_t end) {
    const Cells cells = cells_;
    const bool is_paired = form_ == CellForm::pairs;
    Tile tile(summation_, static_cast<int>(end - begin));
    const Estimates sums = tile.sums();
    std::int64_t chosen[tile_size];
    int count = 0;
    for (std::int64_t cell = begin; cell < end; ++cell) {
      chosen[count] = cell;
      double& head = is_paired ? cells.pairs[2 * cell] : cells.head[cell];
      sums.head[count] = head;
      count += is_touched(head) ? 1 : 0;
      head = untouched_;
    }
    for (int i = 0; is_paired && i < count; ++i)
      sums.tail[i] = std::exchange(cells.pairs[2 * chosen[i] + 1], untouched_);
    for (int i = 0; form_ == CellForm::tracked && i < count; ++i) {
      sums.tail[i] = cells.tail[chosen[i]];
      sums.error[i] = cells.error[chosen[i]];
    }
    tile.shrink(count);
    return dispatch(summation_.factors.dtype, [&]<class T>(T) {
      T* outs[tile_size];
      T values[tile_size];
      for (int i = 0; i < count; ++i) outs[i] = out_of<T>(slab, chosen[i]);
      for (int i = 0; i < count; ++i) values[i] = *outs[i];
      const std::span<const int> left = tile.decide(values);
      for (const int i : left) cells.head[chosen[i]] = 0;
      for (int i = 0; i < count; ++i) *outs[i] = values[i];
      return !left.empty();
    });
  }

  /// In a hashed table, replaces each target by the index of its cell, found by linear probing.
  void find_cells(Batch& batch) {
    if (targets_.span().empty()) return;
    for (std::int64_t& target : std::span(batch.targets, batch.count)) {
      const std::uint64_t hash = static_cast<std::uint64_t>(target) * 0x9e3779b97f4a7c15;
      auto cell = static_cast<std::int64_t>(__uint128_t{hash} * size_ >> 64);
      while (targets_[cell] != target && targets_[cell] != vacant)
        cell = cell + 1 == size_ ? 0 : cell + 1;
      targets_[cell] = std::exchange(target, cell);
    }
  }

  template <class T>
  T* out_of(const Slab& slab, std::int64_t cell) const {
    return reinterpret_cast<T*>(summation_.out) +
           slab.out_offset(targets_.span().empty() ? cell : targets_[cell]);
  }

  const Summation& summation_;
  std::int64_t size_;
  /// The initial value of a head, which marks a cell that needs no write. For integers it is 0,
  /// since a sum of 0 changes nothing.
  double untouched_;
  /// It is null if every cell must go through a `Tile`.
  WriteExactCells write_exact_;
  bool is_shared_;
  /// Whether every head is untouched between two slabs. Writing a cell's result resets its head.
  bool is_clear_ = false;
  /// The same for the pairs.
  bool are_pairs_clear_ = false;
  CellForm form_ = CellForm::heads;
  /// Whether the last batch had a rounding error. If so, the next one skips the plain attempt.
  bool lossy_ = false;
  /// For slabs that are added without batches: the plain attempts that have failed in a row, and
  /// how many slabs go without one.
  int failed_attempts_ = 0;
  int slabs_to_skip_ = 0;
  HostScratch<double> memory_;
  HostScratch<std::int64_t> targets_;
  Cells cells_;
};

}  // namespace gridstride::detail::cpu
