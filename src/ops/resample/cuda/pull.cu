// The pull: a resizing in which each result has few taps along the swept axis. That is any forward
// pass without antialiasing, and the gradient of shrinking.
//
// A thread owns a few places in the result's slice, and finds their taps once. It then sweeps a segment
// of the outermost axis. Each slice of the source that it meets, it filters at its own places, and the
// last few such values are a window in registers. A result is a weighted sum of the window:
//
//   source slices    s-1     s     s+1     s+2 (being loaded)
//                     |      |      |                            filter along the row, and the middle
//   window            a     [b      c]
//                            | \  / |                            weigh along the sweep
//   result slices            r     r+1
//
// So nothing is filtered twice within a segment, and threads share no data.
#include "ops/resample/cuda/sweep.cuh"

namespace gridstride::detail {
namespace {

template <class T>
struct Pull {
  T* destination;
  const T* source;
  SliceAxis<std::int64_t> sweep;
  SliceAxis<> middle, row, channels;
  /// The result's sizes.
  Divisor middle_size, row_size, channel_count;
  kit::OffsetMap<std::uint32_t, 2, 4> planes;
  /// The elements of a result's slice.
  int count;
  int segment_rows;
  Divisor segments;
  std::int64_t prefetch_offset;
  int prefetch_distance;
};

/// A result's taps along the sweep. The last weight is that of the slice before `end`.
template <class Real, int Taps>
struct alignas(16) SweptRow {
  Weights<Real, Taps> weights;
  int end;
  /// The first slice from `end` on that the next row needs.
  int resume;
};

/// `Width` channels at one place of a slice, with `Taps` taps along each of `Axes` axes.
template <class T, int Width, int Taps, int Axes, bool IsDense>
class Place {
  using Real = kit::Wide<T>;
  static constexpr int middle_taps = Axes == 2 ? Taps : 1;

 public:
  __device__ void find_taps(const Pull<T>& pull, int offset, int y, int x) {
    offset += load_weights(pull.row, x, row_weights_);
    if constexpr (Axes == 2) offset += load_weights(pull.middle, y, middle_weights_);
    first_ = opaque(pull.source + offset);
  }

  __device__ void ask(std::int64_t slice) const { prefetch(first_ + slice); }

  /// Starts the loads.
  __device__ void load(const Pull<T>& pull, std::int64_t slice) {
#pragma unroll
    for (int j = 0; j < middle_taps; ++j) {
#pragma unroll
      for (int i = 0; i < Taps; ++i) {
        const int tap = j * pull.middle.strides[other] + (IsDense ? 0 : i * pull.row.strides[other]);
        taps_[j][i] = kit::Pack<T, Width>::load(first_ + (slice + tap) + (IsDense ? i : 0));
      }
    }
  }

  /// Unless it `IsCareful`, it adds the taps of weight zero too. That is right if the sum is no NaN.
  template <bool IsCareful>
  __device__ Real filter(const Pull<T>&, int channel) const {
    const auto along_row = [&](int j) {
      return weigh<IsCareful>(row_weights_, [&](int i) { return taps_[j][i].wide(channel); });
    };
    if constexpr (Axes == 1) {
      return along_row(0);
    } else {
      return weigh<IsCareful>(middle_weights_, along_row);
    }
  }

 private:
  /// Returns the offset of the first tap. Near the end of the axis it starts early, with weights of
  /// zero, so that every tap can be loaded.
  __device__ static int load_weights(const SliceAxis<>& axis, int result, Weights<Real, Taps>& weights) {
    auto first = static_cast<int>(axis.table.band(result).first);
    weights = *reinterpret_cast<const Weights<Real, Taps>*>(weights_of<Real>(axis.table, result));
#pragma unroll 1
    for (; first > kit::max(axis.sizes[other] - Taps, 0); --first) {
#pragma unroll
      for (int i = Taps - 1; i >= 0; --i) weights.of[i] = i > 0 ? weights.of[i - 1] : 0;
    }
    return first * axis.strides[other];
  }

  template <bool IsCareful, class Value>
  __device__ static Real weigh(const Weights<Real, Taps>& weights, Value value) {
    Real sum = 0;
#pragma unroll
    for (int i = 0; i < Taps; ++i) sum = IsCareful ? add_tap(sum, weights.of[i], value(i)) : fma(weights.of[i], value(i), sum);
    return sum;
  }

  const T* first_;
  Weights<Real, Taps> row_weights_;
  Weights<Real, Taps> middle_weights_;
  kit::Pack<T, Width> taps_[middle_taps][Taps];
};

/// A place with any number of taps, which it reads from the tables for each slice.
template <class T, int Taps>
class Place<T, 1, Taps, 0, false> {
  using Real = kit::Wide<T>;

 public:
  __device__ void find_taps(const Pull<T>&, int offset, int y, int x) {
    offset_ = offset;
    y_ = y;
    x_ = x;
  }

  __device__ void ask(std::int64_t) const {}
  __device__ void load(const Pull<T>& pull, std::int64_t slice) { slice_ = pull.source + slice; }

  template <bool>
  __device__ Real filter(const Pull<T>& pull, int) const {
    return weigh(pull.middle, y_, [&](int outer) {
      return weigh(pull.row, x_, [&](int inner) { return kit::widen(slice_[offset_ + outer + inner]); });
    });
  }

 private:
  template <class Value>
  __device__ static Real weigh(const SliceAxis<>& axis, int result, Value value_at) {
    const Band band = axis.table.band(result);
    const auto first = static_cast<int>(band.first);
    const auto count = static_cast<int>(band.count);
    const Real* const weights = weights_of<Real>(axis.table, result);
    Real sum = 0;
    for (int i = 0; i < count; ++i)
      sum = add_tap(sum, weights[i], value_at((first + i) * axis.strides[other]));
    return sum;
  }

  const T* slice_ = nullptr;
  int offset_;
  int y_;
  int x_;
};

/// A thread has `Places` places of `Width` channels, and one of the two is 1.
template <class T, int Places, int Width, int Taps, int Axes, bool IsPacked, bool IsDense>
__global__ void __launch_bounds__(most_pull_threads) pull_slices(const __grid_constant__ Pull<T> pull) {
  using Real = kit::Wide<T>;
  constexpr int items = Places * Width;
  __shared__ SweptRow<Real, Taps> rows[most_pull_rows];

  // 1. Copy the segment's part of the sweep's table to shared memory.
  auto tile = static_cast<int>(blockIdx.x);
  const int first_row = split_off(tile, pull.segments) * pull.segment_rows;
  const int row_count = kit::min(pull.segment_rows, pull.sweep.sizes[lead] - first_row);
  const Table& table = pull.sweep.table;
#pragma unroll 1
  for (auto r = static_cast<int>(threadIdx.x); r < row_count; r += static_cast<int>(blockDim.x)) {
    const Band band = table.band(first_row + r);
    const auto count = static_cast<int>(band.count);
    const Real* const weights = weights_of<Real>(table, first_row + r);
    SweptRow<Real, Taps> row;
#pragma unroll
    for (int k = 0; k < Taps; ++k) row.weights.of[k] = count - Taps + k >= 0 ? weights[count - Taps + k] : 0;
    row.end = static_cast<int>(band.end());
    row.resume = kit::max(row.end, static_cast<int>(table.band(first_row + kit::min(r + 1, row_count - 1)).first));
    rows[r] = row;
  }

  // 2. Find the thread's places. They are neighbours if they are stored as one pack, and otherwise a
  // warp apart, so that each store is coalesced. One past the end repeats the thread's first.
  const auto thread = static_cast<int>(tile * blockDim.x + threadIdx.x);
  const int lane = thread % kit::warp_size;
  const int first = IsPacked ? thread * items : (thread - lane) * items + lane;
  Place<T, Width, Taps, Axes, IsDense> places[Places];
  int targets[Places];
#pragma unroll
  for (int p = 0; p < Places; ++p) {
    int index = first + p * (IsPacked ? 1 : kit::warp_size);
    if (index >= pull.count) index = first < pull.count ? first : 0;
    const int channel = split_off(index, pull.channel_count);
    const int x = split_off(index, pull.row_size);
    const int y = Axes == 1 ? 0 : split_off(index, pull.middle_size);
    const auto plane = pull.planes.locate(index);
    places[p].find_taps(pull, plane.offsets[other] + channel * pull.channels.strides[other], y, x);
    targets[p] = plane.offsets[lead] + y * pull.middle.strides[lead] + x * pull.row.strides[lead] + channel * pull.channels.strides[lead];
  }
  auto next = static_cast<int>(table.band(first_row).first);
  __syncthreads();
  if (first >= pull.count) return;

  // 3. Sweep. Slice `next` is always being loaded, while the rows before it are written.
  const int end = rows[row_count - 1].end;
  const auto load_next = [&] {
    if (next >= end) return;
    const std::int64_t slice = static_cast<unsigned>(next) * pull.sweep.strides[other];
#pragma unroll
    for (auto& place : places) place.load(pull, slice);
#ifdef PULL_PREFETCH
    if (next + pull.prefetch_distance < end) places[0].ask(slice + pull.prefetch_offset);
#endif
  };
  load_next();
  Real window[Taps][items] = {};
  T* results = pull.destination + first_row * pull.sweep.strides[lead] + (IsPacked ? targets[0] : 0);
#pragma unroll 1
  for (int r = 0; r < row_count; ++r, results += pull.sweep.strides[lead]) {
    const SweptRow<Real, Taps> row = rows[r];
#pragma unroll 1
    while (next < row.end) {
      Real(&newest)[items] = window[Taps - 1];
#pragma unroll
      for (int i = 0; i < items; ++i) {
#pragma unroll
        for (int k = 1; k < Taps; ++k) window[k - 1][i] = window[k][i];
        newest[i] = places[i / Width].template filter<false>(pull, i % Width);
      }
      Real total = newest[0];
#pragma unroll
      for (int i = 1; i < items; ++i) total += newest[i];
      if (Axes > 0 && __builtin_expect(isnan(total), 0)) {
#pragma unroll
        for (int i = 0; i < items; ++i) newest[i] = places[i / Width].template filter<true>(pull, i % Width);
      }
      next = next + 1 == row.end ? row.resume : next + 1;
      load_next();
    }

    Real sums[items] = {};
#pragma unroll
    for (int i = 0; i < items; ++i) {
#pragma unroll
      for (int k = 0; k < Taps; ++k) sums[i] = add_tap(sums[i], row.weights.of[k], window[k][i]);
      sums[i] = finish(sums[i]);
    }
    if constexpr (IsPacked) {
      constexpr int width = kit::min<int>(items, kit::pack_bytes / sizeof(T));
#pragma unroll
      for (int i = 0; i < items; i += width)
        kit::Pack<T, width>::narrowed([&](int k) { return sums[i + k]; }).store(results + i);
    } else {
#pragma unroll
      for (int p = 0; p < Places; ++p) opaque(results)[targets[p]] = kit::narrow<T>(sums[p]);
    }
  }
}

template <class T, int Taps, int Axes>
auto choose_kernel(const PullPlan& plan) {
  constexpr int places = pull_places(sizeof(T), Taps, Axes);
  if (plan.packs_channels) return pull_slices<T, 1, kit::Pack<T>::width, Taps, Axes, true, false>;
  if (plan.slices.row.strides[other] == 1)
    return plan.packs_stores ? pull_slices<T, places, 1, Taps, Axes, true, true> : pull_slices<T, places, 1, Taps, Axes, false, true>;
  return plan.packs_stores ? pull_slices<T, places, 1, Taps, Axes, true, false> : pull_slices<T, places, 1, Taps, Axes, false, false>;
}

}  // namespace

void launch_sweep(const Call& call, const PullPlan& plan, const Tables& tables) {
  const Slices& slices = plan.slices;
  dispatch_float(slices.dtype, [&]<class T>(T) {
    Pull<T> pull{.destination = reinterpret_cast<T*>(slices.planes.data[lead]),
                 .source = reinterpret_cast<const T*>(slices.planes.data[other]),
                 .sweep = {slices.sweep, tables},
                 .middle = {slices.middle, tables},
                 .row = {slices.row, tables},
                 .channels = {slices.channels, tables},
                 .middle_size = divisor_of(slices.middle.sizes[lead]),
                 .row_size = divisor_of(slices.row.sizes[lead]),
                 .channel_count = divisor_of(slices.channels.sizes[lead]),
                 .count = static_cast<int>(slices.count(lead)),
                 .segment_rows = static_cast<int>(plan.segment_rows),
                 .segments = divisor_of(plan.segments),
                 .prefetch_offset = pull_prefetch * slices.sweep.strides[other],
                 .prefetch_distance = pull_prefetch};
    for (const LoopNest::Axis& axis : std::span(slices.planes.axes).first(slices.planes.rank))
      pull.planes.add_axis(axis.size, axis.strides.data());
    const auto kernel = plan.unrolled_axes == 0   ? pull_slices<T, pull_places(sizeof(T), 4, 0), 1, 4, 0, false, false>
                        : plan.unrolled_axes == 2 ? choose_kernel<T, 2, 2>(plan)
                        : plan.taps == 2          ? choose_kernel<T, 2, 1>(plan)
                                                  : choose_kernel<T, 4, 1>(plan);
    kit::launch(call.name(), kernel, plan.launch, call.stream().handle, pull);
  });
}

}  // namespace gridstride::detail
