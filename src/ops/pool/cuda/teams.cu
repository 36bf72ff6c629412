// The max or mean of large windows.
//
// A *team* of threads shares one window, for several channels at a time. In each *round*, every
// thread reduces one leaf (up to 16 lines of one column; see arithmetic.hpp), and the team adds
// those leaves as a tree in shared memory. A team that needs several rounds has a power of two of
// threads, so each round is a subtree of the defined sum, and the bits do not depend on the team's
// size.
//
// If the windows are too few to fill the GPU, several blocks *split* the rounds of each. They write
// partial results to scratch memory, and a second kernel joins those.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/reducers.cuh"
#include "runtime/scratch.hpp"

namespace gridstride::detail {
namespace {

/// The leaves that one thread adds as a subtree. Two such levels cover the largest team.
constexpr int fan_in = 16;

/// One thread's place in its team, and the team's window.
template <class Int, ItemKind Kind>
struct TeamMember {
  static constexpr int items = Kind == ItemKind::single ? 1 : pool_items;

  /// Which leaf of a round this thread takes. The first `items` places also own one item's result
  /// each.
  int place;
  bool active;
  Site<Int> site;
  Int first[3];
  Leaves<Int> leaves{};
  std::int64_t first_code = 0;

  __device__ TeamMember(const Pooling& pooling, const TeamPlan<Int>& plan, unsigned block,
                        FaultReporter fault) {
    const auto [rest, beside] = plan.breadth.divmod_small(threadIdx.x);
    const auto [team, leaf] = plan.leaves.divmod_small(rest);
    place = leaf;
    active =
        plan.sites.locate(static_cast<Int>(block) * plan.teams + team, site) && team < plan.teams;
    site.group = site.group * plan.breadth.value() + beside;
    active &= site.group < kit::ceil_div<Int>(pooling.channels, items);
    if (!active) return;

    const AxisRule* const axes = pooling.geometry.axes;
    const Run<Int> hulls[] = {axes[0].hull(site.d), axes[1].hull(site.h), axes[2].hull(site.w)};
    leaves = {hulls[0].count, hulls[1].count, hulls[2].count};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) first[axis] = hulls[axis].first;
    if constexpr (Kind == ItemKind::single) {
      if (pooling.is_fractional()) {
        leaves = {axes[0].kernel, axes[1].kernel, axes[2].kernel};
        with_fractional_starts(pooling, site.batch, site.group, fault, [&](auto start) {
          first[0] = start(0, site.d), first[1] = start(1, site.h), first[2] = start(2, site.w);
        });
      }
    }
    const auto coded = [&](int axis) -> std::int64_t {
      return first[axis] - (pooling.format == WinnerFormat::offsets ? hulls[axis].first : 0);
    };
    first_code = winner_code(pooling, coded(0), coded(1), coded(2));
  }

  __device__ Int channel(const TeamPlan<Int>& plan, int item) const {
    return Kind == ItemKind::packed ? site.group * items + item
                                    : site.group + item * plan.item_step;
  }

  __device__ bool owns_result(const Pooling& pooling, const TeamPlan<Int>& plan) const {
    return active && place < items && channel(plan, place) < pooling.channels;
  }

  template <class Partial>
  __device__ void store(const Pooling& pooling, const TeamPlan<Int>& plan,
                        const Partial& result) const {
    result.store(pooling, {site.batch, channel(plan, place), {site.d, site.h, site.w}}, first_code);
  }

  /// Where the splits' partial results for this thread's item begin in scratch memory.
  __device__ std::size_t first_split(const TeamPlan<Int>& plan, unsigned block) const {
    const unsigned breadth = plan.breadth.value();
    const unsigned team = threadIdx.x / (breadth * plan.leaves.value());
    const std::size_t window = std::size_t{block} * plan.teams + team;
    return ((window * items + place) * breadth + threadIdx.x % breadth) * plan.splits;
  }
};

/// Reduces leaf number `index` of each item's window. It loads several lines before it uses any.
template <class T, class Partial, class Int, class Reader, int Items>
__device__ void reduce_leaf(const Leaves<Int>& leaves, Int index, const TapSteps<Int>& steps,
                            const Reader& read, Partial (&partials)[Items]) {
  constexpr int lines_in_flight = sizeof(T) == 2 ? 8 : 4;  // more would spill registers
  auto [d, h, w, terms] = leaves[index];
  if (terms == 0) return;
  const bool folded = leaves.is_folded();
  // A tap's offset and its code each advance by `down` to the next line, or by `wrap` to the next
  // layer.
  struct Walk {
    Int at, down, wrap;
  };
  const auto walk = [&](const Int(&step)[3]) {
    const Int down = folded ? leaves.fold_columns * step[2] : step[1];
    return Walk{d * step[0] + h * step[1] + w * step[2], down,
                folded ? down : step[0] - (leaves.height - 1) * step[1]};
  };
  Walk offset = walk(steps.offsets);
  Walk code = walk(steps.codes);
#pragma unroll
  for (Partial& partial : partials) partial = Partial::start(code.at);
#pragma unroll 1
  for (; terms > 0; terms -= lines_in_flight) {
    typename Reader::Taps taps[lines_in_flight];
    Int codes[lines_in_flight];
#pragma unroll
    for (int line = 0; line < lines_in_flight; ++line) {
      if (line >= terms) break;
      taps[line] = read(offset.at);
      codes[line] = code.at;
      const bool wraps = ++h == leaves.height;
      h = wraps ? 0 : h;
      offset.at += wraps ? offset.wrap : offset.down;
      code.at += wraps ? code.wrap : code.down;
    }
#pragma unroll
    for (int line = 0; line < lines_in_flight; ++line) {
      if (line >= terms) break;
#pragma unroll
      for (int item = 0; item < Items; ++item) partials[item].take(taps[line][item], codes[line]);
    }
  }
}

/// The most blocks that a multiprocessor can hold without the loop over a leaf spilling registers.
template <class T, ItemKind Kind, class Partial>
constexpr int resident_teams() {
  if (Kind == ItemKind::single || sizeof(T) == 8) return 2;
  return Partial::merges_in_any_order || (sizeof(T) == 2 && Kind == ItemKind::spread) ? 3 : 4;
}

template <class T, class Int, ItemKind Kind, class Partial>
__global__ void __launch_bounds__(team_threads, resident_teams<T, Kind, Partial>())
    reduce_windows(const __grid_constant__ Pooling pooling,
                   const __grid_constant__ TeamPlan<Int> plan, FaultReporter fault,
                   Partial* split_results) {
  constexpr int items = TeamMember<Int, Kind>::items;
  // One slot of padding after every 32 keeps the readers of neighbouring subtrees in different
  // banks.
  __shared__ Partial shared[items][team_threads + team_threads / kit::warp_size + 1];

  // 1. Find this thread's team, and the team's window.
  const unsigned block = blockIdx.x / plan.splits;
  const int split = blockIdx.x % plan.splits;
  const TeamMember<Int, Kind> me(pooling, plan, block, fault);
  const int team_leaves = plan.leaves.value();
  const auto slot = [&](int item, int place) -> Partial& {
    const unsigned thread = threadIdx.x + (place - me.place) * plan.breadth.value();
    return shared[item][thread + thread / kit::warp_size];
  };
  const TapSteps<Int> steps(pooling);
  const ItemReader<T, Kind, items> read(pooling.source.data, [&](int item) {
    const Int channel = kit::min<Int>(me.channel(plan, item), pooling.channels - 1);
    return pooling.source.plane_offset(me.site.batch, channel) +
           pooling.source.offset(me.first[0], me.first[1], me.first[2]);
  });
  const Int leaf_count = me.leaves.count();
  const int subtrees = kit::ceil_div(team_leaves, fan_in);

  // Joins one partial result from each thread of the team. Every thread of the block must call it.
  // The total is valid in the threads that own a result.
  const auto add_team = [&](const Partial(&partials)[items]) {
#pragma unroll
    for (int item = 0; item < items; ++item) slot(item, me.place) = partials[item];
    __syncthreads();

    // A thread adds one subtree of one item, and puts the sum in the place of its first leaf.
    const int item = me.place % items;
    const int first = me.place / items * fan_in;
    Partial sum = Partial::none();
    if (me.active && first < team_leaves) {
      sum = add_subtree<fan_in>(first, team_leaves - first,
                                [&](int place) { return slot(item, place); });
      slot(item, first) = sum;
    }
    // This barrier is needed only for several subtrees. It is unconditional because nvcc 13.0 would
    // move a conditional one into the divergent branch above.
    __syncthreads();
    if (me.active && first == 0 && subtrees > 1) {
      sum = add_subtree<fan_in>(0, subtrees,
                                [&](int subtree) { return slot(item, subtree * fan_in); });
    }
    return sum;
  };
  const auto reduce_round = [&](Int round, Partial(&partials)[items]) {
#pragma unroll
    for (Partial& partial : partials) partial = Partial::none();
    const Int leaf = (split * plan.rounds + round) * team_leaves + me.place;
    if (leaf < leaf_count) reduce_leaf<T>(me.leaves, leaf, steps, read, partials);
  };

  // 2. Reduce a leaf in each round, and join the team's leaves. A max is joined once, at the end. A
  //    sum is joined after every round, to keep its defined order.
  Partial partials[items];
  Partial result;
  if constexpr (Partial::merges_in_any_order) {
#pragma unroll
    for (Partial& partial : partials) partial = Partial::none();
    for (Int round = 0; round < plan.rounds; ++round) {
      Partial next[items];
      reduce_round(round, next);
#pragma unroll
      for (int item = 0; item < items; ++item) partials[item] = partials[item] + next[item];
    }
    result = add_team(partials);
  } else {
    TreeSum<Partial> total;
    for (Int round = 0; round < plan.rounds; ++round) {
      reduce_round(round, partials);
      __syncthreads();
      result = add_team(partials);
      if (plan.rounds > 1 && me.place < items) total.add(result);
    }
    if (plan.rounds > 1 && me.place < items) result = total.total();
  }

  // 3. Store the result, or leave it for `join_splits`.
  if (!me.owns_result(pooling, plan)) return;
  if (plan.splits == 1) {
    me.store(pooling, plan, result);
  } else {
    split_results[me.first_split(plan, block) + split] = result;
  }
}

/// Joins the partial results of a window's splits as a tree, and stores the result. Its threads are
/// laid out as those of `reduce_windows`, so the same one owns each result.
template <class Int, ItemKind Kind, class Partial>
__global__ void join_splits(const __grid_constant__ Pooling pooling,
                            const __grid_constant__ TeamPlan<Int> plan, FaultReporter fault,
                            const Partial* split_results) {
  const TeamMember<Int, Kind> me(pooling, plan, blockIdx.x, fault);
  if (!me.owns_result(pooling, plan)) return;
  const Partial* const mine = split_results + me.first_split(plan, blockIdx.x);
  TreeSum<Partial> total;
  for (int first = 0; first < plan.splits; first += fan_in) {
    total.add(
        add_subtree<fan_in>(first, plan.splits - first, [&](int split) { return mine[split]; }));
  }
  me.store(pooling, plan, total.total());
}

template <class T, ItemKind Kind, class Partial, class Int>
void launch_both(const PoolLaunch& launch, const TeamPlan<Int>& plan) {
  const Call& call = launch.call;
  kit::LaunchPlan grid = plan.launch();
  const Scratch scratch(call, plan.split_results() * sizeof(Partial));
  kit::launch(call.name(), reduce_windows<T, Int, Kind, Partial>, grid, call.stream().handle,
              launch.pooling, plan, launch.fault, scratch.as<Partial>());
  if (plan.splits == 1) return;
  grid.blocks /= plan.splits;
  kit::launch(call.name(), join_splits<Int, Kind, Partial>, grid, call.stream().handle,
              launch.pooling, plan, launch.fault, scratch.as<Partial>());
}

template <class T, ItemKind Kind, class Int>
void choose_reducer(const PoolLaunch& launch, const TeamPlan<Int>& plan) {
  if (launch.pooling.pass == PoolPass::max) {
    launch_both<T, Kind, PartialMax<T, Int>>(launch, plan);
  } else if constexpr (kit::is_float<T>) {
    launch_both<T, Kind, PartialMean<T, Int>>(launch, plan);
  }
}

}  // namespace

template <class Int>
void launch_teams(const PoolLaunch& launch, const TeamPlan<Int>& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (sizeof(Int) == 8) {
      choose_reducer<T, ItemKind::single>(launch, plan);
    } else if (plan.item_kind == ItemKind::spread) {
      choose_reducer<T, ItemKind::spread>(launch, plan);
    } else if constexpr (is_tuned(dtype_of<T>)) {
      choose_reducer<T, ItemKind::packed>(launch, plan);
    }
  });
}

template void launch_teams(const PoolLaunch&, const TeamPlan<std::int32_t>&);
template void launch_teams(const PoolLaunch&, const TeamPlan<std::int64_t>&);

}  // namespace gridstride::detail
