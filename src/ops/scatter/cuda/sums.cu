// The general scatter: sort the rows by destination, then sum each destination's rows exactly. No
// float atomics are used, so the order of the rows does not matter.
//
//   list_kernel    keys       2 0 1 1 1 0 1 1 1 1 1 2      each with a payload
//   radix sort     keys       0 0 1 1 1 1 1 1 1 1 2 2
//                  cuts       ^       ^       ^            every 4 rows here, 32 or more in fact
//   cut_kernel     pieces    [0 0|1 1|1 1 1 1|1 1|2 2]     key 1 has two cuts, so it is divided
//   sum_kernel                 |    \    |    /    |       a thread for some columns of a piece
//                              |       total       |       fixed point, by integer atomics
//   totals_kernel              |         |         |
//                           out[0]    out[1]    out[2]
//
// The first three steps are in grouping.cu.
#include <algorithm>
#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/scatter/cuda/grouping.cuh"
#include "ops/scatter/cuda/launch.hpp"
#include "ops/scatter/cuda/results.cuh"
#include "traverse/nest_map.hpp"
#include "traverse/opaque.cuh"
#include "traverse/prefetch.cuh"

namespace gridstride::detail {
namespace {

/// Blocks of `sum_kernel` on one multiprocessor. More hide more latency; fewer leave each thread
/// the registers that 64-bit types need.
template <class T>
constexpr int sum_blocks = sizeof(T) == 8 ? 2 : 3;

/// The accumulator in which the pieces of a divided segment combine one column.
template <class T>
struct TotalOf : std::type_identity<SharedSum<ExactOf<T>>> {};
template <std::integral T>
struct TotalOf<T> : std::type_identity<std::int64_t> {};

/// The argument of `sum_kernel` and `totals_kernel`.
template <class T>
struct SumArguments {
  SortPlan plan;
  Pieces pieces;
  NestMap<2> columns;
  NestMap<2> keys;
  /// The plan's values of the same names, prepared for fast division.
  kit::Divisor<std::int64_t> piece_threads;
  kit::Divisor<std::int64_t> inner_threads;
  std::int64_t row_size;
  std::int64_t first_key;
  /// The address that payload offsets count from or, if the payloads are the terms, the sorted
  /// payloads.
  const T* source;
  /// The distance in elements between the rows of a piece that has no `row_offsets`.
  std::int64_t step;
  T* out;
  typename TotalOf<T>::type* totals;
  ResultRule<T> rule;

  /// The distance between a thread's columns, counted in columns.
  __device__ std::int64_t spacing() const { return plan.packed ? 1 : plan.inner_threads; }
  /// The offset in `operand` from a thread's first column to its column number `column`.
  __device__ std::int64_t offset(int column, Scatter::Operand operand) const {
    return column * spacing() * columns.step(operand);
  }

  /// The start of the output row for a key.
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
  /// Whether the piece is a whole segment, so that this thread writes the output itself.
  bool is_whole;
  const T* source;
  T* out;
  /// The rows' offsets from `source`. If this is null, the rows are `step` apart.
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

  /// Finds the offsets from `source` of `Count` rows, starting at row `from`. Rows past the end
  /// repeat the last one.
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

/// The exact pass, for the columns whose bits are set in `undecided`. It is rare, so it is not
/// inlined, and takes no registers from the fast pass.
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
    T& out = piece.out[args.offset(i, Scatter::out)];

    // An exact float64 sum is slow, and a cascade nearly always makes it unnecessary.
    if constexpr (std::is_same_v<T, double>) {
      CascadedSum<2> cascade{};
      for_each_loaded(piece.rows, next,
                      [&](const kit::Pack<T, 1>& x) { cascade.add(args.rule.alpha, x[0]); });
      if (piece.is_whole) {
        cascade.add(out);
        if (args.rule.decide(cascade, piece.rows, out)) continue;
      } else if (cascade.is_exact() && !args.rule.force_exact) {
        auto& total = piece.totals(args)[i * args.spacing()];
        cascade.visit_parts([&](double part) { total.add(part); });
        continue;
      }
      row = 0;
    }

    RunningSum<ExactOf<T>> running;
    running.add(piece.rows, next,
                [&](const kit::Pack<T, 1>& x) { return term_of(args.rule.alpha, x.wide(0)); });
    ExactOf<T>& sum = running.sum;
    if (piece.is_whole) {
      sum.add(term_of(out));
      out = args.rule.round(sum.take_leading(), piece.rows);
    } else {
      piece.totals(args)[i * args.spacing()].add(sum);
    }
  }
}

/// For a piece of a divided segment: adds each sum whose bounds are equal, and so exact, to its
/// total. Returns a bit for each other column.
template <class T, int Width>
__device__ unsigned add_to_totals(const SumArguments<T>& args, const Piece<T>& piece,
                                  GuardedBoundsOf<T> (&sums)[Width]) {
  auto* total = piece.totals(args);
  unsigned undecided = 0;
#pragma unroll 1
  for (int i = 0; i < piece.width; ++i, total += args.spacing()) {
    const GuardedBoundsOf<T> sum = take_first(sums);
    if constexpr (std::is_integral_v<T>) {
      kit::warp_atomic_add(total, static_cast<std::int64_t>(sum.value));
    } else if (sum.is_exact() && !args.rule.force_exact) {
      sum.visit_bound(0, [&](double part) { total->add(part); });
    } else {
      undecided |= 1U << i;
    }
  }
  return undecided;
}

/// The fast pass, with `Loads` loads of `Width` elements from each row. Returns a bit for each
/// column that it leaves undecided.
template <int Loads, int Width, class T>
__device__ unsigned bound_columns(const SumArguments<T>& args, const Piece<T>& piece) {
  using Load = kit::Pack<T, Width>;
  constexpr int items = Loads * Width * (sizeof(T) == 8 ? 2 : 1) >= 8
                            ? 4
                            : 8;  // rows in flight, as many as fit in registers
  const T* columns[Loads];        // columns past the end of the row repeat the last
#pragma unroll
  for (int j = 0; j < Loads; ++j) {
    const std::int64_t offset =
        j == 0 ? 0 : args.offset(kit::min(j, piece.width - 1), Scatter::source);
    columns[j] = opaque(piece.source + offset);
  }

  // 1. Bound the sum of alpha * term in each column.
  GuardedBoundsOf<T> sums[Loads * Width] = {};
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
        sums[i].add(args.rule.alpha, loads[item][i / Width].wide(i % Width));
    }
  }

  // 2. A piece of a divided segment adds to the segment's totals.
  if (!piece.is_whole) return add_to_totals(args, piece, sums);

  // 3. A whole segment adds the output's initial values, and stores the decided results. Undecided
  //    columns keep their initial values, for the exact pass.
  const auto out = [&](int j) { return piece.out + (j == 0 ? 0 : args.offset(j, Scatter::out)); };
  Load old[Loads];
#pragma unroll
  for (int j = 0; j < Loads; ++j) old[j] = j < piece.width ? Load::load(out(j)) : Load{};
  unsigned undecided = 0;
#pragma unroll
  for (int j = 0; j < Loads; ++j) {
    if (j >= piece.width) break;
    Load::of([&](int i) {
      GuardedBoundsOf<T>& sum = sums[j * Width + i];
      sum.add(old[j].wide(i));
      T result = old[j][i];
      if (!args.rule.decide(sum, piece.rows, result)) undecided |= 1U << (j * Width + i);
      return result;
    }).store(out(j));
  }
  return undecided;
}

/// Sums the pieces. A thread takes a few columns of one piece, and needs no other thread.
template <int Loads, int Width, class T>
__global__ void __launch_bounds__(scatter_threads, sum_blocks<T>)
    sum_kernel(const __grid_constant__ SumArguments<T> args) {
  for (const std::int64_t item :
       kit::grid_stride(*args.pieces.count * args.piece_threads.value())) {
    // 1. Find the piece's rows, and this thread's columns.
    const Piece piece(args, item);
    if (piece.key == dropped_key) continue;

    // 2. Fast pass: bound each column's sum, and write those that the bounds decide.
    const unsigned undecided = bound_columns<Loads, Width>(args, piece);

    // 3. Exact pass: read the undecided columns again, and add them in fixed point.
    if constexpr (kit::is_float<T>) {
      if (undecided != 0) sum_columns_exactly(args, item, undecided);
    }
  }
}

/// Handles the totals of the divided segments, with a thread for each column of each total. It runs
/// twice: before `sum_kernel` to clear them, and after it (`are_full`) to write their results.
template <class T>
__global__ void __launch_bounds__(scatter_threads)
    totals_kernel(const __grid_constant__ SumArguments<T> args, bool are_full) {
  const SortedRows& sorted = args.pieces.sorted;
  const std::int64_t columns = args.columns.count();
  for (const std::int64_t item : kit::grid_stride(sorted.cuts / 2 * columns)) {
    // 1. Find the segment that owns this total. Unused totals are never touched.
    const std::int64_t cut = sorted.cut_of(item / columns);
    if (cut < 0 || sorted.key_at_cut(cut) == dropped_key) continue;

    // 2. Clear the total, or else add the output's initial value to it and round.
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
      out = args.rule.round(total.take_leading(),
                            args.rule.averages ? sorted.length_of(sorted.key_at_cut(cut)) : 0);
    }
  }
}

template <class T>
void scatter_as(const Call& call, const Scatter& scatter, const kit::DeviceLimits& device,
                FunctionRef<void()> copy_input) {
  const SortPlan plan = plan_sort(scatter, sizeof(typename TotalOf<T>::type), device);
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
      .rule = ResultRule<T>(call, scatter)};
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

void scatter_by_sorting(const Call& call, const Scatter& scatter, const kit::DeviceLimits& device,
                        FunctionRef<void()> copy_input) {
  dispatch(scatter.dtype, [&]<class T>(T) { scatter_as<T>(call, scatter, device, copy_input); });
}

}  // namespace gridstride::detail
