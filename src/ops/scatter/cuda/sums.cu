// Scattered sums on the GPU: the sums over the pieces of sorted rows. A thread bounds its columns
// of a piece, and at once redoes exactly those that the bounds leave open.
#include <algorithm>
#include <type_traits>

#include "core/checks.hpp"
#include "exact/cuda/bounds.cuh"
#include "exact/cuda/fixed_sum.cuh"
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/scatter/cuda/grouping.cuh"
#include "traverse/bits.hpp"
#include "traverse/nest_map.hpp"
#include "traverse/opaque.cuh"

namespace gridstride::detail {
namespace {

/// Blocks of `sum_kernel` on one multiprocessor. More hide more latency; fewer leave each thread
/// the registers that 64-bit types need.
template <class T>
constexpr int sum_blocks = sizeof(T) == 8 ? 2 : 3;

/// For an old value and the products of alpha.
template <class T>
using ExactOf = FixedSumOf<kit::Wide<T>, 2>;

/// Where the pieces of one column of a cut segment meet.
template <class T>
struct TotalOf : std::type_identity<SharedSum<ExactOf<T>>> {};
template <std::integral T>
struct TotalOf<T> : std::type_identity<std::int64_t> {};

__device__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

template <class T>
struct SumArguments {
  ScatterPlan plan;
  Pieces pieces;
  NestMap<2> columns;
  NestMap<2> keys;
  /// Those of the plan.
  kit::Divisor<std::int64_t> piece_threads;
  kit::Divisor<std::int64_t> inner_threads;
  std::int64_t row_size;
  std::int64_t first_key;
  /// Where places count from; or the sorted cargo, if that is the terms.
  const T* source;
  /// Between rows that have no places of their own.
  std::int64_t step;
  T* out;
  typename TotalOf<T>::type* totals;
  kit::Wide<T> alpha;
  bool force_exact;

  /// Between the columns of a thread.
  __device__ std::int64_t spacing() const { return plan.packed ? 1 : plan.inner_threads; }
  __device__ std::int64_t offset(int column, Scatter::Operand operand) const {
    return column * spacing() * columns.step(operand);
  }

  /// Column 0 of the row of a key.
  __device__ T* row_of(std::uint32_t key) const {
    return out + keys.locate(first_key + key).of[Scatter::out];
  }
};

/// One thread's work: some columns of one piece.
template <class T>
struct Piece {
  std::int64_t first;
  std::int64_t rows;
  /// The first of `width` columns.
  std::int64_t column;
  int width;
  std::uint32_t key;
  bool is_whole;
  const T* source;
  T* out;
  /// The rows lie at these places from `source`, or else at even steps.
  const std::byte* row_offsets = nullptr;

  __device__ Piece(const SumArguments<T>& args, std::int64_t item) {
    kit::DivMod<std::int64_t> at = args.piece_threads.divmod_small(item);
    if (!args.plan.columns_first) at = {item % *args.pieces.count, item / *args.pieces.count};
    const SortedRows& sorted = args.pieces.sorted;
    const RowRange range = args.pieces.ranges[at.quotient];
    first = range.first;
    rows = range.end - first;
    width = args.plan.width;
    column = at.remainder * width;
    if (!args.plan.packed) {
      const auto [outer, inner] = args.inner_threads.divmod_small(at.remainder);
      column = outer * args.row_size + inner;
      width = 0;
      for (int i = 0; i < spread_width; ++i) width += inner + i * args.spacing() < args.row_size;
    }
    key = sorted.key(first);
    is_whole = sorted.starts_segment(first) && sorted.starts_segment(first + rows);
    const auto along = args.columns.locate(column);
    source = args.source + along.of[Scatter::source];
    out = args.row_of(key) + along.of[Scatter::out];
    const auto* const payload = static_cast<const std::byte*>(sorted.payload);
    if (args.plan.payload == Payload::term) {
      source += first * args.step;
    } else if (sorted.repeats.value() == 1) {
      row_offsets = payload + first * args.plan.payload_bytes;
    } else {
      const auto [entry, repeat] = sorted.repeats.divmod_small(first);
      source += repeat * args.step + (args.plan.payload_bytes == 4
                                          ? reinterpret_cast<const std::uint32_t*>(payload)[entry]
                                          : reinterpret_cast<const std::int64_t*>(payload)[entry]);
    }
  }

  /// The offsets from `source` of so many rows from row `from` on. Past the end the last repeats.
  template <int Count>
  __device__ void find_rows(const SumArguments<T>& args, std::int64_t from,
                            std::int64_t (&offsets)[Count]) const {
    const auto last = static_cast<int>(kit::min<std::int64_t>(rows - from, Count)) - 1;
    const auto read = [&](const auto* list) {
#pragma unroll
      for (int i = 0; i < Count; ++i) offsets[i] = __ldg(list + from + kit::min(i, last));
    };
    if (row_offsets == nullptr) {
#pragma unroll
      for (int i = 0; i < Count; ++i) offsets[i] = (from + kit::min(i, last)) * args.step;
    } else if (args.plan.payload_bytes == 4) {
      read(reinterpret_cast<const std::uint32_t*>(row_offsets));
    } else {
      read(reinterpret_cast<const std::int64_t*>(row_offsets));
    }
  }

  __device__ auto* totals(const SumArguments<T>& args) const {
    return args.totals + args.pieces.sorted.total_of(first) * args.columns.count() + column;
  }
};

/// The exact pass, for the columns that have a bit in `undecided`.
template <class T>
__device__ __noinline__ void sum_columns_exactly(const SumArguments<T>& args, std::int64_t item,
                                                 unsigned undecided) {
  const Piece piece(args, item);
  for (; undecided != 0; undecided &= undecided - 1) {
    const int i = __ffs(static_cast<int>(undecided)) - 1;
    const T* const column = opaque(piece.source + args.offset(i, Scatter::source));
    std::int64_t row = 0;
    const auto next = [&](bool exists) {
      std::int64_t offset[1];
      piece.find_rows(args, exists ? row++ : 0, offset);
      return kit::Pack<T, 1>::load(column + offset[0]);
    };
    RunningSum<ExactOf<T>> running;
    running.add(piece.rows, next,
                [&](const kit::Pack<T, 1>& x) { return term_of(args.alpha, x.wide(0)); });
    ExactOf<T>& sum = running.sum;
    if (piece.is_whole) {
      T& out = piece.out[args.offset(i, Scatter::out)];
      sum.add(term_of(out));
      out = from_bits<T>(round_leading(sum.take_leading(), {dtype_of<T>}));
    } else {
      piece.totals(args)[i * args.spacing()].add(sum);
    }
  }
}

/// Adds to the totals those of a cut piece's sums that are exact. Returns a bit for each other.
template <class T, int Width>
__device__ unsigned add_to_totals(const SumArguments<T>& args, const Piece<T>& piece,
                                  BoundsOf<T> (&sums)[Width]) {
  auto* total = piece.totals(args);
  unsigned undecided = 0;
#pragma unroll 1
  for (int i = 0; i < piece.width; ++i, total += args.spacing()) {
    const BoundsOf<T> sum = take_first(sums);
    if constexpr (std::is_integral_v<T>) {
      kit::warp_atomic_add(total, static_cast<std::int64_t>(sum.value));
    } else if (sum.is_exact() && !args.force_exact) {
      sum.visit_bound(0, [&](double part) { total->add(part); });
    } else {
      undecided |= 1U << i;
    }
  }
  return undecided;
}

/// The fast pass, with `Loads` loads of `Width` elements a row. Returns a bit for each column that
/// it leaves open.
template <int Loads, int Width, class T>
__device__ unsigned bound_columns(const SumArguments<T>& args, const Piece<T>& piece) {
  using Load = kit::Pack<T, Width>;
  constexpr int items =
      Loads * Width * (sizeof(T) == 8 ? 2 : 1) >= 8 ? 4 : 8;  // as registers allow
  const T* columns[Loads];  // one that is missing repeats the last
#pragma unroll
  for (int j = 0; j < Loads; ++j) {
    const std::int64_t offset =
        j == 0 ? 0 : args.offset(kit::min(j, piece.width - 1), Scatter::source);
    columns[j] = opaque(piece.source + offset);
  }

  BoundsOf<T> sums[Loads * Width] = {};
  if (piece.is_whole) prefetch(piece.out);
  for (std::int64_t done = 0; done < piece.rows; done += items) {
    const auto left = static_cast<int>(kit::min<std::int64_t>(piece.rows - done, items));
    std::int64_t offsets[items];
    piece.find_rows(args, done, offsets);
    Load loads[items][Loads] = {};
#pragma unroll
    for (int item = 0; item < items; ++item) {
#pragma unroll
      for (int j = 0; j < Loads; ++j) {
        if (item < left) loads[item][j] = Load::load(columns[j] + offsets[item]);
      }
    }
#pragma unroll
    for (int item = 0; item < items; ++item) {
      if (item >= left) break;
#pragma unroll
      for (int i = 0; i < Loads * Width; ++i)
        sums[i].add(args.alpha, loads[item][i / Width].wide(i % Width));
    }
  }
  if (!piece.is_whole) return add_to_totals(args, piece, sums);

  const auto out = [&](int j) { return piece.out + (j == 0 ? 0 : args.offset(j, Scatter::out)); };
  Load old[Loads];
#pragma unroll
  for (int j = 0; j < Loads; ++j) old[j] = j < piece.width ? Load::load(out(j)) : Load{};
  unsigned undecided = 0;
#pragma unroll
  for (int j = 0; j < Loads; ++j) {
    if (j >= piece.width) break;
    Load::of([&](int i) {
      BoundsOf<T>& sum = sums[j * Width + i];
      sum.add(old[j].wide(i));
      const Verdict verdict = sum.verdict({dtype_of<T>});
      if (std::is_integral_v<T> || (verdict.decided && !args.force_exact))
        return from_bits<T>(verdict.bits);
      undecided |= 1U << (j * Width + i);
      return old[j][i];
    }).store(out(j));
  }
  return undecided;
}

template <int Loads, int Width, class T>
__global__ void __launch_bounds__(scatter_threads, sum_blocks<T>)
    sum_kernel(const __grid_constant__ SumArguments<T> args) {
  for (const std::int64_t item :
       kit::grid_stride(*args.pieces.count * args.piece_threads.value())) {
    const Piece piece(args, item);
    if (piece.key == dropped_key) continue;
    const unsigned undecided = bound_columns<Loads, Width>(args, piece);
    if constexpr (kit::is_float<T>) {
      if (undecided != 0) sum_columns_exactly(args, item, undecided);
    }
  }
}

/// Clears the totals that are used or, once they are full, adds them to the output.
template <class T>
__global__ void __launch_bounds__(scatter_threads)
    totals_kernel(const __grid_constant__ SumArguments<T> args, bool are_full) {
  const SortedRows& sorted = args.pieces.sorted;
  const std::int64_t columns = args.columns.count();
  for (const std::int64_t item : kit::grid_stride(sorted.cuts / 2 * columns)) {
    const std::int64_t cut = sorted.cut_of(item / columns);
    if (cut < 0 || sorted.key_at_cut(cut) == dropped_key) continue;
    auto& total = args.totals[item];
    if (!are_full) {
      total = {};
      continue;
    }
    T& out =
        args.row_of(sorted.key_at_cut(cut))[args.columns.locate(item % columns).of[Scatter::out]];
    if constexpr (std::is_integral_v<T>) {
      out = from_bits<T>(static_cast<std::uint64_t>(out) + static_cast<std::uint64_t>(total));
    } else {
      total.add(double{kit::widen(out)});
      out = from_bits<T>(round_leading(total.take_leading(), {dtype_of<T>}));
    }
  }
}

template <class T>
void scatter_as(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) {
  const kit::DeviceLimits device = cuda::limits();
  const ScatterPlan plan = plan_scatter(scatter, sizeof(typename TotalOf<T>::type), device);
  const auto sum = plan.packed       ? sum_kernel<1, kit::Pack<T>::width, T>
                   : plan.width == 1 ? sum_kernel<1, 1, T>
                                     : sum_kernel<spread_width, 1, T>;
  const std::int64_t totals = plan.cuts / 2 * scatter.columns.count();
  const bool carries_terms = plan.payload == Payload::term;
  SumArguments<T> args{
      .plan = plan,
      .columns = NestMap<2>(scatter.columns),
      .keys = NestMap<2>(scatter.keys),
      .piece_threads = kit::Divisor<std::int64_t>(plan.piece_threads),
      .inner_threads = kit::Divisor<std::int64_t>(plan.inner_threads),
      .row_size = scatter.columns.axes[0].size,
      .step = carries_terms ? plan.payload_bytes / size_of(scatter.dtype) : scatter.repeat_stride,
      .out = static_cast<T*>(scatter.out_data),
      .alpha = checked_scalar<T>(call.name(), "alpha", scatter.alpha),
      .force_exact = scatter.force_exact};
  Grouping grouping(call, scatter, plan);
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    grouping.place(layout);
    layout.place(args.totals, totals);
  });
  copy_input();

  const auto launch = [&](auto kernel, std::int64_t threads, auto... more) {
    kit::launch(call.name(), kernel, kit::plan_grid_stride(threads, device, scatter_threads),
                call.stream().handle, args, more...);
  };
  for (; args.first_key < scatter.keys.count(); args.first_key += keys_per_sort) {
    args.pieces = grouping.run(args.first_key);
    args.source = carries_terms ? static_cast<const T*>(args.pieces.sorted.payload)
                                : static_cast<const T*>(scatter.source_data) + plan.lowest_offset;
    launch(totals_kernel<T>, totals, false);
    launch(sum, plan.pieces * plan.piece_threads);
    launch(totals_kernel<T>, totals, true);
  }
}

}  // namespace

void scatter_cuda(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) {
  dispatch(scatter.dtype, [&]<class T>(T) { scatter_as<T>(call, scatter, copy_input); });
}

}  // namespace gridstride::detail
