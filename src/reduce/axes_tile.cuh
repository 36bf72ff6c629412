// One block's work on one tile of sums along axes: the fast pass, and the exact pass.
#pragma once

#include <cooperative_groups.h>

#include <cstdint>

#include "gridstride/kit/pack.cuh"
#include "reduce/axes_plan.hpp"
#include "reduce/bounds.cuh"
#include "reduce/fixed_sum.cuh"

namespace gridstride::detail {

/// Adds up the values of the threads whose indices differ only in the bits of `mask`. Every thread
/// of the block must call it, or of the warp if the mask lies within one. The result is valid where
/// those bits are clear.
template <class Value>
__device__ Value add_across(Value value, unsigned mask) {
  namespace cg = cooperative_groups;
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
#pragma unroll 1
  for (unsigned bits = mask % kit::warp_size; bits != 0; bits &= bits - 1)
    value = value + warp.shfl_xor(value, bits & (0 - bits));
  const unsigned warps = mask - mask % kit::warp_size;
  if (warps == 0) return value;

  __shared__ Value values[axes_threads];
  values[threadIdx.x] = value;
  __syncthreads();
#pragma unroll 1
  for (unsigned other = warps; other != 0; other = (other - 1) & warps)
    value = value + values[threadIdx.x ^ other];
  __syncthreads();
  return value;
}

template <class T, int Factors>
struct AxesProblem {
  AxesPlan plan;
  const T* data[Factors];
  void* out;
  Rounding rounding;
  bool force_exact;

  __device__ void store(std::int64_t output, std::uint64_t bits) const {
    rounding.store(out, plan.outputs.locate(output).of[AxisReduction::out], bits);
  }
};

/// This thread's share of the terms of each output.
struct TermShare {
  int run_first;
  int run_step;
  int rest_first;
  int rest_step;
  /// The threads that have the same outputs.
  unsigned mask;

  __device__ TermShare(const AxesPlan& plan, int split)
      : run_first(plan.run_lanes.of(threadIdx.x)),
        run_step(plan.run_lanes.count * plan.run_splits),
        rest_first(plan.rest_lanes.of(threadIdx.x)),
        rest_step(plan.rest_lanes.count * plan.rest_splits),
        mask(plan.run_lanes.mask() | plan.rest_lanes.mask()) {
    if (split == 0) return;
    run_first += split % plan.run_splits * plan.run_lanes.count;
    rest_first += split / plan.run_splits * plan.rest_lanes.count;
  }

  __device__ bool leads() const { return (threadIdx.x & mask) == 0; }
};

/// The fast pass. Calls `found(place, sum)` once for each output, with its place in the tile and
/// the bounds of the block's share of its terms. Every thread of the block must call it.
template <Packing Packed, class T, int Factors, class Found>
__device__ void bound_tile(const AxesProblem<T, Factors>& problem, std::int64_t tile, int split,
                           Found found) {
  constexpr ThreadShape shape = thread_shape(Packed, sizeof(T), Factors);
  constexpr int streams = Packed == Packing::none ? shape.outputs : 1;
  using Load = kit::Pack<T, shape.outputs / streams * shape.terms_per_load>;
  const AxesPlan& plan = problem.plan;
  const TermShare share(plan, split);
  const int lane = plan.output_lanes.of(threadIdx.x);
  const auto place = [&](int i) {
    return Packed == Packing::outputs ? lane * shape.outputs + i : i * plan.output_lanes.count + lane;
  };
  const std::int64_t first_output = tile * plan.tile_outputs();

  const T* starts[streams][Factors];
#pragma unroll
  for (int s = 0; s < streams; ++s) {
    // Lanes past the last output repeat the first, so that no load needs a test for it.
    const std::int64_t output = first_output + place(s);
    const auto at = plan.outputs.locate(output < plan.outputs.count() ? output : first_output);
#pragma unroll
    for (int k = 0; k < Factors; ++k) starts[s][k] = problem.data[k] + at.of[k];
  }

  BoundsOf<T> sums[shape.outputs] = {};
  for (std::int64_t rest = share.rest_first; rest < plan.rest.count(); rest += share.rest_step) {
    auto offsets = plan.rest.locate(rest);
#pragma unroll
    for (int k = 0; k < Factors; ++k) offsets.of[k] += share.run_first * plan.run_strides[k];
    const int reach = shape.items * share.run_step;
    for (std::int64_t ahead = plan.run - share.run_first; ahead > 0; ahead -= reach) {
      const auto left = static_cast<int>(kit::min<std::int64_t>(ahead, reach));
      Load loads[shape.items][streams][Factors] = {};  // or they would stay alive between rounds
#pragma unroll
      for (int item = 0; item < shape.items; ++item) {
#pragma unroll
        for (int k = 0; k < Factors; ++k) {
#pragma unroll
          for (int s = 0; s < streams; ++s) {
            if (item * share.run_step < left)
              loads[item][s][k] = Load::load(starts[s][k] + offsets.of[k]);
          }
          offsets.of[k] += share.run_step * plan.run_strides[k];
        }
      }
#pragma unroll
      for (int item = 0; item < shape.items; ++item) {
        if (item * share.run_step >= left) break;
#pragma unroll
        for (int i = 0; i < streams * Load::width; ++i) {
          const Load(&factors)[Factors] = loads[item][i % streams];
          if constexpr (Factors == 1) {
            sums[i % shape.outputs].add(factors[0].wide(i / streams));
          } else {
            sums[i % shape.outputs].add(factors[0].wide(i / streams), factors[1].wide(i / streams));
          }
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < shape.outputs; ++i) {
    if (share.mask != 0) sums[i] = add_across(sums[i], share.mask);
  }
#pragma unroll
  for (int i = 0; i < shape.outputs; ++i) {
    if (share.leads() && first_output + place(i) < plan.outputs.count()) found(place(i), sums[i]);
  }
}

/// The exact pass, for the outputs of the tile that are `open`. It rounds and stores them, or else
/// adds the block's share to `totals`. Every thread of the block must call it.
template <class T, int Factors>
__device__ __noinline__ void redo_tile(const AxesProblem<T, Factors>& problem, std::int64_t tile,
                                       int split, const bool* open,
                                       SharedSum<FixedSumOf<T, Factors>>* totals) {
  using Sum = FixedSumOf<T, Factors>;
  const AxesPlan& plan = problem.plan;
  const TermShare share(plan, split);
  const int pack_bits = __ffs(plan.shape.terms_per_load) - 1;
  const std::int64_t terms =
      kit::ceil_div<std::int64_t>(kit::max<std::int64_t>(plan.run - share.run_first, 0),
                                  share.run_step)
      << pack_bits;
  struct Factor {
    T values[Factors];
  };

  // Neighbouring lanes take neighbouring outputs, whatever the fast pass did.
  for (int place = plan.output_lanes.of(threadIdx.x); place < plan.tile_outputs();
       place += plan.output_lanes.count) {
    const std::int64_t output = tile * plan.tile_outputs() + place;
    const bool wanted = output < plan.outputs.count() && open[place];
    if (__syncthreads_or(wanted) == 0) continue;
    Sum sum{};
    for (std::int64_t rest = share.rest_first; wanted && rest < plan.rest.count();
         rest += share.rest_step) {
      const T* starts[Factors];
      std::int64_t steps[Factors];
      const auto first = plan.outputs.locate(output);
      const auto further = plan.rest.locate(rest);
#pragma unroll
      for (int k = 0; k < Factors; ++k) {
        starts[k] =
            problem.data[k] + first.of[k] + further.of[k] + share.run_first * plan.run_strides[k];
        steps[k] = share.run_step * plan.run_strides[k];
      }
      const auto load = [&](std::int64_t i) {
        Factor factor;
        const std::int64_t pack = i >> pack_bits;
#pragma unroll
        for (int k = 0; k < Factors; ++k)
          factor.values[k] = starts[k][pack * steps[k] + (i - (pack << pack_bits))];
        return factor;
      };
      add_terms(sum, terms, load, [](const Factor& factor) {
        if constexpr (Factors == 1) {
          return term_of(factor.values[0]);
        } else {
          return term_of(factor.values[0], factor.values[1]);
        }
      });
    }
    if (share.mask != 0) {
      Sum::template for_each<Sum::words_in_all>(
          [&](int i) { sum.words[i] = add_across(sum.words[i], share.mask); });
    }
    if (!wanted || !share.leads()) continue;
    if (totals != nullptr) {
      totals[output].add(sum);
    } else {
      problem.store(output, round_leading(sum.take_leading(), problem.rounding));
    }
  }
}

}  // namespace gridstride::detail
