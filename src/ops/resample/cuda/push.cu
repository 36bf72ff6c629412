// The push: a resizing in which each slice of the source feeds few results along the swept axis,
// however many taps each result has. That is the gradient of growing, and shrinking by area or with
// antialiasing.
//
// A block owns a tile of the slice, and sweeps a segment of the outermost axis. Each thread loads
// the same few elements of every slice, once, and adds them to the results that are open. Result r
// uses accumulator r % Open, which is free again before result r + Open begins:
//
//   source slices   0   1   2   3   4   5   6   7   8   9
//   accumulator 0   [ result 0    ][ result 2     ][ ...
//   accumulator 1           [ result 1    ][ result 3     ]
//
// Finished sums go to shared memory. After a batch of them, the block filters the batch along the
// middle axis, if there is one, and along the row. The slices of a batch share all that index
// arithmetic.
#include "ops/resample/cuda/push_tile.cuh"

namespace gridstride::detail {
namespace {

template <class T>
struct Push {
  const T* source;
  T* destination;
  SliceAxis<std::int64_t> sweep;
  TiledAxis planes, middle, row, channels;
  /// The axes of planes outside the tiled one.
  kit::OffsetMap<std::uint32_t, 2, 4> batch;
  int segment_results;
  Divisor segments;
  /// A tile of the source has rows of `row_pitch` elements, and `middle_span` rows in each plane.
  Divisor row_pitch, middle_span;
  bool has_middle;
  PushPlan::Layout layout;
};

/// A thread loads packs of `Width` elements. The bounds keep it to 64 registers, except for
/// float64.
template <class T, int Width, int Open>
__global__ void __launch_bounds__(most_push_threads, sizeof(T) == 8 ? 1 : 2)
    push_slices(const __grid_constant__ Push<T> push) {
  using Real = kit::Wide<T>;
  using Pack = kit::Pack<T, Width>;
  constexpr int items = push_items(sizeof(T));
  constexpr int packs = items / Width;
  constexpr int prefetch_distance = push_prefetch_bytes / (items * sizeof(T));
  extern __shared__ __align__(32) unsigned char shared[];
  const auto in_shared = [&]<class Type>(Type, int offset) {
    return reinterpret_cast<Type*>(shared + offset);
  };
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);

  // 1. Find the block's tile and segment.
  auto block = static_cast<int>(blockIdx.x);
  const TileRange channels = split_tile(block, push.channels);
  const TileRange row = split_tile(block, push.row);
  const TileRange middle = split_tile(block, push.middle);
  const TileRange sweep =
      range_of(push.sweep.table, split_off(block, push.segments) * push.segment_results,
               push.segment_results, push.sweep.sizes[other]);
  const TileRange planes = split_tile(block, push.planes);
  const auto outer = push.batch.locate(block);
  const auto tile_channels = static_cast<int>(push.channels.results.value());
  const auto row_pitch = static_cast<int>(push.row_pitch.value());
  // A row of the tile starts at the pack that holds its first tap.
  const int row_shift = row.source_first * tile_channels % Width;

  // 2. Find the thread's elements, and start to load the first slice. Its packs are a warp apart.
  // One that lies outside the tile reads the plane's first element instead, and no result uses it.
  const auto offset_of = [&](int element) {
    int along_row =
        split_off(element, push.row_pitch) + row.source_first * tile_channels - row_shift;
    const int channel = split_off(along_row, push.channels.results);
    const int y = split_off(element, push.middle_span) + middle.source_first;
    const bool is_inside = element < planes.count && y < middle.source_end &&
                           along_row < row.source_end && channel < channels.count;
    return (!is_inside ? 0
                       : element * push.planes.strides[lead] + y * push.middle.strides[lead] +
                             along_row * push.row.strides[lead] +
                             (channels.first + channel) * push.channels.strides[lead]);
  };
  const int first_element =
      (thread - thread % kit::warp_size) * items + thread % kit::warp_size * Width;
  int offsets[packs];
#pragma unroll
  for (int p = 0; p < packs; ++p)
    offsets[p] = offset_of(first_element + p * kit::warp_size * Width);
  const int slice_count = sweep.source_end - sweep.source_first;
  const std::int64_t slice_stride = push.sweep.strides[lead];
  const T* slice = push.source + (outer.offsets[lead] + planes.first * push.planes.strides[lead]) +
                   sweep.source_first * slice_stride;
  // The threads' prefetches cover the tile evenly. A thread with one pack needs only one address.
  const T* ahead = slice + (packs == 1 ? offsets[0] : offset_of(thread * items));
  if constexpr (packs == 1) slice = ahead;
  Pack loaded[packs];
  const auto load = [&](int number) {
    if (number < slice_count) {
#pragma unroll
      for (int p = 0; p < packs; ++p) {
        const T* const from = packs == 1 ? slice : opaque(slice) + offsets[p];
        loaded[p] = Pack::load(from);
      }
    }
    slice += slice_stride;
    if (number + prefetch_distance < slice_count) prefetch(ahead);
    ahead += slice_stride;
  };
#pragma unroll 1
  for (int k = 0; k < prefetch_distance; ++k, ahead += slice_stride) {
    if (k > 0 && k < slice_count) prefetch(ahead);
  }
  load(0);

  // 3. Copy the weights to shared memory, and list the items of the filters within the tile.
  const PushPlan::Layout& layout = push.layout;
  const TileFilter<Real> middle_filter{shared, 0, layout.middle_weights, layout.zeros, row_pitch};
  const TileFilter<Real> row_filter{shared, push.has_middle ? layout.filtered : 0,
                                    layout.row_weights, layout.zeros, tile_channels};
  TileItem* const middle_items = in_shared(TileItem{}, layout.middle_items);
  RowItem* const row_items = in_shared(RowItem{}, layout.row_items);
  const int lines = planes.count * static_cast<int>(push.middle.results.value());
  const int middle_count = push.has_middle ? lines * row_pitch : 0;
  const int row_count = lines * static_cast<int>(push.row.results.value()) * tile_channels;
  if (thread < push_batch) in_shared(Real{}, layout.zeros)[thread * kit::warp_size] = 0;
  row_filter.copy_weights(push.row, row);
  if (push.has_middle) middle_filter.copy_weights(push.middle, middle);
#pragma unroll 1
  for (int k = thread; k < middle_count; k += threads) {
    int plane = k;
    const int column = split_off(plane, push.row_pitch);
    const int y = split_off(plane, push.middle.results);
    middle_items[k] =
        y >= middle.count
            ? TileItem{}
            : middle_filter.item_of(
                  push.middle, middle, y,
                  plane * static_cast<int>(push.middle_span.value()) * row_pitch + column);
  }
#pragma unroll 1
  for (int k = thread; k < row_count; k += threads) {
    int line = k;
    const int channel = split_off(line, push.channels.results);
    const int x = split_off(line, push.row.results);
    int plane = line;
    const int y = split_off(plane, push.middle.results);
    RowItem own{{}, nowhere};
    if (channel < channels.count && x < row.count && y < middle.count) {
      own = {row_filter.item_of(push.row, row, x, line * row_pitch + row_shift + channel),
             plane * push.planes.strides[other] + y * push.middle.strides[other] +
                 x * push.row.strides[other] + channel * push.channels.strides[other]};
    }
    row_items[k] = own;
  }

  // 4. Arrange the sweep's weights by slice and accumulator.
  auto* const slice_weights = in_shared(Weights<Real, Open>{}, layout.sweep_weights);
  int* const ends = in_shared(int{}, layout.sweep_ends);
#pragma unroll 1
  for (int s = thread; s < slice_count; s += threads) slice_weights[s] = {};
  __syncthreads();
#pragma unroll 1
  for (int k = thread; k < push.segment_results * tap_group; k += threads) {
    const int result = k / tap_group;
    const int own = sweep.first + kit::min(result, sweep.count - 1);
    const Band band = push.sweep.table.band(own);
    const int first = static_cast<int>(band.first) - sweep.source_first;
    const auto count = static_cast<int>(band.count);
    if (k % tap_group == 0) ends[result] = first + count;
#pragma unroll 1
    for (int t = k % tap_group; t < count && result < sweep.count; t += tap_group)
      slice_weights[first + t].of[result % Open] = weights_of<Real>(push.sweep.table, own)[t];
  }
  __syncthreads();

  T* results = push.destination +
               (outer.offsets[other] + planes.first * push.planes.strides[other] +
                middle.first * push.middle.strides[other] + row.first * push.row.strides[other] +
                channels.first * push.channels.strides[other]) +
               sweep.first * push.sweep.strides[other];
  Real open[Open][items] = {};
  int next = 0;
#pragma unroll 1
  for (int batch = 0; batch < sweep.count;
       batch += push_batch, results += push_batch * push.sweep.strides[other]) {
    // 5. Add slices until each result of the batch is finished, and put it in shared memory.
#pragma unroll
    for (int slot = 0; slot < push_batch; ++slot) {
      const int end = ends[batch + slot];
#pragma unroll 1
      while (next < end) {
        const Weights<Real, Open> weights = slice_weights[next];
        bool has_zero = false;
#pragma unroll
        for (const Real weight : weights.of) has_zero |= weight == 0;
        const auto add = [&](auto add_term) {
#pragma unroll
          for (int i = 0; i < items; ++i) {
            const Real value = loaded[i / Width].wide(i % Width);
#pragma unroll
            for (int k = 0; k < Open; ++k) open[k][i] = add_term(open[k][i], weights.of[k], value);
          }
        };
        // Most slices feed every open result, and need no test of each weight.
        if (__builtin_expect(has_zero, 0)) {
          add(add_tap<Real>);
        } else {
          add([](Real sum, Real weight, Real value) { return fma(weight, value, sum); });
        }
        load(++next);
      }
      if (slot == 0 && !push.has_middle) __syncthreads();  // the last batch has been read
#pragma unroll
      for (int i = 0; i < items; ++i) {
        const int place =
            place_of<Real>(first_element) + place_of<Real>(i / Width * kit::warp_size * Width);
        in_shared(Real{}, place)[slot * kit::warp_size + i % Width] = open[slot % Open][i];
        open[slot % Open][i] = 0;
      }
    }
    __syncthreads();

    // 6. Filter along the middle axis, from shared memory to shared memory.
    if (push.has_middle) {
#pragma unroll 1
      for (int k = thread; k < middle_count; k += threads) {
        Real sums[push_batch] = {};
        middle_filter.add(push.middle, middle_items[k], sums);
#pragma unroll
        for (int slot = 0; slot < push_batch; ++slot)
          in_shared(Real{}, layout.filtered + place_of<Real>(k))[slot * kit::warp_size] =
              sums[slot];
      }
      __syncthreads();
    }

    // 7. Filter along the row, and store.
#pragma unroll 1
    for (int k = thread; k < row_count; k += threads) {
      const RowItem own = row_items[k];
      if (own.target == nowhere) continue;
      Real sums[push_batch] = {};
      row_filter.add(push.row, own.item, sums);
      T* target = opaque(results) + own.target;
#pragma unroll
      for (int slot = 0; slot < push_batch;
           ++slot, target = opaque(target + push.sweep.strides[other])) {
        if (slot == 0 || batch + slot < sweep.count) *target = kit::narrow<T>(finish(sums[slot]));
      }
    }
  }
}

template <class T, int Open>
auto choose_kernel(const PushPlan& plan) {
  return plan.width == 1 ? push_slices<T, 1, Open> : push_slices<T, kit::Pack<T>::width, Open>;
}

}  // namespace

void launch_sweep(const Call& call, const PushPlan& plan, const TapTables& tables) {
  const Slices& slices = plan.slices;
  dispatch_float(slices.dtype, [&]<class T>(T) {
    Push<T> push{.source = reinterpret_cast<const T*>(slices.planes.data[lead]),
                 .destination = reinterpret_cast<T*>(slices.planes.data[other]),
                 .sweep = {slices.sweep, tables},
                 .planes = {identity_axis(slices.planes.axes[0]), plan.planes, tables},
                 .middle = {slices.middle, plan.middle, tables},
                 .row = {slices.row, plan.row, tables},
                 .channels = {slices.channels, plan.channels, tables},
                 .segment_results = plan.sweep.results,
                 .segments = divisor_of(plan.sweep.count),
                 .row_pitch = divisor_of(plan.row_pitch),
                 .middle_span = divisor_of(plan.middle.span),
                 .has_middle = slices.has_middle(),
                 .layout = plan.layout};
    for (const LoopNest::Axis& axis :
         std::span(slices.planes.axes).subspan(1, slices.planes.rank - 1))
      push.batch.add_axis(axis.size, axis.strides.data());
    const auto kernel = plan.accumulators == 1   ? choose_kernel<T, 1>(plan)
                        : plan.accumulators == 2 ? choose_kernel<T, 2>(plan)
                                                 : choose_kernel<T, 4>(plan);
    kit::launch(call.name(), kernel, plan.launch, call.stream().handle, push);
  });
}

}  // namespace gridstride::detail
