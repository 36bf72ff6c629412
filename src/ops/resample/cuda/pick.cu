// The kernels that copy each result from one place of the source, or fill in a constant: padding
// and the nearest modes. They move bits, so T is an unsigned integer. moves.cuh has the method.
#include "ops/resample/cuda/moves.cuh"
#include "traverse/bits.hpp"

namespace gridstride::detail {
namespace {

template <int Width, class T, class Index>
__device__ void pick_word(const Moves<T, Index>& moves, T fill, Index index, int step) {
  Index indices[1] = {index};
  std::int64_t from = step * moves.source_step;
  std::int64_t to = std::int64_t{step} * moves.count;
  bool is_inside = true;
  moves.decompose(indices, 0, moves.rank, [&](const MoveAxis<Index>& axis, int, Index at) {
    const Index source = axis.template source_of<false>(at);
    is_inside = is_inside && source >= 0;
    from += source * axis.source_stride;
    to += at * axis.destination_stride;
  });
  using Word = kit::Pack<T, Width>;
  const Word word =
      is_inside ? Word::load(moves.source + from * Width) : Word::of([&](int) { return fill; });
  word.store(moves.destination + to * Width);
}

template <class T, int Width>
__global__ void __launch_bounds__(move_threads)
    pick_words(const __grid_constant__ Moves<T, std::int64_t> moves, T fill) {
  for_each_word(moves, [&](std::int64_t index) { pick_word<Width>(moves, fill, index, 0); });
}

template <class T, int Width>
__global__ void __launch_bounds__(move_threads)
    pick_packs(const __grid_constant__ Moves<T, int> moves, T fill) {
  using Pack = kit::Pack<T>;

  // 1. Find the source of each word, and mark the bits that take the constant.
  OwnPack<T, Width> own;
  own.template locate<false>(moves);
  const Pack mask = Pack::of(
      [&](int i) { return from_bits<T>((own.missing >> i / Width & 1) != 0 ? ~0ULL : 0); });
  const Pack constant = Pack::of([&](int) { return fill; });

  // 2. Move the pack in each step.
#pragma unroll 1
  for (int step = 0; step < own.steps; step += move_round) {
    own.move(moves, step, [&](const auto& words) {
      Pack pack = Pack::of([&](int i) { return words[i / Width][i % Width]; });
#pragma unroll
      for (int k = 0; k < 4; ++k)
        pack.words[k] = (pack.words[k] & ~mask.words[k]) | (constant.words[k] & mask.words[k]);
      return pack;
    });
  }

  // 3. Move the words of a pack that the end of the destination cuts short.
#pragma unroll 1
  for (int word = own.first; moves.steps_with(word) > own.steps; ++word)
    pick_word<Width>(moves, fill, word, own.steps);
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
                  call.stream().handle, Moves<T, int>(plan, problem), fill);
    } else {
      kit::launch(call.name(), is_wide ? pick_words<T, pack> : pick_words<T, 1>, plan.launch,
                  call.stream().handle, Moves<T, std::int64_t>(plan, problem), fill);
    }
  });
}

}  // namespace gridstride::detail
