// A table with one cell for each destination of a slab. A cell is a running sum with an error
// bound, as in `Method::tracked`. The few sums that their bounds do not decide are added again in
// fixed point.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "exact/cpu/tile.hpp"
#include "exact/fixed_sum.hpp"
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

/// Adds the batch by `Method::tracked`. Returns whether any addition to a head was rounded.
inline bool add_tracked(const Batch& batch, Estimates cells) {
  std::uint64_t lost = 0;
  for (int i = 0; i < batch.count; ++i) {
    __builtin_prefetch(cells.head + batch.targets[i + Batch::ahead]);
    __builtin_prefetch(cells.tail + batch.targets[i + Batch::ahead]);
    const Estimates cell = cells + batch.targets[i];
    const TwoSum head(*cell.head, batch.terms[i]);
    const TwoSum tail(*cell.tail, head.error);
    *cell.head = head.sum;
    *cell.tail = tail.sum;
    if (tail.error != 0) *cell.error += std::abs(tail.error);
    lost |= std::bit_cast<std::uint64_t>(head.error);
  }
  return lost != 0;
}

/// The cells of one slab. Where few destinations get a term, it is a hash table of those that do.
class Table {
 public:
  Table(const Summation& summation, std::int64_t size, bool hashed)
      : summation_(summation),
        size_(size),
        untouched_(is_float(summation.factors.dtype) ? -0.0 : 0.0),
        parts_(3 * size),
        targets_(hashed ? size : 0),
        cells_{parts_.data(), parts_.data() + size, parts_.data() + 2 * size} {}

  std::int64_t size() const { return size_; }

  void clear() {
    std::fill_n(cells_.head, size_, untouched_);
    std::fill_n(cells_.tail, 2 * size_, 0);
    std::ranges::fill(targets_.span(), vacant);
  }

  void add(Batch& batch) {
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
    lossy_ = add_tracked(batch, cells_);
  }

  /// Adds cells [begin, end) of another table.
  void absorb(const Table& other, std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += tile_size) {
      merge(summation_.factors.dtype, cells_ + begin, other.cells_ + begin,
            static_cast<int>(std::min<std::int64_t>(tile_size, end - begin)));
    }
  }

  /// Writes the results of cells [begin, end). Marks those that stay undecided, and returns whether
  /// there are any.
  bool decide(const Slab& slab, std::int64_t begin, std::int64_t end) {
    const Estimates cells = cells_;
    const auto untouched = std::bit_cast<std::uint64_t>(untouched_);
    bool any_undecided = false;
    for (; begin < end; begin += tile_size) {
      const std::int64_t last = std::min(begin + tile_size, end);
      Tile tile(summation_, static_cast<int>(last - begin));
      const Estimates sums = tile.sums();
      std::int64_t chosen[tile_size];
      int count = 0;
      for (std::int64_t cell = begin; cell < last; ++cell) {
        chosen[count] = cell;
        sums.head[count] = cells.head[cell];
        sums.tail[count] = cells.tail[cell];
        sums.error[count] = cells.error[cell];
        count += std::bit_cast<std::uint64_t>(cells.head[cell]) != untouched ? 1 : 0;
      }
      tile.shrink(count);
      dispatch(summation_.factors.dtype, [&]<class T>(T) {
        T* outs[tile_size];
        T values[tile_size];
        for (int i = 0; i < count; ++i) outs[i] = out_of<T>(slab, chosen[i]);
        for (int i = 0; i < count; ++i) values[i] = *outs[i];
        for (const int i : tile.decide(values)) {
          cells.error[chosen[i]] = undecided;
          any_undecided = true;
        }
        for (int i = 0; i < count; ++i) *outs[i] = values[i];
      });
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
    for (std::int64_t begin = 0, end = 0; begin < size_; begin = end) {
      std::size_t used = 0;
      for (; end < size_ && used < totals.size(); ++end) {
        if (cells_.error[end] != undecided) continue;
        slots[end] = static_cast<double>(used);
        cells_.head[end] = 0;
        totals[used] = {};
        totals[used++].add(term_of(*out_of<T>(slab, end)));
      }
      if (used == 0) return;
      const auto total_of = [&](std::int64_t cell) {
        const bool taken = cell >= begin && cell < end && cells_.error[cell] == undecided;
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
        if (Total* const total = total_of(cell))
          rounding.store(out_of<T>(slab, cell), 0, total->take_rounded(rounding));
      }
    }
  }

 private:
  static constexpr std::int64_t vacant = -1;
  /// Stored in a cell's `error` to mark it as undecided.
  static constexpr double undecided = -1;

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
  /// The initial value of a head, which marks a cell that needs no write. For floats it is -0: no
  /// term is -0, so no sum of terms is. For integers it is 0, and a sum of 0 changes nothing.
  double untouched_;
  /// Whether the last batch had a rounding error. If so, the next one skips the plain attempt.
  bool lossy_ = false;
  HostScratch<double> parts_;
  HostScratch<std::int64_t> targets_;
  Estimates cells_;
};

}  // namespace gridstride::detail::cpu
