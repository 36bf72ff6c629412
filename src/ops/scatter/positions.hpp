// The first step of PyTorch's accumulating `index_put`: one index for each of several axes becomes
// one position along a single axis, which `index_add` can take.
#pragma once

#include <cstdint>

#include "ops/scatter/problem.hpp"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {

/// Adds one axis's share to each position.
struct PositionPass {
  /// Over the positions and the index.
  NestMap<2> map;
  std::int64_t* positions;
  const void* index;
  DType index_dtype;
  int axis;
  std::int64_t size;
  /// From an index to its share of the position. A flat index counts through several axes.
  NestMap<1> steps;
  /// Whether the positions hold nothing yet.
  bool is_first;

  /// A bad index is reported, and leaves its position at -1 for good, so that its terms are
  /// dropped.
  template <class Report>
  GRIDSTRIDE_HOST_DEVICE void operator()(std::int64_t item, Report report) const {
    const NestMap<2>::Offsets at = map.locate(item);
    const std::int64_t value = index_dtype == DType::int32
                                   ? static_cast<const std::int32_t*>(index)[at.of[1]]
                                   : static_cast<const std::int64_t*>(index)[at.of[1]];
    const bool is_valid = value >= -size && value < size;
    if (!is_valid) report(BadData{value, -size, size, axis});
    const std::int64_t earlier = is_first ? 0 : positions[at.of[0]];
    positions[at.of[0]] = is_valid && earlier >= 0
                              ? earlier + steps.locate(value < 0 ? value + size : value).of[0]
                              : -1;
  }
};

/// Runs it on the call's device.
void run(const Call& call, const PositionPass& pass);

void run_positions_cuda(const Call& call, const PositionPass& pass);

}  // namespace gridstride::detail
