// The sum of a whole tensor on the GPU, in one launch, and the rounding of a partial sum.
#include <cstddef>
#include <type_traits>

#include "exact/cuda/block_digits.cuh"
#include "exact/cuda/fixed_sum.cuh"
#include "exact/cuda/float64_sums.cuh"
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/reduce.cuh"
#include "ops/reduce/cuda/accumulators.cuh"
#include "ops/reduce/cuda/sources.cuh"
#include "ops/reduce/problem.hpp"
#include "runtime/faults.hpp"
#include "runtime/resident_group.cuh"
#include "runtime/scratch.hpp"

namespace gridstride::detail {
namespace {

/// Blocks on one multiprocessor. More hide more latency, but with two, a compensated dot product
/// would spill registers.
template <class Accumulator, class Source>
constexpr int reduction_blocks =
    std::is_same_v<Accumulator, GuardedSum>&& Source::factors == 2 ? 1 : 2;

/// Where the blocks of a launch combine their sums. `total` is zero when the exact pass starts.
struct Workspace {
  WidestSum total;
  /// One accumulator for each block; `GuardedSum` is the largest kind. A workspace in scratch
  /// memory is allocated with a longer array.
  alignas(IntegerSum<__uint128_t>) GuardedSum partials[small_reduction_blocks];
};

/// A workspace for each stream slot, so that small sums need no scratch memory. Each launch leaves
/// `total` at zero.
__device__ Workspace slot_workspaces[stream_slot_count];

/// The blocks that work on the sum: at first the whole grid, and after the first barrier the
/// resident group. Every thread must call each member. If one returns false, this block has nothing
/// more to do, and must return.
class CooperatingBlocks {
 public:
  /// `scratch` is null for a single block, and for a small sum that has a slot.
  __device__ CooperatingBlocks(Workspace* scratch, GroupTicket ticket)
      : scratch_(scratch), slot_(ticket.slot), group_(ticket) {}

  __device__ unsigned rank() const { return has_formed_ ? group_.rank() : blockIdx.x; }
  __device__ unsigned size() const { return has_formed_ ? group_.size() : gridDim.x; }

  /// Replaces each thread's `value` by the sum of all.
  template <class Accumulator>
  __device__ bool all_reduce(Accumulator& value) {
    static_assert(sizeof(Accumulator) <= sizeof(GuardedSum));
    __shared__ kit::ReduceStorage<Accumulator> storage;
    const auto plus = [](const Accumulator& a, const Accumulator& b) { return a + b; };
    if (gridDim.x > 1) {
      auto* const partials = reinterpret_cast<Accumulator*>(workspace()->partials);
      kit::detail::block_reduce(value, plus, storage);
      if (threadIdx.x == 0) partials[blockIdx.x] = storage.block;
      if (blockIdx.x == 0) clear(workspace()->total);
      if (!sync()) return false;
      value = {};
      for (const unsigned block : kit::block_stride(gridDim.x)) value = value + partials[block];
    }
    value = kit::block_all_reduce(value, plus, storage);
    return true;
  }

  /// Returns the exact sum that all blocks add to. `own` is in this block's shared memory, and is
  /// zero after the block's next barrier.
  __device__ WidestSum& new_total(WidestSum& own) const {
    clear(own);
    return gridDim.x > 1 ? workspace()->total : own;
  }

  /// Waits until all blocks have added to that sum, and moves it to `own` in one block. Only that
  /// block gets true.
  __device__ bool collect_total(WidestSum& own) {
    if (gridDim.x > 1) {
      if (!sync() || rank() != 0) return false;
      if (threadIdx.x < WidestSum::words_in_all)
        own.words[threadIdx.x] = workspace()->total.words[threadIdx.x];
      clear(workspace()->total);
    }
    __syncthreads();
    return true;
  }

 private:
  /// A launch of a single block has no workspace, and must not call this.
  __device__ Workspace* workspace() const {
    return scratch_ != nullptr ? scratch_ : &slot_workspaces[slot_];
  }

  __device__ bool sync() {
    if (has_formed_) {
      group_.sync();
      return true;
    }
    has_formed_ = true;
    return group_.form();
  }

  __device__ static void clear(WidestSum& sum) {
    static_assert(WidestSum::words_in_all <= reduction_threads);
    if (threadIdx.x < WidestSum::words_in_all) sum.words[threadIdx.x] = 0;
  }

  Workspace* scratch_;
  int slot_;
  ResidentGroup group_;
  bool has_formed_ = false;
};

/// Adds all terms exactly. Every thread of `blocks` must call it. It returns true in one block, and
/// leaves the sum in `own`, in that block's shared memory.
template <class Source>
__device__ bool exact_pass(const Source& source, CooperatingBlocks& blocks, WidestSum& own) {
  using Digits = BlockDigits<typename Source::Element, Source::factors>;
  __shared__ Digits digits;
  WidestSum& total = blocks.new_total(own);
  digits.clear();

  constexpr int items = 2;  // loads in flight; more would take registers from the fast pass
  // One step's worth of capacity is kept for the edge elements.
  constexpr int steps_per_flush =
      Digits::capacity / (reduction_threads * items * Source::terms_per_load) - 1;
  int steps = 0;
  visit_terms<items>(
      source, blocks.rank(), blocks.size(),
      [&](auto... factors) { digits.add(term_of(factors...)); },
      [&] {
        if (++steps % steps_per_flush == 0) digits.flush(total);
      });
  digits.flush(total);
  return blocks.collect_total(own);
}

/// Every thread of a block must call it.
__device__ void copy_partial(Partial& to, const Partial& from) {
  __syncthreads();
  for (const int word : kit::block_stride(partial_sum_words))
    reinterpret_cast<std::int64_t*>(&to)[word] = reinterpret_cast<const std::int64_t*>(&from)[word];
  __syncthreads();
}

/// Builds a partial sum in shared memory, and writes it to `out`. Both bounds start as `*exact`, or
/// as zero if that is null. One thread for each bound then calls `fill(partial, side)`. Every
/// thread of one block must call it.
template <class Fill>
__device__ void write_partial(Partial& out, const Rounding& rounding, const WidestSum* exact,
                              Fill fill) {
  __shared__ Partial partial;
  for (const int word : kit::block_stride<int>(WidestSum::words_in_all)) {
    for (WidestSum& bound : partial.bounds) bound.words[word] = exact ? exact->words[word] : 0;
  }
  if (threadIdx.x == 0) {
    partial.count = rounding.count;
    partial.unknown = 0;
  }
  __syncthreads();
  if (threadIdx.x < 2) {
    fill(partial, static_cast<int>(threadIdx.x));
    partial.bounds[threadIdx.x].carry();
  }
  copy_partial(out, partial);
}

template <class Accumulator>
__device__ void set_bound(Partial& partial, int side, const Accumulator& sum) {
  if constexpr (!requires { sum.is_known(); }) {  // an integer sum, which is exact
    partial.set_integer(side, sum.verdict({DType::int64}).bits);
  } else if (sum.is_known()) {
    sum.visit_bound(side, [&](double part) { partial.bounds[side].add(term_of(part)); });
  } else if (side == 0) {
    partial.unknown = 1;
  }
}

/// Sums a whole tensor. The grid strides over the terms and encloses their sum between two bounds.
/// If both round to the same value, that is the result. Otherwise the same launch reads the terms
/// again, and adds them exactly.
template <class Accumulator, class Source>
__global__ void __launch_bounds__(reduction_threads, reduction_blocks<Accumulator, Source>)
    reduce_kernel(const __grid_constant__ Source source, Workspace* workspace, GroupTicket ticket,
                  Rounding rounding, Destination to) {
  constexpr bool has_exact_pass = kit::is_float<typename Source::Element>;
  // A partial sum that is not wanted is only marked as unknown.
  if (to.wanted != nullptr && *to.wanted == 0) {
    if (blockIdx.x != 0) return;
    for (const int word : kit::block_stride(partial_sum_words))
      reinterpret_cast<std::int64_t*>(to.partial)[word] = word == Partial::unknown_word ? 1 : 0;
    return;
  }

  CooperatingBlocks blocks(workspace, ticket);
  if (!has_exact_pass || !to.exact) {
    // 1. Fast pass: each thread bounds its share of the terms.
    Accumulator sum{};
    visit_terms<reduction_loads / Source::factors>(
        source, blockIdx.x, gridDim.x, [&](auto... factors) { sum.add(kit::widen(factors)...); },
        [] {});

    // 2. Combine the bounds of all threads and blocks.
    if (!blocks.all_reduce(sum)) return;

    // 3. Finish if the caller wants only the bounds, or if they decide the result.
    if (to.partial != nullptr) {
      if (blocks.rank() != 0) return;
      return write_partial(*to.partial, rounding, nullptr,
                           [&](Partial& partial, int side) { set_bound(partial, side, sum); });
    }
    const Verdict verdict = sum.verdict(rounding);  // the same in every thread
    if (verdict.decided) {
      if (blocks.rank() == 0 && threadIdx.x == 0) rounding.store(to.out, 0, verdict.bits);
      return;
    }
  }

  // 4. Exact pass, by the blocks of the resident group. One block writes the result.
  if constexpr (has_exact_pass) {
    __shared__ WidestSum total;
    if (!exact_pass(source, blocks, total)) return;
    if (to.partial != nullptr) {
      write_partial(*to.partial, rounding, &total, [](Partial&, int) {});
    } else if (threadIdx.x == 0) {
      rounding.store(to.out, 0, round_leading(total.take_leading(), rounding));
    }
  }
}

/// Rounds a partial sum, as one warp. If its two bounds round to the same value, that is the
/// result.
__global__ void round_partial_kernel(PartialRounding rounding, FaultReporter fault) {
  // 1. Copy the partial sum, since rounding overwrites it.
  __shared__ Partial partial;
  copy_partial(partial, *rounding.partial);

  // 2. Threads 0 and 1 round one bound each.
  std::uint64_t bits = 0;
  if (threadIdx.x < 2 && partial.unknown == 0)
    bits = partial.take_rounded(static_cast<int>(threadIdx.x), rounding.dtype, rounding.statistic);

  // 3. Thread 0 compares them, and stores the result or reports that it is undecided.
  const std::uint64_t high = __shfl_sync(~0U, bits, 1);
  if (threadIdx.x == 0 && !rounding.decide(bits, high)) fault.report(rounding.fault(bits, high));
}

template <class Accumulator, class Source>
void launch_reduction(const Call& call, const Reduction& reduction, const Source& source) {
  const auto kernel = reduce_kernel<Accumulator, Source>;
  const kit::LaunchPlan plan =
      plan_reduction(source.loads() * Source::factors, cuda::limits(),
                     kit::kernel_traits(kernel, reduction_threads).blocks_per_multiprocessor);
  Destination destination = reduction.destination;
  destination.exact |= reduction.force_exact;

  GroupTicket ticket;
  Workspace* workspace = nullptr;
  if (plan.blocks > 1) ticket.slot = stream_slot(call);
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    if (plan.blocks == 1 || (plan.blocks <= small_reduction_blocks && ticket.slot >= 0)) return;
    if (ticket.slot < 0) layout.place(ticket.spare, 1);
    std::byte* bytes = nullptr;
    layout.place(bytes, offsetof(Workspace, partials) + plan.blocks * sizeof(Accumulator));
    workspace = reinterpret_cast<Workspace*>(bytes);
  });
  if (ticket.spare != nullptr) cuda::clear(ticket.spare, sizeof(GroupCounters), call);
  // The fast pass clears the total, so it needs a memset only when that pass is skipped.
  if (workspace != nullptr && destination.exact)
    cuda::clear(&workspace->total, sizeof(WidestSum), call);
  kit::launch(call.name(), kernel, plan, call.stream().handle, source, workspace, ticket,
              reduction.rounding, destination);
}

template <class Source>
void choose_accumulator(const Call& call, const Reduction& reduction, const Source& source) {
  using T = typename Source::Element;
  if constexpr (kit::is_float<T>) {
    if (reduction.rounding.dtype == DType::float64)
      return launch_reduction<GuardedSum>(call, reduction, source);
  }
  with_accumulator<T, Source::factors>(
      reduction.rounding, [&]<class Sum>(Sum) { launch_reduction<Sum>(call, reduction, source); });
}

template <class T, int Factors>
void choose_source(const Call& call, const Reduction& reduction) {
  const LoopNest& nest = reduction.nest;
  const auto run = [&](auto source) {
    for (int k = 0; k < Factors; ++k) source.data[k] = reinterpret_cast<const T*>(nest.data[k]);
    choose_accumulator(call, reduction, source);
  };
  if (nest.is_flat(0) && nest.is_flat(Factors - 1)) {
    const void* const last = nest.data[Factors - 1];
    run(FlatSource<T, Factors>{
        .plan = kit::plan_packs(nest.count(), sizeof(T), nest.data[0], {&last, 1})});
  } else {
    run(StridedSource<T, Factors>{.map = NestMap<Factors>(nest)});
  }
}

}  // namespace

void reduce_cuda(const Call& call, const Reduction& reduction) {
  with_terms(reduction.dtype, reduction.nest.operands,
             [&]<class T, int Factors>(T, std::integral_constant<int, Factors>) {
               choose_source<T, Factors>(call, reduction);
             });
}

void round_partial_cuda(const Call& call, const PartialRounding& rounding) {
  kit::launch(
      call.name(), round_partial_kernel, {1, kit::warp_size}, call.stream().handle, rounding,
      rounding.undecided != nullptr ? FaultReporter{} : fault_reporter(call, undecided_partial));
}

}  // namespace gridstride::detail
