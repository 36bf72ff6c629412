// One block's work on one tile of sums along axes: the fast pass, and the exact pass.
#pragma once

#include <cstdint>

#include "exact/cuda/fixed_sum.cuh"
#include "exact/cuda/float64_sums.cuh"
#include "exact/cuda/integer_sum.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/reduce/cuda/axes_plan.hpp"
#include "traverse/lanes.cuh"
#include "traverse/opaque.cuh"

namespace gridstride::detail {

/// Adds up the values of the threads whose indices differ only in the bits of `mask`. Every thread
/// of the block must call it, or of the warp if the mask lies within one. Each of those threads
/// gets the total, though in its own order of additions.
template <class Value, int Count>
__device__ void add_across(Value (&values)[Count], unsigned mask) {
  // Within a warp, by shuffles.
#pragma unroll 1
  for (unsigned bits = mask % kit::warp_size; bits != 0; bits &= bits - 1) {
#pragma unroll
    for (Value& value : values)
      value = value + shuffle_xor(value, static_cast<int>(bits & (0 - bits)));
  }
  // Across warps, through shared memory.
  const unsigned warps = mask - mask % kit::warp_size;
  if (warps == 0) return;

  __shared__ Value posted[axes_threads];
#pragma unroll 1
  for (int i = 0; i < Count; ++i) {
    Value sum = take_first(values);
    posted[threadIdx.x] = sum;
    __syncthreads();
#pragma unroll 1
    for (unsigned other = warps; other != 0; other = (other - 1) & warps)
      sum = sum + posted[threadIdx.x ^ other];
    __syncthreads();
    values[Count - 1] = sum;
  }
}

/// The same for exact sums.
template <class T, int Factors>
__device__ void add_across(kit::ExactSum<T, Factors>& sum, unsigned mask) {
  if constexpr (FixedSumOf<T, Factors>::in_registers) {
    add_across(SumAccess::carried(sum).words, mask);
  } else {
    // Most words are zero in every thread, and are skipped. Carrying first is not needed (see
    // `ExactSum::capacity`), and would fill the upper words of a negative sum with ones.
#pragma unroll 1
    for (std::int64_t& word : SumAccess::fixed(sum).words) {
      std::int64_t own[] = {word};
      const bool is_used = mask < kit::warp_size ? __any_sync(~0U, own[0] != 0) != 0
                                                 : __syncthreads_or(own[0] != 0) != 0;
      if (!is_used) continue;
      add_across(own, mask);
      word = own[0];
    }
  }
}

/// The kernel's main argument.
template <class T, int Factors>
struct AxesProblem {
  AxesPlan plan;
  const T* data[Factors];
  void* out;
  Rounding rounding;
  bool force_exact;
  /// The first tile of this launch. More than 2^31 - 1 tiles take several launches.
  std::int64_t first_tile;

  __device__ void store(std::int64_t output, std::uint64_t bits) const {
    rounding.store(out, plan.outputs.locate(output).of[AxisReduction::out], bits);
  }
};

/// This thread's share of the terms of each output: positions first, first + step, ... along the
/// run, and likewise along the rest.
struct TermShare {
  int run_first;
  int run_step;
  int rest_first;
  int rest_step;
  /// Threads whose indices differ only in these bits have the same outputs.
  unsigned mask;

  __device__ TermShare(const AxesPlan& plan, int split)
      : run_first(plan.run_threads.of(threadIdx.x)),
        run_step(plan.run_threads.count * plan.run_splits),
        rest_first(plan.rest_threads.of(threadIdx.x)),
        rest_step(plan.rest_threads.count * plan.rest_splits),
        mask(plan.run_threads.mask() | plan.rest_threads.mask()) {
    if (split == 0) return;
    run_first += split % plan.run_splits * plan.run_threads.count;
    rest_first += split / plan.run_splits * plan.rest_threads.count;
  }

  /// Whether this is the thread that gets the combined sums of its outputs.
  __device__ bool is_leader() const { return (threadIdx.x & mask) == 0; }
};

/// This thread's outputs in one tile, and their bounds.
template <Packing Packed, class T, class Sum>
struct ThreadSums {
  static constexpr int count = thread_shape(Packed, sizeof(T), 1).outputs;
  Sum sums[count] = {};

  /// The position in the tile of this thread's output `i`.
  __device__ static int place(const AxesPlan& plan, int i) {
    const int thread = plan.output_threads.of(threadIdx.x);
    return Packed == Packing::outputs ? thread * count + i : i * plan.output_threads.count + thread;
  }
};

template <class Sum, class Load, int Factors>
__device__ void add_element(Sum& sum, const Load (&factors)[Factors], int i) {
  if constexpr (Factors == 1) {
    sum.add(factors[0].wide(i));
  } else {
    sum.add(factors[0].wide(i), factors[1].wide(i));
  }
}

/// A thread's read pointers. It has one for each factor if it loads packs, and one for each factor
/// and output if it loads single elements. The pointers of a factor move together.
template <int Addresses, int Factors>
struct Cursors {
  const std::byte* at[Addresses][Factors];
  /// How far they have moved from the first term of their outputs, in bytes.
  std::int64_t moved[Factors] = {};

  template <class T>
  __device__ const T* get(int address, int factor) const {
    __builtin_assume(__isGlobal(at[address][factor]));
    return reinterpret_cast<const T*>(at[address][factor]);
  }

  __device__ void advance(int factor, std::int64_t bytes) {
#pragma unroll
    for (int s = 0; s < Addresses; ++s) at[s][factor] = opaque(at[s][factor] + bytes);
    moved[factor] += bytes;
  }
  __device__ void move_to(int factor, std::int64_t bytes) {
    advance(factor, bytes - moved[factor]);
  }
};

/// Adds this thread's share of a run of `loads` loads, which start at the cursors and lie `strides`
/// bytes apart. `Addresses` is 1, or else there is one address for each sum.
template <class T, int Width, int Items, class Sum, int Outputs, int Addresses, int Factors>
__device__ void add_run(Sum (&sums)[Outputs], Cursors<Addresses, Factors>& cursors,
                        const std::int64_t (&strides)[Factors], std::int64_t loads,
                        const TermShare& share) {
  using Load = kit::Pack<T, Width>;
#pragma unroll
  for (int k = 0; k < Factors; ++k) cursors.advance(k, share.run_first * strides[k]);
  const int reach = Items * share.run_step;
  for (std::int64_t ahead = loads - share.run_first; ahead > 0; ahead -= reach) {
    const auto left = static_cast<int>(kit::min<std::int64_t>(ahead, reach));
    Load loaded[Items][Addresses][Factors] = {};  // zeroed, or they stay live across iterations
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (item * share.run_step >= left) break;
#pragma unroll
      for (int k = 0; k < Factors; ++k) {
#pragma unroll
        for (int s = 0; s < Addresses; ++s)
          loaded[item][s][k] = Load::load(cursors.template get<T>(s, k));
        cursors.advance(k, share.run_step * strides[k]);
      }
    }
    if constexpr (is_narrow_integer<T> && Addresses == 1) {
      // Narrow integers are first added in 32 bits. A pack that was not loaded is zero.
#pragma unroll
      for (int i = 0; i < Outputs; ++i) {
        int total = 0;
#pragma unroll
        for (const auto& item : loaded)
          total = Outputs == 1 ? total + total_of(item[0][0]) : add_one(total, item[0][0], i);
        sums[i].add(total);
      }
    } else {
#pragma unroll
      for (int item = 0; item < Items; ++item) {
        if (item * share.run_step >= left) break;
#pragma unroll
        for (int i = 0; i < Addresses * Width; ++i)
          add_element(sums[i % Outputs], loaded[item][i % Addresses], i / Addresses);
      }
    }
  }
}

/// The fast pass over the block's share of the terms. Every thread of the block must call it. The
/// result is valid in the threads for which `share.is_leader()`.
template <Packing Packed, class Sum, class T, int Factors>
__device__ ThreadSums<Packed, T, Sum> bound_tile(const AxesProblem<T, Factors>& problem,
                                                 std::int64_t tile, const TermShare& share) {
  constexpr ThreadShape shape = thread_shape(Packed, sizeof(T), Factors);
  constexpr int addresses = Packed == Packing::none ? shape.outputs : 1;
  constexpr int width = shape.outputs / addresses * shape.terms_per_load;
  constexpr int size = sizeof(T);
  const AxesPlan& plan = problem.plan;
  ThreadSums<Packed, T, Sum> own;
  const std::int64_t first_output = tile * plan.tile_outputs();

  // 1. Point the cursors at the first term of each output.
  Cursors<addresses, Factors> cursors;
#pragma unroll
  for (int s = 0; s < addresses; ++s) {
    // Threads past the last output repeat the tile's first, so that no load needs a bounds check.
    const std::int64_t output = first_output + own.place(plan, s);
    const auto at = plan.outputs.locate(output < plan.outputs.count() ? output : first_output);
#pragma unroll
    for (int k = 0; k < Factors; ++k)
      cursors.at[s][k] = reinterpret_cast<const std::byte*>(problem.data[k] + at.of[k]);
  }

  // 2. For each of this thread's positions in the rest, add its share of the run.
  const bool packs_run = Packed == Packing::terms && plan.run_is_inner;
  const int rest_width = packs_run ? 1 : shape.terms_per_load;
  for (std::int64_t rest = share.rest_first * rest_width; rest < plan.rest.count();
       rest += share.rest_step * rest_width) {
    const auto offsets = plan.rest.locate(rest);
    std::int64_t strides[Factors];
#pragma unroll
    for (int k = 0; k < Factors; ++k) {
      cursors.move_to(k, offsets.of[k] * size);
      strides[k] = packs_run ? kit::pack_bytes : plan.run_strides[k] * size;
    }
    std::int64_t loads = packs_run ? static_cast<std::uint64_t>(plan.run) / width : plan.run;
    // The elements before and after a ragged row's aligned packs go to one thread each.
    kit::Pack<T, 1> edge[Factors] = {};
    const bool is_ragged = Packed == Packing::terms && plan.is_ragged;
    if (is_ragged) {
      const auto head = static_cast<int>(-reinterpret_cast<std::uintptr_t>(cursors.at[0][0]) %
                                         kit::pack_bytes / size);
      loads = static_cast<std::uint64_t>(plan.run - head) / width;
      const std::int64_t own_edge = share.run_first + (share.run_first < head ? 0 : loads * width);
#pragma unroll
      for (int k = 0; k < Factors; ++k) {
        if (own_edge < plan.run)
          edge[k] = kit::Pack<T, 1>::load(cursors.template get<T>(0, k) + own_edge);
        cursors.advance(k, head * size);
      }
    }
    add_run<T, width, shape.items>(own.sums, cursors, strides, loads, share);
    if (is_ragged) add_element(own.sums[0], edge, 0);
  }

  // 3. Combine the bounds of the threads that share an output.
  add_across(own.sums, share.mask);
  return own;
}

template <class T, int Factors>
struct LoadedTerm {
  kit::Pack<T, 1> loads[Factors];
};

/// Calls `add(count, next)` for each run of this thread's share of an output's terms.
/// `next(wanted)` advances to the next term, and gives it as a `LoadedTerm` if `wanted` is true.
template <class T, int Factors, class Add>
__device__ void for_each_run(const AxesProblem<T, Factors>& problem, std::int64_t output,
                             const TermShare& share, std::int64_t terms, Add add) {
  const AxesPlan& plan = problem.plan;
  for (std::int64_t rest = share.rest_first; rest < plan.rest.count(); rest += share.rest_step) {
    const T* cursors[Factors];
    std::int64_t steps[Factors];
    const auto first = plan.outputs.locate(output);
    const auto further = plan.rest.locate(rest);
#pragma unroll
    for (int k = 0; k < Factors; ++k) {
      cursors[k] = opaque(problem.data[k] + first.of[k] + further.of[k] +
                          share.run_first * plan.run_strides[k]);
      steps[k] = share.run_step * plan.run_strides[k];
    }
    add(terms, [&](bool exists) {
      LoadedTerm<T, Factors> term{};
#pragma unroll
      for (int k = 0; k < Factors; ++k) {
        if (exists) term.loads[k] = kit::Pack<T, 1>::load(cursors[k]);
        cursors[k] = opaque(cursors[k] + steps[k]);
      }
      return term;
    });
  }
}

/// The second pass for a float64 output, if it is `wanted`. It does what the exact pass would,
/// unless it lacks the precision, and returns whether that pass is still wanted. Every thread of
/// the block must call it.
template <int Factors, class Total>
__device__ bool try_cascade(const AxesProblem<double, Factors>& problem, std::int64_t output,
                            const TermShare& share, std::int64_t terms, bool wanted,
                            Total* totals) {
  CascadedSum<Factors> sum[1] = {};
  if (wanted) {
    for_each_run(problem, output, share, terms, [&](std::int64_t count, auto next) {
      for_each_loaded(count, next, [&](const auto& term) { add_element(sum[0], term.loads, 0); });
    });
  }
  add_across(sum, share.mask);
  int failures[1] = {};
  if (wanted && share.is_leader()) {
    if (totals == nullptr) {
      const Verdict verdict = sum[0].verdict(problem.rounding);
      problem.store(output, verdict.bits);
      failures[0] = verdict.decided ? 0 : 1;
    } else if (sum[0].is_exact()) {
      sum[0].visit_parts([&](double part) { totals[output].add(part); });
    } else {
      failures[0] = 1;
    }
  }
  add_across(failures, share.mask);
  return failures[0] != 0;
}

/// The exact pass, for the tile's `undecided` outputs. If `totals` is null it rounds and stores
/// them, and otherwise it adds the block's share to `totals`. Every thread of the block must call
/// it.
template <class T, int Factors>
__device__ void sum_tile_exactly(const AxesProblem<T, Factors>& problem, std::int64_t tile,
                                 const TermShare& share, const bool* undecided,
                                 kit::AtomicExactSum<T, Factors>* totals) {
  const AxesPlan& plan = problem.plan;
  const auto terms = kit::ceil_div<std::int64_t>(
      kit::max<std::int64_t>(plan.run - share.run_first, 0), share.run_step);

  // Neighbouring threads take neighbouring outputs, one at a time, whatever the fast pass's
  // packing.
  for (int place = plan.output_threads.of(threadIdx.x); place < plan.tile_outputs();
       place += plan.output_threads.count) {
    const std::int64_t output = tile * plan.tile_outputs() + place;
    bool wanted = output < plan.outputs.count() && undecided[place];
    if (__syncthreads_or(wanted) == 0) continue;
    if constexpr (std::is_same_v<T, double>) {
      if (!problem.force_exact) wanted = try_cascade(problem, output, share, terms, wanted, totals);
      if (__syncthreads_or(wanted) == 0) continue;
    }

    // 1. Add this thread's share of the terms.
    kit::ExactSum<T, Factors> sum;
    if (wanted) {
      for_each_run(problem, output, share, terms, [&](std::int64_t count, auto next) {
        add_loaded(sum, count, next, [](const LoadedTerm<T, Factors>& term) {
          if constexpr (Factors == 1) {
            return term_of(term.loads[0][0]);
          } else {
            return term_of(term.loads[0][0], term.loads[1][0]);
          }
        });
      });
    }

    // 2. Combine the threads' sums, and store the result or add it to the total.
    if (share.mask != 0) add_across(sum, share.mask);
    if (!wanted || !share.is_leader()) continue;
    if (totals != nullptr) {
      SumAccess::carried(sum);
      totals[output].merge(sum);
    } else {
      problem.store(output, round_leading(take_leading(sum), problem.rounding));
    }
  }
}

}  // namespace gridstride::detail
