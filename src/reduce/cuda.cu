// dot and sum on the GPU, in one launch: a fast pass that proves its own rounding and, only when it
// cannot, an exact pass over the same data.
#include <cooperative_groups.h>

#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/reduce.cuh"
#include "reduce/block_digits.cuh"
#include "reduce/bounds.cuh"
#include "reduce/reduction.hpp"
#include "reduce/sources.cuh"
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

/// Every thread of the team must call it.
template <class Source>
__device__ void exact_pass(const Source& source, Team team, Result result) {
  using Digits = BlockDigits<typename Source::Element, Source::factors>;
  __shared__ Digits digits;
  __shared__ ExactSum own;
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
  if (blockIdx.x == 0 && threadIdx.x == 0) result.store(own.take_rounded(result.format()));
}

// A compensated dot product would spill registers at two blocks a multiprocessor.
template <class Accumulator, class Source>
__global__ void __launch_bounds__(
    reduction_threads, std::is_same_v<Accumulator, CompensatedSum>&& Source::factors == 2 ? 1 : 2)
    reduce_kernel(Source source, Team team, Result result, bool force_exact) {
  Accumulator sum{};
  visit_terms<reduction_loads / Source::factors>(
      source, [&](auto... factors) { sum.add(kit::widen(factors)...); }, [] {});
  sum = team.all_reduce(sum);

  const bool writes = blockIdx.x == 0 && threadIdx.x == 0;
  if constexpr (std::is_same_v<Accumulator, WrappingSum>) {
    if (writes) result.store(sum.value);
  } else {
    const Verdict verdict = sum.verdict(result.format());  // the same in every thread
    if (!verdict.decided || force_exact) {
      exact_pass(source, team, result);
    } else if (writes) {
      result.store(verdict.bits);
    }
  }
}

template <class Accumulator, class Source>
void launch_reduction(const Call& call, const Reduction& reduction, const Source& source) {
  const auto kernel = reduce_kernel<Accumulator, Source>;
  const kit::DeviceLimits device = reduction.overrides.limits.value_or(kit::device_limits());
  const kit::KernelTraits traits = kit::kernel_traits(kernel, reduction_threads);
  const bool has_clusters = kit::min(traits.architecture, device.compute_capability) >= 90;
  const kit::LaunchPlan plan = plan_reduction(
      source.loads() * Source::factors, device,
      {traits.blocks_per_multiprocessor, has_clusters ? kit::max_cluster_blocks : 1});
  const Scratch scratch(call, Team::scratch_bytes<Accumulator>(plan));
  kit::launch(call.name(), kernel, plan, call.stream().handle, source, Team(scratch),
              reduction.result, reduction.overrides.force_exact);
}

template <class Source>
void choose_accumulator(const Call& call, const Reduction& reduction, const Source& source) {
  using T = typename Source::Element;
  if constexpr (std::is_integral_v<T>) {
    launch_reduction<WrappingSum>(call, reduction, source);
  } else if (sizeof(T) == 8 || reduction.result.dtype == DType::float64) {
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
    StridedSource<T, Factors> source;
    for (int axis = 0; axis < nest.rank; ++axis) {
      source.map.add_axis(nest.axes[axis].size, nest.axes[axis].strides.data());
    }
    run(source);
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

}  // namespace gridstride::detail
