// A scatter by integer atomics, which give the same sum in any order. Integers are added to `out`
// itself. A float is added in fixed point, to a number that covers its type's whole range, so every
// sum is exact after one pass.
//
//                     |    plane 3    |    plane 2    |    plane 1    |    plane 0    |
//   a usual term                        1xxxxxxx                                        one atomic
//   a far smaller one                             1xxx xxxx                             two
//                                     ^ just above the largest term of a sample
//
// The sample only places the digits' boundaries, so that nearly all terms fall in one plane. The
// other planes then stay out of the L2 cache, and are mostly never read.
//
//   survey_kernel   samples the terms, and looks for -0 in `out`
//   add_kernel      adds the digits, through a cache in each block for popular cells
//   round_kernel    adds each cell's words to its old value, and rounds
//
// atomic_plan.hpp defines cells, digits, planes and sweeps.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/indices.cuh"
#include "ops/scatter/cuda/launch.hpp"
#include "ops/scatter/cuda/results.cuh"
#include "ops/scatter/cuda/word_cache.cuh"
#include "runtime/scratch.hpp"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

namespace cg = cooperative_groups;

/// A larger sample misses fewer large terms, each of which then takes two atomics.
constexpr int sampled_terms = 1024;

/// What the kernels learn of the data. It starts as zeros.
struct Survey {
  /// The largest sampled term's exponent, above that of the smallest subnormal.
  unsigned exponent;
  /// How many sampled terms have the index of the next term. If most do, their atomics share
  /// sectors, and one sweep is faster than several.
  unsigned repeats;
  /// Only an old value of -0 shows whether a cell got no terms, or terms whose sum is zero.
  unsigned has_negative_zero;
  /// A bit for each plane that has a digit, and `flags_used`.
  unsigned used;
};
constexpr unsigned flags_used = 1U << 31;

/// A cell's flags. A NaN counts as both infinities.
enum Flag : unsigned { has_plus_infinity = 1, has_minus_infinity = 2, has_term = 4 };

template <class T>
struct AtomicArguments {
  NestMap<3> terms;
  NestMap<1> reached;
  IndexReader indices;
  ResultRule<T> rule;
  const T* source;
  /// Cell 0, and the cell at offset 0 of `reached`.
  T* out;
  std::uint32_t origin;
  /// What one more in an index adds to the cell, modulo 2^32.
  std::uint32_t step;
  std::uint32_t cells;
  kit::Divisor<std::uint32_t> digit_bits;
  Survey* survey;
  std::int64_t* words;
  unsigned* flags;

  __device__ std::uint32_t cell_of(std::int64_t element) const {
    return origin + static_cast<std::uint32_t>(reached.locate(element).of[0]);
  }

  /// The weight of plane 0 is 2 to this power. It puts a boundary one bit above the sample.
  __device__ int lowest_exponent() const {
    constexpr FloatFormat format = format_for<T>();
    const unsigned above = digit_bits.divmod(survey->exponent + format.precision + 1).remainder;
    return format.lowest_exponent() - static_cast<int>(above == 0 ? 0 : digit_bits.value() - above);
  }

  /// In a kernel that has a fence, as the report of a bad index does, nvcc makes `atomicAdd` fetch
  /// the old value even if it is unused. A reduction sends nothing back.
  __device__ void add_to_memory(std::uint32_t word, std::uint64_t amount) const {
    if constexpr (std::is_same_v<T, std::int32_t>) {
      asm volatile("red.global.add.u32 [%0], %1;" ::"l"(out + word),
                   "r"(static_cast<std::uint32_t>(amount)));
    } else {
      const void* const address = kit::is_float<T> ? static_cast<void*>(words + word) : out + word;
      asm volatile("red.global.add.u64 [%0], %1;" ::"l"(address), "l"(amount));
    }
  }
};

template <class T>
__global__ void survey_kernel(const __grid_constant__ AtomicArguments<T> args) {
  constexpr FloatFormat format = format_for<T>();
  for (const int sample : kit::grid_stride(sampled_terms)) {
    // Multiples of the golden ratio spread evenly, and follow no period of the data.
    const auto item = static_cast<std::int64_t>(
        __umul64hi(sample * 0x9e3779b97f4a7c15ULL, static_cast<std::uint64_t>(args.terms.count())));
    const auto at = args.terms.locate(item);
    const auto next = args.terms.locate(kit::min(item + 1, args.terms.count() - 1));
    if (args.indices.load(at.of[Scatter::index]) == args.indices.load(next.of[Scatter::index]))
      atomicAdd(&args.survey->repeats, 1);
    const auto term = term_of(args.source[at.of[Scatter::source]]);
    if (term.kind == FloatKind::finite)
      atomicMax(&args.survey->exponent, term.exponent - format.lowest_exponent());
  }
  bool has_negative_zero = false;
  for (const std::int64_t element : kit::grid_stride(args.reached.count()))
    has_negative_zero |=
        kit::bit_cast<BitsOf<T>>(args.out[args.cell_of(element)]) == format.sign(true);
  if (__syncthreads_or(has_negative_zero) != 0 && threadIdx.x == 0)
    args.survey->has_negative_zero = 1;
}

/// One thread's means to add terms to cells.
template <class T>
class TermAdder {
 public:
  __device__ TermAdder(const AtomicArguments<T>& args, WordCache& cache)
      : args_(args), cache_(cache) {
    if constexpr (kit::is_float<T>) {
      lowest_exponent_ = args.lowest_exponent();
      flags_of_any_ = args.survey->has_negative_zero != 0 ? has_term : 0U;
    }
  }

  __device__ void add(std::uint32_t cell, T value) {
    if constexpr (kit::is_float<T>) {
      const auto term = term_of(value);
      const unsigned flags = flags_of_any_ | flags_of(term);
      // A stale read only costs an atomic. Without the read, a popular cell would take them all.
      if (flags != 0 && (args_.flags[cell] & flags) != flags) {
        atomicOr(args_.flags + cell, flags);
        used_ |= flags_used;
      }
      if (term.kind != FloatKind::finite) return;
      const unsigned bits = args_.digit_bits.value();
      const auto [plane, shift] = args_.digit_bits.divmod(term.exponent - lowest_exponent_);
      const std::uint64_t significand = term.significand;
      add_digit(plane, cell, significand << shift & ((1ULL << bits) - 1), term.negative);
      add_digit(plane + 1, cell, significand >> (bits - shift), term.negative);
    } else {
      add_word(cell,
               static_cast<std::uint64_t>(args_.rule.alpha) * static_cast<std::uint64_t>(value));
    }
  }

  /// Notes the planes that were used. Every thread of the warp must call it.
  __device__ void finish() const {
    const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
    const unsigned used = cg::reduce(warp, used_, cg::bit_or<unsigned>());
    if (warp.thread_rank() == 0 && (used & ~args_.survey->used) != 0)
      atomicOr(&args_.survey->used, used);
  }

 private:
  template <int Bits>
  __device__ static unsigned flags_of(const Term<Bits>& term) {
    if (term.kind == FloatKind::finite) return 0;
    if (term.kind == FloatKind::nan) return has_plus_infinity | has_minus_infinity;
    return term.negative ? has_minus_infinity : has_plus_infinity;
  }

  __device__ void add_digit(unsigned plane, std::uint32_t cell, std::uint64_t digit,
                            bool negative) {
    if (digit == 0) return;
    used_ |= 1U << plane;
    add_word(plane * args_.cells + cell, negative ? 0 - digit : digit);
  }

  __device__ void add_word(std::uint32_t word, std::uint64_t amount) {
    if (!cache_.try_add(word, amount)) args_.add_to_memory(word, amount);
  }

  const AtomicArguments<T>& args_;
  WordCache& cache_;
  int lowest_exponent_ = 0;
  unsigned flags_of_any_ = 0;
  unsigned used_ = 0;
};

/// Some of the terms, few and near enough for 32-bit offsets.
struct TermPart {
  kit::OffsetMap<std::uint32_t, 3> map;
  const void* source;
  const void* index;
  /// The cell at offset 0.
  std::uint32_t origin;
};

/// The values of the index whose terms a launch adds.
struct Sweep {
  std::uint32_t first;
  std::uint32_t count;
};

/// A thread's terms of one tile. Those past the end repeat the last.
template <class T>
struct LoadedTerms {
  std::uint64_t indices[atomic_items];
  BitsOf<T> values[atomic_items];
  /// The cells for index 0.
  std::uint32_t cells[atomic_items];

  __device__ LoadedTerms(const IndexReader& reader, const TermPart& part, std::uint32_t first) {
#pragma unroll
    for (int item = 0; item < atomic_items; ++item) {
      const auto at =
          part.map.locate(kit::min(first + item * atomic_threads, part.map.space().count() - 1));
      indices[item] = reader.stream(part.index, at.offsets[Scatter::index]);
      values[item] =
          load_once(static_cast<const BitsOf<T>*>(part.source) + at.offsets[Scatter::source]);
      cells[item] = part.origin + at.offsets[Scatter::out];
    }
  }
};

template <class T>
__global__ void __launch_bounds__(atomic_threads, atomic_blocks)
    add_kernel(const __grid_constant__ AtomicArguments<T> args,
               const __grid_constant__ TermPart part, Sweep sweep) {
  if (kit::is_float<T> && args.survey->repeats > sampled_terms / 2) {
    if (sweep.first != 0) return;
    sweep.count = UINT32_MAX;
  }
  constexpr std::uint32_t tile_size = atomic_items * atomic_threads;
  const std::uint32_t count = part.map.space().count();
  std::uint32_t first = blockIdx.x * tile_size + threadIdx.x;
  LoadedTerms<T> next(args.indices, part, first);
  __shared__ WordCache cache;
  cache.clear();
  TermAdder<T> adder(args, cache);
  std::int64_t bad = 0;
  while (first < count) {
    // 1. Ask for the next tile first, or its loads would queue behind this one's atomics.
    const LoadedTerms<T> terms = next;
    const auto left = static_cast<int>(count - first);
    first += gridDim.x * tile_size;
    if (first < count) next = LoadedTerms<T>(args.indices, part, first);

      // 2. Add each term to its cell.
#pragma unroll
    for (int item = 0; item < atomic_items; ++item) {
      // A dropped index becomes the largest number, which is in no sweep.
      const auto index = static_cast<std::uint32_t>(args.indices.resolve(terms.indices[item], bad));
      if (index - sweep.first >= sweep.count || item * atomic_threads >= left) continue;
      adder.add(terms.cells[item] + index * args.step, from_bits<T>(terms.values[item]));
    }
  }

  // 3. Add what the cache has gathered.
  cache.flush([&](std::uint32_t word, std::uint64_t amount) { args.add_to_memory(word, amount); });
  if constexpr (kit::is_float<T>) adder.finish();
  if (sweep.first == 0) args.indices.report(bad);
}

/// Calls `visit(size, exponent, negative)` for 32-bit parts that add up to a cell's finite terms.
template <class T, class Visit>
__device__ void visit_parts(const AtomicArguments<T>& args, std::uint32_t cell, Visit visit) {
  const int lowest_exponent = args.lowest_exponent();
  for (unsigned planes = args.survey->used & ~flags_used; planes != 0; planes &= planes - 1) {
    const int plane = __ffs(static_cast<int>(planes)) - 1;
    const std::int64_t word = args.words[plane * args.cells + cell];
    if (word == 0) continue;
    const auto size = static_cast<std::uint64_t>(word < 0 ? -word : word);
    const int exponent = lowest_exponent + plane * static_cast<int>(args.digit_bits.value());
    visit(static_cast<std::uint32_t>(size), exponent, word < 0);
    visit(static_cast<std::uint32_t>(size >> 32), exponent + 32, word < 0);
  }
}

/// The sum of a cell's terms that are not finite, or 0.
__device__ float special_sum(unsigned flags) {
  return ((flags & has_plus_infinity) != 0 ? INFINITY : 0) -
         ((flags & has_minus_infinity) != 0 ? INFINITY : 0);
}

/// For a cell that bounds leave undecided. It is rare, so it is not inlined.
template <class T>
__device__ __noinline__ T round_exactly(const AtomicArguments<T>& args, std::uint32_t cell,
                                        unsigned flags) {
  StackSumOf<T> sum{};
  const Term<24> alpha = term_of(args.rule.alpha);
  visit_parts(args, cell, [&](std::uint32_t size, int exponent, bool negative) {
    sum.add(Term<56>{std::uint64_t{size} * alpha.significand, exponent + alpha.exponent,
                     negative != alpha.negative, FloatKind::finite});
  });
  sum.add(term_of(args.rule.alpha, special_sum(flags)));
  sum.add(term_of(args.out[cell]));
  return args.rule.round(sum.take_leading(), 0);
}

template <class T>
__global__ void round_kernel(const __grid_constant__ AtomicArguments<T> args) {
  for (const std::int64_t element : kit::grid_stride(args.reached.count())) {
    const std::uint32_t cell = args.cell_of(element);
    const T old = args.out[cell];
    const unsigned flags = (args.survey->used & flags_used) != 0 ? args.flags[cell] : 0;
    bool changes = flags != 0;
    DirectedSum sum{};
    visit_parts(args, cell, [&](std::uint32_t size, int exponent, bool negative) {
      const auto weight = kit::bit_cast<double>(std::uint64_t(exponent + 1023) << 52);
      sum.add(args.rule.alpha, (negative ? -weight : weight) * size);
      changes = true;
    });
    if (!changes) continue;
    sum.add(args.rule.alpha, special_sum(flags));
    sum.add(kit::widen(old));
    T result;
    args.out[cell] = args.rule.decide(sum, 0, result) ? result : round_exactly(args, cell, flags);
  }
}

template <class T>
void scatter_as(const Call& call, const Scatter& scatter, const AtomicPlan& plan,
                const kit::DeviceLimits& device, FunctionRef<void()> copy_input) {
  AtomicArguments<T> args{.terms = NestMap<3>(plan.terms),
                          .reached = NestMap<1>(plan.reached),
                          .indices = IndexReader(call, scatter),
                          .rule = ResultRule<T>(call, scatter),
                          .source = static_cast<const T*>(scatter.source_data),
                          .out = static_cast<T*>(scatter.out_data) + plan.lowest_offset,
                          .origin = static_cast<std::uint32_t>(-plan.lowest_offset),
                          .step = static_cast<std::uint32_t>(scatter.along.strides[Scatter::out]),
                          .cells = static_cast<std::uint32_t>(plan.cells)};
  const auto launch = [&](auto kernel, const kit::LaunchPlan& launch_plan, const auto&... more) {
    kit::launch(call.name(), kernel, launch_plan, call.stream().handle, args, more...);
  };
  const auto add_terms = [&] {
    for_each_part(plan.terms, INT32_MAX, [&](const LoopNest& part) {
      const std::int64_t origin = reinterpret_cast<T*>(part.data[Scatter::out]) - args.out;
      const TermPart terms{part.offset_map<std::uint32_t, 3>(), part.data[Scatter::source],
                           part.data[Scatter::index], static_cast<std::uint32_t>(origin)};
      for (std::int64_t first = 0; first < scatter.limit; first += plan.sweep_indices) {
        const std::int64_t count = std::min(plan.sweep_indices, scatter.limit - first);
        launch(add_kernel<T>, plan_adding(part.count(), device), terms,
               Sweep{static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(count)});
      }
    });
  };
  if constexpr (kit::is_float<T>) {
    args.digit_bits = kit::Divisor<std::uint32_t>(plan.digit_bits);
    const auto lay_out = [&](ScratchLayout& layout) {
      layout.place(args.survey, 1);
      layout.place(args.flags, plan.cells);
      layout.place(args.words, plan.cells * plan.planes);
    };
    const std::size_t bytes = Scratch::measure(lay_out);
    const Scratch scratch(call, lay_out);
    copy_input();
    cuda::clear(scratch.as<void>(), bytes, call);
    const std::int64_t reached = plan.reached.count();
    launch(survey_kernel<T>,
           kit::plan_grid_stride(std::max<std::int64_t>(reached, sampled_terms), device));
    add_terms();
    launch(round_kernel<T>, kit::plan_grid_stride(reached, device));
  } else {
    copy_input();
    add_terms();
  }
}

}  // namespace

void scatter_by_atomics(const Call& call, const Scatter& scatter, const AtomicPlan& plan,
                        const kit::DeviceLimits& device, FunctionRef<void()> copy_input) {
  dispatch(scatter.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>)
      scatter_as<T>(call, scatter, plan, device, copy_input);
  });
}

}  // namespace gridstride::detail
