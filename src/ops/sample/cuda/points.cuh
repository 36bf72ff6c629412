// A grid's points as a sparse matrix, from the points to the input's pixels. grouping.cuh says what
// such a matrix has.
//
// A point's key is its *cell*: the pixel of its first corner, moved inside the input if need be. A
// pixel's terms are then in the cells that lie up to `taps - 1` before it along each axis. Cells
// that differ only in x have neighbouring keys, so a bilinear pixel reads two runs.
//
//     y - 1    . [c c] .
//     y        . [c P] .        P is the pixel, and each bracket is a run
//
// Where linear points are few, a cell is several pixels wide, which leaves fewer keys to clear and
// to scan. Its points that do not reach a pixel have no weight there.
#pragma once

#include "ops/sample/cuda/grouping.cuh"

namespace gridstride::detail::sample {

__device__ inline float clamp_to_unit(float value) { return __saturatef(value); }
__device__ inline double clamp_to_unit(double value) { return fmin(fmax(value, 0.0), 1.0); }

/// What both kinds of matrix share. Axes past the grid's rank have size 1.
template <class T, class IndexType, int Rank>
struct PointMatrix {
  using Index = IndexType;
  using Real = kit::Wide<T>;
  using Unsigned = std::make_unsigned_t<Index>;
  static constexpr bool may_come_grouped = false;

  const T* grid;
  Index coordinate_step;
  /// From a point to its offsets in the grid and the source, and to its image's first key.
  RowMap<Index, 3> points;
  /// From a pixel to its offset in the destination, and to its coordinates.
  RowMap<Index, 1> pixels;
  GridAxis<Real> axes[Rank];
  /// The keys from one cell to the next along each axis.
  Index key_steps[Rank];
  Index image_keys;
  Index key_count;

  /// A cell is 2^cell_bits pixels wide.
  PointMatrix(const TransposedGridSampling& problem, const Dims& source_strides, int cell_bits) {
    const ConstView coordinates = coordinates_as_channels(problem.grid.points);
    grid = static_cast<const T*>(coordinates.data());
    coordinate_step = step_of<Index>(coordinates, 1);
    std::int64_t cells = 1;
    for (int axis = 0; axis < Rank; ++axis) {
      axes[axis] = problem.grid.axis<Real>(axis);
      key_steps[axis] = static_cast<Index>(cells);
      cells *= ((problem.grid.sizes[axis] - 1) >> (axis == 0 ? cell_bits : 0)) + 1;
    }
    image_keys = static_cast<Index>(cells);
    key_count = static_cast<Index>(cells * problem.destination.shape()[0]);
    Dims first_keys = source_strides;
    std::ranges::fill(first_keys, 0);
    first_keys[0] = cells;
    points = map_rows<Index, 3>(coordinates.shape(),
                                {coordinates.strides(), source_strides, first_keys});
    pixels =
        map_rows<Index, 1>(problem.destination.shape(), {problem.destination.strides()}, false);
  }

  GRIDSTRIDE_HOST_DEVICE Index items() const { return static_cast<Index>(points.space().count()); }
  GRIDSTRIDE_HOST_DEVICE Index keys() const { return key_count; }
  __device__ void report(Index) const {}

  __device__ kit::Pack<T, 1> coordinate(Index offset, int axis) const {
    return kit::Pack<T, 1>::load(grid + (offset + axis * coordinate_step));
  }
};

/// Linear weights, with no derivative, in an input whose positions a float holds exactly. A weight
/// then follows from a position and a pixel in a few instructions. A point of the nearest mode is
/// one that has moved onto its pixel.
template <class T, int Rank>
struct LinearPoints : PointMatrix<T, std::int32_t, Rank> {
  using Base = PointMatrix<T, std::int32_t, Rank>;
  using typename Base::Index;
  using typename Base::Real;
  static constexpr int fixed_runs = corners_of(2, Rank - 1);
  static constexpr bool is_costly = false;
  static constexpr bool suits_single_lanes = true;

  bool is_nearest;
  int cell_bits;
  /// The destination's stride along x.
  Index pixel_step;

  LinearPoints(const TransposedGridSampling& problem, const Dims& source_strides, int bits = 0)
      : Base(problem, source_strides, bits),
        is_nearest(problem.grid.mode == SampleMode::nearest),
        cell_bits(bits),
        pixel_step(step_of<Index>(problem.destination, Rank + 1)) {}

  struct alignas(sizeof(Real) == 4 ? 16 : 8) Record {
    Real positions[Rank];
    Index source;
  };

  struct Destination {
    Index offset;
    /// The first key of the pixel's line.
    Index line_key;
    Index coordinates[Rank];
  };

  struct Loaded {
    kit::Pack<T, 1> coordinates[Rank];
    Index source;
    Index first_key;
  };

  __device__ Loaded load(Index item) const {
    const auto at = this->points.locate(item);
    Loaded point{.source = at.offsets[1], .first_key = at.offsets[2]};
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis)
      point.coordinates[axis] = this->coordinate(at.offsets[0], axis);
    return point;
  }

  __device__ Record record(Index item) const { return record(load(item)); }

  __device__ Record record(const Loaded& point) const {
    Record made{.source = point.source};
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      const Real position = this->axes[axis].place(point.coordinates[axis].wide(0), 2).position;
      made.positions[axis] = is_nearest ? std::rint(position) : position;
    }
    return made;
  }

  /// The cell's coordinate along one axis, or -1 if no corner has a weight.
  __device__ Index cell(const Record& record, int axis) const {
    const Real position = record.positions[axis];
    const auto pixel = static_cast<Index>(position);  // from -1 to 1, truncation gives 0
    return position > -1 && pixel < static_cast<Index>(this->axes[axis].size) ? pixel : -1;
  }

  __device__ Index key(const Record& record, const Loaded& point) const {
    Index found = point.first_key;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      const Index along = cell(record, axis);
      const Index keys = axis == 0 ? along >> cell_bits : along * this->key_steps[axis];
      found = found < 0 || along < 0 ? -1 : found + keys;
    }
    return found;
  }

  __device__ Destination destination(Index row) const {
    const auto at = this->pixels.locate(row);
    Destination found{at.offsets[0], static_cast<Index>(at.coordinates[Rank]) * this->image_keys};
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      found.coordinates[axis] = at.coordinates[axis];
      if (axis > 0) found.line_key += found.coordinates[axis] * this->key_steps[axis];
    }
    return found;
  }

  __device__ int runs() const { return fixed_runs; }

  /// A run of `pixels` neighbours along x. In the nearest mode, no point reaches past its own
  /// pixel.
  __device__ Run<Index> run(const Destination& first, int number, int pixels = 1) const {
    Index line = first.line_key;
    bool exists = true;
#pragma unroll
    for (int axis = 1; axis < Rank; ++axis) {
      if ((number >> (axis - 1) & 1) != 0) continue;
      line -= this->key_steps[axis];
      exists &= first.coordinates[axis] > 0 && !is_nearest;
    }
    const Index x = first.coordinates[0];
    const Index before = x > 0 && !is_nearest ? x - 1 : x;
    if (!exists) return {};
    return {line + (before >> cell_bits), line + ((x + pixels - 1) >> cell_bits) + 1};
  }

  __device__ Candidate<Real, Index> term(const Record& record, const Destination& pixel) const {
    Real weight = 1;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      // The pixel is either the first tap, with 1 - t, or the second, with t. The other of the two
      // values is then at least 1. If the pixel is neither tap, one of them is not positive.
      const auto at = static_cast<Real>(pixel.coordinates[axis]);
      const Real position = record.positions[axis];
      weight *= fmin(clamp_to_unit(1 - (position - at)), clamp_to_unit(position - (at - 1)));
    }
    return {{weight, record.source}, weight != 0};
  }
};

/// Any rank and size. With wide indices it takes any mode and derivative, and with narrow ones only
/// the plain cubic mode.
template <class T, class IndexType>
struct AnyPoints : PointMatrix<T, IndexType, 3> {
  using Base = PointMatrix<T, IndexType, 3>;
  using typename Base::Index;
  using typename Base::Real;
  static constexpr int fixed_runs = 0;
  static constexpr bool is_costly = true;
  static constexpr bool suits_single_lanes = false;
  static constexpr bool is_general = sizeof(Index) == 8;

  int rank;
  SampleMode mode;
  int orders[3];

  AnyPoints(const TransposedGridSampling& problem, const Dims& source_strides)
      : Base(problem, source_strides, 0), rank(problem.grid.rank), mode(problem.grid.mode) {
    std::ranges::copy(problem.grid.orders, orders);
  }

  __device__ int taps() const { return is_general ? taps_of(mode) : 4; }
  __device__ int order(int axis) const { return is_general ? orders[axis] : 0; }

  /// Three values that a loop over the axes can index without leaving the registers.
  template <class Value>
  struct ByAxis {
    Value x, y, z;

    __device__ Value operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
  };

  struct alignas(sizeof(Real) == 4 && !is_general ? 16 : 8) Record {
    ByAxis<Real> positions;
    Index source;
  };

  struct Destination {
    Index offset;
    Index key;
    ByAxis<Index> coordinates;
  };

  /// A general record holds the grid's coordinates, since a derivative needs their slopes too.
  __device__ Record record(Index item) const {
    const auto at = this->points.locate(item);
    const auto read = [&](int axis) {
      const Real coordinate = this->coordinate(at.offsets[0], axis).wide(0);
      return is_general ? coordinate : this->axes[axis].place(coordinate, 4).position;
    };
    return {{read(0), read(1), rank == 3 ? read(2) : 0}, at.offsets[1]};
  }

  /// Calls `use(axis, place, taps)` for each axis of a record.
  template <class Use>
  __device__ void for_each_axis(const Record& record, Use use) const {
#pragma unroll(is_general ? 1 : 3)
    for (int axis = 0; axis < 3; ++axis) {
      if (axis == 2 && rank == 2) break;
      const GridAxis<Real>& rule = this->axes[axis];
      const Place<Real> place = is_general ? rule.place(record.positions[axis], taps())
                                           : Place<Real>{record.positions[axis], 0};
      if (taps() == 1) use(axis, place, rule.template taps<1, Index>(place.position, order(axis)));
      if (taps() == 2) use(axis, place, rule.template taps<2, Index>(place.position, order(axis)));
      if (taps() == 4) use(axis, place, rule.template taps<4, Index>(place.position, order(axis)));
    }
  }

  __device__ Index key(const Record& record, Index item) const {
    Index found = this->points.locate(item).offsets[2];
    for_each_axis(record, [&](int axis, const Place<Real>&, const auto& along) {
      const Index cell = kit::max<Index>(along.first, 0);
      found = found < 0 || along.inside == 0 ? -1 : found + cell * this->key_steps[axis];
    });
    return found;
  }

  __device__ Destination destination(Index row) const {
    const auto at = this->pixels.locate(row);
    const auto along = [&](int axis) { return static_cast<Index>(at.coordinates[axis]); };
    return {at.offsets[0], row, {along(0), along(1), along(2)}};
  }

  __device__ int runs() const { return corners_of(taps(), rank - 1); }

  __device__ Run<Index> run(const Destination& pixel, int number) const {
    const int back_y = number & (taps() - 1);
    const int back_z = number >> taps() / 2;  // a division by 1, 2 or 4
    if (back_y > pixel.coordinates.y || back_z > pixel.coordinates.z) return {};
    const Index last = pixel.key - back_y * this->key_steps[1] - back_z * this->key_steps[2];
    return {last - kit::min<Index>(taps() - 1, pixel.coordinates.x), last + 1};
  }

  __device__ Candidate<Real, Index> term(const Record& record, const Destination& pixel) const {
    Real weight = 1;
    Real factor = 1;
    for_each_axis(record, [&](int axis, const Place<Real>& place, const auto& along) {
      Real chosen = 0;
      Index tap = pixel.coordinates[axis] - along.first;
#pragma unroll
      for (const Real candidate : along.weights) chosen = tap-- == 0 ? candidate : chosen;
      weight *= chosen;
      factor *= place.chain_factor(order(axis));
    });
    weight *= factor;
    return {{weight, record.source}, weight != 0};
  }
};

}  // namespace gridstride::detail::sample
