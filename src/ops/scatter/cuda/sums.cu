// The general scatter: group the rows by destination, then sum each destination's list exactly. No
// float atomics are used, so the order of the rows does not matter.
//
//   grouping       [0 0 0|1 1 1 1 1 1|2 2 2 2 2 2 2 2 2 2 2 2]     see grouping.cuh
//   sum_kernel      a a a b c b c b c d d d d e e e e f f f f      each letter is a thread
//                     |      \   /       \       |       /
//                     |     shuffles           total               fixed point, by integer atomics
//   round_kernel      |        |                 |
//                   out[0]   out[1]            out[2]
//
// List 1 has two shares, and list 2 is divided into three pieces. shares.cuh finds a thread's rows.
#include <algorithm>
#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/scatter/cuda/grouping.cuh"
#include "ops/scatter/cuda/launch.hpp"
#include "ops/scatter/cuda/results.cuh"
#include "ops/scatter/cuda/shares.cuh"
#include "traverse/opaque.cuh"
#include "traverse/prefetch.cuh"

namespace gridstride::detail {
namespace {

/// Blocks of `sum_kernel` on one multiprocessor. More hide more latency; fewer leave each thread
/// the registers that 64-bit types need.
template <class T>
constexpr int sum_blocks = sizeof(T) == 8 ? 2 : 3;

/// The launch of `sum_kernel` has up to this many times the threads that the GPU holds. More even
/// out the work; fewer start fewer blocks, each of which makes its schedule and may find no work.
constexpr int sum_waves = 8;

/// Whether a fast pass adds the terms as they are, and multiplies only their sum by alpha. In
/// float32 that takes fewer instructions, and leaves more pieces exact.
template <class Sum>
constexpr bool scales_last =
    std::is_same_v<Sum, Float32Sum<1>> || std::is_same_v<Sum, Float32Sum<2>>;

/// The accumulator in which the pieces of a divided list combine one column.
template <class T>
struct TotalOf : std::type_identity<kit::AtomicExactSum<kit::Wide<T>>> {};
template <std::integral T>
struct TotalOf<T> : std::type_identity<std::int64_t> {};

/// The argument of `sum_kernel` and `round_kernel`.
template <class T>
struct SumArguments {
  ListLayout layout;
  /// The address that payload offsets count from or, if the payloads are the terms, the payloads.
  const T* source;
  T* out;
  typename TotalOf<T>::type* totals;
  ResultRule<T> rule;

  __device__ auto* totals_of(const ListShare<T>& piece) const {
    return totals + piece.divided * layout.columns.count() + piece.column;
  }
};

/// The exact pass, for the columns whose bits are set in `undecided`, which is the same in all
/// shares of a list. Every lane of the warp must call it. It is rare, so it is not inlined, and
/// takes no registers from the fast pass.
template <class T>
__device__ __noinline__ void sum_columns_exactly(const SumArguments<T>& args,
                                                 const ShareSchedule& schedule, std::int64_t thread,
                                                 unsigned undecided) {
  const ListLayout& layout = args.layout;
  const ListShare<T> share(layout, schedule, thread, args.source, args.out);
  for (; __any_sync(all_lanes, undecided != 0); undecided &= undecided - 1) {
    bool is_undecided = undecided != 0;
    const int i = is_undecided ? __ffs(static_cast<int>(undecided)) - 1 : 0;
    const T* const column = opaque(share.source + layout.offset(i, Scatter::source));
    std::int64_t row = 0;
    const auto next = [&](bool exists) {
      std::int64_t offset[1];
      share.find_rows(layout, exists ? row++ : 0, offset);
      return kit::Pack<T, 1>::load(column + offset[0]);
    };
    T& out = share.out[layout.offset(i, Scatter::out)];

    // An exact float64 sum is slow, and a cascade nearly always makes it unnecessary.
    if constexpr (std::is_same_v<T, double>) {
      CascadedSum<2> cascade{};
      for_each_loaded(is_undecided ? share.rows : 0, next,
                      [&](const kit::Pack<T, 1>& x) { cascade.add(args.rule.alpha, x[0]); });
      share.for_each_partner([&](int mask) { cascade = cascade + shuffle_xor(cascade, mask); });
      if (is_undecided && share.is_first && share.divided < 0) {
        cascade.add(out);
        is_undecided = !args.rule.decide(cascade, share.list_rows, out);
      } else if (is_undecided && share.is_first && cascade.is_exact() && !args.rule.force_exact) {
        auto& total = args.totals_of(share)[i * layout.spacing()];
        cascade.visit_parts([&](double part) { add_combining(total, part); });
        is_undecided = false;
      }
      is_undecided = __shfl_sync(all_lanes, is_undecided, share.first_lane()) != 0;
      if (!__any_sync(all_lanes, is_undecided)) continue;
      row = 0;
    }

    ExactOf<T> sum;
    add_loaded(sum, is_undecided ? share.rows : 0, next,
               [&](const kit::Pack<T, 1>& x) { return term_of(args.rule.alpha, x.wide(0)); });
    kit::detail::merge_across_lanes(sum, share.partner_bits());
    if (!is_undecided || !share.is_first) continue;
    if (share.divided < 0) {
      sum.add(kit::widen(out));
      out = args.rule.round(take_leading(sum), share.list_rows);
    } else {
      SumAccess::carried(sum);
      args.totals_of(share)[i * layout.spacing()].merge(sum);
    }
  }
}

/// For a piece: adds each sum whose bounds are equal, and so exact, to its total. Returns a bit for
/// each other column.
template <class T, class Sum, int Width>
__device__ unsigned add_to_totals(const SumArguments<T>& args, const ListShare<T>& piece,
                                  Sum (&sums)[Width]) {
  auto* total = args.totals_of(piece);
  unsigned undecided = 0;
#pragma unroll 1
  for (int i = 0; i < piece.width; ++i, total += args.layout.spacing()) {
    const Sum sum = take_first(sums);
    if constexpr (std::is_integral_v<T>) {
      kit::warp_atomic_add(total, static_cast<std::int64_t>(sum.value));
    } else if (sum.is_exact() && !args.rule.force_exact) {
      sum.visit_bound(0, [&](double part) {
        add_combining(*total, scales_last<Sum> ? part * args.rule.alpha : part);
      });
    } else {
      undecided |= 1U << i;
    }
  }
  return undecided;
}

/// The fast pass, with `Loads` loads of `Width` elements from each row. Every lane of the warp must
/// call it. A list's first share gets a bit for each column that it leaves undecided.
template <int Loads, int Width, class Sum, class T>
__device__ unsigned bound_columns(const SumArguments<T>& args, const ListShare<T>& share) {
  using Load = kit::Pack<T, Width>;
  // The rows in flight, as many as fit in registers.
  constexpr int items = Loads * Width * (sizeof(T) == 8 ? 2 : 1) >= 8 ? 4 : 8;
  const ListLayout& layout = args.layout;
  const T* columns[Loads];  // columns past the end of the row repeat the last
#pragma unroll
  for (int j = 0; j < Loads; ++j) {
    const std::int64_t offset =
        j == 0 ? 0 : layout.offset(kit::min(j, share.width - 1), Scatter::source);
    columns[j] = opaque(share.source + offset);
  }

  // 1. Bound the sum of alpha * term in each column.
  Sum sums[Loads * Width] = {};
  if (share.divided < 0) prefetch(share.out);
  for (std::int64_t done = 0; done < share.rows; done += items) {
    const auto left = static_cast<int>(kit::min<std::int64_t>(share.rows - done, items));
    std::int64_t offsets[items];
    share.find_rows(layout, done, offsets);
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
      for (int i = 0; i < Loads * Width; ++i) {
        const kit::Wide<T> term = loads[item][i / Width].wide(i % Width);
        scales_last<Sum> ? sums[i].add(term) : sums[i].add(args.rule.alpha, term);
      }
    }
  }

  // 2. Shares combine their bounds, and a piece adds to its list's totals.
  share.for_each_partner([&](int mask) {
#pragma unroll
    for (Sum& sum : sums) sum = sum + shuffle_xor(sum, mask);
  });
  if (!share.is_first) return 0;
  if (share.divided >= 0) return add_to_totals(args, share, sums);

  // 3. Add the output's initial values, and store the decided results. Undecided columns keep their
  //    initial values, for the exact pass.
  const auto out = [&](int j) { return share.out + (j == 0 ? 0 : layout.offset(j, Scatter::out)); };
  Load old[Loads];
#pragma unroll
  for (int j = 0; j < Loads; ++j) old[j] = j < share.width ? Load::load(out(j)) : Load{};
  unsigned undecided = 0;
#pragma unroll
  for (int j = 0; j < Loads; ++j) {
    if (j >= share.width) break;
    Load::of([&](int i) {
      Sum& sum = sums[j * Width + i];
      if constexpr (scales_last<Sum>) sum = sum * args.rule.alpha;
      sum.add(old[j].wide(i));
      T result = old[j][i];
      if (!args.rule.decide(sum, share.list_rows, result)) undecided |= 1U << (j * Width + i);
      return result;
    }).store(out(j));
  }
  return undecided;
}

/// Sums the lists. A warp needs no other warp.
template <int Loads, int Width, class Sum, class T>
__global__ void __launch_bounds__(scatter_threads, sum_blocks<T>)
    sum_kernel(const __grid_constant__ SumArguments<T> args) {
  const ShareSchedule& schedule = ShareSchedule::make(args.layout);
  for (const std::int64_t thread : kit::grid_stride(schedule.threads)) {
    // 1. Find this thread's rows and columns.
    const ListShare<T> share(args.layout, schedule, thread, args.source, args.out);

    // 2. Fast pass: bound each column's sum, and write those that the bounds decide.
    const unsigned undecided = bound_columns<Loads, Width, Sum>(args, share);

    // 3. Exact pass: read the undecided columns again, and add them in fixed point.
    if constexpr (kit::is_float<T>) {
      if (__any_sync(all_lanes, undecided != 0)) {
        sum_columns_exactly(args, schedule, thread,
                            __shfl_sync(all_lanes, undecided, share.first_lane()));
      }
    }
  }
}

/// Clears the totals of the lists that turned out to be divided. Each list's take `words`.
__global__ void __launch_bounds__(scatter_threads)
    clear_kernel(const __grid_constant__ ListRecords records, std::int64_t* totals,
                 std::int64_t words) {
  for (const std::int64_t word : kit::grid_stride(records.divided_count() * words))
    totals[word] = 0;
}

/// Adds the output's initial value to each total, and rounds it.
template <class T>
__global__ void __launch_bounds__(scatter_threads)
    round_kernel(const __grid_constant__ SumArguments<T> args) {
  const ListLayout& layout = args.layout;
  const std::int64_t columns = layout.columns.count();
  for (const std::int64_t item : kit::grid_stride(layout.records.divided_count() * columns)) {
    const DividedRecord& list = layout.records.divided[item / columns];
    T& out =
        args.out[layout.row_of(list.key) + layout.columns.locate(item % columns).of[Scatter::out]];
    if constexpr (std::is_integral_v<T>) {
      out = from_bits<T>(static_cast<std::uint64_t>(out) +
                         static_cast<std::uint64_t>(args.totals[item]));
    } else {
      // `read` would put a second float64 sum on the stack.
      auto total = SumAccess::fixed(args.totals[item]);
      total.add(term_of(out));
      out = args.rule.round(total.take_leading(), list.entries * layout.records.rule.repeats);
    }
  }
}

ListLayout layout_of(const Scatter& scatter, const ListPlan& plan) {
  return {.columns = NestMap<2>(scatter.columns),
          .keys = NestMap<2>(scatter.keys),
          .payload = plan.payload,
          .payload_bytes = plan.payload_bytes,
          .packed = plan.packed,
          .columns_first = plan.columns_first,
          .width = plan.width,
          .row_threads = kit::Divisor<std::int64_t>(plan.row_threads),
          .inner_threads = kit::Divisor<std::int64_t>(plan.inner_threads),
          .row_size = scatter.columns.axes[0].size,
          .step = plan.payload == Payload::term ? plan.payload_bytes / size_of(scatter.dtype)
                                                : scatter.repeat_stride};
}

template <class T>
void scatter_as(const Call& call, const Scatter& scatter, GroupingMethod method,
                const kit::DeviceLimits& device, FunctionRef<void()> copy_input) {
  constexpr int total_bytes = sizeof(typename TotalOf<T>::type);
  const ListPlan plan = plan_lists(method, scatter, total_bytes, device);
  // With one part, a piece of float32 terms of a wide range, such as squares, is often inexact.
  using InFloat32 = Float32Sum<sizeof(T) == 4 ? 2 : 1>;
  const auto sum = with_first_pass<GuardedBoundsOf<T>, InFloat32>([&]<class Sum>(Sum) {
    return plan.packed       ? sum_kernel<1, kit::Pack<T>::width, Sum, T>
           : plan.width == 1 ? sum_kernel<1, 1, Sum, T>
                             : sum_kernel<spread_width, 1, Sum, T>;
  });
  const std::int64_t totals = plan.most_lists[divided_tier] * scatter.columns.count();
  SumArguments<T> args{.layout = layout_of(scatter, plan),
                       .out = static_cast<T*>(scatter.out_data),
                       .rule = ResultRule<T>(call, scatter)};
  ListLayout& layout = args.layout;
  const auto grouping =
      (method == GroupingMethod::counting  ? group_by_counting
       : method == GroupingMethod::buckets ? group_in_buckets
                                           : group_by_sorting)(call, scatter, plan);
  const Scratch scratch(call, [&](ScratchLayout& memory) {
    grouping->place(memory);
    layout.records.place(memory, plan);
    memory.place(args.totals, totals);
  });
  copy_input();

  const auto launch = [&](auto kernel, std::int64_t threads, int waves, const auto&... arguments) {
    const std::int64_t blocks =
        std::min(kit::ceil_div<std::int64_t>(threads, scatter_threads),
                 std::int64_t{device.multiprocessors} * sum_blocks<T> * waves);
    kit::launch(call.name(), kernel, {blocks, scatter_threads}, call.stream().handle, arguments...);
  };
  constexpr std::int64_t total_words = total_bytes / sizeof(std::int64_t);
  for (; layout.first_key < scatter.keys.count(); layout.first_key += keys_per_grouping) {
    const void* const payloads = grouping->run(layout.records, layout.first_key);
    layout.payloads = static_cast<const std::byte*>(payloads);
    args.source = plan.payload == Payload::term
                      ? static_cast<const T*>(payloads)
                      : static_cast<const T*>(scatter.source_data) + plan.lowest_offset;
    launch(clear_kernel, totals * total_words, 1, layout.records,
           reinterpret_cast<std::int64_t*>(args.totals), scatter.columns.count() * total_words);
    launch(sum, plan.most_threads, plan.sums_in_buckets() ? 1 : sum_waves, args);
    launch(round_kernel<T>, totals, 1, args);
  }
}

}  // namespace

void scatter_by_lists(const Call& call, const Scatter& scatter, GroupingMethod method,
                      const kit::DeviceLimits& device, FunctionRef<void()> copy_input) {
  dispatch(scatter.dtype,
           [&]<class T>(T) { scatter_as<T>(call, scatter, method, device, copy_input); });
}

}  // namespace gridstride::detail
