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

template <class Index>
struct MoveAxis {
  AxisFilter filter;
  kit::Divisor<Index> size;
  Index source_stride = 0;
  Index destination_stride = 0;
  int level = -1;
  /// For a fold: the results that have one term along this axis, at their own place.
  BandOf<Index> interior;

  /// The source of a result along this axis, or -1 if it has none or several.
  template <bool Folds>
  __device__ Index source_of(Index at) const {
    if (level < 0) return at;
    if constexpr (!Folds) return filter.pick(at);
    return at >= interior.first && at < interior.end() ? at + static_cast<Index>(filter.before)
                                                       : -1;
  }
};

/// Counts and offsets are in words.
template <class T, class Index>
struct Moves {
  Moves(const MovePlan& plan, const Resampling& problem)
      : source(static_cast<const T*>(problem.source)),
        destination(static_cast<T*>(problem.destination)),
        rank(static_cast<int>(plan.axes.size())),
        count(static_cast<Index>(plan.count)),
        total(plan.total),
        source_step(plan.source_step),
        steps(static_cast<int>(kit::ceil_div(plan.total, plan.count))) {
    std::int64_t inner_words = 1;
    for (int k = 0; k < rank; ++k) {
      const MovePlan::Axis& axis = plan.axes[k];
      const Band interior = axis.matrix.is_transposed ? axis.matrix.filter.interior() : Band();
      axes[k] = {axis.matrix.filter,
                 kit::Divisor<Index>(static_cast<Index>(std::min(axis.matrix.rows(), plan.count))),
                 static_cast<Index>(axis.source_stride),
                 static_cast<Index>(axis.destination_stride),
                 axis.level,
                 {static_cast<Index>(interior.first), static_cast<Index>(interior.count)}};
      if (inner_words * plan.word_bytes < kit::pack_bytes) inner_rank = k + 1;
      inner_words *= axis.matrix.rows();
    }
  }

  /// Calls `visit(axis, k, coordinate)` along some axes, for each `indices[k]`, and leaves the
  /// quotients.
  template <int Count, class Visit>
  __device__ void decompose(Index (&indices)[Count], int first_axis, int end_axis,
                            Visit visit) const {
#pragma unroll 1
    for (int axis = first_axis; axis < end_axis; ++axis) {
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        const kit::DivMod<Index> parts = axes[axis].size.divmod_small(indices[k]);
        indices[k] = parts.quotient;
        visit(axes[axis], k, parts.remainder);
      }
    }
  }

  /// The steps in which this word exists. Only the last step can be short.
  __device__ int steps_with(Index word) const {
    if (word >= count) return 0;
    return std::int64_t{steps - 1} * count + word < total ? steps : steps - 1;
  }

  const T* source;
  T* destination;
  MoveAxis<Index> axes[max_rank];
  int rank;
  /// The fewest innermost axes that hold a pack. A pack then meets at most two positions of the
  /// others.
  int inner_rank = 0;
  Index count;
  std::int64_t total;
  std::int64_t source_step;
  int steps;
};

/// A thread's pack of the destination.
template <class T, int Width>
struct OwnPack {
  using Word = kit::Pack<T, Width>;
  static constexpr int words = kit::Pack<T>::width / Width;

  template <bool Folds>
  __device__ void locate(const Moves<T, int>& moves) {
    first = static_cast<int>((blockIdx.x * move_threads + threadIdx.x) * words);
    steps = moves.steps_with(first + words - 1);
    int indices[words];
#pragma unroll
    for (int k = 0; k < words; ++k) indices[k] = first + k;
    moves.decompose(indices, 0, moves.inner_rank, [&](const MoveAxis<int>& axis, int k, int at) {
      const int source = axis.source_of<Folds>(at);
      missing |= source < 0 ? 1U << k : 0;
      offsets[k] += source * axis.source_stride;
    });

    constexpr int ends = kit::min(words, 2);
    int outer[ends];
    int outer_offsets[ends] = {};
    bool is_missing[ends] = {};
    outer[0] = indices[0];
    outer[ends - 1] = indices[words - 1];
    moves.decompose(outer, moves.inner_rank, moves.rank,
                    [&](const MoveAxis<int>& axis, int k, int at) {
                      const int source = axis.source_of<Folds>(at);
                      is_missing[k] |= source < 0;
                      outer_offsets[k] += source * axis.source_stride;
                    });
#pragma unroll
    for (int k = 0; k < words; ++k) {
      const bool is_first = indices[k] == indices[0];
      missing |= (is_first ? is_missing[0] : is_missing[ends - 1]) ? 1U << k : 0;
      offsets[k] += is_first ? outer_offsets[0] : outer_offsets[ends - 1];
      if ((missing >> k & 1) != 0 || steps == 0) offsets[k] = 0;
    }
  }

  /// Loads the pack in `move_round` steps, and stores `make_pack(words)` in each. The loads need no
  /// test, since what must not be loaded comes from a place that exists instead.
  template <class MakePack>
  __device__ void move(const Moves<T, int>& moves, int step, MakePack make_pack) const {
    Word loaded[move_round][words];
#pragma unroll
    for (int s = 0; s < move_round; ++s) {
      const auto own = static_cast<unsigned>(kit::max(kit::min(step + s, steps - 1), 0));
      const T* const source = opaque(moves.source + own * moves.source_step * Width);
#pragma unroll
      for (int k = 0; k < words; ++k)
        loaded[s][k] = Word::load(source + std::int64_t{offsets[k]} * Width);
    }
#pragma unroll
    for (int s = 0; s < move_round; ++s) {
      const kit::Pack<T> pack = make_pack(loaded[s]);
      if (step + s < steps)
        pack.store(moves.destination + (std::int64_t{step + s} * moves.count + first) * Width);
    }
  }

  /// Whether the destination ends inside the pack, in the last step.
  __device__ bool is_cut(const Moves<T, int>& moves) const {
    return moves.steps_with(first) > steps;
  }

  int first;
  /// Those in which the whole pack exists.
  int steps;
  int offsets[words] = {};
  /// A bit for each word that has no single source.
  unsigned missing = 0;
};

/// Calls `visit(index)` for this thread's words of the whole destination.
template <class T, class Visit>
__device__ void for_each_word(const Moves<T, std::int64_t>& moves, Visit visit) {
  const std::int64_t first = std::int64_t{blockIdx.x} * move_threads + threadIdx.x;
  for (std::int64_t index = first; index < moves.total;
       index += std::int64_t{gridDim.x} * move_threads)
    visit(index);
}

}  // namespace gridstride::detail
