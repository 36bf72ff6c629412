// Which results a GPU thread works on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/divisor.hpp"

namespace gridstride::detail {

/// A thread works on several results at once, its items. They share their index arithmetic, and
/// their loads are in flight together.
enum class ItemKind : std::uint8_t {
  spread,  ///< channels far apart, so that neighbouring threads stay neighbours in memory
  packed,  ///< neighbouring channels, moved as one pack
  rows,    ///< rows of one plane, since fractional windows differ from channel to channel
  single,  ///< one item, and 64-bit indices
};

/// A position, in one group of channels.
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
  /// In channels-last the low bits of h and d run faster than w. A block then covers a box and not
  /// a line, and finds the overlaps of its windows in the first-level cache.
  int row_bits = 0;
  int depth_bits = 0;
  Int rows = 1;
  Int depths = 1;
  Index count = 0;

  /// Returns false for an index that is past the end, or in the halo of a band.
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
