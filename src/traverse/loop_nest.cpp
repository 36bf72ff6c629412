#include "gridstride/detail/loop_nest.hpp"

#include <algorithm>
#include <cstdlib>

namespace gridstride::detail {
namespace {

/// Whether `outer` carries on where `inner` ends, in every operand.
bool continues(const LoopNest::Axis& inner, const LoopNest::Axis& outer) {
  for (int k = 0; k < max_operands; ++k) {
    if (outer.strides[k] != inner.strides[k] * inner.size) return false;
  }
  return true;
}

/// Whether loop `a` belongs inside loop `b`. An axis with a stride of zero in operand 0 goes
/// outermost, since it only repeats the others.
bool is_inside(const LoopNest::Axis& a, const LoopNest::Axis& b) {
  return a.strides[0] != 0 &&
         (b.strides[0] == 0 || std::abs(a.strides[0]) < std::abs(b.strides[0]));
}

}  // namespace

void LoopNest::simplify() {
  int kept = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (axes[axis].size == 1) continue;
    axes[kept] = axes[axis];
    for (int i = kept++; i > 0 && is_inside(axes[i], axes[i - 1]); --i) {
      std::swap(axes[i], axes[i - 1]);
    }
  }
  if (kept == 0) axes[0] = {};
  rank = 1;
  for (int axis = 1; axis < kept; ++axis) {
    if (continues(axes[rank - 1], axes[axis])) {
      axes[rank - 1].size *= axes[axis].size;
    } else {
      axes[rank++] = axes[axis];
    }
  }
  std::fill(axes.begin() + rank, axes.end(), Axis{});
}

std::int64_t LoopNest::count() const {
  std::int64_t product = 1;
  for (int axis = 0; axis < rank; ++axis) product *= axes[axis].size;
  return product;
}

bool LoopNest::is_flat(int operand) const {
  std::int64_t expected = 1;
  for (int axis = 0; axis < rank; ++axis) {
    if (axes[axis].size > 1 && axes[axis].strides[operand] != expected) return false;
    expected *= axes[axis].size;
  }
  return true;
}

int LoopNest::fastest_axis(int operand) const {
  const auto step = [&](int axis) { return std::abs(axes[axis].strides[operand]); };
  int fastest = 0;
  for (int axis = 1; axis < rank; ++axis) {
    if (step(axis) != 0 && step(axis) < step(fastest)) fastest = axis;
  }
  return fastest;
}

void LoopNest::raise_axis(int from) {
  std::rotate(axes.begin() + 1, axes.begin() + from, axes.begin() + from + 1);
}

LoopNest LoopNest::tiled(std::int64_t columns, std::int64_t rows) const {
  LoopNest tiles = *this;
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t side = std::min(axis == 0 ? columns : rows, axes[axis].size);
    tiles.axes[axis].size = kit::ceil_div(axes[axis].size, side);
    for (std::int64_t& stride : tiles.axes[axis].strides) stride *= side;
  }
  return tiles;
}

LoopNest make_loop_nest(std::span<const ConstView* const> operands) {
  const ConstView& leader = *operands[0];
  LoopNest nest{.rank = leader.rank(), .operands = static_cast<int>(operands.size())};
  for (int k = 0; k < nest.operands; ++k) nest.element_sizes[k] = size_of(operands[k]->dtype());
  if (leader.count() == 0) {
    nest.rank = 1;
    nest.axes[0].size = 0;
    return nest;
  }
  for (int k = 0; k < nest.operands; ++k) {
    const ConstView& view = *operands[k];
    nest.data[k] = static_cast<std::byte*>(const_cast<void*>(view.data()));
    for (int axis = 0; axis < view.rank(); ++axis) {
      const int own = view.rank() - 1 - axis;
      if (view.shape()[own] == 1) continue;
      LoopNest::Axis& loop = nest.axes[axis];
      loop.size = view.shape()[own];
      loop.strides[k] = view.strides()[own];
      if (leader.strides()[leader.rank() - 1 - axis] < 0) {  // walk this axis from its far end
        nest.data[k] += (loop.size - 1) * loop.strides[k] * nest.element_sizes[k];
        loop.strides[k] = -loop.strides[k];
      }
    }
  }
  nest.simplify();
  return nest;
}

void for_each_part(const LoopNest& nest, std::int64_t limit,
                   FunctionRef<void(const LoopNest&)> visit) {
  const std::int64_t count = nest.count();
  if (count == 0) return;
  // Choose an axis to halve: the outermost if there are too many points, or else the one that spans
  // the most memory in an operand whose offsets are too large.
  int cut = count >= limit ? nest.rank - 1 : -1;
  for (int k = 0; k < nest.operands; ++k) {
    const auto reach = [&](int axis) {
      return std::abs(nest.axes[axis].strides[k]) * (nest.axes[axis].size - 1);
    };
    std::int64_t total = 0;
    int furthest = 0;
    for (int axis = 0; axis < nest.rank; ++axis) {
      total += reach(axis);
      if (reach(axis) > reach(furthest)) furthest = axis;
    }
    if (total >= limit && cut < 0) cut = furthest;
  }
  if (cut < 0) {
    visit(nest);
    return;
  }
  const std::int64_t size = nest.axes[cut].size;
  constexpr std::int64_t granule = 64;  // keeps both halves as well aligned as the whole
  const std::int64_t half = size >= 4 * granule ? size / 2 / granule * granule : size / 2;
  for (const auto& [start, end] : {std::pair<std::int64_t, std::int64_t>(0, half), {half, size}}) {
    LoopNest part = nest;
    part.axes[cut].size = end - start;
    for (int k = 0; k < nest.operands; ++k) {
      part.data[k] += start * nest.axes[cut].strides[k] * nest.element_sizes[k];
    }
    part.simplify();
    for_each_part(part, limit, visit);
  }
}

}  // namespace gridstride::detail
