#include "ops/sample/problem.hpp"

#include <bit>
#include <limits>

namespace gridstride::detail {
namespace {

std::string describe_batch_index(const BadData& data) {
  return "expected each box's batch index to be at least 0 and less than " +
         std::to_string(data.high) + ", the number of images, got " +
         shortest_text(std::bit_cast<double>(data.value));
}

std::string describe_sparse_index(const BadData& data) {
  if (data.axis == offsets_axis) {
    return "expected offsets that start at 0, never fall, and end at " + std::to_string(data.high) +
           ", the number of terms, got " + std::to_string(data.value) + " at position " +
           std::to_string(data.low);
  }
  const std::string name = data.axis == 0 ? "rows" : "columns";
  return "expected each of " + name + " to be at least 0 and less than " +
         std::to_string(data.high) + ", the sparse matrix's number of " + name + ", got " +
         std::to_string(data.value);
}

/// The largest `Real` that does not exceed `count`. The rounding mode has no say in it.
template <class Real>
Real rounded_down(std::int64_t count) {
  const int dropped = kit::max(kit::bit_width(count) - std::numeric_limits<Real>::digits, 0);
  return static_cast<Real>(count >> dropped << dropped);
}

}  // namespace

const FaultKind bad_batch_index{FaultKind::index_error, describe_batch_index};
const FaultKind bad_sparse_index{FaultKind::index_error, describe_sparse_index};

template <class Real>
GridAxis<Real> Grid::axis(int number) const {
  const std::int64_t size = sizes[number];
  return {.size = size,
          .padding = padding,
          .align_corners = align_corners,
          .scale = rounded_down<Real>(align_corners ? size - 1 : size) / 2,
          .offset = align_corners ? 0 : Real{-0.5},
          .last = rounded_down<Real>(size - 1),
          .far_after = rounded_down<Real>(size + size / 2 + 2)};
}

template GridAxis<float> Grid::axis(int) const;
template GridAxis<double> Grid::axis(int) const;

}  // namespace gridstride::detail
