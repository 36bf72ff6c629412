// roi_align and its gradient, as weighted gathers between bins and pixels.
//
// Forward, a bin's list is simply the pixels under it. For the gradient, a pixel must find the bins
// over it, and those have any size. So each bin goes to the *level* whose square cells are just
// large enough for it, and its key is the cell there that holds its first pixel. At each level, a
// pixel then reads two runs of two cells, as for bilinear points.
#include "ops/sample/cuda/gather.cuh"
#include "ops/sample/cuda/grouping.cuh"

namespace gridstride::detail {
namespace sample {
namespace {

/// The boxes, and a numbering of their bins.
template <class Real, class Index>
struct Bins {
  Boxes boxes;
  /// From a bin to its offset in the tensor of bins, and to its x, its y and its box.
  RowMap<Index, 1> map;
  FaultReporter faults;

  struct Bin {
    Real starts[2];
    Real lengths[2];
    Index offset;
  };

  __device__ Index box_of(Index number) const { return map.locate(number).coordinates[2]; }

  __device__ Bin read(Index number) const {
    const auto at = map.locate(number);
    const Box<Real> box = boxes.read<Real>(at.coordinates[2]);
    return {{box.bin_start(0, at.coordinates[0]), box.bin_start(1, at.coordinates[1])},
            {box.bin_lengths[0], box.bin_lengths[1]},
            at.offsets[0]};
  }

  __device__ BinAxis<Real, Index> along(const Bin& bin, int axis) const {
    return boxes.bin_axis<Index>(axis, bin.starts[axis], bin.lengths[axis]);
  }

  __device__ void report(Index box) const {
    faults.report({kit::bit_cast<std::int64_t>(boxes.field<double>(box, 0)), 0, boxes.images});
  }
};

/// The `Terms` of the forward pass.
template <class Real, class Index>
struct PixelsOfBins {
  using Argument = const PixelsOfBins&;
  static constexpr bool may_warp = false;
  static constexpr bool suits_single_lanes = true;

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

    /// A weight costs far more than its term. So this goes down strips of columns, and finds one
    /// weight for each column and for each row of a strip.
    template <class T, class Own, class Sum>
    __device__ void add_all(const Operands<T, Index>& operands, const Own& columns,
                            Sum (&sums)[Own::count]) const {
      const std::int64_t* const sizes = terms.bins.boxes.sizes;
#pragma unroll 1
      for (Index first = 0; size > 0 && first < x.count; first += bin_strip_columns) {
        WeightedRow<Real, Index> across[bin_strip_columns] = {};
#pragma unroll
        for (int i = 0; i < bin_strip_columns; ++i) {
          if (first + i < x.count) across[i] = x.at(first + i, static_cast<Index>(sizes[0]));
        }
#pragma unroll 1
        for (Index slot = 0; slot < y.count; ++slot) {
          const auto down = y.at(slot, static_cast<Index>(sizes[1]));
          const T* const line = operands.source + (image_offset + down.offset * terms.steps[1]);
#pragma unroll
          for (int k = 0; k < Own::count; ++k) {
            if (!columns.has_load(k)) break;
            const Index channel = columns.channel(k) * operands.source_step;
            Real values[bin_strip_columns] = {};
#pragma unroll
            for (int i = 0; i < bin_strip_columns; ++i) {
              if (across[i].weight * down.weight != 0)
                values[i] = kit::widen(line[channel + across[i].offset * terms.steps[0]]);
            }
#pragma unroll
            for (int i = 0; i < bin_strip_columns; ++i)
              sums[k].add(across[i].weight * down.weight, values[i]);
          }
        }
      }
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

  void place(const Call&, ScratchLayout&) {}
  void prepare(const Call&) {}
};

/// The gradient's sparse matrix. grouping.cuh says what such a matrix has.
template <class Real, class IndexType>
struct BinMatrix {
  using Index = IndexType;
  using Record = typename Bins<Real, Index>::Bin;
  static constexpr int fixed_runs = 0;
  static constexpr bool is_costly = true;
  static constexpr bool suits_single_lanes = false;
  static constexpr bool may_come_grouped = false;
  /// A list has at most 32 runs. The last level has one cell for each image.
  static constexpr int most_levels = 16;

  struct Level {
    /// A cell has 2^shift pixels along each side.
    int shift;
    Index columns;
    Index rows;
    Index first_key;
  };

  struct Destination {
    Index offset;
    Index x;
    Index y;
    Index image;
  };

  Bins<Real, Index> bins;
  RowMap<Index, 1> pixels;
  int level_count = 0;
  Level levels[most_levels] = {};
  Index key_count = 0;

  BinMatrix(const Bins<Real, Index>& all, const View& destination)
      : bins(all), pixels(map_rows<Index, 1>(destination.shape(), {destination.strides()}, false)) {
    const std::int64_t* const sizes = bins.boxes.sizes;
    const int whole = kit::bit_width(std::max(sizes[0], sizes[1]) - 1);
    for (int shift = 0; level_count == 0 || shift < whole; ++level_count) {
      shift = level_count + 1 < most_levels ? level_count + 1 : whole;
      const auto cells = [&](int axis) {
        return static_cast<Index>(((sizes[axis] - 1) >> shift) + 1);
      };
      levels[level_count] = {shift, cells(0), cells(1), key_count};
      key_count += static_cast<Index>(bins.boxes.images) * cells(0) * cells(1);
    }
  }

  GRIDSTRIDE_HOST_DEVICE Index items() const {
    return static_cast<Index>(bins.map.space().count());
  }
  GRIDSTRIDE_HOST_DEVICE Index keys() const { return key_count; }
  __device__ Record record(Index item) const { return bins.read(item); }

  __device__ Index key(const Record& bin, Index item) const {
    const auto image = static_cast<Index>(bins.boxes.image_of(bins.box_of(item)));
    const PixelRange<Index> x = bins.along(bin, 0).pixels();
    const PixelRange<Index> y = bins.along(bin, 1).pixels();
    if (image < 0 || x.last < x.first || y.last < y.first) return -1;
    const Index reach = kit::max(x.last - x.first, y.last - y.first);
    int number = 0;
    while (reach > Index{1} << levels[number].shift) ++number;
    const Level& level = levels[number];
    return level.first_key + (image * level.rows + (y.first >> level.shift)) * level.columns +
           (x.first >> level.shift);
  }

  __device__ void report(Index item) const {
    const Index box = bins.box_of(item);
    if (bins.boxes.image_of(box) < 0) bins.report(box);
  }

  __device__ Destination destination(Index row) const {
    const auto at = pixels.locate(row);
    return {at.offsets[0], static_cast<Index>(at.coordinates[0]),
            static_cast<Index>(at.coordinates[1]), static_cast<Index>(at.coordinates[2])};
  }

  __device__ int runs() const { return 2 * level_count; }

  __device__ Run<Index> run(const Destination& pixel, int number) const {
    const Level& level = levels[number / 2];
    const Index row = (pixel.y >> level.shift) - number % 2;
    const Index column = pixel.x >> level.shift;
    const Index last = level.first_key + (pixel.image * level.rows + row) * level.columns + column;
    return row < 0 ? Run<Index>{} : Run<Index>{last - (column > 0 ? 1 : 0), last + 1};
  }

  __device__ Candidate<Real, Index> term(const Record& bin, const Destination& pixel) const {
    Real weight = bins.along(bin, 0).weight_of(pixel.x);
    if (weight != 0) weight *= bins.along(bin, 1).weight_of(pixel.y);
    return {{weight, bin.offset}, weight != 0};
  }
};

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const BinSampling& problem) {
  using namespace sample;
  const ConstView& source = problem.source;
  const View& destination = problem.destination;
  const FaultReporter faults = fault_reporter(call, bad_batch_index);
  const auto run = [&]<class T, class Index>(const GatherPlan& plan, T, Index) {
    using Real = kit::Wide<T>;
    const auto gather = [&](auto make_terms) {
      run_gather<T, Index>(call, plan, source, destination, problem.force_exact, make_terms);
    };
    const auto bins_in = [&](const Dims& shape, const Dims& strides) {
      return Bins<Real, Index>{problem.boxes, map_rows<Index, 1>(shape, {strides}, false), faults};
    };
    if (problem.is_transposed) {
      gather([&](const Dims& strides) {
        return Grouped<BinMatrix<Real, Index>>{{bins_in(source.shape(), strides), destination}};
      });
    } else {
      gather([&](const Dims& strides) {
        const ConstView read(nullptr, source.dtype(), source.shape(), strides);
        return PixelsOfBins<Real, Index>{
            bins_in(destination.shape(), destination.strides()),
            {step_of<Index>(read, 3), step_of<Index>(read, 2), step_of<Index>(read, 0)}};
      });
    }
  };
  // The levels of a thin image have up to twice as many cells as it has pixels.
  const bool is_narrow = rows_of(problem.is_transposed ? destination : source) < 1 << 29;
  with_gather_plan(source, destination, count_terms(problem), is_narrow, run);
}

}  // namespace gridstride::detail
