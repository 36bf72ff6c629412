// The kernel that moves values, for padding and the nearest modes, and that folds padding's gradient.
//
// Padded rows are seldom whole packs, so the kernel ignores rows. A thread owns one aligned pack of the
// destination, and finds the source of each of its words once. It then takes the same pack in several
// steps, each a whole number of planes further on.
//
// A fold is the same move wherever a result has one term. The block lists its other results, which lie
// along the borders, and shares those out afresh, so that no warp waits for a few of its lanes.
#include "ops/resample/cuda/sweep.cuh"
#include "traverse/bits.hpp"

namespace gridstride::detail {
namespace {

template <class T, class Index>
struct Moves {
  struct Axis {
    AxisFilter filter;
    kit::Divisor<Index> size;
    Index source_stride = 0;
    Index destination_stride = 0;
    int level = -1;
    /// For a fold: the results that have one term along this axis, at their own place.
    BandOf<Index> interior;

    __device__ Index only_term(Index at) const {
      return at >= interior.first && at < interior.end() ? at + static_cast<Index>(filter.before) : -1;
    }
  };

  const T* source;
  T* destination;
  Axis axes[max_rank];
  int rank;
  /// For a fold: its axes, in the order of additions. Missing ones are identities.
  Axis folded[3];
  /// These three count words.
  Index count;
  std::int64_t total;
  std::int64_t source_step;
  int steps;
  T fill;

  /// Calls `visit(axis, k, coordinate)` along each axis, for each word `indices[k]` of a step.
  template <int Count, class Visit>
  __device__ void decompose(Index (&indices)[Count], Visit visit) const {
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        const kit::DivMod<Index> parts = axes[axis].size.divmod_small(indices[k]);
        indices[k] = parts.quotient;
        visit(axes[axis], k, parts.remainder);
      }
    }
  }
};

/// Writes one result of a fold, in `count` steps from `step` on. It is a word of `Width` elements.
template <int Width, int Steps, class T, class Index>
__device__ void fold_word(const Moves<T, Index>& moves, Index index, int step, int count) {
  using Real = kit::Wide<T>;
  using Axis = typename Moves<T, Index>::Axis;
  struct Sums {
    Real of[Steps][Width] = {};
  };
  Index indices[1] = {index};
  Index coordinates[3] = {};
  Index from = 0;
  Index to = 0;
  moves.decompose(indices, [&](const Axis& axis, int, Index at) {
    to += at * axis.destination_stride;
    if (axis.level < 0) from += at * axis.source_stride;
#pragma unroll
    for (int level = 0; level < 3; ++level) coordinates[level] = axis.level == level ? at : coordinates[level];
  });

  // The sum of `term(offset)` over the outputs that pick this result along one axis.
  const auto add_along = [&](int level, Index offset, auto term) {
    const Axis& axis = moves.folded[level];
    if (axis.level < 0) return term(offset);
    Sums sums;
#pragma unroll 1
    for (int run = 0; run < 3; ++run) {
      const auto pickers = axis.filter.pickers(coordinates[level], run);
#pragma unroll 1
      for (Index at = pickers.first; at < pickers.end(); ++at) {
        const Sums added = term(offset + at * axis.source_stride);
#pragma unroll
        for (int i = 0; i < Steps * Width; ++i) sums.of[i / Width][i % Width] += added.of[i / Width][i % Width];
      }
    }
    return sums;
  };
  const auto load = [&](Index offset) {
    Sums values;
#pragma unroll
    for (int k = 0; k < Steps; ++k) {
      if (k >= count) continue;
      const auto word = kit::Pack<T, Width>::load(moves.source + ((step + k) * moves.source_step + offset) * Width);
#pragma unroll
      for (int i = 0; i < Width; ++i) values.of[k][i] = word.wide(i);
    }
    return values;
  };
  const Sums sums = add_along(2, from, [&](Index outer) {
    return add_along(1, outer, [&](Index inner) { return add_along(0, inner, load); });
  });
#pragma unroll
  for (int k = 0; k < Steps; ++k) {
    if (k >= count) continue;
    kit::Pack<T, Width>::narrowed([&](int i) { return finish(sums.of[k][i]); })
        .store(moves.destination + (std::int64_t{step + k} * moves.count + to) * Width);
  }
}

/// Writes one word of a move.
template <int Width, class T, class Index>
__device__ void move_word(const Moves<T, Index>& moves, Index index, int step) {
  Index indices[1] = {index};
  std::int64_t from = step * moves.source_step;
  std::int64_t to = std::int64_t{step} * moves.count;
  bool is_inside = true;
  moves.decompose(indices, [&](const auto& axis, int, Index at) {
    const Index picked = axis.level < 0 ? at : axis.filter.pick(at);
    is_inside = is_inside && picked >= 0;
    from += picked * axis.source_stride;
    to += at * axis.destination_stride;
  });
  using Word = kit::Pack<T, Width>;
  const Word word = is_inside ? Word::load(moves.source + from * Width) : Word::of([&](int) { return moves.fill; });
  word.store(moves.destination + to * Width);
}

/// For any strides and sizes: a thread writes one word at a time.
template <class T, int Width, bool Folds>
__global__ void __launch_bounds__(move_threads) move_words(const __grid_constant__ Moves<T, std::int64_t> moves) {
  const std::int64_t first = std::int64_t{blockIdx.x} * move_threads + threadIdx.x;
  for (std::int64_t index = first; index < moves.total; index += std::int64_t{gridDim.x} * move_threads) {
    if constexpr (Folds) {
      fold_word<Width, 1>(moves, index, 0, 1);
    } else {
      move_word<Width>(moves, index, 0);
    }
  }
}

/// A word is `Width` elements, which is one or a whole pack.
template <class T, int Width, bool Folds>
__global__ void __launch_bounds__(move_threads) move_packs(const __grid_constant__ Moves<T, int> moves) {
  using Pack = kit::Pack<T>;
  using Word = kit::Pack<T, Width>;
  constexpr int words = Pack::width / Width;
  __shared__ std::uint16_t borders[Folds ? move_threads * words : 1];
  __shared__ int border_count;
  const auto block_first = static_cast<int>(blockIdx.x * move_threads * words);
  const auto first = static_cast<int>(block_first + threadIdx.x * words);
  // The steps in which the words up to `last` exist. Only the last step can be short.
  const auto steps_with = [&](int last) {
    return last >= moves.count ? 0 : moves.steps - (std::int64_t{moves.steps - 1} * moves.count + last >= moves.total ? 1 : 0);
  };
  const int own_steps = steps_with(first + words - 1);

  // 1. Find the source of each word. A constant has none, and neither has a border of a fold.
  int indices[words];
  int offsets[words] = {};
  unsigned missing = 0;
#pragma unroll
  for (int k = 0; k < words; ++k) indices[k] = first + k;
  moves.decompose(indices, [&](const auto& axis, int k, int at) {
    const int picked = axis.level < 0 ? at : Folds ? axis.only_term(at) : axis.filter.pick(at);
    if (picked < 0) missing |= 1U << k;
    offsets[k] += picked * axis.source_stride;
  });

  // 2. List the borders. The pack that the destination's end cuts short is treated as one.
  const bool is_cut = steps_with(first) > own_steps;
  if constexpr (Folds) {
    if (threadIdx.x == 0) border_count = 0;
    __syncthreads();
    const unsigned listed = is_cut ? (1U << words) - 1 : own_steps > 0 ? missing : 0;
    int place = listed != 0 ? atomicAdd(&border_count, __popc(listed)) : 0;
#pragma unroll
    for (int k = 0; k < words; ++k) {
      if ((listed >> k & 1) != 0) borders[place++] = threadIdx.x * words + k;
    }
  } else if (is_cut) {
    for (int k = 0; steps_with(first + k) > own_steps; ++k) move_word<Width>(moves, first + k, own_steps);
  }

  // A thread's loads need no test: what it must not load comes from a place that exists.
#pragma unroll
  for (int k = 0; k < words; ++k) offsets[k] = (missing >> k & 1) != 0 || own_steps == 0 ? 0 : offsets[k];
  const Pack constants = Pack::of([&](int i) { return from_bits<T>((missing >> i / Width & 1) != 0 ? ~0ULL : 0); });
  const Pack fill = Pack::of([&](int) { return moves.fill; });
#pragma unroll 1
  for (int step = 0; step < moves.steps; step += move_round) {
    // 3. Load the pack in several steps, and store it.
    Word loaded[move_round][words];
#pragma unroll
    for (int s = 0; s < move_round; ++s) {
      const auto own = static_cast<unsigned>(kit::max(kit::min(step + s, own_steps - 1), 0));
      const T* const source = opaque(moves.source + own * moves.source_step * Width);
#pragma unroll
      for (int k = 0; k < words; ++k) loaded[s][k] = Word::load(source + std::int64_t{offsets[k]} * Width);
    }
#pragma unroll
    for (int s = 0; s < move_round; ++s) {
      Pack pack;
      if constexpr (Folds) {
        pack = Pack::narrowed([&](int i) { return finish(loaded[s][i / Width].wide(i % Width)); });
      } else {
        pack = Pack::of([&](int i) { return loaded[s][i / Width][i % Width]; });
#pragma unroll
        for (int w = 0; w < 4; ++w) pack.words[w] = (pack.words[w] & ~constants.words[w]) | (fill.words[w] & constants.words[w]);
      }
      if (step + s < own_steps) pack.store(moves.destination + (std::int64_t{step + s} * moves.count + first) * Width);
    }

    // 4. Write the borders over what was stored for them.
    if constexpr (Folds) {
      __syncthreads();
      // An element shares its index arithmetic among the steps. A pack has the registers for only one.
      constexpr int parts = Width == 1 ? 1 : move_round;
#pragma unroll 1
      for (auto k = static_cast<int>(threadIdx.x); k < border_count * parts; k += move_threads) {
        const int index = block_first + borders[k / parts];
        const int own = step + k % parts;
        fold_word<Width, move_round / parts>(moves, index, own, steps_with(index) - own);
      }
    }
  }
}

template <class T, class Index>
Moves<T, Index> make_moves(const MovePlan& plan, const Resampling& problem) {
  Moves<T, Index> moves{.source = static_cast<const T*>(problem.source),
                        .destination = static_cast<T*>(problem.destination),
                        .rank = static_cast<int>(plan.axes.size()),
                        .count = static_cast<Index>(plan.count),
                        .total = plan.total,
                        .source_step = plan.source_step,
                        .steps = static_cast<int>(kit::ceil_div(plan.total, plan.count)),
                        .fill = from_bits<T>(problem.fill)};
  for (int k = 0; k < moves.rank; ++k) {
    const MovePlan::Axis& axis = plan.axes[k];
    moves.axes[k] = {axis.matrix.filter, kit::Divisor<Index>(static_cast<Index>(std::min(axis.matrix.rows(), plan.count))),
                     static_cast<Index>(axis.source_stride), static_cast<Index>(axis.destination_stride), axis.level};
    if (axis.level < 0 || !axis.matrix.is_transposed) continue;
    const Band interior = axis.matrix.filter.interior();
    moves.axes[k].interior = {static_cast<Index>(interior.first), static_cast<Index>(interior.count)};
    moves.folded[axis.level] = moves.axes[k];
  }
  return moves;
}

template <class T, bool Folds>
void launch_for(const Call& call, const MovePlan& plan, const Resampling& problem) {
  constexpr int pack = kit::Pack<T>::width;
  const bool is_wide = plan.word_bytes == kit::pack_bytes;
  if (plan.is_packed) {
    kit::launch(call.name(), is_wide ? move_packs<T, pack, Folds> : move_packs<T, 1, Folds>, plan.launch, call.stream().handle, make_moves<T, int>(plan, problem));
  } else {
    kit::launch(call.name(), is_wide ? move_words<T, pack, Folds> : move_words<T, 1, Folds>, plan.launch, call.stream().handle, make_moves<T, std::int64_t>(plan, problem));
  }
}

}  // namespace

void launch_moves(const Call& call, const MovePlan& plan, const Resampling& problem) {
  if (problem.folds()) return dispatch_float(problem.source_type, [&]<class T>(T) { launch_for<T, true>(call, plan, problem); });
  dispatch(problem.source_type, [&]<class T>(T) { launch_for<BitsOf<T>, false>(call, plan, problem); });
}

}  // namespace gridstride::detail
