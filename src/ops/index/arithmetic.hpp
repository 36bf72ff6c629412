// The arithmetic of the operators that split each integer into several, for both back ends.
#pragma once

#include <cstdint>
#include <variant>

#include "gridstride/kit/divisor.hpp"
#include "gridstride/kit/index_space.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

// A splitter calls `store(k, value)` for each output k, and `report(bad_data)` for a bad input.

/// Output 0 is the quotient, rounded down, and output 1 is the remainder.
template <class T>
struct FloorDivision {
  using Input = T;
  using Output = T;
  kit::Divisor<T> divisor;

  template <class Store, class Report>
  GRIDSTRIDE_HOST_DEVICE void operator()(T x, Store store, Report) const {
    const kit::DivMod<T> parts = divisor.floor_divmod(x);
    store(0, parts.quotient);
    store(1, parts.remainder);
  }
};

/// Converts a flat index into its coordinates in a shape.
template <class T>
struct Unravelling {
  using Input = T;
  using Output = std::int64_t;
  /// Output k is the coordinate along axis k of this space, so the shape's last axis comes first.
  kit::IndexSpace<std::uint64_t> space;
  /// The number of positions in the shape. Unlike `space.count()`, it can be 0.
  std::uint64_t count;

  template <class Store, class Report>
  GRIDSTRIDE_HOST_DEVICE void operator()(T x, Store store, Report report) const {
    const auto index = static_cast<std::uint64_t>(std::int64_t{x});
    space.decompose(index, [&](int axis, std::uint64_t coordinate) {
      store(axis, static_cast<Output>(coordinate));
    });
    if (index >= count) report(BadData{x, 0, static_cast<std::int64_t>(count)});
  }
};

using AnySplitter = std::variant<FloorDivision<std::int32_t>, FloorDivision<std::int64_t>,
                                 Unravelling<std::int32_t>, Unravelling<std::int64_t>>;

}  // namespace gridstride::detail
