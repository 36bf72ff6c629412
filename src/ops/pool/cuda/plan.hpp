// How a pooling runs on a GPU. Plain C++, so it can be tested without one.
#pragma once

#include <cstdint>
#include <optional>

#include "gridstride/detail/function_ref.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/pool/cuda/sites.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

/// Whether 32 bits can index one plane.
bool has_small_planes(const Pooling& pooling);

/// Cuts a pooling with small planes, by batches and channels, into parts that 32 bits can index.
void for_each_part(const Pooling& pooling, FunctionRef<void(const Pooling&)> visit);

/// One site for each element of the input, or of the output.
Sites<std::int64_t> number_points(const Pooling& pooling, AxisSize size);

/// Only the common types get packed and unrolled kernels, which bounds the build time.
constexpr bool is_tuned(DType dtype) { return dtype <= DType::float32; }

/// A store that covers only a part of one of these costs a read as well.
inline constexpr int sector_bytes = 32;

/// Items of a thread. More share more arithmetic; fewer take fewer registers.
inline constexpr int pool_items = 4;
/// A mean has registers to spare for a whole pack of 16-bit channels.
GRIDSTRIDE_HOST_DEVICE constexpr int packed_mean_items(int element_size) {
  return 16 / element_size;
}

inline constexpr int direct_threads = 256;
/// The widest box whose column sums a thread keeps in registers.
inline constexpr int direct_columns = 8;

/// Whether a mean's gradient with squares of this side looks for rows that are alike.
GRIDSTRIDE_HOST_DEVICE constexpr bool shares_rows(int side) { return side < 3; }

/// What the other items, and each further iteration, add to an offset in one tensor.
struct ItemSteps {
  int items[pool_items] = {};
  int iteration = 0;
};

/// Small windows: a thread reads whole windows straight from memory. This also serves a mean's
/// gradient, where the window of an input is the outputs that reach it.
struct DirectPlan {
  ItemKind item_kind = ItemKind::spread;
  /// Each layer of a window is unrolled as a square of this side; 0 for plain loops.
  int side = 0;
  /// Whether the taps of a row are neighbours in memory, so that they share an address.
  bool adjacent_taps = false;
  /// Item j of group g has channel (or row) min(g * group_step, last_first) + item_steps[j]. Where
  /// they do not come out even, some items repeat others, which costs less than a test in each.
  int group_step = 1;
  int last_first = 0;
  int item_steps[pool_items] = {0, 1, 2, 3};
  /// A thread keeps its window, and moves on by this many batches and groups until none are left.
  int batch_advance = 0;
  int group_advance = 0;
  int groups = 1;
  ItemSteps source;
  ItemSteps destination;
  ItemSteps winners;

  /// The rows of a mean's gradient that one site stands for.
  int site_rows = 1;
  Sites<std::int32_t> sites;

  kit::LaunchPlan launch() const {
    return {.blocks = kit::ceil_div<std::int64_t>(sites.count, direct_threads),
            .threads = direct_threads};
  }
};

/// Needs a part. There is no plan for windows that are too large.
std::optional<DirectPlan> plan_direct(const Pooling& pooling, const kit::DeviceLimits& device);

inline constexpr int strip_threads = 256;
/// What a block keeps in shared memory. More leaves have less halo; fewer leave room for more
/// blocks.
inline constexpr int most_strips = 128;
inline constexpr int most_strip_leaves = 4096;

/// Wide windows that overlap along a row. A strip is one row of results, or a part of one. This
/// also serves a mean's gradient.
struct StripPlan {
  /// One site for each row.
  Sites<std::int32_t> sites;
  /// The length of a row, and of the rows that it is made from.
  int row_results = 1;
  int row_columns = 1;
  /// A block takes so many strips, of so many results.
  int strips = 1;
  int results = 1;
  kit::Divisor<std::uint32_t> column_tiles;
  /// The leaves of one column. A thread's items are columns `item_step` apart.
  int rounds = 1;
  int item_step = 1;
  /// Between leaves in shared memory.
  int strip_step = 1;
  int round_step = 1;
  int column_step = 1;
  /// The lengths of the faster axis of a block's two loops.
  kit::Divisor<std::uint32_t> leaf_loop;
  kit::Divisor<std::uint32_t> result_loop;

  kit::LaunchPlan launch() const {
    return {.blocks = kit::ceil_div<std::int64_t>(sites.count, strips) * column_tiles.value(),
            .threads = strip_threads};
  }
};

/// Needs a part. There is a plan only where it pays.
std::optional<StripPlan> plan_strips(const Pooling& pooling, const kit::DeviceLimits& device);

inline constexpr int team_threads = 256;
/// Each takes up to 16 bytes of scratch memory.
inline constexpr int most_split_results = 1 << 15;

/// Large windows: a team of threads takes one leaf each in every round, and adds them as a tree.
template <class Int>
struct TeamPlan {
  ItemKind item_kind = ItemKind::spread;
  Int item_step = 1;
  /// A block's threads are teams x leaves x breadth. `breadth` channel groups lie side by side.
  int teams = 1;
  kit::Divisor<std::uint32_t> leaves;
  kit::Divisor<std::uint32_t> breadth;
  /// With few windows, this many blocks share each one, and a second kernel adds their results.
  int splits = 1;
  Int rounds = 1;
  /// One site a team.
  Sites<Int> sites;

  /// The partial results that pass through scratch memory.
  std::int64_t split_results() const {
    const int thread_items = item_kind == ItemKind::single ? 1 : pool_items;
    return splits > 1 ? launch().blocks * teams * breadth.value() * thread_items : 0;
  }

  kit::LaunchPlan launch() const {
    const auto threads = static_cast<int>(teams * leaves.value() * breadth.value());
    return {.blocks = kit::ceil_div<std::int64_t>(sites.count, teams) * splits,
            .threads = kit::ceil_div(threads, kit::warp_size) * kit::warp_size};
  }
};

/// With std::int32_t it needs a part, and strided or adaptive windows.
template <class Int>
TeamPlan<Int> plan_teams(const Pooling& pooling, const kit::DeviceLimits& device);

}  // namespace gridstride::detail
