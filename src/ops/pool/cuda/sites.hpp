// Which results a GPU thread works on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/divisor.hpp"

namespace gridstride::detail {

/// A thread computes several results at once, which are its *items*. They share their index
/// arithmetic, and their loads are in flight together. This says how they lie.
enum class ItemKind : std::uint8_t {
  spread,  ///< channels far apart, so that the accesses of a warp still coalesce
  packed,  ///< neighbouring channels, moved as one pack
  rows,    ///< rows of one plane, since fractional windows differ from channel to channel
  single,  ///< one result only, for the kernels with 64-bit indices
};

/// Where a thread or a team works: one position, in one group of channels.
template <class Int>
struct Site {
  Int batch;
  Int group;
  Int d;
  Int h;
  Int w;
};

/// Numbers the sites of a tensor in its memory order.
template <class Int>
struct Sites {
  using Index = std::make_unsigned_t<Int>;

  /// Groups run fastest in channels-last, and slowest within a batch in channels-first.
  kit::Divisor<Index> inner_groups;
  kit::Divisor<Index> columns;
  kit::Divisor<Index> row_bands;
  kit::Divisor<Index> depth_bands;
  kit::Divisor<Index> outer_groups;
  /// In channels-last the low bits of h and d run faster than w, which cuts a plane into *bands*. A
  /// block then covers a box and not a line, and finds its windows' overlap in the first-level
  /// cache.
  int row_bits = 0;
  int depth_bits = 0;
  Int rows = 1;
  Int depths = 1;
  Index count = 0;

  /// Returns false for an index past the last site, or where the last band overhangs the plane.
  GRIDSTRIDE_HOST_DEVICE bool locate(Index index, Site<Int>& site) const {
    const bool inside = index < count;
    const auto take = [&](const kit::Divisor<Index>& size) {
      const auto [quotient, remainder] = size.divmod_small(index);
      index = quotient;
      return static_cast<Int>(remainder);
    };
    site = {};
    if (inner_groups.value() > 1) {
      site.group = take(inner_groups);
      site.h = static_cast<Int>(index & ((1U << row_bits) - 1));
      site.d = static_cast<Int>(index >> row_bits & ((1U << depth_bits) - 1));
      index >>= row_bits + depth_bits;
    }
    site.w = take(columns);
    site.h += take(row_bands) << row_bits;
    site.d += take(depth_bands) << depth_bits;
    site.group += take(outer_groups);
    site.batch = static_cast<Int>(index);
    return inside && site.h < rows && site.d < depths;
  }
};

}  // namespace gridstride::detail
