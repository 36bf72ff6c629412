// The lists of roi_align's gradient.
//
// A pixel must find the bins over it, and those have any size. So each bin goes
// to the *level* whose square cells are just large enough for it, and its key is the cell there
// that holds its first pixel. At each level, a pixel then reads two runs of two cells, as for
// bilinear points. With few channels, box_tiles.cu does without the sort.
#pragma once

#include "ops/sample/cuda/bins.cuh"
#include "ops/sample/cuda/grouping.cuh"

namespace gridstride::detail::sample {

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

}  // namespace gridstride::detail::sample
