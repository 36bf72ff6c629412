// The weighted gather: each row of the destination is the exact sum of a list of weighted rows of
// the source. No float atomics are used, so the order of a list does not matter.
//
//   terms.prepare    groups the terms by destination, if they do not come so (grouping.cuh)
//   transpose        copies the source to channels-last, if that makes its rows cheaper to read
//   gather_kernel    a team for each row; it leaves long lists and undecided results
//   heavy_kernel     a warp for each of those, or for each piece of one (heavy.cuh)
//
// Beside what terms.cuh describes, `Terms` has `place_counters` and `place`, which lay out its
// scratch memory with the cleared part first. Its constants `shares_lists`, `may_warp` and
// `suits_single_lanes` say which variants of `gather_kernel` are compiled for it.
#pragma once

#include "gridstride/kit/launch.cuh"
#include "ops/sample/cuda/heavy.cuh"
#include "ops/sample/cuda/transpose.hpp"
#include "runtime/launch_bounds.cuh"
#include "runtime/scratch.hpp"
#include "traverse/float_types.hpp"
#include "traverse/prefetch.cuh"

namespace gridstride::detail::sample {

inline constexpr int gather_warps = gather_threads / kit::warp_size;

/// Blocks on one multiprocessor. More hide more latency; fewer leave each lane more registers.
/// The terms of a sparse matrix, which alone share lists, need the fewest.
template <class Own, class Terms>
constexpr int gather_blocks() {
  if (sizeof(typename Own::T) == 8) return Own::count == 1 ? 8 : Terms::shares_lists ? 5 : 4;
  if (Own::width > 1 || Own::count > single_loads) return 5;
  return Own::batch > 2 ? 8 : at_most_resident(10, gather_threads);
}
inline constexpr int heavy_blocks = 4;

template <class T, class Index>
struct GatherSetup {
  Operands<T, Index> operands;
  HeavyRows<T, Index> heavy;
  Index rows;
  Index heavy_terms;
  Index crowded_terms;
  int lanes;
  /// The teams of a warp, and the terms that each can queue.
  int teams;
  int capacity;
  kit::Divisor<std::uint32_t> lanes_divisor;
  Index groups;
  Index groups_per_block;
  /// The blocks that take the same groups.
  kit::Divisor<std::uint32_t> row_blocks;
  WarpTiling tiling;
  /// The cache lines of a source row that a block reads, if they are worth prefetching.
  int prefetched_lines;
};

template <class Terms, class T, class Index>
struct GatherArguments : GatherSetup<T, Index> {
  Terms terms;
};

/// The fast pass over a team's row, in the groups of channels [first_group, end_group). The whole
/// warp must call it. Returns whether this lane has decided all its results.
template <class Own, class Sum, class Arguments, class List, class Index>
__device__ bool gather_by_team(const Arguments& args, List& list, bool has_row, int team, int lane,
                               Index first_group, Index end_group) {
  using T = typename Own::T;
  __shared__ WeightedRow<kit::Wide<T>, Index> slots[gather_warps][queue_terms];
  const Queue<kit::Wide<T>, Index> queue{&slots[warp_of_block()][team], args.teams, args.capacity};
  const Index size = has_row ? list.size : 0;
  // If all of the warp's terms fit in the queue at once, they serve all groups.
  bool is_kept = false;
  int count = 0;
  bool is_decided = true;
#pragma unroll 1
  for (Index group = first_group; group < end_group; ++group) {
    const Own columns(args.operands.channels, group, args.lanes, lane);
    const auto fetch_early = [&](const auto& row) {
      if constexpr (Own::width > 1) {
        if (group != first_group) return;
        const Index first = group * Own::count * args.lanes;
#pragma unroll 1
        for (int line = 0; line < args.prefetched_lines; ++line) {
          const Index channel = first + line * static_cast<int>(128 / sizeof(T));
          prefetch(args.operands.source +
                   (row.offset + kit::min(channel, args.operands.channels - 1)));
        }
      }
    };
    Sum sums[Own::count] = {};
    Index begin = 0;
    for (bool is_first = true, has_more = true; has_more; is_first = false) {
      if (!is_kept)
        count = queue.template fill<2>(list, begin, size, args.lanes, lane, fetch_early);
      has_more = !is_kept && __any_sync(all_lanes, begin < size);
      is_kept = is_first && !has_more;
      add_terms(args.operands, columns, sums, 0, 1, count, queue);
    }
    if (has_row) is_decided &= store_bounded(args.operands, columns, sums, list);
  }
  return is_decided;
}

/// The fast pass over one group of a row's channels, by a team whose lanes take turns along the
/// list. Their number is a power of two. The whole warp must call it. Returns whether this lane has
/// decided all its results.
template <class Own, class Sum, class List, class Index>
__device__ bool gather_along_list(const Operands<typename Own::T, Index>& operands, List& list,
                                  bool has_row, int lanes, int lane, Index group) {
  const Own columns(operands.channels, group, 1, 0);
  Sum sums[Own::count] = {};
  add_terms(operands, columns, sums, Index{lane}, Index{lanes}, has_row ? list.size : 0,
            [&](Index at) { return list.term(at); });
#pragma unroll 1
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (auto& sum : sums) sum = sum + shuffled(sum, lane_of_warp() ^ distance);
  }
  return !has_row || lane != 0 || store_bounded(operands, columns, sums, list);
}

template <class List>
__device__ void report_fault(const List& list) {
  if constexpr (requires { list.report_fault(); }) list.report_fault();
}

/// With `Queued`, the lanes of a team share out the channels, and pass terms through a queue.
/// Without, they share out the list if `Terms::shares_lists`, and otherwise a team is one lane.
template <class Own, class Sum, bool Queued, class Terms>
__global__ void __launch_bounds__(gather_threads, gather_blocks<Own, Terms>()) gather_kernel(
    const __grid_constant__ GatherArguments<Terms, typename Own::T, typename Own::Index> args) {
  using Index = typename Own::Index;

  // 1. Find this team's row and its list. A team with no row repeats the last, and stores nothing.
  const auto [part, row_block] = args.row_blocks.divmod_small(blockIdx.x);
  constexpr bool has_teams = Queued || Terms::shares_lists;
  const int teams = has_teams ? args.teams : kit::warp_size;
  const int team = has_teams
                       ? static_cast<int>(args.lanes_divisor.divmod_small(lane_of_warp()).quotient)
                       : lane_of_warp();
  const int lane = has_teams ? lane_of_warp() - team * args.lanes : 0;
  Index row = args.tiling.template run_of<Index>(row_block, warp_of_block()) * teams + team;
  bool has_row = team < teams && row < args.rows;
  row = kit::min<Index>(row, args.rows - 1);
  auto list = args.terms.open(row);

  // 2. Leave a long list to the next kernel. Where much of the warp has one, few lanes would idle,
  //    so the limit is higher.
  const bool is_long = has_row && list.size > args.heavy_terms;
  const bool is_crowded = __popc(__ballot_sync(all_lanes, is_long)) >= kit::warp_size / 2;
  bool is_left = false;
  if (is_long && (!is_crowded || list.size > args.crowded_terms)) {
    has_row = false;
    is_left = lane == 0 && part == 0 && !args.heavy.divide(row, list.size);
  }

  // 3. Bound the sums in each group of channels. If any is undecided, leave the row as well.
  const Index first_group = static_cast<Index>(part) * args.groups_per_block;
  const Index end_group = kit::min<Index>(first_group + args.groups_per_block, args.groups);
  if constexpr (Queued) {
    is_left |= !gather_by_team<Own, Sum>(args, list, has_row, team, lane, first_group, end_group);
  } else if constexpr (Terms::shares_lists) {
#pragma unroll 1
    for (Index group = first_group; group < end_group; ++group)
      is_left |=
          !gather_along_list<Own, Sum>(args.operands, list, has_row, args.lanes, lane, group);
  } else if (has_row) {
#pragma unroll 1
    for (Index group = first_group; group < end_group; ++group)
      is_left |= !gather_by_lane<Own, Sum>(args.operands, list, group);
  }
  if (is_left) args.heavy.mark(row);
  report_fault(list);
}

template <class Sum, class Terms, class T, class Index>
__global__ void __launch_bounds__(gather_threads, heavy_blocks)
    heavy_kernel(const __grid_constant__ GatherArguments<Terms, T, Index> args) {
  __shared__ WeightedRow<kit::Wide<T>, Index> slots[gather_warps][queue_terms];
  // With an odd number of warps, the rows down an image's edge go to different ones.
  const int warps = static_cast<int>(gridDim.x) * gather_warps - 1;
  const int warp = static_cast<int>(blockIdx.x) * gather_warps + warp_of_block();
  if (warp == warps) return;
  const Index channels = args.operands.channels;
  HeavyTasks<T, Index> tasks(args.heavy, warp, warps);
  Piece<Index> piece;
  for (Index number = 0; tasks.next(piece, number);) {
    // 1. Bound the sums of the piece.
    auto list = args.terms.open(piece.row);
    const ChannelGroup<Index> group(number, single_loads * args.lanes, channels);
    const Index length =
        piece.count == 1 ? list.size : kit::ceil_div<Index>(list.size, piece.count);
    const Index begin = (piece.place - piece.first_place) * length;
    Sum sum = bound_by_warp<Sum, single_loads, queue_terms>(
        args.operands, list, begin, kit::min(begin + length, list.size), group, args.lanes,
        slots[warp_of_block()]);
    report_fault(list);

    // 2. The last piece to arrive joins the bounds of all, and stores the results.
    if (piece.count > 1) {
      if (!args.heavy.arrive(piece, group, channels, sum)) continue;
      sum = join_pieces(
          static_cast<Sum*>(args.heavy.bounds) + (piece.first_place * channels + group.first),
          piece.count, channels, group.count);
    }
    store_by_warp(args.terms, args.operands, piece.row, list.offset, group, sum);
  }
}

/// Only narrow indices have kernels that load packs, or that have no queue.
template <class Sum, class Terms, class T, class Index>
auto choose_gather_kernel(const GatherPlan& plan, std::int64_t channels) {
  if constexpr (sizeof(Index) == 4 && Terms::shares_lists) {
    using Single = Columns<T, Index, 1, 1, sizeof(T) == 8 ? 8 : 4>;
    if (plan.shares_lists && channels == 1) return gather_kernel<Single, Sum, false, Terms>;
    if (plan.shares_lists) return gather_kernel<Columns<T, Index, single_loads>, Sum, false, Terms>;
  }
  if constexpr (sizeof(Index) == 4) {
    using Packs = Columns<T, Index, packed_loads(sizeof(T)), kit::Pack<T>::width>;
    if (plan.loads_packs) return gather_kernel<Packs, Sum, true, Terms>;
  }
  if constexpr (sizeof(T) < 8 && Terms::may_warp) {
    if (plan.reads_many_planes)
      return gather_kernel<Columns<T, Index, planar_loads, 1, 3>, Sum, false, Terms>;
  }
  if constexpr (sizeof(Index) == 4 && Terms::suits_single_lanes) {
    if (channels == 1) return gather_kernel<Columns<T, Index, 1, 1, 2>, Sum, false, Terms>;
  }
  if constexpr (sizeof(Index) == 4 && sizeof(T) < 8 && Terms::suits_single_lanes) {
    if (channels == 3) return gather_kernel<Columns<T, Index, 3, 1, 2>, Sum, false, Terms>;
    if (plan.light.lanes == 1)
      return gather_kernel<Columns<T, Index, single_loads>, Sum, false, Terms>;
  }
  return gather_kernel<Columns<T, Index, single_loads>, Sum, true, Terms>;
}

struct NoOwnKernel {
  bool operator()(const auto&, const kit::LaunchPlan&) const { return false; }
};

/// Runs a planned gather. `make_terms(strides)` gives its `Terms` for a source with those strides.
/// `launch_own(arguments, launch)` returns true if it has launched another kernel in place of the
/// first.
template <class T, class Index, class MakeTerms, class LaunchOwn = NoOwnKernel>
void run_gather(const Call& call, const GatherPlan& plan, const ConstView& source,
                const View& destination, bool force_exact, MakeTerms make_terms,
                LaunchOwn launch_own = {}) {
  const std::int64_t channels = source.shape()[1];
  const bool copies = plan.copied_channels > 0;
  const std::int64_t slice_channels = copies ? plan.copied_channels : channels;
  const auto copy_at = [&](void* memory) {
    return channels_last_like(source.slice(1, 0, slice_channels), memory);
  };
  const std::int64_t rows = rows_of(destination);
  const auto narrowed = [](std::int64_t limit) {
    return static_cast<Index>(std::min<std::int64_t>(limit, std::numeric_limits<Index>::max()));
  };

  // 1. Choose the kernels, and lay out the scratch memory.
  auto terms = make_terms(copies ? copy_at(nullptr).strides() : source.strides());
  using Terms = decltype(terms);
  const auto [light_kernel, rest_kernel] = with_light_sum<T>([&]<class Sum>(Sum) {
    return std::pair(choose_gather_kernel<Sum, Terms, T, Index>(plan, slice_channels),
                     &heavy_kernel<HeavySum<Sum>, Terms, T, Index>);
  });
  using Unsigned = std::make_unsigned_t<Index>;
  HeavyRows<T, Index> heavy{
      .places = plan.most_pieces,
      .piece_terms = narrowed(plan.piece_terms),
      .words = kit::Divisor<Unsigned>(static_cast<Unsigned>(plan.mark_words))};
  HeavySum<BoundsOf<T>>* piece_bounds = nullptr;
  T* copy = nullptr;
  // What must start at zero comes first, so that one call clears it all.
  const std::int64_t mark_counters = 1 + kit::ceil_div<std::int64_t>(plan.mark_words, 2);
  std::size_t counter_bytes = 0;
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    layout.place(heavy.asked, mark_counters);
    terms.place_counters(layout);
    counter_bytes = layout.bytes();
    terms.place(call, layout);
    layout.place(heavy.pieces, plan.most_pieces);
    layout.place(piece_bounds, plan.most_pieces * slice_channels);
    layout.place(heavy.arrivals, plan.most_pieces * plan.heavy.groups);
    layout.place(copy, copies ? rows_of(source) * slice_channels : 0);
  });
  heavy.bounds = piece_bounds;
  heavy.marks = reinterpret_cast<unsigned*>(heavy.asked + 1);

  // 2. Group the terms once, and gather each slice of the channels.
  cuda::clear(heavy.asked, counter_bytes, call);
  terms.prepare(call);
  const int teams = kit::warp_size / plan.light.lanes;
  const WarpTiling tiling(destination, teams, gather_warps);
  const std::int64_t parts = kit::ceil_div(plan.light.groups, plan.groups_per_block);
  for (std::int64_t first = 0; first < channels; first += slice_channels) {
    const std::int64_t count = std::min(slice_channels, channels - first);
    const ConstView from = copies ? ConstView(copy_at(copy).slice(1, 0, count)) : source;
    if (copies) transpose(call, source.slice(1, first, count), from);
    const GatherSetup<T, Index> setup{
        .operands = {from, destination.slice(1, first, count), force_exact},
        .heavy = heavy,
        .rows = static_cast<Index>(rows),
        .heavy_terms = narrowed(plan.heavy_terms),
        .crowded_terms = narrowed(plan.crowded_terms),
        .lanes = plan.light.lanes,
        .teams = teams,
        .capacity = queue_terms / teams,
        .lanes_divisor = kit::Divisor<std::uint32_t>(plan.light.lanes),
        .groups = static_cast<Index>(plan.light.groups),
        .groups_per_block = static_cast<Index>(plan.groups_per_block),
        .row_blocks = kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(tiling.blocks())),
        .tiling = tiling,
        .prefetched_lines = plan.prefetched_lines};
    GatherArguments<Terms, T, Index> args{setup, terms};
    args.heavy.groups =
        kit::ceil_div<Index>(args.operands.channels, single_loads * plan.heavy.lanes);
    if (first > 0) cuda::clear(heavy.asked, mark_counters * sizeof(*heavy.asked), call);
    const kit::LaunchPlan launch{.blocks = tiling.blocks() * parts, .threads = gather_threads};
    if (!launch_own(args, launch))
      kit::launch(call.name(), light_kernel, launch, call.stream().handle, args);
    args.lanes = plan.heavy.lanes;
    const int blocks = cuda::limits().multiprocessors * heavy_blocks * plan.heavy_waves;
    const kit::LaunchPlan rest{.blocks = blocks, .threads = gather_threads};
    kit::launch(call.name(), rest_kernel, rest, call.stream().handle, args);
  }
}

/// Plans a gather, and calls `visit(plan, T{}, Index{})`.
template <class Visit>
void with_gather_plan(const ConstView& source, const View& destination, const TermCounts& counts,
                      bool is_narrow, Visit visit) {
  dispatch_float(source.dtype(), [&]<class T>(T) {
    const GatherPlan plan = plan_gather(source, destination, counts, is_narrow, cuda::limits());
    plan.is_narrow ? visit(plan, T{}, std::int32_t{}) : visit(plan, T{}, std::int64_t{});
  });
}

}  // namespace gridstride::detail::sample
