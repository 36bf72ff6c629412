// The kernels that copy each result from one place of the source, or fill in a constant: padding
// and the nearest modes. They move bits, so T is an unsigned integer. moves.cuh has the method.
#include "gridstride/kit/detail/bits.hpp"
#include "ops/resample/cuda/moves.cuh"

namespace gridstride::detail {
namespace {

template <class Index>
struct PickRule {
  struct Origin {
    __device__ void join(const Origin& other) {
      offset += other.offset;
      signs |= other.signs;
    }
    __device__ bool is_constant() const { return signs < 0; }

    Index offset = 0;
    Index signs = 0;
  };

  PickRule() = default;
  explicit PickRule(const AxisFilter& filter) : picker(filter.picker<Index>()) {}

  __device__ void add(Origin& origin, Index at, Index stride) const {
    const Index picked = picker(at);
    origin.join({picked * stride, picked});
  }

  Picker<Index> picker;
};

template <class T, class Index>
using Picks = Moves<T, Index, PickRule<Index>>;

template <int Width, class T, class Index>
__device__ void pick_word(const Picks<T, Index>& picks, T fill, Index index, int step) {
  Index indices[1] = {index};
  typename PickRule<Index>::Origin origin;
  std::int64_t target = std::int64_t{step} * picks.count;
  picks.decompose(indices, 0, picks.rank, [&](const auto& axis, int, Index at) {
    axis.rule.add(origin, at, axis.source_stride);
    target += at * axis.destination_stride;
  });
  using Word = kit::Pack<T, Width>;
  const Word word =
      origin.is_constant()
          ? Word::of([&](int) { return fill; })
          : Word::load(picks.source + (step * picks.source_step + origin.offset) * Width);
  word.store(picks.destination + target * Width);
}

template <class T, int Width>
__global__ void __launch_bounds__(move_threads)
    pick_words(T fill, const __grid_constant__ Picks<T, std::int64_t> picks) {
  for_each_word(picks.count, [&](std::int64_t index) { pick_word<Width>(picks, fill, index, 0); });
}

template <class T, int Width>
__global__ void __launch_bounds__(move_threads)
    pick_packs(T fill, const __grid_constant__ Picks<T, int> picks) {
  using Pack = kit::Pack<T>;
  using Own = OwnPack<T, Width, PickRule<int>>;

  // 1. Find the source of each word. One that takes the constant loads the first of the source
  // instead.
  const Own own(picks);
  int offsets[Own::words];
#pragma unroll
  for (int k = 0; k < Own::words; ++k)
    offsets[k] = own.origins[k].is_constant() ? 0 : own.origins[k].offset;
  const Pack mask = Pack::of(
      [&](int i) { return from_bits<T>(own.origins[i / Width].is_constant() ? ~0ULL : 0); });
  const Pack constant = Pack::of([&](int) { return fill; });

  // 2. Load the pack in several steps at once, and store it.
  constexpr int round = move_round(sizeof(T) * Width, false);
#pragma unroll 1
  for (int step = 0; step < own.steps; step += round) {
    typename Own::Word words[round][Own::words];
#pragma unroll
    for (int s = 0; s < round; ++s) {
      const T* const source = own.source_in(step + s);
#pragma unroll
      for (int k = 0; k < Own::words; ++k) words[s][k] = Own::load(source, offsets[k]);
    }
#pragma unroll
    for (int s = 0; s < round; ++s) {
      Pack pack = Pack::of([&](int i) { return words[s][i / Width][i % Width]; });
#pragma unroll
      for (int k = 0; k < 4; ++k)
        pack.words[k] = (pack.words[k] & ~mask.words[k]) | (constant.words[k] & mask.words[k]);
      own.store(step + s, pack);
    }
  }

  // 3. Move the words of a pack that the end of the destination cuts short.
#pragma unroll 1
  for (int word = own.first; picks.steps_with(word) > own.steps; ++word)
    pick_word<Width>(picks, fill, word, own.steps);
}

}  // namespace

void launch_pick(const Call& call, const MovePlan& plan, const Resampling& problem) {
  dispatch(problem.source_type, [&]<class Element>(Element) {
    using T = BitsOf<Element>;
    constexpr int pack = kit::Pack<T>::width;
    const bool is_wide = plan.word_bytes == kit::pack_bytes;
    const auto fill = static_cast<T>(problem.fill);
    if (plan.is_packed) {
      kit::launch(call.name(), is_wide ? pick_packs<T, pack> : pick_packs<T, 1>, plan.launch,
                  call.stream().handle, fill, Picks<T, int>(plan, problem));
    } else {
      kit::launch(call.name(), is_wide ? pick_words<T, pack> : pick_words<T, 1>, plan.launch,
                  call.stream().handle, fill, Picks<T, std::int64_t>(plan, problem));
    }
  });
}

}  // namespace gridstride::detail
