// Sums along axes on the GPU, in one launch.
//
// A block takes a tile of outputs. Each thread encloses its share of the terms between two bounds,
// and the threads of an output combine their bounds. Where both bounds round to the same value,
// that is the result. The block then reads the terms of any undecided output again, and adds them
// exactly. For float64 it first tries a cascade of running sums, which is far cheaper.
//
// If there are too few tiles to fill the GPU, several blocks split the terms of each tile. They
// combine their bounds, and their exact sums, through a workspace in global memory.
//
//                   terms (t0 t1 ... are the threads of a block)
//              +-------------+-------------+
//   tile 0  o0 | t0 t1 t0 t1 | t0 t1 t0 t1 | -> bounds of o0 --+-- decided ----> store
//           o1 | t2 t3 t2 t3 | t2 t3 t2 t3 | -> bounds of o1   |
//              +-- block 0 --+-- block 2 --+                   +-- undecided --> exact pass
//   tile 1  o2 |             |             |
//           o3 |             |             |
//              +-- block 1 --+-- block 3 --+
//                  split 0       split 1
#include <type_traits>

#include "gridstride/kit/detail/bits.hpp"
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/reduce/cuda/accumulators.cuh"
#include "ops/reduce/cuda/axes_tile.cuh"
#include "runtime/resident_group.cuh"
#include "runtime/scratch.hpp"

namespace gridstride::detail {
namespace {

/// Blocks on one multiprocessor. More hide more latency, but with three, the kernels for products
/// and for single float64 elements would spill registers in the fast pass.
template <Packing Packed, class T, int Factors>
constexpr int axes_blocks = (sizeof(T) == 8 && Packed == Packing::none) || Factors == 2 ? 2 : 3;

/// The global memory through which the blocks that split a tile combine their sums. Integer sums
/// use only the ticket and `bounds`.
template <class T, int Factors, class Sum>
struct SplitWorkspace {
  using Total = kit::AtomicExactSum<std::conditional_t<kit::is_float<T>, T, Float16>, Factors>;

  GroupTicket ticket;
  /// The fast pass's bounds, `splits` for each output.
  Sum* bounds;
  /// For each output: the exact pass's sum, and whether it is needed.
  Total* totals;
  bool* undecided;
  unsigned* any_undecided;
};

/// Calls `visit(i)` for this thread's share of [0, count) within the group.
template <class Visit>
__device__ void for_group_share(const ResidentGroup& group, std::int64_t count, Visit visit) {
  for (std::int64_t i = group.rank() * axes_threads + threadIdx.x; i < count;
       i += group.size() * axes_threads) {
    visit(i);
  }
}

/// Combines the bounds that the blocks wrote to the workspace, stores the results, and marks the
/// undecided ones. Every thread of the grid must call it. Returns whether this block must take part
/// in an exact pass.
template <class T, int Factors, class Sum>
__device__ bool combine_splits(const AxesProblem<T, Factors>& problem,
                               SplitWorkspace<T, Factors, Sum> workspace,
                               const ResidentGroup& group) {
  const AxesPlan& plan = problem.plan;
  const std::int64_t outputs = plan.outputs.count();
  if (blockIdx.x == 0 && threadIdx.x == 0) *workspace.any_undecided = 0;
  if (!group.form()) return false;

  // A group of up to 32 threads takes each output, with a few splits for each thread.
  const int group_bits = kit::min(kit::bit_width(plan.splits() / 4), 5);
  const int threads_per_output = 1 << group_bits;
  const std::int64_t warps =
      kit::ceil_div<std::int64_t>(outputs * threads_per_output, kit::warp_size);
  for_group_share(group, warps * kit::warp_size, [&](std::int64_t thread) {
    const std::int64_t output = kit::min(thread >> group_bits, outputs - 1);
    Sum sum[1] = {};
    constexpr int items = 4;  // loads in flight; more would take registers from the fast pass
    const Sum* const own = workspace.bounds + output * plan.splits();
    for (int split = static_cast<int>(thread) & (threads_per_output - 1); split < plan.splits();
         split += items * threads_per_output) {
      Sum loaded[items] = {};
#pragma unroll
      for (int item = 0; item < items; ++item) {
        if (split + item * threads_per_output < plan.splits())
          loaded[item] = own[split + item * threads_per_output];
      }
#pragma unroll
      for (const Sum& bounds : loaded) sum[0] = sum[0] + bounds;
    }
    add_across(sum, threads_per_output - 1);
    if (thread != output << group_bits) return;
    const Verdict verdict = sum[0].verdict(problem.rounding);
    problem.store(output, verdict.bits);
    if constexpr (kit::is_float<T>) {
      workspace.undecided[output] = !verdict.decided || problem.force_exact;
      if (!workspace.undecided[output]) return;
      workspace.totals[output].clear();
      atomicOr(workspace.any_undecided, 1);
    }
  });

  if constexpr (!kit::is_float<T>) return false;
  __syncwarp();
  group.sync();
  return *workspace.any_undecided != 0;
}

/// Rounds and stores the exact totals of the undecided outputs. Every thread of the group must call
/// it, after its block has added to the totals.
template <class T, int Factors, class Sum>
__device__ void round_totals(const AxesProblem<T, Factors>& problem,
                             SplitWorkspace<T, Factors, Sum> workspace,
                             const ResidentGroup& group) {
  __syncwarp();
  group.sync();
  for_group_share(group, problem.plan.outputs.count(), [&](std::int64_t output) {
    if (!workspace.undecided[output]) return;
    problem.store(output, round_leading(take_leading(workspace.totals[output]), problem.rounding));
  });
}

/// The work that belongs to one block index: a tile of outputs, and one split of their terms.
struct BlockWork {
  int split;
  std::int64_t tile;
  std::int64_t first_output;
  TermShare share;

  __device__ BlockWork(const AxesPlan& plan, std::int64_t first_tile, unsigned block)
      : split(static_cast<int>(plan.splits() > 1 ? block / static_cast<unsigned>(plan.tiles) : 0)),
        tile(first_tile + block - split * plan.tiles),
        first_output(tile * plan.tile_outputs()),
        share(plan, split) {}
};

/// Rounds and stores this thread's results, and marks the undecided ones. Returns whether there are
/// any.
template <Packing Packed, class T, int Factors, class Sum>
__device__ bool decide_results(const AxesProblem<T, Factors>& problem, std::int64_t first_output,
                               ThreadSums<Packed, T, Sum> own, bool* undecided) {
  using Result = std::conditional_t<kit::is_float<T>, T, std::int64_t>;
  const AxesPlan& plan = problem.plan;
  const auto output = [&](int i) { return first_output + own.place(plan, i); };
  bool any_undecided = false;
  const auto decide = [&](int i, const Sum& sum, const Rounding& rounding) {
    const Verdict verdict = sum.verdict(rounding);
    any_undecided |= undecided[own.place(plan, i)] = !verdict.decided || problem.force_exact;
    return verdict.bits;
  };

  // Short sums spend most of their time rounding. So the usual case, a plain sum of the input's
  // type, has unrolled code below, and all others share this loop.
  if (problem.rounding.dtype != dtype_of<Result> || problem.rounding.statistic != Statistic::sum) {
#pragma unroll 1
    for (int i = 0; i < own.count && output(i) < plan.outputs.count(); ++i)
      problem.store(output(i), decide(i, take_first(own.sums), problem.rounding));
    return any_undecided;
  }
  const auto result = [&](int i) {
    return from_bits<Result>(decide(i, own.sums[i], {dtype_of<Result>}));
  };
  const auto address = [&](int i) {
    return static_cast<Result*>(problem.out) +
           plan.outputs.locate(output(i)).of[AxisReduction::out];
  };
  if constexpr (Packed == Packing::outputs && kit::is_float<T>) {
    if (plan.packs_results) {
      if (output(0) < plan.outputs.count()) kit::Pack<T>::of(result).store(address(0));
      return any_undecided;
    }
  }
#pragma unroll
  for (int i = 0; i < own.count; ++i) {
    if (output(i) < plan.outputs.count()) *address(i) = result(i);
  }
  return any_undecided;
}

/// One block for each tile and split. The top of this file describes the algorithm.
template <Packing Packed, class T, int Factors, class Sum>
__global__ void __launch_bounds__(axes_threads, axes_blocks<Packed, T, Factors>)
    axes_kernel(const __grid_constant__ AxesProblem<T, Factors> problem,
                SplitWorkspace<T, Factors, Sum> workspace) {
  const AxesPlan& plan = problem.plan;
  const bool is_split = plan.splits() > 1;
  const ResidentGroup group(workspace.ticket);

  // 1. Fast pass: bound this block's share of each sum of its tile.
  const BlockWork fast(plan, problem.first_tile, blockIdx.x);
  const ThreadSums<Packed, T, Sum> own = bound_tile<Packed, Sum>(problem, fast.tile, fast.share);

  // 2. Store the results that the bounds decide. Splits first combine their bounds.
  __shared__ bool undecided[axes_threads * ThreadSums<Packed, T, Sum>::count];
  [[maybe_unused]] bool any_undecided = false;
  if (is_split) {
    // Computed again, because keeping `fast` alive would cost registers throughout the fast pass.
    const auto [split, tile, first_output, share] =
        BlockWork(plan, problem.first_tile, opaque(blockIdx.x));
#pragma unroll
    for (int i = 0; i < own.count; ++i) {
      const std::int64_t output = first_output + own.place(plan, i);
      if (share.is_leader() && output < plan.outputs.count())
        workspace.bounds[output * plan.splits() + split] = own.sums[i];
    }
    any_undecided = combine_splits(problem, workspace, group);
  } else if (fast.share.is_leader()) {
    any_undecided = decide_results(problem, fast.first_output, own, undecided);
  }

  // 3. Exact pass, for the undecided outputs. With splits, the blocks of the resident group also do
  //    the work of the blocks that left it, and then round the totals.
  if constexpr (kit::is_float<T>) {
    if (__syncthreads_or(any_undecided) == 0) return;
    // One loop could serve both cases, but it makes the exact pass over short rows slower.
    if (!is_split) {
      return sum_tile_exactly(problem, fast.tile, fast.share, undecided, workspace.totals);
    }
#pragma unroll 1
    for (unsigned block = group.rank(); block < gridDim.x; block += group.size()) {
      const BlockWork work(plan, problem.first_tile, block);
      sum_tile_exactly(problem, work.tile, work.share, workspace.undecided + work.first_output,
                       workspace.totals);
    }
    round_totals(problem, workspace, group);
  }
}

template <Packing Packed, class T, int Factors, class Sum>
void launch_axes(const Call& call, const AxisReduction& reduction) {
  const auto kernel = axes_kernel<Packed, T, Factors, Sum>;
  const kit::KernelTraits traits = kit::kernel_traits(kernel, axes_threads);
  const std::int64_t resident =
      std::int64_t{cuda::limits().multiprocessors} * traits.blocks_per_multiprocessor;
  AxesProblem<T, Factors> problem{.plan = plan_axes(reduction, Packed, resident),
                                  .out = reduction.outputs.data[AxisReduction::out],
                                  .rounding = reduction.rounding,
                                  .force_exact = reduction.force_exact};
  for (int k = 0; k < Factors; ++k)
    problem.data[k] = reinterpret_cast<const T*>(reduction.terms.data[k]);

  SplitWorkspace<T, Factors, Sum> workspace{};
  const int splits = problem.plan.splits();
  const std::int64_t outputs = problem.plan.outputs.count();
  if (splits > 1) workspace.ticket.slot = stream_slot(call);
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    if (splits == 1) return;
    layout.place(workspace.bounds, outputs * splits);
    layout.place(workspace.totals, outputs);
    layout.place(workspace.undecided, outputs);
    layout.place(workspace.any_undecided, 1);
    if (workspace.ticket.slot < 0) layout.place(workspace.ticket.spare, 1);
  });
  if (workspace.ticket.spare != nullptr)
    cuda::clear(workspace.ticket.spare, sizeof(GroupCounters), call);
  for (; problem.first_tile < problem.plan.tiles; problem.first_tile += kit::max_grid_blocks) {
    kit::launch(call.name(), kernel, problem.plan.launch(problem.first_tile), call.stream().handle,
                problem, workspace);
  }
}

template <class T, int Factors, class Sum>
void choose_kernel(const Call& call, const AxisReduction& reduction) {
  switch (choose_packing(reduction)) {
    case Packing::terms: return launch_axes<Packing::terms, T, Factors, Sum>(call, reduction);
    case Packing::outputs: return launch_axes<Packing::outputs, T, Factors, Sum>(call, reduction);
    case Packing::none: return launch_axes<Packing::none, T, Factors, Sum>(call, reduction);
  }
}

}  // namespace

void reduce_axes_cuda(const Call& call, const AxisReduction& reduction) {
  with_terms(reduction.dtype, reduction.terms.operands,
             [&]<class T, int Factors>(T, std::integral_constant<int, Factors>) {
               with_accumulator<T, Factors>(reduction.rounding, [&]<class Sum>(Sum) {
                 choose_kernel<T, Factors, Sum>(call, reduction);
               });
             });
}

}  // namespace gridstride::detail
