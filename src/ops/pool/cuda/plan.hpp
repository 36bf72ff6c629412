// How a pooling runs on a GPU: which strategy, and with what shape. Planning is plain C++
// and launches nothing, so it can be tested without a GPU. Each strategy's algorithm is described
// at the top of its .cu file.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "core/scoped_switch.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "ops/pool/cuda/plan_stages.hpp"
#include "ops/pool/cuda/plan_tiles.hpp"
#include "ops/pool/cuda/sites.hpp"
#include "ops/pool/cuda/tuning.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

enum class PoolStrategy : std::uint8_t {
  sliding,
  staged,
  direct,
  lines,
  strips,
  teams,
  tiles,
  marks,
  claims,
  pointwise
};

/// While it lives, this thread's poolings use the strategy wherever it can run them, and the usual
/// one elsewhere. The bits are the same either way.
using ForcePoolStrategy = ScopedSwitch<struct PoolStrategyTag, std::optional<PoolStrategy>>;

inline constexpr std::array pool_strategies{
    PoolStrategy::sliding, PoolStrategy::staged,   PoolStrategy::direct, PoolStrategy::lines,
    PoolStrategy::strips,  PoolStrategy::teams,    PoolStrategy::tiles,  PoolStrategy::marks,
    PoolStrategy::claims,  PoolStrategy::pointwise};

/// Offsets in one tensor: from a thread's first item to each other, and from one iteration to the
/// next.
struct ItemSteps {
  int items[pool_items] = {};
  int iteration = 0;
};

/// For small windows: a thread reads whole windows straight from global memory. This also serves a
/// mean's gradient, where the window of an input is the outputs that reach it.
struct DirectPlan {
  ItemKind item_kind = ItemKind::spread;
  /// Each layer of a window is unrolled as a square of this side. 0 means plain loops.
  int side = 0;
  /// Whether the taps of a row are neighbours in memory, so that they share an address register.
  bool adjacent_taps = false;
  /// Item j of group g has channel (or row) min(g * group_step, last_first) + item_steps[j]. Where
  /// the count does not divide evenly some items repeat others, which costs less than bounds tests.
  int group_step = 1;
  int last_first = 0;
  int item_steps[pool_items] = {0, 1, 2, 3};
  /// After each iteration a thread keeps its window, and moves on by this many batches and groups
  /// of channels until none are left. One of the two is 0.
  int batch_advance = 0;
  int group_advance = 0;
  int groups = 1;
  ItemSteps source;
  ItemSteps destination;
  ItemSteps winners;

  /// The rows of a mean's gradient that one thread writes.
  int site_rows = 1;
  /// One site for each thread.
  Sites<std::int32_t> sites;

  kit::LaunchPlan launch() const {
    return {.blocks = kit::ceil_div<std::int64_t>(sites.count, direct_threads),
            .threads = direct_threads};
  }
};

/// For images with windows of 3 or 5 at stride 1: a thread slides down a strip of a column.
struct SlidePlan {
  int side = 3;
  /// One site for each column of results.
  Sites<std::int32_t> sites;
  int source_rows = 1;
  int source_columns = 1;
  int result_rows = 1;
  /// The terms of a result begin this far before its own position.
  int row_lead = 0;
  int column_lead = 0;
  /// The bytes of a stored winner, or 0 if there are none.
  int winner_size = 0;
  /// How far ahead a thread prefetches.
  int rows_ahead = 1;
  /// The results in a strip, and the blocks that take one strip of all columns.
  int strip_rows = 1;
  kit::Divisor<std::uint32_t> strip_blocks;

  kit::LaunchPlan launch() const {
    return {.blocks = std::int64_t{strip_blocks.value()} * kit::ceil_div(result_rows, strip_rows),
            .threads = slide_threads};
  }
};

/// For wide windows with few lines: a thread reads a whole window, several columns at a time.
struct LinePlan {
  ItemKind item_kind = ItemKind::spread;
  /// The groups of channels. With `ItemKind::spread`, a thread's items lie this far apart.
  int groups = 1;
  /// One site for each thread.
  Sites<std::int32_t> sites;

  kit::LaunchPlan launch() const {
    return {.blocks = kit::ceil_div<std::int64_t>(sites.count, line_threads),
            .threads = line_threads};
  }
};

/// For wide or tall windows that overlap much, and the gradient of their mean. A strip is one row
/// of results, or a piece of one.
struct StripPlan {
  /// One site for each row of results.
  Sites<std::int32_t> sites;
  /// The length of a row in the destination, and in the source.
  int row_results = 1;
  int row_columns = 1;
  /// A block takes `strips` strips of `results` results. A row is cut into `column_tiles` strips.
  int strips = 1;
  int results = 1;
  kit::Divisor<std::uint32_t> column_tiles;
  /// The most leaves in one column of a window. The block reduces one of them in each round.
  int rounds = 1;
  /// A thread's items are columns that lie this far apart.
  int item_step = 1;
  /// The strides of the leaves in shared memory.
  int strip_step = 1;
  int round_step = 1;
  int column_step = 1;
  /// The length of the inner axis of the block's loop over leaves, and of its loop over results.
  kit::Divisor<std::uint32_t> leaf_loop;
  kit::Divisor<std::uint32_t> result_loop;

  kit::LaunchPlan launch() const {
    return {.blocks = kit::ceil_div<std::int64_t>(sites.count, strips) * column_tiles.value(),
            .threads = strip_threads};
  }
};

/// For large windows: a team of threads shares one window, and each thread reduces one leaf in each
/// round. With 64-bit indices it runs any max or mean.
template <class Int>
struct TeamPlan {
  ItemKind item_kind = ItemKind::spread;
  /// With `ItemKind::spread`, a thread's items are channels that lie this far apart.
  Int item_step = 1;
  /// A block has teams x leaves x breadth threads, the last running fastest. A team takes `leaves`
  /// leaves in each round, for each of `breadth` neighbouring groups of channels.
  int teams = 1;
  kit::Divisor<std::uint32_t> leaves;
  kit::Divisor<std::uint32_t> breadth;
  /// With few windows, this many blocks share each one, and a second kernel joins their results.
  int splits = 1;
  Int rounds = 1;
  /// One site for each team.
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

/// The bits of a mark that stand for one axis. Each stands for a group of 2^shift neighbouring
/// outputs, and the groups wrap around after `width`, which is a power of two.
struct MarkField {
  int place = 0;
  int width = 1;
  int shift = 0;

  GRIDSTRIDE_HOST_DEVICE unsigned bit_of(int output) const {
    return 1U << (place + (output >> shift & (width - 1)));
  }
};

/// For a max's gradient where many windows overlap: each output marks its winner, and each marked
/// input then sums the outputs around those that chose it.
struct MarkPlan {
  /// One site for each input. The marks are in this order, and so is a dense destination.
  Sites<std::int32_t> inputs;
  bool is_dense = false;
  /// A dense destination of 4-byte elements holds the marks itself, and needs no second clearing.
  bool marks_destination = false;
  /// One site for each output in a group of channels, which lie `groups` apart.
  Sites<std::int32_t> outputs;
  int groups = 1;
  /// The inputs in one plane.
  int plane = 1;
  bool dilated = false;
  MarkField fields[3];

  kit::LaunchPlan marking() const {
    return {.blocks = kit::ceil_div<std::int64_t>(outputs.count, mark_threads),
            .threads = mark_threads};
  }
  kit::LaunchPlan summing() const {
    return {.blocks = kit::ceil_div<std::int64_t>(inputs.count, mark_threads * mark_items),
            .threads = mark_threads};
  }
};

/// Where the elements of a group of planes lie in one tensor, if they are numbered in the memory
/// order of the pooling.
struct GroupMap {
  /// Whether each element's offset is its number.
  bool is_dense = true;
  /// The elements in the fastest one, two and three axes.
  kit::Divisor<std::uint32_t> counts[3];
  /// What a step along each axis adds to the offset at which the faster axes end, modulo 2^32.
  std::uint32_t jumps[4] = {};

  GRIDSTRIDE_HOST_DEVICE int offset(std::uint32_t number) const {
    std::uint32_t sum = number * jumps[0];
    GRIDSTRIDE_UNROLL
    for (int k = 0; k < 3; ++k) sum += counts[k].divmod_small(number).quotient * jumps[k + 1];
    return static_cast<int>(sum);
  }
};

/// For unpooling: a block takes one tile of the positions in a group of planes.
struct ClaimPlan {
  /// The elements of an unpooled plane.
  std::uint32_t positions = 1;
  /// The planes and the values of a group. The last group of a batch is moved back to fit.
  std::uint32_t channels = 1;
  std::uint32_t values = 1;
  /// In channels-last `channels`, and in channels-first the values of a plane.
  kit::Divisor<std::uint32_t> fastest;
  kit::Divisor<std::uint32_t> batch_groups;
  std::uint32_t groups = 1;
  GroupMap source;
  GroupMap winners;
  GroupMap destination;
  /// A group has `tiles` tiles of `extent` cells. The last can be shorter.
  kit::Divisor<std::uint32_t> tiles;
  kit::Divisor<std::uint32_t> extent;
  /// Without a survey, every block reads all indices of its group.
  bool is_surveyed = false;
  /// The survey's warps for each group.
  kit::Divisor<std::uint32_t> survey_warps;

  kit::LaunchPlan survey() const {
    return {.blocks = kit::ceil_div<std::int64_t>(std::int64_t{groups} * survey_warps.value(),
                                                  claim_threads / kit::warp_size),
            .threads = claim_threads};
  }
  /// A tile can begin anywhere in its first pack.
  kit::LaunchPlan launch() const {
    const auto packs = kit::ceil_div<std::size_t>(extent.value() + claim_pack - 1, claim_pack);
    return {.blocks = std::int64_t{groups} * tiles.value(),
            .threads = claim_threads,
            .shared_bytes = packs * widest_access_bytes};
  }
};

/// A grid-stride loop over the elements of one tensor.
struct PointLoop {
  Sites<std::int64_t> sites;
  kit::LaunchPlan launch;
};

/// For every pass but a max or a mean, at any size: a thread computes one result at a time.
struct PointwisePlan {
  /// A pass runs the first loop and then the second. One that it does not need has no blocks.
  PointLoop pooled;
  PointLoop unpooled;
  /// Whether unpooling needs 64 bits to number the values of a plane.
  bool wide_claims = false;
};

using PoolPlan =
    std::variant<SlidePlan, StagePlan, DirectPlan, LinePlan, StripPlan, TeamPlan<std::int32_t>,
                 TeamPlan<std::int64_t>, TilePlan, MarkPlan, ClaimPlan, PointwisePlan>;

/// The plan for one pooling. It uses `forced` if that strategy can run the pooling, and otherwise
/// the one that should be fastest. Any pooling has a plan, but the fast ones need 32-bit indices:
/// see `for_each_part`.
PoolPlan plan_pooling(const Pooling& pooling, const kit::DeviceLimits& device,
                      std::optional<PoolStrategy> forced = {});

PoolStrategy strategy_of(const PoolPlan& plan);

const char* name_of(PoolStrategy strategy);

/// One line that gives the strategy, its launch and its shape.
std::string to_string(const PoolPlan& plan);

}  // namespace gridstride::detail
