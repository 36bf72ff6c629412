// From a linear index to coordinates, and to offsets in strided tensors.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "gridstride/kit/config.hpp"
#include "gridstride/kit/divisor.hpp"
#include "gridstride/kit/error.hpp"

namespace gridstride::kit {

/// A box of up to `MaxRank` axes whose points are numbered with axis 0 running fastest.
/// `Index` is `std::uint32_t` or `std::uint64_t`.
template <class Index, int MaxRank = max_rank>
class IndexSpace {
 public:
  /// Appends a slower axis. Throws `ValueError` unless every index stays below Index's top bit.
  void add_axis(std::int64_t size) {
    constexpr std::int64_t most = std::numeric_limits<std::make_signed_t<Index>>::max();
    if (rank_ == MaxRank || size < 1 || size > most / static_cast<std::int64_t>(count_)) {
      gridstride::detail::fail<ValueError>("IndexSpace", "expected at most ", MaxRank,
                                           " axes and from 1 to ", most, " points, got size ", size,
                                           " after ", rank_, " axes with ", count_, " points");
    }
    sizes_[rank_++] = Divisor<Index>(static_cast<Index>(size));
    count_ *= static_cast<Index>(size);
  }

  GRIDSTRIDE_HOST_DEVICE int rank() const { return rank_; }
  GRIDSTRIDE_HOST_DEVICE Index count() const { return count_; }
  GRIDSTRIDE_HOST_DEVICE Index size(int axis) const { return sizes_[axis].value(); }

  /// Calls `visit(axis, coordinate)` for each axis of point `index`, fastest first. The loop is
  /// unrolled, so `axis` can index an array that lives in registers.
  template <class Visit>
  GRIDSTRIDE_HOST_DEVICE void decompose(Index index, Visit visit) const {
    GRIDSTRIDE_UNROLL
    for (int axis = 0; axis < MaxRank; ++axis) {
      if (axis >= rank_) break;
      const DivMod<Index> split = sizes_[axis].divmod_small(index);
      visit(axis, split.remainder);
      index = split.quotient;
    }
  }

 private:
  Divisor<Index> sizes_[MaxRank];
  Index count_ = 1;
  int rank_ = 0;
};

/// Finds one point of an `IndexSpace` in several strided tensors, with one set of divisions.
/// The caller picks an `Index` whose signed form holds every offset.
template <class Index, int Tensors, int MaxRank = max_rank>
class OffsetMap {
 public:
  using Offset = std::make_signed_t<Index>;

  struct Location {
    Offset offsets[Tensors];
    Index coordinates[MaxRank];
  };

  /// Appends a slower axis, with one stride for each tensor.
  void add_axis(std::int64_t size, const std::int64_t* strides) {
    space_.add_axis(size);
    for (int tensor = 0; tensor < Tensors; ++tensor) {
      strides_[space_.rank() - 1][tensor] = static_cast<Offset>(strides[tensor]);
    }
  }

  GRIDSTRIDE_HOST_DEVICE const IndexSpace<Index, MaxRank>& space() const { return space_; }
  GRIDSTRIDE_HOST_DEVICE Offset stride(int axis, int tensor) const {
    return strides_[axis][tensor];
  }

  GRIDSTRIDE_HOST_DEVICE Location locate(Index index) const {
    Location location{};
    space_.decompose(index, [&](int axis, Index coordinate) {
      location.coordinates[axis] = coordinate;
      GRIDSTRIDE_UNROLL
      for (int tensor = 0; tensor < Tensors; ++tensor) {
        location.offsets[tensor] += static_cast<Offset>(coordinate) * strides_[axis][tensor];
      }
    });
    return location;
  }

 private:
  IndexSpace<Index, MaxRank> space_;
  Offset strides_[MaxRank][Tensors] = {};
};

}  // namespace gridstride::kit
