// A scatter of single terms, slab by slab, through a table of running sums. Scratch memory is at
// most 32 bytes for each output element, plus 28 for each entry, plus 3 MiB.
#include <algorithm>
#include <atomic>
#include <vector>

#include "ops/scatter/cpu/table.hpp"
#include "ops/scatter/cpu/traversals.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail::cpu {
namespace {

/// A table is hashed if a fiber has more than this many destinations for each term. Hashing costs
/// more for each term, but saves clearing and scanning the cells that get none.
constexpr std::int64_t max_dense_cells_per_term = 16;

/// The cells that a slab aims for. More make fewer slabs; this many stay in the second-level cache.
constexpr std::int64_t cached_cells = 8192;

/// A slab of interleaved fibers takes at least this many, even if its cells then outgrow the cache,
/// so that it reads whole cache lines of the source.
constexpr std::int64_t min_interleaved_fibers = 16;

/// The cells that extra tables may have however few the entries are. More let threads share small
/// scatters, and take more scratch memory.
constexpr std::int64_t spare_cells = 32768;

/// With fewer terms for each cell, a table for each thread would cost more to clear and merge than
/// it saves. The threads then take windows of the destinations, and each reads all the indices.
constexpr std::int64_t min_shared_terms_per_cell = 4;

/// A hashed table cannot be cut into windows. So each thread that it would leave idle, up to this
/// many, raises `max_dense_cells_per_term` by its own share. More make dense tables scan more of
/// the output, until the memory's bandwidth limits them.
constexpr std::int64_t max_threads_against_hashing = 4;

/// A table with few terms is cut into windows of at least this many cells, and this many for each
/// term. Smaller windows stay in a nearer cache, and each costs another pass over the indices.
constexpr std::int64_t min_window_cells = std::int64_t{1} << 17;
constexpr std::int64_t window_cells_per_term = 2;

/// About the memory traffic for one term or one cell, from which the thread count follows.
constexpr double bytes_per_item = 32;

/// How the fibers are cut into slabs, and how the threads divide the work.
struct SlabPlan {
  explicit SlabPlan(const Fibers& fibers) {
    const Scatter& scatter = fibers.scatter;
    const std::int64_t count = fibers.count;
    const std::int64_t positions = fibers.positions.size;
    const std::int64_t limit = scatter.limit;
    const std::int64_t threads = useful_threads(static_cast<double>(count) *
                                                static_cast<double>(positions) * bytes_per_item);

    // 1. Cut the fibers into slabs.
    const auto idle = std::clamp<std::int64_t>(threads / count, 1, max_threads_against_hashing);
    hashed = limit / (max_dense_cells_per_term * idle) > positions;
    const std::int64_t cells_per_fiber = hashed ? 2 * positions : limit;
    const std::int64_t fitting = cached_cells / cells_per_fiber;
    const std::int64_t wanted = fibers.interleaved()
                                    ? std::max(fitting, min_interleaved_fibers)
                                    : std::min(fitting, Batch::capacity / positions);
    width = static_cast<int>(
        std::clamp<std::int64_t>(wanted, 1, std::min<std::int64_t>(count, Slab::max_fibers)));
    slabs = kit::ceil_div<std::int64_t>(count, width);
    const std::int64_t full_slabs = count / width;

    // 2. Cut large tables with few terms into windows, for the cache and for idle threads.
    window = limit;
    if (!hashed && limit * width > cached_cells && positions / min_shared_terms_per_cell < limit) {
      const std::int64_t cached =
          std::max(min_window_cells / width, window_cells_per_term * positions);
      const std::int64_t sharers = std::max<std::int64_t>(threads / full_slabs, 1);
      window = kit::ceil_div(limit, kit::ceil_div(limit, cached * sharers) * sharers);
    }
    windows = kit::ceil_div(limit, window);
    cells = (hashed ? cells_per_fiber : window) * width;

    // 3. With few slabs, threads share the positions of each. Every thread then needs its own
    // table, so their number is limited to what 12 bytes for each entry pay for.
    const std::int64_t entries = scatter.entries.count();
    const std::int64_t affordable =
        1 + (std::min(entries, positions * width) / 2 + spare_cells) / cells;
    threads_per_slab = hashed || windows > 1 ? 1 : std::min({threads, affordable, positions});
    workers = std::min(threads, full_slabs * windows);
    (workers >= threads_per_slab ? threads_per_slab : workers) = 1;
    exact_bytes = std::min<std::int64_t>(8 * cells + (16 * entries + (2 << 20)) / workers, 1 << 30);
  }

  bool hashed;
  /// The fibers in a slab.
  int width;
  std::int64_t slabs;
  /// The indices in a window, and the windows of a slab.
  std::int64_t window;
  std::int64_t windows;
  /// The cells in a table.
  std::int64_t cells;
  /// Either each of `workers` threads takes its own slabs or windows, or `threads_per_slab` threads
  /// share each slab. The other count is 1.
  std::int64_t workers;
  std::int64_t threads_per_slab;
  /// The memory that each worker may use for the fixed-point sums of its exact pass.
  std::int64_t exact_bytes;
};

/// Holds the scratch memory for one slab, and reuses it for one slab after another.
class SlabWorker {
 public:
  SlabWorker(const Summation& summation, const SlabPlan& plan)
      : dtype_(summation.factors.dtype),
        wide_totals_(dtype_ == DType::float64 ? totals_for<double>(plan) : 0),
        totals_(is_float(dtype_) && dtype_ != DType::float64 ? totals_for<float>(plan) : 0) {
    tables_.reserve(plan.threads_per_slab);
    for (std::int64_t i = 0; i < plan.threads_per_slab; ++i)
      tables_.emplace_back(summation, plan.cells, plan.hashed, plan.threads_per_slab > 1);
  }

  void run(const Slab& slab, std::int64_t positions, bool threaded) {
    // 1. Add each part of the positions into its own table.
    const std::int64_t parts = std::ssize(tables_);
    parallel_for(parts, static_cast<double>(parts * bytes_per_thread),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t part = begin; part < end; ++part) {
                     tables_[part].fill(slab, part_start(positions, parts, part),
                                        part_start(positions, parts, part + 1));
                   }
                 });

    // 2. Merge the tables, and write the results that their bounds decide.
    Table& table = tables_.front();
    std::atomic<bool> any_undecided = false;
    parallel_for(table.size(), threaded ? static_cast<double>(table.size()) * bytes_per_item : 0,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (const Table& other : std::span(tables_).subspan(1))
                     table.absorb(other, begin, end);
                   if (table.decide(slab, begin, end)) any_undecided = true;
                 });

    // 3. Sum the undecided cells exactly.
    if (!any_undecided) return;
    dispatch(dtype_, [&]<class T>(T) {
      if constexpr (std::is_same_v<T, double>) {
        table.sum_exactly<T>(slab, positions, wide_totals_.span());
      } else if constexpr (kit::is_float<T>) {
        table.sum_exactly<T>(slab, positions, totals_.span());
      }
    });
  }

 private:
  template <class Wide>
  static std::int64_t totals_for(const SlabPlan& plan) {
    return std::min<std::int64_t>(plan.cells, plan.exact_bytes / sizeof(FixedSumOf<Wide, 2>));
  }

  DType dtype_;
  std::vector<Table> tables_;
  /// The exact pass is rare, so these pages are seldom touched and seldom take physical memory.
  HostScratch<FixedSumOf<double, 2>> wide_totals_;
  HostScratch<FixedSumOf<float, 2>> totals_;
};

}  // namespace

void scatter_cells(const Scatter& scatter, const Summation& summation,
                   FunctionRef<void()> copy_input) {
  const Fibers fibers(scatter);
  const SlabPlan plan(fibers);
  std::vector<SlabWorker> workers;
  workers.reserve(plan.workers);
  for (std::int64_t i = 0; i < plan.workers; ++i) workers.emplace_back(summation, plan);
  copy_input();
  const std::int64_t tasks = plan.slabs * plan.windows;
  const auto run_task = [&](SlabWorker& worker, std::int64_t task) {
    const std::int64_t fiber = task % plan.slabs * plan.width;
    const std::int64_t index = task / plan.slabs * plan.window;
    const auto width = static_cast<int>(std::min<std::int64_t>(plan.width, fibers.count - fiber));
    const Slab slab(fibers, fiber, width, {index, std::min(plan.window, scatter.limit - index)});
    worker.run(slab, fibers.positions.size, plan.workers == 1);
  };
  parallel_for(plan.workers, static_cast<double>(plan.workers * bytes_per_thread),
               [&](std::int64_t begin, std::int64_t end) {
                 const std::int64_t last = part_start(tasks, plan.workers, end);
                 for (std::int64_t i = part_start(tasks, plan.workers, begin); i < last; ++i)
                   run_task(workers[begin], i);
               });
}

}  // namespace gridstride::detail::cpu
