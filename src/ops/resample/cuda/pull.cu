// The pull: a resizing in which each result has few taps along the swept axis. That is growing,
// shrinking without antialiasing, and the gradient of shrinking.
//
// A thread owns a few places in the result's slice, and finds their taps once. It then sweeps a
// segment of the outermost axis. Each slice of the source that it meets, it filters at its own
// places, and the last few such values are a window in registers. A result is a weighted sum of the
// window:
//
//   source slices    s-1     s     s+1     s+2 (being loaded)
//                     |      |      |                        filter along the row and the middle
//   window            a     [b      c]
//                            | \  / |                        weigh along the sweep
//   result slices            r     r+1
//
// So nothing is filtered twice within a segment, and threads share no data.
#include "ops/resample/cuda/common.cuh"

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

/// Filters slices at a thread's places. Each has `Width` channels, and `Taps` taps along each of
/// `Axes` axes. If the row `IsDense`, one address serves all the taps along it.
template <class T, int Places, int Width, int Taps, int Axes, bool IsDense>
class SliceFilter {
  using Real = kit::Wide<T>;
  using AxisWeights = Weights<Real, Taps>;
  static constexpr int middle_taps = Axes == 2 ? Taps : 1;

 public:
  /// `offset` is that of the place's plane and channel in the source.
  __device__ void find_taps(const Pull<T>& pull, int place, int offset, int y, int x) {
    offset += load_weights(pull.row, x, row_weights_[place]);
    if constexpr (Axes == 2) offset += load_weights(pull.middle, y, middle_weights_[place]);
    firsts_[place] = opaque(pull.source + offset);
  }

  /// The taps of neighbouring threads lie close, so one address a thread covers a slice.
  __device__ void prefetch_slice(std::int64_t slice) const { prefetch(firsts_[0] + slice); }

  /// Starts the loads of the slice at this offset.
  __device__ void load(const Pull<T>& pull, std::int64_t slice) {
#pragma unroll
    for (int k = 0; k < Places * middle_taps * Taps; ++k) {
      const int place = k / (middle_taps * Taps);
      const int j = k / Taps % middle_taps;
      const int i = k % Taps;
      const int tap = j * pull.middle.strides[other] + (IsDense ? 0 : i * pull.row.strides[other]);
      taps_[place][j][i] =
          kit::Pack<T, Width>::load(firsts_[place] + (slice + tap) + (IsDense ? i : 0));
    }
  }

  /// Filters what was loaded. It first adds the taps of weight zero too, which saves a test for
  /// each. They can change a sum only by making it NaN, and then it adds again without them.
  __device__ void filter(const Pull<T>&, Real (&values)[Places * Width]) const {
    add_taps(values, [](Real sum, Real weight, Real value) { return fma(weight, value, sum); });
    Real total = values[0];
#pragma unroll
    for (int k = 1; k < Places * Width; ++k) total += values[k];
    if (__builtin_expect(isnan(total), 0)) add_taps(values, add_tap<Real>);
  }

 private:
  /// Returns the offset of the first tap. Near the end of the axis it starts early, with weights of
  /// zero, so that every tap can be loaded.
  __device__ static int load_weights(const SliceAxis<>& axis, int result, AxisWeights& weights) {
    auto first = static_cast<int>(axis.table.band(result).first);
    weights = *reinterpret_cast<const AxisWeights*>(weights_of<Real>(axis.table, result));
#pragma unroll 1
    for (; first > kit::max(axis.sizes[other] - Taps, 0); --first) {
#pragma unroll
      for (int i = Taps - 1; i > 0; --i) weights.of[i] = weights.of[i - 1];
      weights.of[0] = 0;
    }
    return first * axis.strides[other];
  }

  template <class Add>
  __device__ void add_taps(Real (&values)[Places * Width], Add add) const {
#pragma unroll
    for (int k = 0; k < Places * Width; ++k) {
      const int place = k / Width;
      values[k] = 0;
#pragma unroll
      for (int j = 0; j < middle_taps; ++j) {
        Real along_row = 0;
#pragma unroll
        for (int i = 0; i < Taps; ++i)
          along_row = add(along_row, row_weights_[place].of[i], taps_[place][j][i].wide(k % Width));
        values[k] = Axes == 1 ? along_row : add(values[k], middle_weights_[place].of[j], along_row);
      }
    }
  }

  const T* firsts_[Places];
  AxisWeights row_weights_[Places];
  AxisWeights middle_weights_[Places];
  kit::Pack<T, Width> taps_[Places][middle_taps][Taps];
};

/// The same for any number of taps. It reads their weights from the tables again for each slice.
template <class T, int Places, int Taps>
class SliceFilter<T, Places, 1, Taps, 0, false> {
  using Real = kit::Wide<T>;
  using Group = Weights<Real, tap_group>;

 public:
  __device__ void find_taps(const Pull<T>& pull, int place, int offset, int y, int x) {
    const Band middle = pull.middle.table.band(y);
    const Band row = pull.row.table.band(x);
    offsets_[place] = offset + static_cast<int>(middle.first) * pull.middle.strides[other] +
                      static_cast<int>(row.first) * pull.row.strides[other];
    ys_[place] = y;
    row_weights_[place] = reinterpret_cast<const Group*>(weights_of<Real>(pull.row.table, x));
    middle_count_ = kit::max(middle_count_, static_cast<int>(middle.count));
    row_count_ = kit::max(row_count_, static_cast<int>(row.count));
  }

  __device__ void prefetch_slice(std::int64_t) const {}
  __device__ void load(const Pull<T>& pull, std::int64_t slice) { slice_ = pull.source + slice; }

  /// All places loop over the most taps that any has, so that their loads overlap.
  __device__ void filter(const Pull<T>& pull, Real (&values)[Places]) const {
#pragma unroll
    for (Real& value : values) value = 0;
#pragma unroll 1
    for (int j = 0; j < middle_count_; ++j) {
      Real middle_weights[Places];
#pragma unroll
      for (int place = 0; place < Places; ++place)
        middle_weights[place] = weights_of<Real>(pull.middle.table, ys_[place])[j];
      Real along_row[Places] = {};
#pragma unroll 1
      for (int group = 0; group * tap_group < row_count_; ++group) {
        Group weights[Places] = {};
        T taps[Places][tap_group] = {};
#pragma unroll
        for (int place = 0; place < Places; ++place) {
          if (middle_weights[place] != 0) weights[place] = row_weights_[place][group];
        }
#pragma unroll
        for (int k = 0; k < Places * tap_group; ++k) {
          const int tap = j * pull.middle.strides[other] +
                          (group * tap_group + k % tap_group) * pull.row.strides[other];
          if (weights[k / tap_group].of[k % tap_group] != 0)
            taps[k / tap_group][k % tap_group] = opaque(slice_)[offsets_[k / tap_group] + tap];
        }
#pragma unroll
        for (int k = 0; k < Places * tap_group; ++k) {
          const int place = k / tap_group;
          along_row[place] = fma(weights[place].of[k % tap_group],
                                 kit::widen(taps[place][k % tap_group]), along_row[place]);
        }
      }
#pragma unroll
      for (int place = 0; place < Places; ++place)
        values[place] = fma(middle_weights[place], along_row[place], values[place]);
    }
  }

 private:
  const T* slice_ = nullptr;
  int offsets_[Places];
  int ys_[Places];
  const Group* row_weights_[Places];
  int middle_count_ = 0;
  int row_count_ = 0;
};

/// A thread has `Places` places of `Width` channels, and one of the two is 1. `SliceFilter`
/// explains the other parameters.
template <class T, int Places, int Width, int Taps, int Axes, bool IsPacked, bool IsDense>
__global__ void __launch_bounds__(pull_threads) pull_slices(const __grid_constant__ Pull<T> pull) {
  using Real = kit::Wide<T>;
  constexpr int items = Places * Width;
  __shared__ SweptRow<Real, Taps> rows[most_pull_rows];

  // 1. Copy the segment's part of the sweep's table to shared memory.
  auto tile = static_cast<int>(blockIdx.x);
  const int first_row = split_off(tile, pull.segments) * pull.segment_rows;
  const int row_count = kit::min(pull.segment_rows, pull.sweep.sizes[lead] - first_row);
  const TapTable& table = pull.sweep.table;
#pragma unroll 1
  for (auto r = static_cast<int>(threadIdx.x); r < row_count; r += static_cast<int>(blockDim.x)) {
    const Band band = table.band(first_row + r);
    const auto count = static_cast<int>(band.count);
    const Real* const weights = weights_of<Real>(table, first_row + r);
    SweptRow<Real, Taps> row;
#pragma unroll
    for (int k = 0; k < Taps; ++k)
      row.weights.of[k] = count - Taps + k >= 0 ? weights[count - Taps + k] : 0;
    row.end = static_cast<int>(band.end());
    row.resume = kit::max(
        row.end, static_cast<int>(table.band(first_row + kit::min(r + 1, row_count - 1)).first));
    rows[r] = row;
  }

  // 2. Find the thread's places. They are neighbours if they are stored as one pack, and otherwise
  // a warp apart, so that each store is coalesced. One past the end repeats the thread's first.
  const auto thread = static_cast<int>(tile * blockDim.x + threadIdx.x);
  const int lane = thread % kit::warp_size;
  const int first = IsPacked ? thread * items : (thread - lane) * items + lane;
  SliceFilter<T, Places, Width, Taps, Axes, IsDense> filter;
  int targets[Places];
#pragma unroll
  for (int p = 0; p < Places; ++p) {
    int index = first + p * (IsPacked ? 1 : kit::warp_size);
    if (index >= pull.count) index = first < pull.count ? first : 0;
    const int channel = split_off(index, pull.channel_count);
    const int x = split_off(index, pull.row_size);
    const int y = Axes == 1 ? 0 : split_off(index, pull.middle_size);
    const auto plane = pull.planes.locate(index);
    filter.find_taps(pull, p, plane.offsets[other] + channel * pull.channels.strides[other], y, x);
    targets[p] = plane.offsets[lead] + y * pull.middle.strides[lead] + x * pull.row.strides[lead] +
                 channel * pull.channels.strides[lead];
  }
  auto next = static_cast<int>(table.band(first_row).first);
  __syncthreads();
  if (first >= pull.count) return;

  // 3. Sweep. Slice `next` is always being loaded, while the rows before it are written.
  const int end = rows[row_count - 1].end;
  const auto load_next = [&] {
    if (next >= end) return;
    const std::int64_t slice = static_cast<unsigned>(next) * pull.sweep.strides[other];
    filter.load(pull, slice);
    if (next + pull.prefetch_distance < end) filter.prefetch_slice(slice + pull.prefetch_offset);
  };
  load_next();
  Real window[Taps][items] = {};
  T* results =
      pull.destination + first_row * pull.sweep.strides[lead] + (IsPacked ? targets[0] : 0);
#pragma unroll 1
  for (int r = 0; r < row_count; ++r, results += pull.sweep.strides[lead]) {
    const SweptRow<Real, Taps> row = rows[r];
#pragma unroll 1
    while (next < row.end) {
#pragma unroll
      for (int k = items; k < Taps * items; ++k)
        window[k / items - 1][k % items] = window[k / items][k % items];
      filter.filter(pull, window[Taps - 1]);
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
  if (plan.packs_channels) return pull_slices<T, 1, kit::Pack<T>::width, Taps, Axes, true, false>;
  if (plan.slices.row.strides[other] == 1)
    return plan.packs_stores ? pull_slices<T, pull_places, 1, Taps, Axes, true, true>
                             : pull_slices<T, pull_places, 1, Taps, Axes, false, true>;
  return plan.packs_stores ? pull_slices<T, pull_places, 1, Taps, Axes, true, false>
                           : pull_slices<T, pull_places, 1, Taps, Axes, false, false>;
}

}  // namespace

void launch_sweep(const Call& call, const PullPlan& plan, const TapTables& tables) {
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
                 .prefetch_offset = plan.prefetch_distance * slices.sweep.strides[other],
                 .prefetch_distance = plan.prefetch_distance};
    for (const LoopNest::Axis& axis : std::span(slices.planes.axes).first(slices.planes.rank))
      pull.planes.add_axis(axis.size, axis.strides.data());
    const auto kernel = plan.unrolled_axes == 0 ? pull_slices<T, pull_places, 1, 4, 0, false, false>
                        : plan.unrolled_axes == 2 ? choose_kernel<T, 2, 2>(plan)
                        : plan.taps == 2          ? choose_kernel<T, 2, 1>(plan)
                                                  : choose_kernel<T, 4, 1>(plan);
    kit::launch(call.name(), kernel, plan.launch, call.stream().handle, pull);
  });
}

}  // namespace gridstride::detail
