// The max of windows that are staged in shared memory. See stage.cuh.
//
// A thread keeps two places in a row of results, and goes down the rows. A table for each axis says
// where each window starts, so strided, adaptive and fractional windows all cost the same.
//
// Windows of up to 3 x 3 taps a layer are read whole. Larger ones are *separable*: a first pass
// finds the max under each window's columns in every row of the box, and a second joins each
// window's rows. So a result costs its window's width plus its height. Rows come second because the
// first of equal taps, in row-major order, is in the first row that has one.
//
//   box                      first pass       second pass
//   x x x x x x x            a b c            a b c     result 0 joins a, d and g
//   x x x x x x x     ->     d e f     ->     d e f
//   x x x x x x x            g h i            g h i
//   '---a---'
//     '---b---'
//
// While a window is scanned, its winner is a *tap number*: its offset from the window's first tap,
// in the digits of a one-byte winner, which is 16 bits at most.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/cuda/max_pair.cuh"
#include "ops/pool/cuda/stage.cuh"

namespace gridstride::detail {
namespace {

static_assert(staged_max_items == 2);

/// One block's work. Windows are unrolled to `Side` rows and columns, unless that is 0.
/// `Adjacent` promises that the taps of a row are neighbours, so that they share an address
/// register.
template <class T, int Side, bool Adjacent>
class StagedMax {
  using Pair = MaxPair<T>;
  using Values = typename Pair::Values;

 public:
  static constexpr bool is_separable = Side == 0;

  __device__ StagedMax(const Pooling& pooling, const StagePlan& plan, uint4* memory)
      : pooling_(pooling),
        plan_(plan),
        place_(pooling, plan, false),
        box_(fetch_box<T>(pooling, plan, place_, memory)),
        starts_(table_at<WindowStart>(memory, plan.axes_at)),
        row_maxima_(table_at<T>(memory, plan.partials_at)),
        row_codes_(table_at<Halves>(memory, plan.partial_codes_at)) {}

  /// Fills the tables: the results along D, H and W in turn, each in every channel that has windows
  /// of its own.
  __device__ void find_windows(const FaultReporter& fault) const {
    const AxisRule* const axes = pooling_.geometry.axes;
    if (!pooling_.is_fractional()) {
      return fill_tables(0, threadIdx.x, blockDim.x, [&](int axis, int o) {
        const Run<int> hull = staged_rule(axes[axis], false).hull(o);
        return Window{hull.first, hull.count, hull.first};
      });
    }
    // A thread reads one channel's samples, and then takes its turns at that channel's results.
    const unsigned turn = kit::max(plan_.window_channels.divmod_small(blockDim.x).quotient, 1U);
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < turn * plan_.window_channels.value();
         number += blockDim.x) {
      const kit::DivMod<unsigned> own = plan_.window_channels.divmod_small(number);
      const int channel = place_.results[channel_axis] + own.remainder;
      with_fractional_starts(pooling_, place_.batch, channel, fault, [&](auto start) {
        fill_tables(own.remainder, own.quotient, turn, [&](int axis, int o) {
          return Window{start(axis, o), static_cast<int>(axes[axis].kernel),
                        axes[axis].fractional_floor(o)};
        });
      });
    }
  }

  /// The first pass of a separable max.
  __device__ void reduce_rows() const {
    const Crews& crews = plan_.first_pass;
    for_each_member<2>(pooling_, crews, [&](int crew, int member, const LinePlace(&places)[2]) {
      const Columns columns = columns_of(places);
      const int(&steps)[4] = plan_.source.steps;
      const int turn = pinned(crews.count);
      const int rows = pinned(plan_.box[1]);
      const int row_bytes = pinned(steps[1] * element_bytes);
      const int partials_step = pinned(crews.count * crews.threads.value());
      T* const row_maxima = opaque_shared(row_maxima_);
      Halves* const row_codes = opaque_shared(row_codes_);
      // The crews take turns at the rows of all layers, one layer after another.
      int at = crew * crews.threads.value() + member;
      int h = crew;
#pragma unroll 1
      for (int d = 0; d < plan_.box[0]; ++d, h -= rows) {
        const T* const layer[] = {opaque_shared(columns.taps[0] + d * steps[0]),
                                  opaque_shared(columns.taps[1] + d * steps[0])};
#pragma unroll 1
        for (; h < rows; h += turn, at += partials_step) {
          const Pair maxima = reduce_row(columns, opaque_shared(add_bytes(layer[0], h * row_bytes)),
                                         opaque_shared(add_bytes(layer[1], h * row_bytes)));
          maxima.best.store(row_maxima + 2 * at);
          row_codes[at] = maxima.codes;
        }
      }
    });
  }

  /// Finds and stores all results.
  __device__ void reduce_windows() const {
    const Crews& crews = plan_.last_pass;
    const Extents& tile = plan_.results;
    const int channels = plan_.window_channels.value();
    for_each_member<2>(pooling_, crews, [&](int crew, int member, const LinePlace(&places)[2]) {
      const Columns columns = columns_of(places);
      const auto [depth_crew, row_crew] = plan_.row_crews.divmod_small(crew);
      const int first_d = place_.repeated[0] + depth_crew;
      const int first_h = place_.repeated[1] + row_crew;
      if (first_h >= tile[1]) return;
      const int row_crews = plan_.row_crews.value();
      const int table_step = pinned(row_crews * channels);
      Writer writer(pooling_, plan_, place_, places, first_h);
#pragma unroll 1
      for (int d = first_d; d < tile[0]; d += plan_.depth_crews) {
        // What this layer of results adds to each window.
        const T* taps[2];
        int codes[2];
        const WindowStart* rows[2];
        int layers = 0;
#pragma unroll
        for (int item = 0; item < 2; ++item) {
          const WindowStart start = read(columns.tables[item] + d * channels);
          taps[item] = opaque_shared(is_separable ? row_maxima_ + 2 * (start.offset + member)
                                                  : columns.taps[item] + start.offset);
          codes[item] = opaque(start.code + columns.codes[item]);
          rows[item] = opaque_shared(columns.tables[item] + (tile[0] + first_h) * channels);
          layers = start.taps;
        }
        const WindowStart* const end =
            opaque_shared(columns.tables[0] + (tile[0] + tile[1]) * channels);
        writer.start_layer(d);
#pragma unroll 1
        do {
          const WindowStart first = read(rows[0]);
          const WindowStart starts[] = {first, is_separable ? first : read(rows[1])};
          writer.store(reduce_window(columns, taps, starts, layers),
                       [&](int item) { return codes[item] + starts[item].code; });
          rows[0] += table_step;
          rows[1] += table_step;
        } while (shared_address(rows[0]) < shared_address(end));
      }
    });
  }

 private:
  static constexpr int element_bytes = sizeof(T);

  /// A window along one axis: its first tap, its taps, and the first position of its hull.
  struct Window {
    int first;
    int taps;
    int hull;
  };

  /// Fills one channel's entries for every `turn`-th result along each axis, from `first` on.
  template <class WindowOf>
  __device__ void fill_tables(int channel, int first, int turn, WindowOf window_of) const {
    const int steps[] = {depth_step(), row_step(), column_step()};
    const int weights[] = {winner_code(pooling_, 1, 0, 0), winner_code(pooling_, 0, 1, 0), 1};
    const int channels = plan_.window_channels.value();
    WindowStart* table = starts_ + channel;
#pragma unroll
    for (int axis = 0; axis < 3; table += plan_.results[axis++] * channels) {
#pragma unroll 1
      for (int i = first; i < plan_.results[axis]; i += turn) {
        const Window window = window_of(axis, place_.results[axis] + i);
        const int digit =
            window.first - (pooling_.format == WinnerFormat::offsets ? window.hull : 0);
        table[i * channels] = {
            static_cast<std::uint16_t>((window.first - place_.box[axis]) * steps[axis]),
            static_cast<std::uint16_t>(window.taps), digit * weights[axis]};
      }
    }
  }

  /// What a thread's two windows keep from row to row.
  struct Columns {
    /// Their first taps in the box's first row.
    const T* taps[2];
    int counts[2];
    /// Which of them have each unrolled column.
    Halves present[kit::max(Side, 1)];
    int codes[2];
    /// The entries of their channels for the tile's first layer.
    const WindowStart* tables[2];
  };

  /// Stores a thread's two results in each of its rows in turn.
  class Writer {
   public:
    __device__ Writer(const Pooling& pooling, const StagePlan& plan, const StagePlace& place,
                      const LinePlace (&places)[2], int first_row)
        : pooling_(pooling),
          plan_(plan),
          format_(static_cast<WinnerFormat>(pinned(static_cast<int>(pooling.format)))),
          value_step_(pinned(pooling.destination.offset<int>(0, plan.row_crews.value(), 0))),
          winner_step_(pinned(pooling.new_winners.offset<int>(0, plan.row_crews.value(), 0))) {
#pragma unroll
      for (int item = 0; item < 2; ++item) {
        Extents at = place.results;
        at[1] += first_row;
        at[2] += places[item].column;
        at[channel_axis] += places[item].channel;
        first_values_[item] = opaque(place.offset(pooling.destination, at));
        first_winners_[item] = opaque(place.offset(pooling.new_winners, at));
      }
    }

    __device__ void start_layer(int d) {
#pragma unroll
      for (int item = 0; item < 2; ++item) {
        values_[item] = first_values_[item] + pooling_.destination.offset(d, 0, 0);
        winners_[item] = first_winners_[item] + pooling_.new_winners.offset(d, 0, 0);
      }
    }

    /// `first_code(item)` is the winner to store if the first tap of that item's window won.
    template <class FirstCode>
    __device__ void store(const Pair& maxima, FirstCode first_code) {
      const auto store_both = [&]<class Value>(Value, const PoolDestination& tensor,
                                               int(&offsets)[2], int step, auto value) {
#pragma unroll
        for (int item = 0; item < 2; ++item) {
          static_cast<Value*>(tensor.data)[offsets[item]] = value(item);
          offsets[item] = opaque(offsets[item] + step);
        }
      };
      store_both(T{}, pooling_.destination, values_, value_step_,
                 [&](int item) { return maxima.best[item]; });
      if (format_ == WinnerFormat::offsets) {
        store_both(std::uint8_t{}, pooling_.new_winners, winners_, winner_step_,
                   [&](int item) { return first_code(item) + (maxima.codes >> 16 * item); });
      } else if (format_ == WinnerFormat::indices) {
        store_both(std::uint64_t{}, pooling_.new_winners, winners_, winner_step_, [&](int item) {
          const auto [rest, w] = plan_.span_w.divmod_small(half_of(maxima.codes, item));
          const auto [depth, row] = plan_.span_h.divmod_small(rest);
          return first_code(item) + winner_code<unsigned>(pooling_, depth, row, w);
        });
      }
    }

   private:
    const Pooling& pooling_;
    const StagePlan& plan_;
    WinnerFormat format_;
    int value_step_;
    int winner_step_;
    /// Offsets in the tensors: for the tile's first layer, and for the next row.
    int first_values_[2];
    int first_winners_[2];
    int values_[2];
    int winners_[2];
  };

  /// Reads an entry with one load.
  __device__ static WindowStart read(const WindowStart* entry) {
    const uint2 words = *reinterpret_cast<const uint2*>(entry);
    return {static_cast<std::uint16_t>(words.x), static_cast<std::uint16_t>(words.x >> 16),
            static_cast<int>(words.y)};
  }

  /// The strides of what the last pass reads: the box, or the first pass's pairs.
  __device__ int depth_step() const {
    return is_separable ? plan_.box[1] * row_step() : plan_.source.steps[0];
  }
  __device__ int row_step() const {
    return is_separable ? plan_.first_pass.threads.value() : plan_.source.steps[1];
  }
  __device__ int column_step() const { return Adjacent ? 1 : plan_.source.steps[2]; }

  __device__ Columns columns_of(const LinePlace (&places)[2]) const {
    const int channels = plan_.window_channels.value();
    Columns columns;
#pragma unroll
    for (int item = 0; item < 2; ++item) {
      const auto [column, channel] = places[item];
      columns.tables[item] = opaque_shared(starts_ + (channels > 1 ? channel : 0));
      const WindowStart start =
          read(columns.tables[item] + (plan_.results[0] + plan_.results[1] + column) * channels);
      columns.taps[item] = box_ + (start.offset + channel * plan_.source.steps[channel_axis]);
      columns.counts[item] = start.taps;
      columns.codes[item] = start.code;
    }
#pragma unroll
    for (int w = 1; w < Side; ++w)
      columns.present[w] = presence(w < columns.counts[0], w < columns.counts[1]);
    columns.present[0] = ~0U;
    return columns;
  }

  __device__ Values taps_in(const T* first, const T* second, int column) const {
    const int bytes = column * column_step() * element_bytes;
    return pair_of(kit::Pack<T, 1>::load(add_bytes(first, bytes)),
                   kit::Pack<T, 1>::load(add_bytes(second, bytes)));
  }

  __device__ Pair reduce_row(const Columns& columns, const T* first, const T* second) const {
    Pair maxima(taps_in(first, second, 0), 0);
    const int common = kit::min(columns.counts[0], columns.counts[1]);
    int w = 1;
#pragma unroll 4
    for (; w < common; ++w) maxima.take(taps_in(first, second, w), both_halves(w));
#pragma unroll 1
    for (; w < kit::max(columns.counts[0], columns.counts[1]); ++w) {
      maxima.take(taps_in(first, second, w), both_halves(w),
                  presence(w < columns.counts[0], w < columns.counts[1]));
    }
    return maxima;
  }

  /// The windows begin at `starts` in the layers that `origins` point to.
  __device__ Pair reduce_window(const Columns& columns, const T* const (&origins)[2],
                                const WindowStart (&starts)[2], int layers) const {
    // Tap numbers count from the current layer, so that each tap's is a constant. They are raised
    // by `bias`, which keeps those of earlier layers positive.
    constexpr Halves bias = both_halves(0x8000);
    constexpr int unit = is_separable ? 2 : 1;
    const T* taps[] = {origins[0] + unit * starts[0].offset, origins[1] + unit * starts[1].offset};
    Pair maxima(bias);
    Halves lowered = 0;
#pragma unroll 1
    for (;;) {
      if constexpr (is_separable) {
        join_rows(maxima, opaque_shared(taps[0]), starts[0].taps, bias);
      } else {
        take_square(maxima, columns, opaque_shared(taps[0]), opaque_shared(taps[1]), starts[0].taps,
                    bias);
      }
      if (--layers == 0) break;
      taps[0] = add_bytes(taps[0], layer_bytes_);
      taps[1] = add_bytes(taps[1], layer_bytes_);
      maxima.codes -= layer_codes_;
      lowered += layer_codes_;
    }
    maxima.codes += lowered - bias;
    return maxima;
  }

  /// Takes one layer of both windows. It reads the taps that a window lacks too, and ignores them.
  __device__ void take_square(Pair& maxima, const Columns& columns, const T* first, const T* second,
                              int rows, Halves first_code) const {
    Values taps[Side][Side];
#pragma unroll
    for (int h = 0; h < Side; ++h) {
      const T* const row[] = {add_bytes(first, h * row_bytes_), add_bytes(second, h * row_bytes_)};
#pragma unroll
      for (int w = 0; w < Side; ++w) taps[h][w] = taps_in(row[0], row[1], w);
    }
#pragma unroll
    for (int h = 0; h < Side; ++h) {
      if (h > 0 && h >= rows) break;
#pragma unroll
      for (int w = 0; w < Side; ++w)
        maxima.take(taps[h][w], first_code + h * row_codes_step_ + both_halves(w),
                    columns.present[w]);
    }
  }

  /// Takes `rows` of the first pass's results, from `first` on.
  __device__ void join_rows(Pair& maxima, const T* first, int rows, Halves first_code) const {
    // The codes lie in the same order as the pairs of maxima.
    const std::size_t pair = (shared_address(first) - shared_address(row_maxima_)) / sizeof(Values);
    const Halves* const codes = opaque_shared(row_codes_ + pair);
#pragma unroll 4
    for (int h = 0; h < rows; ++h) {
      maxima.take(Values::load(add_bytes(first, h * row_bytes_)),
                  *add_bytes(codes, h * (row_bytes_ / (element_bytes / 2))) +
                      (first_code + h * row_codes_step_));
    }
  }

  const Pooling& pooling_;
  const StagePlan& plan_;
  StagePlace place_;
  const T* box_;
  WindowStart* starts_;
  T* row_maxima_;
  Halves* row_codes_;
  /// What the next row and the next layer add to an address in the last pass, and to tap numbers.
  int row_bytes_ = pinned(row_step() * (is_separable ? 2 : 1) * element_bytes);
  int layer_bytes_ = pinned(depth_step() * (is_separable ? 2 : 1) * element_bytes);
  Halves row_codes_step_ = both_halves(plan_.span_w.value());
  Halves layer_codes_ = pinned(row_codes_step_ * plan_.span_h.value());
};

template <class T, int Side, bool Adjacent>
__global__ void __launch_bounds__(stage_threads, 2)
    staged_max(const __grid_constant__ Pooling pooling, const __grid_constant__ StagePlan plan,
               const __grid_constant__ FaultReporter fault) {
  extern __shared__ uint4 memory[];

  // 1. Start to copy the box, and meanwhile find the windows.
  const StagedMax<T, Side, Adjacent> block(pooling, plan, memory);
  block.find_windows(fault);
  wait_for_box();

  // 2. For large windows, reduce each row of the box.
  if constexpr (block.is_separable) {
    block.reduce_rows();
    __syncthreads();
  }

  // 3. Reduce each window, and store its max and its winner.
  block.reduce_windows();
}

template <class T>
auto choose_kernel(const StagePlan& plan, bool channels_last) {
  if (plan.side == 2) return channels_last ? staged_max<T, 2, false> : staged_max<T, 2, true>;
  if (plan.side == 3) return channels_last ? staged_max<T, 3, false> : staged_max<T, 3, true>;
  return staged_max<T, 0, true>;
}

}  // namespace

void launch_staged_max(const PoolLaunch& launch, const StagePlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) {
    if constexpr (is_tuned(dtype_of<T>)) {
      const auto kernel = choose_kernel<T>(plan, launch.pooling.channels_last);
      kit::launch(launch.call.name(), kernel, plan.launch, launch.call.stream().handle,
                  launch.pooling, plan, launch.fault);
    }
  });
}

}  // namespace gridstride::detail
