// The bins of roi_align, as the kernels of both passes read them.
#pragma once

#include "ops/sample/cuda/layout.hpp"
#include "ops/sample/problem.hpp"

namespace gridstride::detail::sample {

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

  __device__ void report(Index box) const { faults.report(bad_box(boxes, box)); }
};

}  // namespace gridstride::detail::sample
