// A scatter of single terms. Slab by slab, each destination has a cell with an audited running sum.
// The few that this leaves open are added again in fixed point.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "reduce/fixed_sum.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/pages.hpp"
#include "runtime/threads.hpp"
#include "scatter/cpu/slab.hpp"
#include "scatter/cpu/traversals.hpp"

namespace gridstride::detail::cpu {
namespace {

void add_integers(const Batch& batch, double* heads) {
  for (int i = 0; i < batch.count; ++i) {
    double& head = heads[batch.targets[i]];
    head = std::bit_cast<double>(std::bit_cast<std::uint64_t>(head) +
                                 std::bit_cast<std::uint64_t>(batch.terms[i]));
  }
}

/// Keeps each term's head as it found it. Its caller reads the float flags.
[[gnu::noinline]] void add_plainly(const Batch& batch, double* heads, double* old) {
  // Additions to one cell would queue behind each other's stores, so runs stay in a register.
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

/// Returns whether any head lost anything.
bool add_audited(const Batch& batch, Estimates cells) {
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
    // Most batches of narrow terms lose nothing. The others are taken back and audited.
    if (!lossy_) {
      double old[Batch::capacity];
      FloatFlags::clear();
      add_plainly(batch, cells_.head, old);
      if (!FloatFlags::inexact()) return;
      for (int i = batch.count - 1; i >= 0; --i) cells_.head[batch.targets[i]] = old[i];
    }
    lossy_ = add_audited(batch, cells_);
  }

  /// Adds cells [begin, end) of another table.
  void absorb(const Table& other, std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += tile_size) {
      merge(summation_.factors.dtype, cells_ + begin, other.cells_ + begin,
            static_cast<int>(std::min<std::int64_t>(tile_size, end - begin)));
    }
  }

  /// Writes the results of cells [begin, end). Marks those that stay open, and returns whether
  /// there are any.
  bool settle(const Slab& slab, std::int64_t begin, std::int64_t end) {
    const Estimates cells = cells_;
    const auto untouched = std::bit_cast<std::uint64_t>(untouched_);
    bool any_open = false;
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
        for (const int i : tile.settle(values)) {
          cells.error[chosen[i]] = open;
          any_open = true;
        }
        for (int i = 0; i < count; ++i) *outs[i] = values[i];
      });
    }
    return any_open;
  }

  /// Writes the results of the open cells. It reads the slab once for as many as `totals` holds.
  template <class T, class Total>
  void redo(const Slab& slab, std::int64_t positions, std::span<Total> totals) {
    const auto alpha = static_cast<kit::Wide<T>>(summation_.real_alpha());
    double* const slots = cells_.tail;
    for (std::int64_t begin = 0, end = 0; begin < size_; begin = end) {
      std::size_t used = 0;
      for (; end < size_ && used < totals.size(); ++end) {
        if (cells_.error[end] != open) continue;
        slots[end] = static_cast<double>(used);
        cells_.head[end] = 0;
        totals[used] = {};
        totals[used++].add(term_of(*out_of<T>(slab, end)));
      }
      if (used == 0) return;
      const auto total_of = [&](std::int64_t cell) {
        const bool taken = cell >= begin && cell < end && cells_.error[cell] == open;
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
  /// In place of an error.
  static constexpr double open = -1;

  /// Turns the targets into cells.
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
  /// The first head. No term is -0, so no sum of terms is; integers that add up to 0 change
  /// nothing.
  double untouched_;
  /// Whether the last batch lost anything.
  bool lossy_ = false;
  HostScratch<double> parts_;
  HostScratch<std::int64_t> targets_;
  Estimates cells_;
};

/// How the lanes are cut into slabs, and what the threads share.
struct Plan {
  explicit Plan(const Lanes& lanes) {
    const Scatter& scatter = lanes.scatter;
    const std::int64_t count = lanes.nest.count();
    const std::int64_t positions = lanes.positions.size;
    hashed = scatter.limit / 16 > positions;
    const std::int64_t cells_per_lane = hashed ? 2 * positions : scatter.limit;
    // A slab's cells should stay in the second-level cache, but it should read whole cache lines.
    const std::int64_t fitting = 8192 / cells_per_lane;
    const std::int64_t wanted = lanes.interleaved()
                                    ? std::max<std::int64_t>(fitting, 16)
                                    : std::min(fitting, Batch::capacity / positions);
    width = static_cast<int>(
        std::clamp<std::int64_t>(wanted, 1, std::min<std::int64_t>(count, Slab::most_lanes)));
    slabs = kit::ceil_div<std::int64_t>(count, width);
    cells = cells_per_lane * width;

    // With few slabs, threads share the positions, while their tables take 12 bytes an entry.
    const std::int64_t threads =
        useful_threads(static_cast<double>(count) * static_cast<double>(positions) * 32);
    const std::int64_t entries = scatter.entries.count();
    const std::int64_t affordable = 1 + (std::min(entries, positions * width) / 2 + 32768) / cells;
    sharers = hashed ? 1 : std::min({threads, affordable, positions});
    workers = std::min(threads, count / width);
    (workers >= sharers ? sharers : workers) = 1;
    exact_bytes = std::min<std::int64_t>(8 * cells + (16 * entries + (2 << 20)) / workers, 1 << 30);
  }

  bool hashed;
  int width;
  std::int64_t slabs;
  /// Of a table.
  std::int64_t cells;
  /// Threads that take slabs of their own, or that share each slab. One of the two is 1.
  std::int64_t workers;
  std::int64_t sharers;
  /// What each worker may take for its fixed-point sums.
  std::int64_t exact_bytes;
};

/// Takes one slab after another.
class Worker {
 public:
  Worker(const Summation& summation, const Plan& plan)
      : dtype_(summation.factors.dtype),
        wide_totals_(dtype_ == DType::float64 ? totals_for<double>(plan) : 0),
        totals_(is_float(dtype_) && dtype_ != DType::float64 ? totals_for<float>(plan) : 0) {
    tables_.reserve(plan.sharers);
    for (std::int64_t i = 0; i < plan.sharers; ++i)
      tables_.emplace_back(summation, plan.cells, plan.hashed);
  }

  void run(const Slab& slab, std::int64_t positions, bool threaded) {
    const std::int64_t parts = std::ssize(tables_);
    parallel_for(parts, static_cast<double>(parts * bytes_per_thread),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t part = begin; part < end; ++part) {
                     Table& table = tables_[part];
                     table.clear();
                     slab.for_each_batch(part_start(positions, parts, part),
                                         part_start(positions, parts, part + 1),
                                         [&](Batch& batch) { table.add(batch); });
                   }
                 });
    Table& table = tables_.front();
    std::atomic<bool> any_open = false;
    parallel_for(table.size(), threaded ? static_cast<double>(table.size()) * 32 : 0,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (const Table& other : std::span(tables_).subspan(1))
                     table.absorb(other, begin, end);
                   if (table.settle(slab, begin, end)) any_open = true;
                 });
    if (!any_open) return;
    dispatch(dtype_, [&]<class T>(T) {
      if constexpr (std::is_same_v<T, double>) {
        table.redo<T>(slab, positions, wide_totals_.span());
      } else if constexpr (kit::is_float<T>) {
        table.redo<T>(slab, positions, totals_.span());
      }
    });
  }

 private:
  template <class Wide>
  static std::int64_t totals_for(const Plan& plan) {
    return std::min<std::int64_t>(plan.cells, plan.exact_bytes / sizeof(FixedSumOf<Wide, 2>));
  }

  DType dtype_;
  std::vector<Table> tables_;
  /// Seldom touched, and so seldom resident.
  HostScratch<FixedSumOf<double, 2>> wide_totals_;
  HostScratch<FixedSumOf<float, 2>> totals_;
};

}  // namespace

void scatter_cells(const Scatter& scatter, const Summation& summation,
                   FunctionRef<void()> copy_input) {
  const Lanes lanes(scatter);
  const Plan plan(lanes);
  std::vector<Worker> workers;
  workers.reserve(plan.workers);
  for (std::int64_t i = 0; i < plan.workers; ++i) workers.emplace_back(summation, plan);
  copy_input();
  parallel_for(plan.workers, static_cast<double>(plan.workers * bytes_per_thread),
               [&](std::int64_t begin, std::int64_t end) {
                 const std::int64_t last = part_start(plan.slabs, plan.workers, end);
                 for (std::int64_t i = part_start(plan.slabs, plan.workers, begin); i < last; ++i) {
                   const std::int64_t first = i * plan.width;
                   const auto width =
                       std::min<std::int64_t>(plan.width, lanes.nest.count() - first);
                   workers[begin].run(Slab(lanes, first, static_cast<int>(width)),
                                      lanes.positions.size, plan.workers == 1);
                 }
               });
}

}  // namespace gridstride::detail::cpu
