// One sum on the GPU, in one launch: a fast pass that proves its own rounding and, only when it
// cannot, an exact pass over the same data.
#include <cooperative_groups.h>

#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/reduce.cuh"
#include "reduce/block_digits.cuh"
#include "reduce/bounds.cuh"
#include "reduce/fixed_sum.cuh"
#include "reduce/reduction.hpp"
#include "reduce/sources.cuh"
#include "runtime/faults.hpp"
#include "runtime/scratch.hpp"

namespace gridstride::detail {
namespace {

namespace cg = cooperative_groups;

/// The blocks of a launch: a cooperative grid that meets in scratch memory, or else one cluster
/// that meets in its first block's shared memory.
class Team {
 public:
  template <class Accumulator>
  static std::size_t scratch_bytes(const kit::LaunchPlan& plan) {
    return plan.cooperative ? sizeof(ExactSum) + plan.blocks * sizeof(Accumulator) : 0;
  }

  explicit Team(const Scratch& scratch) : scratch_(scratch.as<ExactSum>()) {}

  template <class Accumulator>
  __device__ Accumulator all_reduce(Accumulator value) const {
    __shared__ kit::ReduceStorage<Accumulator> storage;
    const auto plus = [](const Accumulator& a, const Accumulator& b) { return a + b; };
    if (scratch_ == nullptr) return kit::cluster_all_reduce(value, plus, storage);
    return kit::grid_all_reduce(value, Accumulator{}, plus, storage,
                                reinterpret_cast<Accumulator*>(scratch_ + 1));
  }

  __device__ void sync() const {
    if (scratch_ != nullptr) return cg::this_grid().sync();
#if __CUDA_ARCH__ >= 900
    cg::this_cluster().sync();
#else
    __syncthreads();
#endif
  }

  /// The one sum that all blocks add to. `own` is in this block's shared memory.
  __device__ ExactSum& common(ExactSum& own) const {
    if (scratch_ != nullptr) return *scratch_;
#if __CUDA_ARCH__ >= 900
    return *cg::this_cluster().map_shared_rank(&own, 0);
#else
    return own;
#endif
  }

 private:
  ExactSum* scratch_;  // followed by one accumulator a block
};

/// Every thread of the team must call it. Leaves the sum in `own`, in the first block's shared
/// memory.
template <class Source>
__device__ void exact_pass(const Source& source, Team team, ExactSum& own) {
  using Digits = BlockDigits<typename Source::Element, Source::factors>;
  __shared__ Digits digits;
  ExactSum& total = team.common(own);
  static_assert(ExactSum::words_in_all <= reduction_threads);
  const bool has_word = blockIdx.x == 0 && threadIdx.x < ExactSum::words_in_all;
  if (has_word) total.words[threadIdx.x] = 0;
  digits.clear();
  team.sync();

  constexpr int items = 2;
  // One step's room is left for the edges.
  constexpr int steps_per_flush =
      Digits::capacity / (reduction_threads * items * Source::terms_per_load) - 1;
  int steps = 0;
  visit_terms<items>(
      source, [&](auto... factors) { digits.add(term_of(factors...)); },
      [&] {
        if (++steps % steps_per_flush == 0) digits.flush(total);
      });
  digits.flush(total);
  team.sync();

  if (has_word) own.words[threadIdx.x] = total.words[threadIdx.x];
  __syncthreads();
}

/// Every thread of a block must call it.
__device__ void copy_partial(Partial& to, const Partial& from) {
  __syncthreads();
  for (const int word : kit::block_stride(partial_sum_words))
    reinterpret_cast<std::int64_t*>(&to)[word] = reinterpret_cast<const std::int64_t*>(&from)[word];
  __syncthreads();
}

/// Every thread of the first block must call it. `fill(partial, side)` is called by one thread for
/// each bound of a partial sum that is zero, or where `exact` holds that sum.
template <class Fill>
__device__ void write_partial(Partial& out, const Rounding& rounding, const ExactSum* exact,
                              Fill fill) {
  __shared__ Partial partial;
  for (const int word : kit::block_stride<int>(ExactSum::words_in_all)) {
    for (ExactSum& bound : partial.bounds) bound.words[word] = exact ? exact->words[word] : 0;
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
  if constexpr (std::is_same_v<Accumulator, WrappingSum>) {
    partial.set_integer(side, sum.value);
  } else if (sum.is_known()) {
    sum.visit_bound(side, [&](double part) { partial.bounds[side].add(term_of(part)); });
  } else if (side == 0) {
    partial.unknown = 1;
  }
}

// A compensated dot product would spill registers at two blocks a multiprocessor.
template <class Accumulator, class Source>
__global__ void __launch_bounds__(
    reduction_threads, std::is_same_v<Accumulator, CompensatedSum>&& Source::factors == 2 ? 1 : 2)
    reduce_kernel(const __grid_constant__ Source source, Team team, Rounding rounding,
                  Destination to) {
  constexpr bool has_exact_pass = !std::is_same_v<Accumulator, WrappingSum>;
  const bool writes = blockIdx.x == 0 && threadIdx.x == 0;
  if (to.wanted != nullptr && *to.wanted == 0) {
    if (blockIdx.x != 0) return;
    for (const int word : kit::block_stride(partial_sum_words))
      reinterpret_cast<std::int64_t*>(to.partial)[word] = word == Partial::unknown_word ? 1 : 0;
    return;
  }

  if (!has_exact_pass || !to.exact) {
    Accumulator sum{};
    visit_terms<reduction_loads / Source::factors>(
        source, [&](auto... factors) { sum.add(kit::widen(factors)...); }, [] {});
    sum = team.all_reduce(sum);
    if (to.partial != nullptr) {
      if (blockIdx.x != 0) return;
      return write_partial(*to.partial, rounding, nullptr,
                           [&](Partial& partial, int side) { set_bound(partial, side, sum); });
    }
    const Verdict verdict = sum.verdict(rounding);  // the same in every thread
    if (verdict.decided && writes) rounding.store(to.out, 0, verdict.bits);
    if (verdict.decided) return;
  }

  if constexpr (has_exact_pass) {
    __shared__ ExactSum total;
    exact_pass(source, team, total);
    if (to.partial == nullptr) {
      if (writes) rounding.store(to.out, 0, round_leading(total.take_leading(), rounding));
    } else if (blockIdx.x == 0) {
      write_partial(*to.partial, rounding, &total, [](Partial&, int) {});
    }
  }
}

/// One warp, whose first two threads round a bound each.
__global__ void round_partial_kernel(PartialRounding rounding, FaultReporter fault) {
  __shared__ Partial partial;
  copy_partial(partial, *rounding.partial);
  std::uint64_t bits = 0;
  if (threadIdx.x < 2 && partial.unknown == 0)
    bits = partial.take_rounded(static_cast<int>(threadIdx.x), rounding.dtype, rounding.statistic);
  const std::uint64_t high = __shfl_sync(~0U, bits, 1);
  if (threadIdx.x == 0 && !rounding.settle(bits, high)) fault.report();
}

template <class Accumulator, class Source>
void launch_reduction(const Call& call, const Reduction& reduction, const Source& source) {
  const auto kernel = reduce_kernel<Accumulator, Source>;
  const kit::DeviceLimits device = cuda::limits();
  const kit::KernelTraits traits = kit::kernel_traits(kernel, reduction_threads);
  const bool has_clusters = kit::min(traits.architecture, device.compute_capability) >= 90;
  const kit::LaunchPlan plan = plan_reduction(
      source.loads() * Source::factors, device,
      {traits.blocks_per_multiprocessor, has_clusters ? kit::max_cluster_blocks : 1});
  const Scratch scratch(call, Team::scratch_bytes<Accumulator>(plan));
  Destination destination = reduction.destination;
  destination.exact |= reduction.overrides.force_exact;
  kit::launch(call.name(), kernel, plan, call.stream().handle, source, Team(scratch),
              reduction.rounding, destination);
}

template <class Source>
void choose_accumulator(const Call& call, const Reduction& reduction, const Source& source) {
  using T = typename Source::Element;
  if constexpr (std::is_integral_v<T>) {
    launch_reduction<WrappingSum>(call, reduction, source);
  } else if (sizeof(T) == 8 || reduction.rounding.dtype == DType::float64) {
    launch_reduction<CompensatedSum>(call, reduction, source);
  } else if constexpr (sizeof(T) < 8) {
    launch_reduction<DirectedSum>(call, reduction, source);
  }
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
  dispatch(reduction.dtype, [&]<class T>(T) {
    if (reduction.nest.operands == 1) {
      choose_source<T, 1>(call, reduction);
    } else {
      choose_source<T, 2>(call, reduction);
    }
  });
}

void round_partial_cuda(const Call& call, const PartialRounding& rounding) {
  kit::launch(
      call.name(), round_partial_kernel, {1, kit::warp_size}, call.stream().handle, rounding,
      rounding.open != nullptr ? FaultReporter{}
                               : fault_reporter(call, FaultKind::bad_value, open_partial_message));
}

}  // namespace gridstride::detail
