// roi_align and its gradient, as weighted gathers between bins and pixels.
//
// Forward, a bin's list is simply the pixels under it. With few channels, finding their weights
// would take most of the time, so each row and column of a box's bins first writes its own to a
// table. bin_matrix.cuh has the gradient's lists.
#include "ops/sample/cuda/bin_matrix.cuh"
#include "ops/sample/cuda/bins.cuh"
#include "ops/sample/cuda/gather.cuh"
#include "ops/sample/cuda/kernels.hpp"

namespace gridstride::detail {
namespace sample {
namespace {

/// Adds up a bin with one lane. `across(slot)` and `down(slot)` give the weight and the pixel of
/// each of `counts` slots along x and y. A weight costs far more than its term. So this goes down
/// strips of columns, and finds one weight for each column and for each row of a strip.
template <class T, class Index, class Own, class Sum, class Across, class Down>
__device__ void add_bin(const Operands<T, Index>& operands, const Own& columns,
                        Sum (&sums)[Own::count], Index image_offset, const Index (&steps)[3],
                        const Index (&counts)[2], Across across, Down down) {
  using Real = kit::Wide<T>;
#pragma unroll 1
  for (Index first = 0; first < counts[0]; first += bin_strip_columns) {
    WeightedRow<Real, Index> strip[bin_strip_columns] = {};
#pragma unroll
    for (int i = 0; i < bin_strip_columns; ++i) {
      if (first + i < counts[0]) strip[i] = across(first + i);
    }
#pragma unroll 1
    for (Index slot = 0; slot < counts[1]; ++slot) {
      const WeightedRow<Real, Index> row = down(slot);
      const T* const line = operands.source + (image_offset + row.offset * steps[1]);
#pragma unroll
      for (int k = 0; k < Own::count; ++k) {
        if (!columns.has_load(k)) break;
        const Index channel = columns.channel(k) * operands.source_step;
        Real values[bin_strip_columns] = {};
#pragma unroll
        for (int i = 0; i < bin_strip_columns; ++i) {
          if (strip[i].weight * row.weight != 0)
            values[i] = kit::widen(line[channel + strip[i].offset * steps[0]]);
        }
#pragma unroll
        for (int i = 0; i < bin_strip_columns; ++i)
          sums[k].add(strip[i].weight * row.weight, values[i]);
      }
    }
  }
}

/// The `Terms` of the forward pass.
template <class Real, class Index>
struct PixelsOfBins {
  using Argument = const PixelsOfBins&;
  static constexpr bool may_warp = false;
  static constexpr bool suits_single_lanes = true;
  static constexpr bool shares_lists = false;

  Bins<Real, Index> bins;
  /// The source's strides along x, along y and between images.
  Index steps[3];

  /// The pixels that a bin may read along one axis. They are a range or, if the samples are far
  /// apart, two for each sample.
  class Slots {
   public:
    Index count;

    __device__ explicit Slots(const BinAxis<Real, Index>& axis) : axis_(axis) {
      const auto [first, last] = axis.pixels();
      const bool is_range = (last - first) / 2 < axis.samples();
      first_ = is_range ? first : -1;
      count = is_range ? kit::max<Index>(last + 1 - first, 0) : 2 * Index{axis.samples()};
    }

    /// A slot's weight, and its pixel in the place of an offset.
    __device__ WeightedRow<Real, Index> at(Index slot, Index size) const {
      Index pixel = first_ + slot;
      if (first_ < 0) {
        const auto sample = static_cast<int>(slot / 2);
        pixel = axis_.pixel_of(sample) + slot % 2;
        const bool is_repeated = sample > 0 && pixel <= axis_.pixel_of(sample - 1) + 1;
        if (pixel < 0 || pixel >= size || is_repeated) return {};
      }
      return {axis_.weight_of(pixel), pixel};
    }

   private:
    BinAxis<Real, Index> axis_;
    Index first_;
  };

  struct List {
    static constexpr bool is_costly = true;
    Index offset;
    Index size;
    const PixelsOfBins& terms;
    Index image_offset;
    Slots x;
    Slots y;

    __device__ Candidate<Real, Index> term(Index entry) const {
      const std::int64_t* const sizes = terms.bins.boxes.sizes;
      const auto across = x.at(entry % x.count, static_cast<Index>(sizes[0]));
      const auto down = y.at(entry / x.count, static_cast<Index>(sizes[1]));
      const Real weight = across.weight * down.weight;
      return {
          {weight, image_offset + across.offset * terms.steps[0] + down.offset * terms.steps[1]},
          weight != 0};
    }

    template <class T, class Own, class Sum>
    __device__ void add_all(const Operands<T, Index>& operands, const Own& columns,
                            Sum (&sums)[Own::count]) const {
      const std::int64_t* const sizes = terms.bins.boxes.sizes;
      add_bin(
          operands, columns, sums, image_offset, terms.steps, {size > 0 ? x.count : 0, y.count},
          [&](Index slot) { return x.at(slot, static_cast<Index>(sizes[0])); },
          [&](Index slot) { return y.at(slot, static_cast<Index>(sizes[1])); });
    }
  };

  __device__ List open(Index row) const {
    const Index box = bins.box_of(row);
    const auto image = static_cast<Index>(bins.boxes.image_of(box));
    if (image < 0) bins.report(box);
    const auto bin = bins.read(row);
    const Slots x(bins.along(bin, 0));
    const Slots y(bins.along(bin, 1));
    return {bin.offset, image < 0 ? 0 : x.count * y.count, *this, image * steps[2], x, y};
  }

  void place_counters(ScratchLayout&) {}
  void place(const Call&, ScratchLayout&) {}
  void prepare(const Call&) {}
};

/// The same lists for single lanes, from a table. A *line* is a column or a row of one box's bins.
template <class Real>
struct TabledBins {
  using Slots = typename PixelsOfBins<Real, int>::Slots;
  static constexpr bool shares_lists = false;

  PixelsOfBins<Real, int> pixels;
  int lines;
  /// A box's lines are its columns and then its rows.
  kit::Divisor<std::uint32_t> box_lines;
  Slots* slots = nullptr;
  /// For each of the first `tabled_slots` slots, its weight in every line.
  WeightedRow<Real, int>* weights = nullptr;
  static_assert(sizeof(Slots) + tabled_slots * sizeof(*weights) <= line_bytes);

  __device__ int columns() const { return static_cast<int>(pixels.bins.boxes.bins[0]); }
  __device__ int size(int axis) const { return static_cast<int>(pixels.bins.boxes.sizes[axis]); }

  __device__ WeightedRow<Real, int> at(int axis, int line, int slot) const {
    if (slot < tabled_slots) return weights[slot * lines + line];
    return slots[line].at(slot, size(axis));
  }

  struct List {
    int offset;
    int size;
    const TabledBins& table;
    int image_offset;
    int lines[2];
    int counts[2];

    template <class T, class Own, class Sum>
    __device__ void add_all(const Operands<T, int>& operands, const Own& columns,
                            Sum (&sums)[Own::count]) const {
      add_bin(
          operands, columns, sums, image_offset, table.pixels.steps, counts,
          [&](int slot) { return table.at(0, lines[0], slot); },
          [&](int slot) { return table.at(1, lines[1], slot); });
    }
  };

  __device__ List open(int row) const {
    const auto bin = pixels.bins.map.locate(row);
    const auto first = static_cast<int>(bin.coordinates[2] * box_lines.value());
    const int x = first + static_cast<int>(bin.coordinates[0]);
    const int y = first + columns() + static_cast<int>(bin.coordinates[1]);
    const auto image = static_cast<int>(pixels.bins.boxes.image_of(bin.coordinates[2]));
    const int width = slots[x].count;
    const int height = slots[y].count;
    return {bin.offsets[0],          width * height, *this,
            image * pixels.steps[2], {x, y},         {width, height}};
  }
};

/// A thread writes one weight of the table. The lines of a bad box have no slots.
template <class Real>
__global__ void __launch_bounds__(gather_threads)
    table_kernel(const __grid_constant__ TabledBins<Real> table) {
  const Bins<Real, int>& bins = table.pixels.bins;
  const auto item = static_cast<int>(blockIdx.x * gather_threads + threadIdx.x);
  const int line = item / tabled_slots;
  const int slot = item % tabled_slots;
  if (line >= table.lines) return;
  const auto [number, position] = table.box_lines.divmod_small(line);
  const Box<Real> box = bins.boxes.template read<Real>(number);
  const int row = static_cast<int>(position) - table.columns();
  const int axis = row < 0 ? 0 : 1;
  typename TabledBins<Real>::Slots slots(
      row < 0 ? bins.boxes.template bin_axis<int>(0, box.bin_start(0, position), box.bin_lengths[0])
              : bins.boxes.template bin_axis<int>(1, box.bin_start(1, row), box.bin_lengths[1]));
  if (box.image < 0) {
    bins.report(static_cast<int>(number));
    slots.count = 0;
  }
  if (slot == 0) table.slots[line] = slots;
  if (slot < slots.count)
    table.weights[slot * table.lines + line] = slots.at(slot, table.size(axis));
}

/// Writes the table, and runs the first kernel of the gather on it.
template <class T>
void gather_from_table(const Call& call,
                       const GatherArguments<PixelsOfBins<kit::Wide<T>, int>, T, int>& args,
                       const kit::LaunchPlan& launch, int lines) {
  using Table = TabledBins<kit::Wide<T>>;
  const std::int64_t* const bins = args.terms.bins.boxes.bins;
  Table table{args.terms, lines,
              kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(bins[0] + bins[1]))};
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    layout.place(table.slots, lines);
    layout.place(table.weights, lines * tabled_slots);
  });
  kit::launch(call.name(), table_kernel<kit::Wide<T>>,
              kit::LaunchPlan{.blocks = kit::ceil_div(lines * tabled_slots, gather_threads),
                              .threads = gather_threads},
              call.stream().handle, table);
  const auto kernel = with_light_sum<T>([]<class Sum>(Sum) {
    return gather_kernel<Columns<T, int, single_loads>, Sum, false, Table>;
  });
  kit::launch(call.name(), kernel, launch, call.stream().handle,
              GatherArguments<Table, T, int>{args, table});
}

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const BinSampling& problem) {
  using namespace sample;
  if (const std::optional<BoxTilePlan> plan = plan_box_tiles(problem))
    return gather_in_tiles(call, problem, *plan);

  const ConstView& source = problem.source;
  const View& destination = problem.destination;
  const FaultReporter faults = fault_reporter(call, bad_batch_index);
  const auto run = [&]<class T, class Index>(const GatherPlan& plan, T, Index) {
    using Real = kit::Wide<T>;
    const auto gather = [&](auto... hooks) {
      run_gather<T, Index>(call, plan, source, destination, problem.force_exact, hooks...);
    };
    const auto bins_in = [&](const Dims& shape, const Dims& strides) {
      return Bins<Real, Index>{problem.boxes, map_rows<Index, 1>(shape, {strides}, false), faults};
    };
    if (problem.is_transposed) {
      gather([&](const Dims& strides) {
        return Grouped(BinMatrix<Real, Index>(bins_in(source.shape(), strides), destination));
      });
    } else {
      const auto make_terms = [&](const Dims& strides) {
        const ConstView read(nullptr, source.dtype(), source.shape(), strides);
        return PixelsOfBins<Real, Index>{
            bins_in(destination.shape(), destination.strides()),
            {step_of<Index>(read, 3), step_of<Index>(read, 2), step_of<Index>(read, 0)}};
      };
      gather(make_terms, [&](const auto& args, const kit::LaunchPlan& launch) {
        const auto lines = static_cast<int>(plan.is_narrow ? tabled_lines(problem) : 0);
        if constexpr (sizeof(Index) == 4) {
          if (lines > 0) gather_from_table<T>(call, args, launch, lines);
        }
        return lines > 0;
      });
    }
  };
  // The levels of a thin image have up to twice as many cells as it has pixels.
  const bool is_narrow = rows_of(problem.is_transposed ? destination : source) < 1 << 29;
  with_gather_plan(source, destination, count_terms(problem), is_narrow, run);
}

}  // namespace gridstride::detail
