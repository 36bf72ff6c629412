// The kernels that fold the gradient of padding back onto the input.
//
// Nearly every result has one term, so a fold starts as a move; moves.cuh has the method. The other
// results lie along the borders, a few in almost every warp. The warp lists them with their terms,
// once, and shares the list out among its lanes. After each round of moves it writes their sums
// over what the move has stored.
#include "ops/resample/cuda/moves.cuh"

namespace gridstride::detail {
namespace {

/// Up to three axes are folded. Level 0 is the one that is added first.
constexpr int levels = 3;

template <class T, class Index>
struct Fold : Moves<T, Index> {
  Fold(const MovePlan& plan, const Resampling& problem) : Moves<T, Index>(plan, problem) {
    for (const MovePlan::Axis& axis : plan.axes) {
      if (axis.level >= 0)
        two_steps[axis.level] =
            static_cast<Index>(axis.matrix.filter.two_picker_steps() * axis.source_stride);
    }
  }

  /// For each level: the offset from any term to the one after the next.
  Index two_steps[levels] = {};
};

/// The terms of one result.
template <class Index>
struct FoldTerms {
  Index first = 0;
  /// For each level: the offset from the first term to the second, and the number of terms.
  Index steps[levels] = {};
  std::uint8_t counts[levels] = {1, 1, 1};
  /// The result's place among the words of its warp.
  std::uint8_t word = 0;
};

/// Returns the result's offset in the destination.
template <class T, class Index>
__device__ Index find_terms(const Fold<T, Index>& fold, Index index, FoldTerms<Index>& terms) {
  Index indices[1] = {index};
  Index target = 0;
  fold.decompose(indices, 0, fold.rank, [&](const MoveAxis<Index>& axis, int, Index at) {
    target += at * axis.destination_stride;
    Index first = axis.template source_of<true>(at);
    if (first < 0) {
      Index count = 0;
      Index step = 1;
#pragma unroll
      for (int run = 0; run < 3; ++run) {
        const BandOf<Index> pickers = axis.filter.pickers(at, run);
        if (pickers.count > 0 && count == 0) first = pickers.first;
        if (pickers.count > 0 && count == 1) step = pickers.first - first;
        count += pickers.count;
      }
#pragma unroll
      for (int level = 0; level < levels; ++level) {
        terms.steps[level] = level == axis.level ? step * axis.source_stride : terms.steps[level];
        terms.counts[level] =
            level == axis.level ? static_cast<std::uint8_t>(count) : terms.counts[level];
      }
    }
    terms.first += first * axis.source_stride;
  });
  return target;
}

/// One word in `Steps` steps.
template <class Real, int Width, int Steps>
struct FoldSums {
  Real of[Steps][Width] = {};
};

/// Adds along the levels up to `Level`. Below level 0 it loads a term, from each of the `sources`.
template <int Level, int Width, int Steps, class T, class Index>
__device__ FoldSums<kit::Wide<T>, Width, Steps> add_terms(const Fold<T, Index>& fold,
                                                          const FoldTerms<Index>& terms,
                                                          const T* const (&sources)[Steps],
                                                          Index offset) {
  FoldSums<kit::Wide<T>, Width, Steps> sums;
  if constexpr (Level < 0) {
    kit::Pack<T, Width> words[Steps];
#pragma unroll
    for (int s = 0; s < Steps; ++s)
      words[s] = kit::Pack<T, Width>::load(sources[s] + std::int64_t{offset} * Width);
#pragma unroll
    for (int i = 0; i < Steps * Width; ++i)
      sums.of[i / Width][i % Width] = words[i / Width].wide(i % Width);
  } else {
    Index step = terms.steps[Level];
#pragma unroll 1
    for (int left = terms.counts[Level]; left > 0; --left) {
      const auto added = add_terms<Level - 1, Width>(fold, terms, sources, offset);
#pragma unroll
      for (int i = 0; i < Steps * Width; ++i)
        sums.of[i / Width][i % Width] += added.of[i / Width][i % Width];
      offset += step;
      step = fold.two_steps[Level] - step;
    }
  }
  return sums;
}

/// Writes a result in up to `Steps` steps, from `step` to before `end`.
template <int Width, int Steps, class T, class Index>
__device__ void fold_word(const Fold<T, Index>& fold, const FoldTerms<Index>& terms, Index target,
                          int step, int end) {
  if (step >= end) return;
  const T* sources[Steps];
#pragma unroll
  for (int s = 0; s < Steps; ++s)
    sources[s] = opaque(fold.source + static_cast<unsigned>(kit::min(step + s, end - 1)) *
                                          fold.source_step * Width);
  const auto sums = add_terms<levels - 1, Width>(fold, terms, sources, terms.first);
#pragma unroll
  for (int s = 0; s < Steps; ++s) {
    const auto word = kit::Pack<T, Width>::narrowed([&](int i) { return finish(sums.of[s][i]); });
    if (step + s < end)
      word.store(fold.destination + (std::int64_t{step + s} * fold.count + target) * Width);
  }
}

template <class T, int Width>
__global__ void __launch_bounds__(move_threads)
    fold_words(const __grid_constant__ Fold<T, std::int64_t> fold) {
  for_each_word(fold, [&](std::int64_t index) {
    FoldTerms<std::int64_t> terms;
    const std::int64_t target = find_terms(fold, index, terms);
    fold_word<Width, 1>(fold, terms, target, 0, 1);
  });
}

template <class T, int Width>
__global__ void __launch_bounds__(move_threads)
    fold_packs(const __grid_constant__ Fold<T, int> fold) {
  constexpr int words = OwnPack<T, Width>::words;
  struct Borders {
    int count;
    alignas(int) unsigned char terms[sizeof(FoldTerms<int>) * kit::warp_size * words];
  };
  __shared__ Borders all_borders[move_threads / kit::warp_size];
  Borders& borders = all_borders[threadIdx.x / kit::warp_size];
  auto* const listed = reinterpret_cast<FoldTerms<int>*>(borders.terms);
  const auto lane = static_cast<int>(threadIdx.x % kit::warp_size);

  // 1. Find the term of each word that has just one, and list the others. A pack that the end of
  // the destination cuts short is listed whole.
  OwnPack<T, Width> own;
  own.template locate<true>(fold);
  const int warp_first = own.first - lane * words;
  const unsigned is_border = own.is_cut(fold) ? (1U << words) - 1 : own.steps > 0 ? own.missing : 0;
  if (lane == 0) borders.count = 0;
  __syncwarp();
  int place = is_border != 0 ? atomicAdd(&borders.count, __popc(is_border)) : 0;
#pragma unroll
  for (int k = 0; k < words; ++k) {
    if ((is_border >> k & 1) != 0) listed[place++].word = lane * words + k;
  }
  __syncwarp();

  // 2. Find the terms of the listed words.
  const int border_count = borders.count;
#pragma unroll 1
  for (int k = lane; k < border_count; k += kit::warp_size) {
    FoldTerms<int> terms{.word = listed[k].word};
    find_terms(fold, warp_first + terms.word, terms);
    listed[k] = terms;
  }

#pragma unroll 1
  for (int step = 0; step < fold.steps; step += move_round) {
    // 3. Move the packs.
    own.move(fold, step, [&](const auto& loaded) {
      return kit::Pack<T>::narrowed(
          [&](int i) { return finish(loaded[i / Width].wide(i % Width)); });
    });
    __syncwarp();

    // 4. Add the borders. A word of one element does so for all the steps at once, and a pack,
    // which needs more registers, for one at a time.
    constexpr int parts = Width == 1 ? 1 : move_round;
#pragma unroll 1
    for (int k = lane; k < border_count * parts; k += kit::warp_size) {
      const FoldTerms<int> terms = listed[parts == 1 ? k : k % border_count];
      const int target = warp_first + terms.word;
      fold_word<Width, move_round / parts>(
          fold, terms, target, step + (parts == 1 ? 0 : k / border_count), fold.steps_with(target));
    }
  }
}

}  // namespace

void launch_fold(const Call& call, const MovePlan& plan, const Resampling& problem) {
  dispatch_float(problem.source_type, [&]<class T>(T) {
    constexpr int pack = kit::Pack<T>::width;
    const bool is_wide = plan.word_bytes == kit::pack_bytes;
    if (plan.is_packed) {
      kit::launch(call.name(), is_wide ? fold_packs<T, pack> : fold_packs<T, 1>, plan.launch,
                  call.stream().handle, Fold<T, int>(plan, problem));
    } else {
      kit::launch(call.name(), is_wide ? fold_words<T, pack> : fold_words<T, 1>, plan.launch,
                  call.stream().handle, Fold<T, std::int64_t>(plan, problem));
    }
  });
}

}  // namespace gridstride::detail
