// The kernels that fold the gradient of padding back onto the input.
//
// Most results have one term, and most of the others, which lie along the borders, have two. A
// thread finds and adds those as it would move them; moves.cuh has the method. That leaves the
// corners, and the edges of a wide replication. A warp that has any lists them with their terms,
// once, and shares the list out among its lanes. After each round of steps it writes their sums
// over what the threads have stored.
#include "ops/resample/cuda/moves.cuh"
#include "traverse/lanes.cuh"

namespace gridstride::detail {
namespace {

/// Up to three axes are folded. Level 0 is the one that is added first.
constexpr int levels = 3;

/// Finds the terms of a result that has one or two.
template <class Index>
struct FoldRule {
  struct Origin {
    __device__ void join(const Origin& other) {
      offset += other.offset;
      to_second += other.to_second;
      extras += other.extras;
    }

    /// The term at the result's own place, and the offset from there to the other one.
    Index offset = 0;
    Index to_second = 0;
    /// The terms after the first. It is 2 or more for any result that this rule cannot find.
    int extras = 0;
  };

  /// The inputs that are copied into the padding on one side, and how often. Input i has a copy at
  /// `distance + slope * i` from its own place.
  struct Copies {
    Index first = 0;
    Index count = 0;
    Index distance = 0;
    int times = 0;
  };

  FoldRule() = default;
  explicit FoldRule(const AxisFilter& filter)
      : before(static_cast<Index>(filter.before)),
        first_kept(static_cast<Index>(filter.kept().first)),
        kept(static_cast<Index>(filter.kept().count)),
        slope(filter.kind == Filter::reflect ? -2 : 0) {
    for (const int side : {0, 1}) {
      const Band copied = filter.copied(side == 0);
      if (copied.count == 0) continue;
      const std::int64_t amount = side == 0 ? filter.before : filter.after();
      const std::int64_t away = filter.kind == Filter::circular ? kept : 1;
      const std::int64_t distance = filter.kind == Filter::reflect
                                        ? 2 * (filter.input_size - 1) * side
                                    : side == 0 ? -away
                                                : away;
      sides[side] = {static_cast<Index>(copied.first), static_cast<Index>(copied.count),
                     static_cast<Index>(distance),
                     filter.kind == Filter::replicate ? static_cast<int>(amount) : 1};
    }
  }

  __device__ void add(Origin& origin, Index at, Index stride) const {
    const auto is_in = [&](Index first, Index count) {
      using Unsigned = std::make_unsigned_t<Index>;
      return static_cast<Unsigned>(at - first) < static_cast<Unsigned>(count);
    };
    origin.offset += (at + before) * stride;
    origin.extras += is_in(first_kept, kept) ? 0 : 2;
#pragma unroll
    for (const Copies& side : sides) {
      const Index to_copy = side.distance + slope * at;
      const bool is_copied = is_in(side.first, side.count);
      origin.to_second += (is_copied ? to_copy : 0) * stride;
      origin.extras += is_copied ? side.times : 0;
    }
  }

  Index before = 0;
  Index first_kept = 0;
  Index kept = 0;
  Index slope = 0;
  Copies sides[2];
};

template <class T, class Index>
struct Fold : Moves<T, Index, FoldRule<Index>> {
  Fold(const MovePlan& plan, const Resampling& problem)
      : Moves<T, Index, FoldRule<Index>>(plan, problem) {
    for (const MovePlan::Axis& axis : plan.axes) {
      if (axis.level < 0) continue;
      const AxisFilter& filter = filters[axis.level] = axis.matrix.filter;
      const std::int64_t step = filter.kind == Filter::reflect    ? filter.input_size - 1
                                : filter.kind == Filter::circular ? filter.kept().count
                                                                  : 1;
      two_steps[axis.level] = static_cast<Index>(2 * step * axis.source_stride);
    }
  }

  /// For each level: the offset from any term to the one after the next.
  Index two_steps[levels] = {};
  AxisFilter filters[levels];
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
  fold.decompose(indices, 0, fold.rank, [&](const auto& axis, int, Index at) {
    target += at * axis.destination_stride;
    Index first = at;
    if (axis.level >= 0) {
      Index count = 0;
      Index step = 1;
#pragma unroll
      for (int run = 0; run < 3; ++run) {
        const BandOf<Index> pickers = fold.filters[axis.level].pickers(at, run);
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

/// Adds along the levels up to `Level`, in each of the `sources`. It loads `Batch` terms at once.
template <int Level, int Batch, int Width, int Steps, class T, class Index>
__device__ FoldSums<kit::Wide<T>, Width, Steps> add_terms(const Fold<T, Index>& fold,
                                                          const FoldTerms<Index>& terms,
                                                          const T* const (&sources)[Steps],
                                                          Index offset) {
  FoldSums<kit::Wide<T>, Width, Steps> sums;
  Index step = terms.steps[Level];
  const auto advance = [&] {
    offset += step;
    step = fold.two_steps[Level] - step;
  };
  if constexpr (Level == 0) {
#pragma unroll 1
    for (int left = terms.counts[0]; left > 0; left -= Batch) {
      kit::Pack<T, Width> words[Batch][Steps] = {};  // a missing term is zero
#pragma unroll
      for (int k = 0; k < Batch; ++k, advance()) {
#pragma unroll
        for (int s = 0; s < Steps; ++s) {
          if (k < left)
            words[k][s] = kit::Pack<T, Width>::load(sources[s] + std::int64_t{offset} * Width);
        }
      }
#pragma unroll
      for (const auto& term : words) {
#pragma unroll
        for (int i = 0; i < Steps * Width; ++i)
          sums.of[i / Width][i % Width] += term[i / Width].wide(i % Width);
      }
    }
  } else {
#pragma unroll 1
    for (int left = terms.counts[Level]; left > 0; --left, advance()) {
      const auto added = add_terms<Level - 1, Batch, Width>(fold, terms, sources, offset);
#pragma unroll
      for (int i = 0; i < Steps * Width; ++i)
        sums.of[i / Width][i % Width] += added.of[i / Width][i % Width];
    }
  }
  return sums;
}

/// Writes a result in up to `Steps` steps, from `step` to before `end`.
template <int Batch, int Width, int Steps, class T, class Index>
__device__ void fold_word(const Fold<T, Index>& fold, const FoldTerms<Index>& terms, Index target,
                          int step, int end) {
  if (step >= end) return;
  const T* sources[Steps];
#pragma unroll
  for (int s = 0; s < Steps; ++s)
    sources[s] = opaque(fold.source + static_cast<unsigned>(kit::min(step + s, end - 1)) *
                                          fold.source_step * Width);
  const auto sums = add_terms<levels - 1, Batch, Width>(fold, terms, sources, terms.first);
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
  for_each_word(fold.count, [&](std::int64_t index) {
    FoldTerms<std::int64_t> terms;
    const std::int64_t target = find_terms(fold, index, terms);
    fold_word<1, Width, 1>(fold, terms, target, 0, 1);
  });
}

/// Adds and stores the thread's pack in `Round` steps. Unless it `HasSeconds`, no word has a second
/// term.
template <int Round, bool HasSeconds, class T, int Width>
__device__ void fold_pack(const OwnPack<T, Width, FoldRule<int>>& own, int step) {
  using Own = OwnPack<T, Width, FoldRule<int>>;
  typename Own::Word firsts[Round][Own::words];
  typename Own::Word seconds[Round][Own::words] = {};
#pragma unroll
  for (int s = 0; s < Round; ++s) {
    const T* const source = own.source_in(step + s);
#pragma unroll
    for (int k = 0; k < Own::words; ++k) {
      const FoldRule<int>::Origin& origin = own.origins[k];
      firsts[s][k] = Own::load(source, origin.offset);
      if (HasSeconds && origin.extras == 1)
        seconds[s][k] = Own::load(source, origin.offset + origin.to_second);
    }
  }
#pragma unroll
  for (int s = 0; s < Round; ++s) {
    own.store(step + s, kit::Pack<T>::narrowed([&](int i) {
                const auto first = firsts[s][i / Width].wide(i % Width);
                return finish(HasSeconds ? first + seconds[s][i / Width].wide(i % Width) : first);
              }));
  }
}

template <class T, int Width, int Batch>
__global__ void __launch_bounds__(move_threads, Batch > 1 ? deep_fold_blocks : 0)
    fold_packs(const __grid_constant__ Fold<T, int> fold) {
  using Own = OwnPack<T, Width, FoldRule<int>>;
  constexpr int words = Own::words;
  constexpr int round = move_round(sizeof(T) * Width, true);
  __shared__ int lists[move_threads / kit::warp_size]
                      [sizeof(FoldTerms<int>) / sizeof(int) * kit::warp_size * words];
  auto* const listed = reinterpret_cast<FoldTerms<int>*>(lists[threadIdx.x / kit::warp_size]);
  const auto lane = static_cast<int>(threadIdx.x % kit::warp_size);

  // 1. Find the terms of each word that has one or two. Any other loads the first of the source
  // instead, and is to be listed. So is a whole pack that the end of the destination cuts short.
  Own own(fold);
  const bool is_cut = fold.steps_with(own.first) > own.steps;
  unsigned to_list = 0;
  bool has_seconds = false;
#pragma unroll
  for (int k = 0; k < words; ++k) {
    FoldRule<int>::Origin& origin = own.origins[k];
    if (is_cut || (origin.extras > 1 && own.steps > 0)) to_list |= 1U << k;
    if (origin.extras > 1 || own.steps == 0) origin = {};
    has_seconds |= origin.extras == 1;
  }
  has_seconds = __any_sync(all_lanes, has_seconds);

  // 2. List those words, and find their terms.
  const int warp_first = own.first - lane * words;
  int list_size = 0;
  if (__any_sync(all_lanes, to_list != 0)) {
#pragma unroll 1
    for (int k = 0; k < words; ++k) {
      const bool is_listed = (to_list >> k & 1) != 0;
      const unsigned lanes = __ballot_sync(all_lanes, is_listed);
      if (is_listed) listed[list_size + __popc(lanes & ((1U << lane) - 1))].word = lane * words + k;
      list_size += __popc(lanes);
    }
    __syncwarp();
#pragma unroll 1
    for (int k = lane; k < list_size; k += kit::warp_size) {
      FoldTerms<int> terms{.word = listed[k].word};
      find_terms(fold, warp_first + terms.word, terms);
      listed[k] = terms;
    }
  }

#pragma unroll 1
  for (int step = 0; step < fold.steps; step += round) {
    // 3. Add and store the packs.
    if (has_seconds) {
      fold_pack<round, true>(own, step);
    } else {
      fold_pack<round, false>(own, step);
    }
    __syncwarp();

    // 4. Add the listed words. One of a single element does so for the whole round at once, and a
    // pack, which needs more registers, for one step at a time.
    constexpr int parts = Width == 1 ? 1 : round;
#pragma unroll 1
    for (int k = lane; k < list_size * parts; k += kit::warp_size) {
      const FoldTerms<int> terms = listed[k / parts];
      const int target = warp_first + terms.word;
      fold_word<Batch, Width, round / parts>(fold, terms, target, step + k % parts,
                                             fold.steps_with(target));
    }
  }
}

}  // namespace

void launch_fold(const Call& call, const MovePlan& plan, const Resampling& problem) {
  dispatch_float(problem.source_type, [&]<class T>(T) {
    constexpr int pack = kit::Pack<T>::width;
    const bool is_wide = plan.word_bytes == kit::pack_bytes;
    if (plan.is_packed) {
      const auto narrow =
          plan.has_deep_corners ? fold_packs<T, 1, deep_fold_batch> : fold_packs<T, 1, 1>;
      kit::launch(call.name(), is_wide ? fold_packs<T, pack, 1> : narrow, plan.launch,
                  call.stream().handle, Fold<T, int>(plan, problem));
    } else {
      kit::launch(call.name(), is_wide ? fold_words<T, pack> : fold_words<T, 1>, plan.launch,
                  call.stream().handle, Fold<T, std::int64_t>(plan, problem));
    }
  });
}

}  // namespace gridstride::detail
