// Scattered sums on the GPU: the sums over the pieces of sorted rows. A thread bounds its columns of
// a piece, and at once redoes exactly those that the bounds leave open.
#include <algorithm>
#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "reduce/bounds.cuh"
#include "reduce/fixed_sum.cuh"
#include "runtime/checks.hpp"
#include "runtime/nest_map.hpp"
#include "scatter/grouping.cuh"

namespace gridstride::detail {
namespace {

/// For an old value and the products of alpha.
template <class T>
using ExactOf = FixedSumOf<kit::Wide<T>, 2>;

/// Where the pieces of one column of a cut segment meet.
template <class T>
struct TotalOf : std::type_identity<SharedSum<ExactOf<T>>> {};
template <std::integral T>
struct TotalOf<T> : std::type_identity<std::int64_t> {};

template <class T>
__device__ T from_bits(std::uint64_t bits) {
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
  return kit::bit_cast<T>(static_cast<Bits>(bits));
}

__device__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

template <class T>
struct Summing {
  ScatterPlan plan;
  Pieces pieces;
  NestMap<2> columns;
  NestMap<2> keys;
  /// The threads of one piece.
  kit::Divisor<std::int64_t> lanes;
  std::int64_t first_key;
  /// Where places count from; or the sorted cargo, if that is the terms.
  const T* source;
  /// Between rows that have no places of their own.
  std::int64_t step;
  T* out;
  typename TotalOf<T>::type* totals;
  kit::Wide<T> alpha;
  bool force_exact;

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
  std::int64_t column;
  std::uint32_t key;
  bool is_whole;
  const T* source;
  T* out;
  /// The rows lie at these places from `source`, or else at even steps.
  const std::byte* places = nullptr;

  __device__ Piece(const Summing<T>& job, std::int64_t item, int width) {
    kit::DivMod<std::int64_t> at = job.lanes.divmod_small(item);
    if (!job.plan.columns_first) at = {item % job.pieces.count(), item / job.pieces.count()};
    const SortedRows& sorted = job.pieces.sorted;
    first = job.pieces.starts[at.quotient];
    rows = job.pieces.starts[at.quotient + 1] - first;
    column = at.remainder * width;
    key = sorted.key(first);
    is_whole = sorted.starts_segment(first) && sorted.starts_segment(first + rows);
    const auto along = job.columns.locate(column);
    source = job.source + along.of[Scatter::source];
    out = job.row_of(key) + along.of[Scatter::out];
    const auto* const cargo = static_cast<const std::byte*>(sorted.cargo);
    if (job.plan.cargo == Cargo::term) {
      source += first * job.step;
    } else if (sorted.repeats.value() == 1) {
      places = cargo + first * job.plan.cargo_bytes;
    } else {
      const auto [entry, repeat] = sorted.repeats.divmod_small(first);
      source += place(job, cargo, entry) + repeat * job.step;
    }
  }

  __device__ const T* row(const Summing<T>& job, std::int64_t i) const {
    return source + (places != nullptr ? place(job, places, i) : i * job.step);
  }

  __device__ auto* totals(const Summing<T>& job) const {
    return job.totals + job.pieces.sorted.total_of(first) * job.columns.count() + column;
  }

 private:
  __device__ static std::int64_t place(const Summing<T>& job, const void* places, std::int64_t i) {
    return job.plan.cargo_bytes == 8 ? __ldg(static_cast<const std::int64_t*>(places) + i)
                                     : __ldg(static_cast<const std::uint32_t*>(places) + i);
  }
};

/// The exact pass, for the columns that have a bit in `open`.
template <class T>
__device__ __noinline__ void redo_columns(const Summing<T>& job, std::int64_t item, int width,
                                          unsigned open) {
  const Piece piece(job, item, width);
  for (; open != 0; open &= open - 1) {
    const int i = __ffs(static_cast<int>(open)) - 1;
    ExactOf<T> sum{};
    add_terms(
        sum, piece.rows, [&](std::int64_t row) { return piece.row(job, row)[i]; },
        [&](T x) { return term_of(job.alpha, kit::widen(x)); });
    if (piece.is_whole) {
      sum.add(term_of(piece.out[i]));
      piece.out[i] = from_bits<T>(round_leading(sum.take_leading(), {dtype_of<T>}));
    } else {
      piece.totals(job)[i].add(sum);
    }
  }
}

/// Adds to the totals those of a cut piece's sums that are exact. Returns a bit for each other.
template <class T, int Width>
__device__ unsigned add_to_totals(const Summing<T>& job, const Piece<T>& piece,
                                  BoundsOf<T> (&sums)[Width]) {
  auto* const totals = piece.totals(job);
  unsigned open = 0;
  // Rolled, since it is long. The sums move up, so that they stay in registers.
#pragma unroll 1
  for (int i = 0; i < Width; ++i) {
    if constexpr (std::is_integral_v<T>) {
      kit::warp_atomic_add(totals + i, static_cast<std::int64_t>(sums[0].value));
    } else if (sums[0].is_exact() && !job.force_exact) {
      sums[0].visit_bound(0, [&](double part) { totals[i].add(part); });
    } else {
      open |= 1U << i;
    }
#pragma unroll
    for (int next = 1; next < Width; ++next) sums[next - 1] = sums[next];
  }
  return open;
}

/// The fast pass. Returns a bit for each column that it leaves open.
template <int Width, class T>
__device__ unsigned bound_columns(const Summing<T>& job, const Piece<T>& piece) {
  using Load = kit::Pack<T, Width>;
  constexpr int items = Width == 8 ? 4 : 8;  // eight columns' sums take 32 registers
  BoundsOf<T> sums[Width] = {};
  if (piece.is_whole) prefetch(piece.out);
  for (std::int64_t done = 0; done < piece.rows; done += items) {
    const auto left = static_cast<int>(kit::min<std::int64_t>(piece.rows - done, items));
    const T* rows[items];
    Load loads[items];
#pragma unroll
    for (int item = 0; item < items; ++item)
      rows[item] = piece.row(job, done + kit::min(item, left - 1));
#pragma unroll
    for (int item = 0; item < items; ++item)
      loads[item] = item < left ? Load::load(rows[item]) : Load{};
#pragma unroll
    for (int item = 0; item < items; ++item) {
      if (item >= left) break;
#pragma unroll
      for (int i = 0; i < Width; ++i) sums[i].add(job.alpha, loads[item].wide(i));
    }
  }
  if (!piece.is_whole) return add_to_totals(job, piece, sums);

  const Load old = Load::load(piece.out);
  unsigned open = 0;
  Load::of([&](int i) {
    sums[i].add(old.wide(i));
    const Verdict verdict = sums[i].verdict({dtype_of<T>});
    if (std::is_integral_v<T> || (verdict.decided && !job.force_exact))
      return from_bits<T>(verdict.bits);
    open |= 1U << i;
    return old[i];
  }).store(piece.out);
  return open;
}

template <int Width, class T>
__global__ void __launch_bounds__(scatter_threads, sizeof(T) == 8 ? 2 : 3)
    sum_kernel(const __grid_constant__ Summing<T> job) {
  for (const std::int64_t item : kit::grid_stride(job.pieces.count() * job.lanes.value())) {
    const Piece piece(job, item, Width);
    if (piece.key == keys_per_sort) continue;
    const unsigned open = bound_columns<Width>(job, piece);
    if constexpr (kit::is_float<T>) {
      if (open != 0) redo_columns(job, item, Width, open);
    }
  }
}

/// Clears the totals that are used or, once they are full, adds them to the output.
template <class T>
__global__ void __launch_bounds__(scatter_threads)
    totals_kernel(const __grid_constant__ Summing<T> job, bool are_full) {
  const SortedRows& sorted = job.pieces.sorted;
  const std::int64_t columns = job.columns.count();
  for (const std::int64_t item : kit::grid_stride(sorted.cuts / 2 * columns)) {
    const std::int64_t cut = sorted.cut_of(item / columns);
    if (cut < 0 || sorted.key_at_cut(cut) == keys_per_sort) continue;
    auto& total = job.totals[item];
    if (!are_full) {
      total = {};
      continue;
    }
    T& out = job.row_of(sorted.key_at_cut(cut))[job.columns.locate(item % columns).of[Scatter::out]];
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
  const kit::DeviceLimits device = scatter.overrides.limits.value_or(cuda::limits());
  const ScatterPlan plan = plan_scatter(scatter, sizeof(typename TotalOf<T>::type), device);
  constexpr int width = kit::Pack<T>::width;
  const std::int64_t lanes = scatter.columns.count() / (plan.packed ? width : 1);
  const std::int64_t totals = plan.cuts / 2 * scatter.columns.count();
  const bool carries_terms = plan.cargo == Cargo::term;
  Summing<T> job{.plan = plan,
                 .columns = NestMap<2>(scatter.columns),
                 .keys = NestMap<2>(scatter.keys),
                 .lanes = kit::Divisor<std::int64_t>(lanes),
                 .step = carries_terms ? plan.cargo_bytes / size_of(scatter.dtype) : scatter.repeat_stride,
                 .out = static_cast<T*>(scatter.out_data),
                 .alpha = checked_scalar<T>(call.name(), "alpha", scatter.alpha),
                 .force_exact = scatter.overrides.force_exact};
  Grouping grouping(call, scatter, plan);
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    grouping.place(layout);
    layout.place(job.totals, totals);
  });
  copy_input();

  const auto launch = [&](auto kernel, std::int64_t threads, auto... more) {
    kit::launch(call.name(), kernel, kit::plan_grid_stride(threads, device, scatter_threads),
                call.stream().handle, job, more...);
  };
  for (; job.first_key < scatter.keys.count(); job.first_key += keys_per_sort) {
    job.pieces = grouping.run(job.first_key);
    job.source = carries_terms ? static_cast<const T*>(job.pieces.sorted.cargo)
                               : static_cast<const T*>(scatter.source_data) + plan.lowest_place;
    launch(totals_kernel<T>, totals, false);
    launch(plan.packed ? sum_kernel<width, T> : sum_kernel<1, T>, plan.pieces * lanes);
    launch(totals_kernel<T>, totals, true);
  }
}

}  // namespace

void scatter_cuda(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) {
  dispatch(scatter.dtype, [&]<class T>(T) { scatter_as<T>(call, scatter, copy_input); });
}

}  // namespace gridstride::detail
