#include "ops/scatter/cpu/slab.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "ops/scatter/cpu/traversals.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {

Fibers::Fibers(const Scatter& scatter)
    : scatter(scatter),
      keys(scatter.keys.offset_map<std::uint64_t, 2>()),
      positions{scatter.repeats, {scatter.repeat_stride}} {
  for (const LoopNest::Axis& axis : scatter.entries.axes) {
    if (axis.size == 1) continue;
    if (axis.strides[Scatter::key] == 0) {
      positions = axis;
    } else {
      nest.add_axis(axis);
    }
  }
  for (const LoopNest::Axis& axis : scatter.columns.axes) {
    if (axis.size > 1) nest.add_axis(axis);
  }
  nest.simplify();
  map = nest.offset_map<std::uint64_t, 4>();
  if (scatter.limit > 1) out_step = keys.locate(scatter.key_step).offsets[Scatter::out];
}

bool Fibers::interleaved() const {
  const int leader = positions.strides[Scatter::source] != 0 ? Scatter::source : Scatter::index;
  return nest.count() > 1 &&
         std::abs(nest.axes[0].strides[leader]) < std::abs(positions.strides[leader]);
}

Slab::Slab(const Fibers& fibers, std::int64_t first, int width)
    : fibers_(fibers),
      width_(width),
      is_fiber_major_(fibers.out_step == 1),
      index_step_(is_fiber_major_ ? 1 : width),
      fiber_step_(is_fiber_major_ ? fibers.scatter.limit : 1),
      divisor_(std::max(index_step_, fiber_step_)) {
  for (int fiber = 0; fiber < width; ++fiber) {
    const auto place = fibers.map.locate(first + fiber);
    const auto& at = place.offsets;
    source_[fiber] = at[Scatter::source];
    index_[fiber] = at[Scatter::index];
    out_[fiber] = at[Scatter::out] + fibers.keys.locate(at[Scatter::key]).offsets[Scatter::out];
  }
  for (int fiber = width - 1; fiber >= 0; --fiber) {
    const bool continues = fiber + 1 < width && out_[fiber + 1] == out_[fiber] + fiber_step_;
    adjacent_[fiber] = continues ? adjacent_[fiber + 1] + 1 : 1;
  }
}

std::int64_t Slab::contiguous_targets(std::int64_t target) const {
  const auto [index, fiber] = split(target);
  if (is_fiber_major_) return adjacent_[fiber] * fiber_step_ - index;
  const bool is_dense = adjacent_[0] == width_ && fibers_.out_step == width_;
  return is_dense ? size() - target : adjacent_[fiber];
}

/// Calls `read(slot, fiber, offset)` for `rows` positions of each fiber in one operand. The loop
/// order is chosen so that the inner loop is not short, and slots are numbered in that order.
template <class Read>
void Slab::for_each_term(const void* data, int size, int operand, std::int64_t first, int rows,
                         Read read) const {
  const std::int64_t* const starts = operand == Scatter::source ? source_ : index_;
  const std::int64_t stride = fibers_.positions.strides[operand];
  const int width = width_;
  if (rows <= 2 * width) {
    for (int row = 0; row < rows; ++row) {
      const std::int64_t offset = (first + row) * stride;
      prefetch(data, (starts[0] + offset + rows * stride) * size, width * size);
      for (int fiber = 0; fiber < width; ++fiber)
        read(row * width + fiber, fiber, starts[fiber] + offset);
    }
    return;
  }
  for (int fiber = 0; fiber < width; ++fiber) {
    const std::int64_t start = starts[fiber] + first * stride;
    for (int row = 0; row < rows; ++row) read(fiber * rows + row, fiber, start + row * stride);
  }
}

void Slab::for_each_batch(std::int64_t begin, std::int64_t end,
                          FunctionRef<void(Batch&)> visit) const {
  const Scatter& scatter = fibers_.scatter;
  Batch batch;
  const std::int64_t step = Batch::capacity / width_;
  for (std::int64_t first = begin; first < end; first += step) {
    const auto rows = static_cast<int>(std::min(step, end - first));
    batch.count = rows * width_;
    with_indices(scatter, [&](const auto* indices) {
      for_each_term(indices, sizeof(*indices), Scatter::index, first, rows,
                    [&batch, indices, index_step = index_step_, fiber_step = fiber_step_](
                        int slot, int fiber, std::int64_t offset) {
                      batch.targets[slot] = indices[offset] * index_step + fiber * fiber_step;
                    });
    });
    dispatch(scatter.dtype, [&]<class T>(T) {
      const auto* const source = static_cast<const T*>(scatter.source_data);
      for_each_term(source, sizeof(T), Scatter::source, first, rows,
                    [&batch, source](int slot, int, std::int64_t offset) {
                      if constexpr (kit::is_float<T>) {
                        batch.terms[slot] = kit::widen(source[offset]) + 0.0;
                      } else {
                        batch.terms[slot] = std::bit_cast<double>(std::int64_t{source[offset]});
                      }
                    });
    });
    visit(batch);
  }
}

}  // namespace gridstride::detail::cpu
