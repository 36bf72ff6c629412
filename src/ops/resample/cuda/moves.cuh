// What the kernels of pick.cu and fold.cu share.
//
// Padded rows are seldom whole packs, so these kernels ignore rows. A thread owns one aligned pack
// of the destination, and finds the source of each of its words once. It then takes the same pack
// in several steps, each a whole number of planes further on. A word is `Width` elements: one, or a
// whole pack.
//
// Where the destination is not dense or too large, a second kernel writes one word at a time.
#pragma once

#include "ops/resample/cuda/common.cuh"

namespace gridstride::detail {

/// Counts and offsets are in words. `Rule` is made from an axis's filter, and its `add(origin,
/// position, stride)` adds that axis's part to a `Rule::Origin`, which says where a result comes
/// from.
///
/// Every block of the first wave waits for these arguments, line by line, so they are kept small.
template <class T, class Index, class Rule>
struct Moves {
  using Origin = typename Rule::Origin;

  struct Axis {
    kit::Divisor<Index> size;
    Index source_stride = 0;
    Index destination_stride = 0;
    /// See `MovePlan::Axis::level`.
    int level = -1;
    Rule rule;
  };

  Moves(const MovePlan& plan, const Resampling& problem)
      : source(static_cast<const T*>(problem.source)),
        destination(static_cast<T*>(problem.destination)),
        source_step(plan.source_step),
        count(static_cast<Index>(plan.count)),
        steps(static_cast<int>(kit::ceil_div(plan.total, plan.count))),
        last_count(static_cast<Index>(plan.total - (steps - 1) * plan.count)),
        rank(static_cast<int>(plan.axes.size())) {
    std::int64_t inner_words = 1;
    for (int k = 0; k < rank; ++k) {
      const MovePlan::Axis& axis = plan.axes[k];
      axes[k] = {kit::Divisor<Index>(static_cast<Index>(std::min(axis.matrix.rows(), plan.count))),
                 static_cast<Index>(axis.source_stride),
                 static_cast<Index>(axis.destination_stride), axis.level, Rule(axis.matrix.filter)};
      if (inner_words * plan.word_bytes < kit::pack_bytes) inner_rank = k + 1;
      inner_words *= axis.matrix.rows();
    }
  }

  /// Calls `visit(axis, k, position)` along some axes, for each `indices[k]`, and leaves the
  /// quotients.
  template <int Count, class Visit>
  __device__ void decompose(Index (&indices)[Count], int first_axis, int end_axis,
                            Visit visit) const {
#pragma unroll 1
    for (int axis = first_axis; axis < end_axis; ++axis) {
      const Axis own = axes[axis];
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        const kit::DivMod<Index> parts = own.size.divmod_small(indices[k]);
        indices[k] = parts.quotient;
        visit(own, k, parts.remainder);
      }
    }
  }

  template <int Count>
  __device__ void add_origins(Index (&indices)[Count], int first_axis, int end_axis,
                              Origin (&origins)[Count]) const {
    decompose(indices, first_axis, end_axis, [&](const Axis& axis, int k, Index at) {
      axis.rule.add(origins[k], at, axis.source_stride);
    });
  }

  /// The steps in which this word exists.
  __device__ int steps_with(Index word) const {
    return word < last_count ? steps : word < count ? steps - 1 : 0;
  }

  const T* source;
  T* destination;
  std::int64_t source_step;
  /// The words of a step. Only the last step can have fewer.
  Index count;
  int steps;
  Index last_count;
  int rank;
  /// The fewest innermost axes that hold a pack. A pack then meets at most two positions of the
  /// others.
  int inner_rank = 0;
  Axis axes[max_rank];
};

/// A thread's pack of the destination.
template <class T, int Width, class Rule>
struct OwnPack {
  using Word = kit::Pack<T, Width>;
  using Origin = typename Rule::Origin;
  static constexpr int words = kit::Pack<T>::width / Width;

  __device__ explicit OwnPack(const Moves<T, int, Rule>& all)
      : moves(all),
        first(static_cast<int>((blockIdx.x * move_threads + threadIdx.x) * words)),
        steps(moves.steps_with(first + words - 1)) {
    int indices[words];
#pragma unroll
    for (int k = 0; k < words; ++k) indices[k] = first + k;
    moves.add_origins(indices, 0, moves.inner_rank, origins);

    constexpr int ends = kit::min(words, 2);
    int outer_indices[ends];
    Origin outer[ends];
    outer_indices[0] = indices[0];
    outer_indices[ends - 1] = indices[words - 1];
    moves.add_origins(outer_indices, moves.inner_rank, moves.rank, outer);
#pragma unroll
    for (int k = 0; k < words; ++k)
      origins[k].join(indices[k] == indices[0] ? outer[0] : outer[ends - 1]);
  }

  /// The source in one step. A step that the pack lacks repeats another, so that loads need no
  /// test.
  __device__ const T* source_in(int step) const {
    const auto own = static_cast<unsigned>(kit::max(kit::min(step, steps - 1), 0));
    return opaque(moves.source + own * moves.source_step * Width);
  }

  __device__ static Word load(const T* source, int offset) {
    return Word::load(source + std::int64_t{offset} * Width);
  }

  __device__ void store(int step, const kit::Pack<T>& pack) const {
    if (step < steps)
      pack.store(moves.destination + (std::int64_t{step} * moves.count + first) * Width);
  }

  const Moves<T, int, Rule>& moves;
  int first;
  /// The steps in which the whole pack exists.
  int steps;
  Origin origins[words];
};

/// Calls `visit(index)` for this thread's words, out of `count`.
template <class Visit>
__device__ void for_each_word(std::int64_t count, Visit visit) {
  const std::int64_t first = std::int64_t{blockIdx.x} * move_threads + threadIdx.x;
  for (std::int64_t index = first; index < count; index += std::int64_t{gridDim.x} * move_threads)
    visit(index);
}

}  // namespace gridstride::detail
